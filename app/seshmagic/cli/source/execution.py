"""`seshmagic execution`: runs recorded on this machine. No server is needed."""

from datetime import timedelta
from pathlib import Path
from typing import get_args

import click

from seshmagic.cli import options
from seshmagic.cli.options import parse_duration
from seshmagic.cli.output import (
    print_bytes,
    print_fields,
    print_heading,
    print_json,
    print_quoted,
    print_reply,
    print_table,
    print_text,
    remark,
)
from seshmagic.cli.source import execution_display
from seshmagic.cli.source.delivery import (
    deliver,
    delivery_options,
    require_hub,
    undelivered_lines,
)
from seshmagic.cli.source.reading import LocalRuns, caught_up, open_runs
from seshmagic.cli.text import count, one_line
from seshmagic.inventory.wording import label_fields, outcome_text
from seshmagic.protocol.errors import Problem
from seshmagic.protocol.inventory import FactKind
from seshmagic.protocol.limits import MAX_PAGE_ITEMS
from seshmagic.source import Source
from seshmagic.source.reads.model import Execution, Filters
from seshmagic.source.reads.traversal import MAX_PAGES, Request

group = options.Group(help="Workflow runs recorded on this machine.")

_execution_id = click.argument(
    "execution_id", metavar="EXECUTION", help="An execution id, or a unique prefix."
)
_remote = click.option("--remote", is_flag=True, help="Ask SYN_API_URL, even if this machine has such a run.")


@group.command("list")
@options.limit(50)
@click.option("--cursor", metavar="C", help="Continue an earlier listing.")
@_remote
@options.as_json
def list_executions(limit: int, cursor: str | None, remote: bool, as_json: bool) -> None:
    """List executions, newest first."""
    with open_runs(None, remote=remote) as runs:
        found = runs.executions(limit, cursor)
    if as_json:
        print_json(found)
    elif found.items:
        print_table(
            ("execution", "workflow", "started", "ended", "outcome", "agents", "coverage", "gaps"),
            (
                (
                    e.execution_id,
                    e.workflow_id,
                    e.started_at,
                    e.ended_at,
                    e.outcome,
                    e.agent_count,
                    e.summary.coverage_state,
                    e.summary.gaps,
                )
                for e in found.items
            ),
        )
        if found.next_cursor:
            print_text(f"More results: --cursor {found.next_cursor}")
    else:
        remark("No executions yet. Record one with: seshmagic run -- COMMAND")


@group.command()
@_execution_id
@_remote
@options.as_json
def show(execution_id: str, remote: bool, as_json: bool) -> None:
    """Show one execution, and a summary of its session inventory."""
    with open_runs(execution_id, remote=remote) as runs:
        execution = runs.execution(execution_id)
        command_failures = []
        if isinstance(runs, LocalRuns) and isinstance(execution, Execution) and not as_json:
            command_failures = list(runs.command_failures(execution.execution_id))
    if as_json:
        print_json({"execution_id": execution, "summary": None} if isinstance(execution, str) else execution)
        return
    if isinstance(execution, str):
        print_text(f"Execution: {one_line(execution)}\n\nSession inventory: unavailable")
        return
    print_fields(
        {
            "Execution:": execution.execution_id,
            "Source:": execution.source_instance_id,
            **{f"{name}:": values for name, values in label_fields(execution.labels).items()},
            "Outcome:": outcome_text(execution.outcome, execution.failed_agents),
            "Agents:": execution.agent_count,
            "Started:": execution.started_at,
            "Ended:": execution.ended_at,
            "Settles by:": execution.settlement_due_at
            if execution.summary.coverage_state == "open"
            else None,
            "Reconstruction:": execution.reconstruction_status,
        }
    )
    print_text("\n".join(("", *execution_display.summary_lines(execution.summary))))
    for text in command_failures:
        print_heading("Failed command")
        print_quoted(text)


@group.command()
@_execution_id
@click.option("--all", "everything", is_flag=True, help="Read every page of every section.")
@click.option("--kind", type=click.Choice(get_args(FactKind)), help="Read only this section.")
@click.option("--phase", metavar="ID", help="Only members of this phase.")
@click.option("--attempt", metavar="ID", help="Only members of this attempt.")
@click.option(
    "--limit", type=click.IntRange(min=1, max=MAX_PAGE_ITEMS), metavar="N", help="Items a page. Default: 100."
)
@click.option("--cursor", metavar="C", help="Continue an earlier listing.")
@click.option(
    "--max-pages",
    type=click.IntRange(min=1, max=MAX_PAGES),
    default=MAX_PAGES,
    metavar="N",
    help="Stop after this many pages.",
)
@click.option("--refresh", is_flag=True, help="Reconstruct, and print the job first.")
@click.option("--idempotency-key", metavar="KEY", help="With --refresh: the same key gives the same job.")
@click.option(
    "--require-complete", is_flag=True, help="Exit 1 unless this read shows the whole, complete run."
)
@_remote
@options.as_json
def sessions(
    execution_id: str,
    everything: bool,
    kind: FactKind | None,
    phase: str | None,
    attempt: str | None,
    limit: int | None,
    cursor: str | None,
    max_pages: int,
    refresh: bool,
    idempotency_key: str | None,
    require_complete: bool,
    remote: bool,
    as_json: bool,
) -> None:
    """List the sessions of an execution, from one revision."""
    if refresh and cursor is not None:
        raise Problem("--refresh cannot be combined with --cursor, which continues one fixed revision")
    if idempotency_key is not None and not refresh:
        raise Problem("--idempotency-key needs --refresh")
    request = Request(
        everything=everything,
        kind=kind,
        filters=Filters(phase, attempt),
        limit=limit,
        bookmark=cursor,
        max_pages=max_pages,
    )
    with open_runs(execution_id, remote=remote) as runs:
        read = runs.traverse(execution_id, request, refresh, idempotency_key)
    if as_json:
        print_json(read)
    else:
        print_text("\n".join(execution_display.listing_lines(read, request)))
    if require_complete and not read.complete:
        raise Problem(f"the inventory is not complete: {execution_display.why_incomplete(read)}")


@group.command()
@_execution_id
@click.argument("harness")
@click.argument("native_id")
@click.argument("sha256", help="The archived bytes' SHA-256, from the capture section.")
@click.option("--raw", is_flag=True, help="Write the exact archived bytes.")
@_remote
@options.as_json
def transcript(
    execution_id: str, harness: str, native_id: str, sha256: str, raw: bool, remote: bool, as_json: bool
) -> None:
    """Read one archived transcript."""
    from seshmagic.source.reads.transcripts import transcript_reply

    if raw and as_json:
        raise Problem("--raw cannot be combined with --json")
    with open_runs(execution_id, remote=remote) as runs:
        body = runs.transcript(execution_id, harness, native_id, sha256)
    if as_json:
        print_json(transcript_reply(body, harness))
    if body.content is None:
        remark(f"Transcript unavailable: {body.status}")
        raise SystemExit(1)
    if raw:
        print_bytes(body.content)
    elif not as_json:
        print_text(f"{body.content_format}\t{body.size} bytes\t{body.archive_sha256}")


@group.command()
@_execution_id
@click.option("--grace", type=parse_duration, metavar="30m", help="How long unsettled sessions may take.")
@delivery_options
@options.as_json
def end(
    execution_id: str, grace: timedelta | None, require_delivery: bool, delivery_timeout: float, as_json: bool
) -> None:
    """Say that an execution is over, so that its coverage can settle, and replicate it."""
    with Source() as source:
        source.end(execution_id, grace_seconds=None if grace is None else grace.total_seconds())
        execution_id = caught_up(source, execution_id)
        backlog = deliver(source, execution_id, delivery_timeout, persist=require_delivery)
        execution = source.inventory.execution(execution_id)
    print_reply(execution, as_json, _print_summary)
    for line in undelivered_lines(backlog):
        remark(line)
    if require_delivery:
        require_hub(source)
        raise SystemExit(int(not backlog.empty))


@group.command()
@_execution_id
@click.argument(
    "paths", nargs=-1, type=Path, metavar="[PATH]...", help="Transcripts, or directories of them."
)
@click.option("--phase", metavar="ID", help="The phase that PATHs belong to.")
@options.as_json
def backfill(execution_id: str, paths: tuple[Path, ...], phase: str | None, as_json: bool) -> None:
    """Archive local transcripts that a run names but lacks, or add those at PATHs to a run, new or not."""
    from seshmagic.source.capture.backfill import adopt

    if phase is not None and not paths:
        raise click.BadParameter("it needs a PATH", param_hint="--phase")
    with Source() as source:
        done = adopt(source, execution_id, list(paths), phase) if paths else source.backfill(execution_id)
        summary = source.inventory.status(caught_up(source, execution_id)).summary
    if as_json:
        print_json(done)
    else:
        print_text(f"Archived {count(done.receipts, 'transcript')}")
        print_text("\n".join(execution_display.summary_lines(summary)))


@group.command()
@_execution_id
@click.argument("sessions", nargs=-1, required=True, metavar="NAME...", help="As `run` printed them.")
@options.as_json
def dismiss(execution_id: str, sessions: tuple[str, ...], as_json: bool) -> None:
    """Say that sessions or programs in doubt, such as your own session beside a run, are no agents of it."""
    from seshmagic.source.capture import strays

    with Source() as source:
        strays.dismiss(source, execution_id, list(sessions))
        execution = source.inventory.execution(caught_up(source, execution_id))
    print_reply(execution, as_json, _print_summary)


def _print_summary(execution: Execution) -> None:
    print_text("\n".join(execution_display.summary_lines(execution.summary)))
