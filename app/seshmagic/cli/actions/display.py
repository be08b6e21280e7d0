"""Actions and tools for a terminal."""

from collections.abc import Iterator
from itertools import groupby

from seshmagic.cli import text
from seshmagic.cli.output import print_figures, print_heading, print_table, remark
from seshmagic.inventory.spending import PullRequestPage
from seshmagic.inventory.usage_tables import caveats
from seshmagic.protocol.actions import Action, ActionPage, ToolReport
from seshmagic.protocol.units import milliseconds, money

_TEXT_CHARACTERS = 120
_ERRORS_SHOWN = 10


def print_actions(page: ActionPage) -> None:
    for place, actions in groupby(page.items, _place):
        print_heading(place)
        print_table(
            ["time", "event", "kind", "outcome", "permission", "what"],
            [
                (each.at, str(each.event_id), _kind(each), each.outcome, each.permission, _what(each))
                for each in actions
            ],
        )
    if not page.items:
        remark("No actions found.")
    elif page.next_cursor:
        remark("There are older ones; raise --limit to see them.")
    if page.unparsed_commands:
        remark(f"Not fully parsed, so risks may be missing: {text.count(page.unparsed_commands, 'command')}.")
    remark_unindexed(page.unindexed)


def print_made(page: ActionPage) -> None:
    """The commits and pull requests of a session or a run."""
    if actions := page.items:
        print_heading(f"{'The newest commits' if page.next_cursor else 'Commits'} and pull requests")
        print_table(["time", "kind", "what"], [(each.at, _kind(each), _what(each)) for each in actions])


def made_line(action: Action) -> str:
    place = ", ".join([f"event {action.event_id}", *_version_and_run(action)])
    return f"{place}: {_kind(action)} {_what(action)}"


def _place(action: Action) -> str:
    session = f"{action.harness} {action.session_id}"
    return "  ".join(filter(None, (session, action.source_instance_id, *_version_and_run(action))))


def _version_and_run(action: Action) -> Iterator[str]:
    # In the latest version of a rewritten file, the same number is another event.
    if action.is_latest_version is False:
        yield f"version {action.content_hash}"
    if action.execution_id:
        yield f"run {action.execution_id}"


def _kind(action: Action) -> str:
    return f"{action.severity} risk: {action.rule}" if action.rule else action.kind.replace("_", " ")


def _what(action: Action) -> str:
    said = action.text and text.shorten(action.text, _TEXT_CHARACTERS)
    return "  ".join(filter(None, (action.sha, said, action.url))) or action.tool


def print_pull_requests(page: PullRequestPage) -> None:
    if not page.items:
        remark("No pull requests found.")
    else:
        print_table(
            ["pull request", "cost", "requests", "opened", "run", "session"],
            [
                (
                    *(
                        each.opened.url,
                        None if each.cost_usd is None else money(each.cost_usd),
                        each.total_request_count,
                    ),
                    *(
                        each.opened.at,
                        each.opened.execution_id,
                        f"{each.opened.harness} {each.opened.session_id}",
                    ),
                )
                for each in page.items
            ],
        )
        remark("The cost is a list-price estimate for the session that opened it, with its subagents.")
    for each in page.items:
        for caveat in caveats(each):
            remark(f"{each.opened.url}: {caveat}")
    if page.next_cursor:
        remark("There are older ones; raise --limit to see them.")
    remark_unindexed(page.unindexed)


def print_tools(report: ToolReport) -> None:
    if not report.items:
        remark("No tool calls found.")
    else:
        print_figures(
            [report.group_by, "calls", "failed", "denied", "mean", "longest", "total"],
            [
                (
                    *(each.key, each.call_count, each.error_count, each.denied_count),
                    *map(
                        milliseconds,
                        (each.mean_duration_ms, each.longest_duration_ms, each.total_duration_ms),
                    ),
                )
                for each in report.items
            ],
        )
    errors = [
        (error.count, each.key, error.text) for each in report.items for error in each.commonest_errors or ()
    ]
    if errors:
        print_heading("Commonest errors")
        print_table(
            ["times", report.group_by, "error"], sorted(errors, key=lambda row: -row[0])[:_ERRORS_SHOWN]
        )
    remark_unindexed(report.unindexed)


def remark_unindexed(sessions: int) -> None:
    if sessions:
        remark(f"Not read yet, so perhaps missing here: {text.count(sessions, 'session')}.")
