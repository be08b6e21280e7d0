"""`seshmagic execution`: runs recorded on this machine. No server is needed."""

import sqlite3
from datetime import timedelta
from pathlib import Path
from typing import Annotated

import msgspec
import typer

from seshmagic.cli.options import Json, Limit, new_app, parse_duration
from seshmagic.cli.output import print_bytes, print_fields, print_json, print_table, print_text, remark
from seshmagic.cli.source import execution_display
from seshmagic.cli.source.delivery import (
    DELIVERY_SECONDS,
    DeliveryTimeout,
    RequireDelivery,
    deliver,
    require_hub,
    undelivered_lines,
)
from seshmagic.cli.text import count, one_line
from seshmagic.protocol.errors import Problem
from seshmagic.protocol.inventory import FactKind
from seshmagic.protocol.limits import MAX_PAGE_ITEMS
from seshmagic.source import Source
from seshmagic.source.reads.model import Execution, Filters
from seshmagic.source.reads.traversal import MAX_PAGES, Request, traverse

app = new_app("Workflow runs recorded on this machine.")

ExecutionId = Annotated[str, typer.Argument(metavar="EXECUTION", help="An execution id, or a unique prefix.")]


@app.command("list")
def list_executions(
    limit: Limit = 50,
    cursor: Annotated[str | None, typer.Option(metavar="C", help="Continue an earlier listing.")] = None,
    as_json: Json = False,
) -> None:
    """List executions, newest first."""
    with Source() as source:
        source.catch_up()
        found = source.inventory.executions(limit=limit, cursor=cursor)
    if as_json:
        print_json(found)
    elif found.items:
        print_table(
            ("execution", "started", "ended", "coverage", "sessions", "gaps"),
            (
                (e.execution_id, e.started_at, e.ended_at, s.coverage_state, s.distinct_sessions, s.gaps)
                for e in found.items
                for s in (e.summary,)
            ),
        )
        if found.next_cursor:
            print_text(f"More results: --cursor {found.next_cursor}")
    else:
        remark("No executions yet. Record one with: seshmagic run -- COMMAND")


@app.command()
def show(execution_id: ExecutionId, as_json: Json = False) -> None:
    """Show one execution, and a summary of its session inventory."""
    with Source() as source:
        execution_id = source.journal.find(execution_id).execution_id
        try:
            execution = source.inventory.execution(_caught_up(source, execution_id))
        except (sqlite3.DatabaseError, msgspec.DecodeError, OSError) as error:
            remark(f"The inventory cannot be read: {error}")
            execution = None
    if as_json:
        print_json(execution or {"execution_id": execution_id, "summary": None})
        return
    if execution is None:
        print_text(f"Execution: {one_line(execution_id)}\n\nSession inventory: unavailable")
        return
    print_fields(
        {
            "Execution:": execution.execution_id,
            "Source:": execution.source_instance_id,
            "Started:": execution.started_at,
            "Ended:": execution.ended_at,
            "Settles by:": execution.settlement_due_at,
            "Reconstruction:": execution.reconstruction_status,
        }
    )
    print_text("\n".join(("", *execution_display.summary_lines(execution.summary))))


@app.command()
def sessions(
    execution_id: ExecutionId,
    everything: Annotated[bool, typer.Option("--all", help="Read every page of every section.")] = False,
    kind: Annotated[FactKind | None, typer.Option(help="Read only this section.")] = None,
    phase: Annotated[str | None, typer.Option(metavar="ID", help="Only members of this phase.")] = None,
    attempt: Annotated[str | None, typer.Option(metavar="ID", help="Only members of this attempt.")] = None,
    limit: Annotated[
        int | None, typer.Option(min=1, max=MAX_PAGE_ITEMS, metavar="N", help="Items a page. Default: 100.")
    ] = None,
    cursor: Annotated[str | None, typer.Option(metavar="C", help="Continue an earlier listing.")] = None,
    max_pages: Annotated[
        int, typer.Option(min=1, max=MAX_PAGES, metavar="N", help="Stop after this many pages.")
    ] = MAX_PAGES,
    refresh: Annotated[bool, typer.Option("--refresh", help="Reconstruct, and print the job first.")] = False,
    idempotency_key: Annotated[
        str | None, typer.Option(metavar="KEY", help="With --refresh: the same key gives the same job.")
    ] = None,
    require_complete: Annotated[
        bool,
        typer.Option("--require-complete", help="Exit 1 unless this read shows the whole, complete run."),
    ] = False,
    as_json: Json = False,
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
    with Source() as source:
        job = source.refresh(execution_id, idempotency_key) if refresh else None
        if cursor is None:
            execution_id = _caught_up(source, execution_id)
        read = traverse(source.inventory, execution_id, request)
        read.refresh = job and source.jobs.find(job.job_id)
    if as_json:
        print_json(read)
    else:
        print_text("\n".join(execution_display.listing_lines(read, request)))
    if require_complete and not read.complete:
        raise Problem(f"the inventory is not complete: {execution_display.why_incomplete(read)}")


@app.command()
def transcript(
    execution_id: ExecutionId,
    harness: str,
    native_id: str,
    sha256: Annotated[str, typer.Argument(help="The archived bytes' SHA-256, from the capture section.")],
    raw: Annotated[bool, typer.Option("--raw", help="Write the exact archived bytes.")] = False,
    as_json: Json = False,
) -> None:
    """Read one archived transcript."""
    from seshmagic.source.reads.transcripts import read_transcript, transcript_reply

    if raw and as_json:
        raise Problem("--raw cannot be combined with --json")
    with Source() as source:
        body = read_transcript(source, execution_id, harness, native_id, sha256)
    if as_json:
        print_json(transcript_reply(body, harness))
    if body.content is None:
        remark(f"Transcript unavailable: {body.status}")
        raise typer.Exit(1)
    if raw:
        print_bytes(body.content)
    elif not as_json:
        print_text(f"{body.content_format}\t{body.size} bytes\t{body.archive_sha256}")


@app.command()
def end(
    execution_id: ExecutionId,
    grace: Annotated[
        timedelta | None,
        typer.Option(parser=parse_duration, metavar="30m", help="How long unsettled sessions may take."),
    ] = None,
    require_delivery: RequireDelivery = False,
    delivery_timeout: DeliveryTimeout = DELIVERY_SECONDS,
    as_json: Json = False,
) -> None:
    """Say that an execution is over, so that its coverage can settle, and replicate it."""
    with Source() as source:
        source.end(execution_id, grace_seconds=None if grace is None else grace.total_seconds())
        execution_id = _caught_up(source, execution_id)
        backlog = deliver(source, execution_id, delivery_timeout, persist=require_delivery)
        execution = source.inventory.execution(execution_id)
    _print_summary(execution, as_json=as_json)
    for line in undelivered_lines(backlog):
        remark(line)
    if require_delivery:
        require_hub(source)
        raise typer.Exit(int(not backlog.empty))


@app.command()
def backfill(
    execution_id: ExecutionId,
    paths: Annotated[
        list[Path] | None, typer.Argument(metavar="[PATH]...", help="Transcripts, or directories of them.")
    ] = None,
    phase: Annotated[str | None, typer.Option(metavar="ID", help="The phase that PATHs belong to.")] = None,
    as_json: Json = False,
) -> None:
    """Archive local transcripts that a run names but lacks, or add those at PATHs to a run, new or not."""
    from seshmagic.source.capture.backfill import adopt

    if phase is not None and not paths:
        raise typer.BadParameter("it needs a PATH", param_hint="--phase")
    with Source() as source:
        done = adopt(source, execution_id, paths, phase) if paths else source.backfill(execution_id)
        summary = source.inventory.status(_caught_up(source, execution_id)).summary
    if as_json:
        print_json(done)
    else:
        print_text(f"Archived {count(done.receipts, 'transcript')}")
        print_text("\n".join(execution_display.summary_lines(summary)))


@app.command()
def dismiss(
    execution_id: ExecutionId,
    sessions: Annotated[list[str], typer.Argument(metavar="HARNESS/ID...", help="As the gap names them.")],
    as_json: Json = False,
) -> None:
    """Say that unattributed sessions, such as your own in the same directory, are no part of a run."""
    from seshmagic.source.capture import strays

    with Source() as source:
        strays.dismiss(source, execution_id, sessions)
        execution = source.inventory.execution(_caught_up(source, execution_id))
    _print_summary(execution, as_json=as_json)


def _print_summary(execution: Execution, *, as_json: bool) -> None:
    if as_json:
        print_json(execution)
    else:
        print_text("\n".join(execution_display.summary_lines(execution.summary)))


def _caught_up(source: Source, prefix: str) -> str:
    """Do for one run what a daemon would have done by now, and return its full id."""
    execution_id = source.journal.find(prefix).execution_id
    source.catch_up(execution_id)
    if job := source.jobs.failure(execution_id):
        remark(f"Reconstruction failed ({job.failure_code}): {job.failure_detail}")
    return execution_id
