"""Token counts as text for people."""

from collections.abc import Iterable

from seshmagic.cli import text
from seshmagic.cli.output import print_fields, print_figures, print_heading, print_table, remark
from seshmagic.harnesses.model import Usage
from seshmagic.harnesses.views.replies import SessionUsage
from seshmagic.inventory.spending import Outline, RunComparison, RunUsage, Total, UsageReport
from seshmagic.inventory.wording import place_text

_COUNTERS = {
    "input": "input_tokens",
    "output": "output_tokens",
    "cache read": "cache_read_tokens",
    "cache write": "cache_write_tokens",
    "reasoning": "reasoning_tokens",
}
USAGE_HEADERS = (*_COUNTERS, "cost")
_NOTES = {
    "partial-reported-cost": "Only some requests carry a cost, so no total is given.",
    "inherited-requests": "Requests that were copied from sessions outside this run are left out.",
    "session-in-several-phases": "A session in several phases is charged to the one that started it.",
    "session-in-several-runs": "A session in several runs could not be divided, and is counted whole.",
    "session-divided-among-runs": "A session is in several runs, and each is charged its own part.",
    "unnormalizable-usage": "Some requests have unreadable counters, and are left out.",
    "count-not-representable": "A counter is too large to be true, and is left out.",
    "unindexed": "The hub is still indexing, so some delegates may be missing.",
}


def usage_cells(usage: Usage | None) -> list[object]:
    if usage is None:
        return [None] * len(USAGE_HEADERS)
    cost = usage.reported_cost_usd
    return [*(getattr(usage, name) for name in _COUNTERS.values()), None if cost is None else f"${cost:,.4f}"]


def print_session_usage(spent: SessionUsage) -> None:
    fields: dict[str, object] = {"Session": f"{spent.source} {spent.session_id}"}
    if spent.session_count > 1:
        fields["Sessions"] = f"{spent.session_count:,}, {spent.sessions_without_usage:,} without usage"
    fields["Models"] = spent.models
    fields["Requests"] = f"{spent.total_request_count:,}, {spent.request_count:,} with usage"
    if spent.usage is None:
        fields["Tokens"] = "none recorded"
    elif spent.usage.accounting == "context-proxy":
        size = text.cell(spent.usage.provider_total_tokens)
        fields["Context size"] = f"{size} tokens (a proxy: what was spent is not recorded)"
    else:
        fields |= zip(map(str.capitalize, USAGE_HEADERS), usage_cells(spent.usage), strict=True)
        fields["Accounting"] = spent.accounting
    print_fields(fields)
    _explain(spent.diagnostics)


def print_report(report: UsageReport) -> None:
    groups = report.items
    if report.group_by != "day":
        groups = sorted(groups, key=lambda group: -((group.usage and group.usage.output_tokens) or 0))
    names = [
        f"{group.key} ({group.source_instance_id})" if group.source_instance_id else group.key or "(none)"
        for group in groups
    ]
    if groups:
        _print_totals(report.group_by, [*zip(names, groups, strict=True), ("total", report.total)])
    else:
        remark("No sessions found.")
    _qualify(report.total)
    if report.unindexed:
        remark(f"Still being indexed, and not fully counted: {text.count(report.unindexed, 'session')}.")


def print_run_usage(spent: RunUsage) -> None:
    print_fields(
        {"Run": spent.run.execution_id, "Source": spent.run.source_instance_id, "Coverage": spent.coverage}
    )
    print_heading("By phase")
    phases = [(place_text(p.phase_id, p.attempt_id) or "(none)", p) for p in spent.phases]
    _print_totals("phase", [*phases, ("total", spent)])
    if spent.usage:
        print_heading("By model")
        _print_totals("model", [(group.key or "(none)", group) for group in spent.models])
    if spent.sessions:
        print_heading("By session")
        print_figures(
            ("session", "phase", "requests", *USAGE_HEADERS, "output with delegates"),
            (
                (
                    f"{'  ' * agent.depth}{agent.harness} {agent.session_id}",
                    agent.phase_id,
                    agent.request_count if agent.state == "present" else agent.state.replace("_", " "),
                    *usage_cells(agent.usage),
                    agent.tree_usage and agent.tree_usage.output_tokens,
                )
                for agent in spent.sessions
            ),
        )
    _qualify(spent)
    if spent.sessions_not_held:
        remark(f"Not on the hub, and not counted: {text.count(spent.sessions_not_held, 'transcript')}.")


def print_comparison(comparison: RunComparison) -> None:
    sides = {"Before": comparison.before, "After": comparison.after}
    print_fields(
        {
            name: f"{side.run.execution_id} (source {side.run.source_instance_id}, {side.coverage})"
            for name, side in sides.items()
        }
    )
    print_heading("Whole run")
    _print_outlines(comparison.before.outline, comparison.after.outline)
    for phase in comparison.phases:
        only = " (only after)" if phase.before is None else " (only before)" if phase.after is None else ""
        print_heading(("No phase" if phase.phase_id is None else f"Phase {phase.phase_id}") + only)
        _print_outlines(phase.before, phase.after)
    for side in sides.values():
        if absent := side.sessions_not_held:
            transcripts = text.count(absent, "transcript")
            remark(f"Not on the hub, and not counted in {side.run.execution_id}: {transcripts}.")


def _print_outlines(before: Outline | None, after: Outline | None) -> None:
    earlier, later = _figures(before), _figures(after)
    rows = []
    for name in earlier | later:
        # A kind of gap or delegate that one side lacks is 0 there; tokens that it did not record are unknown.
        old, new = earlier.get(name, 0 if before else None), later.get(name, 0 if after else None)
        if old or new:
            money = ".4f" if name == "cost" else ""
            change = None if old is None or new is None or old == new else f"{new - old:+,{money}}"
            rows.append((name, *(None if n is None else f"{n:,{money}}" for n in (old, new)), change))
    print_table(("", "before", "after", "change"), rows)


def _figures(outline: Outline | None) -> dict[str, float | None]:
    if outline is None:
        return {}
    return {
        "attempts": outline.attempts,
        "sessions": outline.sessions,
        **{f"{harness} delegates": amount for harness, amount in outline.delegates.items()},
        "failed agents": outline.failed,
        **{f"gap {reason}": amount for reason, amount in outline.gaps.items()},
        **{f"{label} tokens": getattr(outline.usage, name, None) for label, name in _COUNTERS.items()},
        "cost": outline.usage.reported_cost_usd if outline.usage else None,
    }


def _print_totals(noun: str, totals: Iterable[tuple[str, Total]]) -> None:
    print_figures(
        (noun, "sessions", "requests", *USAGE_HEADERS),
        ((name, each.session_count, each.request_count, *usage_cells(each.usage)) for name, each in totals),
    )


def _qualify(total: Total) -> None:
    if total.sessions_without_usage:
        sessions = text.count(total.session_count, "session")
        remark(f"{total.sessions_without_usage:,} of {sessions} recorded no usage.")
    _explain(total.diagnostics)


def _explain(diagnostics: list[str]) -> None:
    for code in diagnostics:
        if code in _NOTES:
            remark(_NOTES[code])
