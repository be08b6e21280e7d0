"""Token counts as text for people."""

from collections.abc import Iterable
from datetime import datetime

from seshmagic.cli import text
from seshmagic.cli.output import print_fields, print_figures, print_heading, print_table, remark
from seshmagic.harnesses.model import Usage
from seshmagic.harnesses.views.replies import SessionUsage
from seshmagic.inventory.spending import Outline, RunComparison, RunUsage, Total, UsageGroup, UsageReport
from seshmagic.inventory.usage_tables import caveats, change, in_reading_order, unpriced_note
from seshmagic.inventory.wording import FOLLOWS_LATEST, place_text
from seshmagic.protocol.units import estimate, money

_COUNTERS = {
    "input": "input_tokens",
    "output": "output_tokens",
    "cache read": "cache_read_tokens",
    "cache write": "cache_write_tokens",
    "reasoning": "reasoning_tokens",
}
USAGE_HEADERS = (*_COUNTERS, "reported cost", "est. cost")
_ESTIMATE = "Est. cost is a list-price estimate: subscriptions and discounts pay otherwise."
_TOTAL_HEADERS = ("sessions", "requests", *USAGE_HEADERS)
_NOTES = {
    "partial-reported-cost": "Only some requests report a cost, so no total of that is given.",
    "inherited-requests": "Requests that were copied from sessions outside this run are left out.",
    "session-in-several-phases": "A session in several phases is charged to the one that started it.",
    "session-divided-among-runs": "A session is in several runs, and each is charged its own part.",
    "outdated-transcript": "The hub lacks the end of a transcript, so the run may have spent more.",
    "unnormalizable-usage": "Some requests have unreadable counters, and are left out.",
    "count-not-representable": "A counter is too large to be true, and is left out.",
    "unindexed": "The hub is still indexing, so some delegates may be missing.",
}


def usage_cells(usage: Usage | None) -> list[object]:
    if usage is None:
        return [None] * len(USAGE_HEADERS)
    reported, estimated = (
        usage.reported_cost_usd,
        estimate(usage.estimated_cost_usd, usage.unpriced_request_count),
    )
    counts = (getattr(usage, name) for name in _COUNTERS.values())
    return [*counts, None if reported is None else money(reported), estimated]


def explain_cost(usage: Usage | None) -> None:
    if usage and usage.estimated_cost_usd is not None:
        remark(_ESTIMATE)
        if saved := usage.cache_saved_usd:
            remark(
                f"The cache saved {money(saved)}."
                if saved > 0
                else f"The cache cost {money(-saved)} more than it saved."
            )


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
    explain_cost(spent.usage)
    if note := unpriced_note(spent.usage):
        remark(note)
    _explain(spent.diagnostics)


def print_report(report: UsageReport) -> None:
    groups, previous = in_reading_order(report), report.previous
    rows: list[tuple[str, Total, float | None]] = [
        (" / ".join(_names(report, group)), group, group.previous_cost_usd) for group in groups
    ]
    rows.append(("total", report.total, previous.total.cost_usd if previous else None))
    if not groups:
        remark("No sessions found.")
    elif report.is_compared_by_group:
        print_figures(
            (report.group_by.replace(",", " / "), *_TOTAL_HEADERS, "change"),
            ((name, *_total_cells(each), change(each.cost_usd, before)) for name, each, before in rows),
        )
    else:
        _print_totals(report.group_by.replace(",", " / "), [(name, each) for name, each, _ in rows])
    if previous and (before := previous.total.cost_usd) is not None:
        since_then = change(report.total.cost_usd, before)
        window = _window(previous.since, previous.until)
        remark(
            f"The period before, {window}, cost {money(before)}" + (f": {since_then}." if since_then else ".")
        )
    qualify_report(report)


def qualify_report(report: UsageReport) -> None:
    _qualify(report.total, report.unindexed)


def _window(since: datetime | None, until: datetime | None) -> str:
    return f"from {text.cell(since or 'the beginning')} until {text.cell(until or 'now')}"


def _names(report: UsageReport, group: UsageGroup) -> list[str]:
    return [
        f"{key} ({group.source_instance_id})" if key and grouping == "run" else key or "(none)"
        for grouping, key in zip(report.group_by.split(","), group.keys, strict=True)
    ]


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
    if spent.follows_latest:
        remark(FOLLOWS_LATEST)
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
            form = ".4f" if name.endswith("cost") else ""
            moved = None if old is None or new is None or old == new else f"{new - old:+,{form}}"
            rows.append((name, *(None if n is None else f"{n:,{form}}" for n in (old, new)), moved))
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
        "reported cost": getattr(outline.usage, "reported_cost_usd", None),
        "list-price cost": getattr(outline.usage, "estimated_cost_usd", None),
        "unpriced requests": getattr(outline.usage, "unpriced_request_count", None),
    }


def _print_totals(noun: str, totals: Iterable[tuple[str, Total]]) -> None:
    print_figures((noun, *_TOTAL_HEADERS), ((name, *_total_cells(each)) for name, each in totals))


def _total_cells(total: Total) -> list[object]:
    return [total.session_count, total.request_count, *usage_cells(total.usage)]


def _qualify(total: Total, unindexed: int = 0) -> None:
    explain_cost(total.usage)
    for note in caveats(total, unindexed):
        remark(note)
    _explain(total.diagnostics)


def _explain(diagnostics: list[str]) -> None:
    for code in diagnostics:
        if code in _NOTES:
            remark(_NOTES[code])
