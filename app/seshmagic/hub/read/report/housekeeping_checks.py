"""Findings about deletions, and about work that the hub has not finished."""

from datetime import timedelta
from typing import Any

from sqlalchemy import FromClause, FunctionElement, case, func, select, true, union_all
from sqlalchemy.dialects.postgresql import aggregate_order_by

from seshmagic.hub.catalog.revisions import decode_revision
from seshmagic.hub.core.jobs import MAX_ATTEMPTS
from seshmagic.hub.read.report.scope import (
    Check,
    Column,
    Details,
    FindingRow,
    ReportScope,
    Rows,
    heading,
    listed,
)
from seshmagic.hub.read.view import heads
from seshmagic.protocol.hashes import format_hash
from seshmagic.protocol.units import count, span

_BURST_PAUSE = timedelta(minutes=10)
"""A longer pause between two deletions of one source ends a burst."""


def _find_bursts(scope: ReportScope) -> Rows:
    """Keeps only the deletions that begin or end a burst, and pairs them: grouping all is much slower."""
    tombstones = scope.view.tombstones
    at, source = tombstones.c.deleted_at, tombstones.c.source

    def in_turn(value: FunctionElement[Any], table: FromClause = tombstones) -> Column:
        return value.over(partition_by=table.c.source.collate("C"), order_by=table.c.number)

    deletions = (
        select(source, tombstones.c.number, at, in_turn(func.row_number()).label("position"))
        .add_columns(func.coalesce(at - _BURST_PAUSE > in_turn(func.lag(at)), True).label("begins"))
        .add_columns(func.coalesce(at + _BURST_PAUSE < in_turn(func.lead(at)), True).label("ends"))
        .where(scope.of_source(source), ~tombstones.c.expired)
        .where(tombstones.c.content_hash.is_not(None) | source.is_(None))
        .subquery()
    )

    def at_end(column: Column) -> Column:
        return case((deletions.c.ends, column), else_=in_turn(func.lead(column), deletions))

    bursts = (
        select(deletions, at_end(deletions.c.deleted_at).label("ended_at"))
        .add_columns((at_end(deletions.c.position) - deletions.c.position + 1).label("deletions"))
        .where(deletions.c.begins | deletions.c.ends)
        .subquery()
        .c
    )
    cause = case((source.is_(None), "erased_by_admin"), else_="deleted_by_source")
    return (
        select(*heading(bursts.ended_at, bursts.number, source, listed(cause)), bursts.deletions)
        .add_columns(*tombstones.c["harness", "session_id", "deleted_at"])
        .where(tombstones.c.number == bursts.number)
        .where(bursts.begins, bursts.deletions >= scope.query.burst_size, scope.during(at, bursts.ended_at))
    )


def _burst(row: FindingRow, _: ReportScope) -> Details:
    lasted = span(row.at - row.deleted_at)
    detail = f"{count(row.deletions, 'deletion')} within {lasted}, starting with this session"
    return {"count": row.deletions, "detail": detail}


def _find_ignored(scope: ReportScope) -> Rows:
    restored = scope.view.restorations.c
    at = restored.ignored_at
    return (
        select(*heading(at, restored.number, restored.source, "deleted_by_source"))
        .add_columns(*restored["harness", "session_id", "content_hash", "ignored_count"])
        .where(at.is_not(None), scope.of_source(restored.source), scope.during(at, at))
    )


def _ignored(row: FindingRow, _: ReportScope) -> Details:
    return {
        "content_hashes": [format_hash(row.content_hash)],
        "count": row.ignored_count,
        "detail": f"it was restored, and {count(row.ignored_count, 'later deletion')} had no effect",
    }


def _find_erasures(scope: ReportScope) -> Rows:
    owed = scope.view.owed_erasures.c
    cause = case((func.bool_or(owed.source.is_(None)), "hub_pending"), else_="source_pending")
    owing = func.array_agg(aggregate_order_by(owed.source, owed.source)).filter(owed.source.is_not(None))
    # Those of a person or a source have no harness, and are numbered apart.
    place = func.concat_ws(" ", owed.number, owed.harness)
    return (
        select(*heading(owed.deleted_at, place, None, listed(cause)), owing.label("owing"))
        .add_columns(*owed["harness", "session_id"])
        .where(scope.until_now(owed.deleted_at))
        .group_by(*owed["number", "deleted_at", "harness", "session_id"])
        .having(func.bool_or(scope.of_source(owed.source)))
    )


def _erasure(row: FindingRow, scope: ReportScope) -> Details:
    owing = row.owing or []
    places = ["the hub"] * ("hub_pending" in row.causes) + owing
    detail = f"requested {span(scope.now - row.at)} ago, and not yet confirmed by {', '.join(places)}"
    if row.session_id is None:
        detail = f"all sessions of a person or a source: {detail}"
    return {"other_sources": owing, "count": len(places), "detail": detail}


def _find_parked(scope: ReportScope) -> Rows:
    """A job names a session, a run or a revision by its key, or else an object that has no name."""
    jobs, revisions = scope.view.jobs, scope.view.revisions
    of_session = union_all(
        *(
            select(table.c.source, table.c.harness, table.c.session_id)
            .where(table.c.session_key == jobs.c.subject)
            .where(scope.of_source(table.c.source))
            .correlate(jobs)
            for table in (scope.view.copies, scope.view.tombstones)
        )
    )
    session = of_session.limit(1).lateral()
    joined = (
        jobs.outerjoin(session, true())
        .outerjoin(heads, heads.c.run_key == jobs.c.subject)
        .outerjoin(revisions, revisions.c.key == func.coalesce(heads.c.revision_key, jobs.c.subject))
    )
    source = func.coalesce(session.c.source, revisions.c.source)
    return (
        select(*heading(jobs.c.queued_at, jobs.c.id, source, listed(jobs.c.kind)), jobs.c.last_error)
        .add_columns(session.c.harness, session.c.session_id, revisions.c.header)
        .select_from(joined)
        .where(jobs.c.attempts >= MAX_ATTEMPTS, scope.of_source(source))
        .where(scope.until_now(jobs.c.queued_at))
    )


def _parked(row: FindingRow, _: ReportScope) -> Details:
    return {
        "execution_id": decode_revision(row.header).run.execution_id if row.header else None,
        "count": 1,
        "detail": f"the job `{row.causes[0]}` failed {MAX_ATTEMPTS} times, last with {row.last_error}",
    }


CHECKS = (
    Check("deletion_burst", _find_bursts, _burst),
    Check("ignored_deletion", _find_ignored, _ignored),
    Check("unfinished_erasure", _find_erasures, _erasure, state=("owing",), is_momentary=True),
    Check("parked_job", _find_parked, _parked),
)
