"""What `seshmagic push` shows: the plan, the question, the progress and the result."""

import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from typing import TYPE_CHECKING, get_args

from seshmagic.cli import text
from seshmagic.cli.output import confirm, print_json, print_table, print_text, remark, table_lines
from seshmagic.client.login import Login
from seshmagic.harnesses.discovery.found import Found
from seshmagic.source.notices import WENT_BACK
from seshmagic.source.push.changes import Changes, Selection
from seshmagic.source.push.report import Outcome, Report

if TYPE_CHECKING:
    from seshmagic.source.push.screening import Planned

_OVERHEAD_BYTES = 100_000  # A request costs about as much time as this much text.
_SAME_WARNINGS = 10
_WORDING: dict[Outcome, str] = {
    "unchanged": "unchanged",
    "empty": "empty",
    "excluded": "excluded",
    "older": "older than --since",
    "deleted": "deleted on the hub or revoked here",
    "superseded": "held in a fuller copy",
    "unrecognised": "unrecognised",
    "failed": "failed",
}


def print_plan(changes: Changes, selection: Selection, login: Login, as_json: bool) -> None:
    from seshmagic.source.push.screening import plan

    report = changes.report
    planned = plan(changes, selection, report)
    _print_remarks(report)
    if as_json:
        print_json({**report_fields(report, login), "would_send": planned})
        return
    if planned:
        rows = ((p.harness, text.size(p.size_bytes), p.project, p.path) for p in planned)
        print_table(("harness", "size", "project", "path"), rows)
    print_text(f"Would send {_total(planned)} to {login.url}{_others(report)}.")


def ask(changes: Changes, selection: Selection, login: Login) -> None:
    """Show what is about to leave this machine, and go on only if the user agrees."""
    from seshmagic.source.push.screening import plan

    planned = plan(changes, selection, Report())
    projects = defaultdict(list)
    for each in planned:
        projects[each.project or "(no project recorded)"].append(each)
    rows = (
        (
            name,
            sorted({each.harness for each in group}),
            sum(not each.side_file for each in group),
            _size(group),
        )
        for name, group in sorted(projects.items())
    )
    for line in table_lines(("project", "harnesses", "transcripts", "size"), rows):
        remark(line)
    remark("")
    remark("Leave a project out with --exclude PATH. Later pushes send new projects too, without asking.")
    confirm(f"Send {_total(planned)} to {login.url}?")


@contextmanager
def progress_bar(pending: list[Found]) -> Iterator[Callable[[Found], None]]:
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich import progress
    from rich.console import Console

    def weight(found: Found) -> int:
        return found.size_bytes + _OVERHEAD_BYTES

    columns = (
        progress.TextColumn("Pushing {task.fields[done]:,} of {task.fields[count]:,}"),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeRemainingColumn(),
    )
    with progress.Progress(
        *columns, console=Console(stderr=True), transient=True, refresh_per_second=4
    ) as bar:
        task = bar.add_task("", total=sum(map(weight, pending)), done=0, count=len(pending))
        done = count(1)
        yield lambda found: bar.update(task, advance=weight(found), done=next(done))


def print_report(report: Report, login: Login, as_json: bool, prefix: str = "") -> None:
    _print_remarks(report)
    if as_json:
        print_json(report_fields(report, login))
    elif (sent := report.counts["sent"]) or report.side_files:
        amount = f"{_files(sent, report.side_files)} ({text.size(report.sent_bytes)})"
        print_text(f"{prefix}Sent {amount} to {login.url}{_others(report)}.")
    else:
        print_text(f"{prefix}Sent nothing to {login.url}{_others(report)}.")


def _print_remarks(report: Report) -> None:
    # A harness that changes its format gives every session the same warning.
    reasons: Counter[str] = Counter()
    for warning in report.warnings:
        reasons[warning.reason] += 1
        if reasons[warning.reason] <= _SAME_WARNINGS:
            remark(f"warning: {warning.path}: {warning.reason}")
    for reason, times in reasons.items():
        if times > _SAME_WARNINGS:
            remark(f"warning: {times - _SAME_WARNINGS:,} more, listed by --json: {reason}")
    for failure in report.failed:
        remark(f"not sent: {failure.path}: {failure.reason}")
    if report.deletions_repeated:
        remark(f"{text.count(report.deletions_repeated, 'deletion')} repeated first")
    if report.resend_due:
        remark(WENT_BACK.format(command="push"))
    if report.alarm:
        remark(f"ALARM: {report.alarm}")


def report_fields(report: Report, login: Login) -> dict[str, object]:
    return {
        "url": login.url,
        "counts": {outcome: report.counts[outcome] for outcome in get_args(Outcome)},
        "sent_bytes": report.sent_bytes,
        "side_files": report.side_files,
        "failed": report.failed,
        "warnings": report.warnings,
        "alarm": report.alarm,
        "deletions_repeated": report.deletions_repeated,
        "resend_due": report.resend_due,
    }


def _others(report: Report) -> str:
    parts = [
        f"{report.counts[outcome]:,} {words}" for outcome, words in _WORDING.items() if report.counts[outcome]
    ]
    return f"; {', '.join(parts)}" if parts else ""


def _total(planned: list["Planned"]) -> str:
    side_files = sum(each.side_file is not None for each in planned)
    return f"{_files(len(planned) - side_files, side_files)} ({_size(planned)})"


def _files(transcripts: int, side_files: int) -> str:
    beside = f" and {text.count(side_files, 'side file')}" if side_files else ""
    return text.count(transcripts, "transcript") + beside


def _size(planned: list["Planned"]) -> str:
    return text.size(sum(each.size_bytes for each in planned))
