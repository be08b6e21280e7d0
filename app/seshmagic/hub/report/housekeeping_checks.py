"""Findings about deletions, and about work that the hub has not finished."""

from datetime import timedelta
from typing import Any

from sqlalchemy import Row, case, func, select, true, union_all
from sqlalchemy.dialects.postgresql import aggregate_order_by

from seshmagic.hub.deletion.receipts import IS_PENDING
from seshmagic.hub.deletion.tables import (
    IS_ERASURE,
    OF_ERASURE,
    TOMBSTONE_OF_ERASURE,
    erasures,
    holders,
    tombstones,
)
from seshmagic.hub.jobs.queue import jobs
from seshmagic.hub.jobs.runner import MAX_ATTEMPTS
from seshmagic.hub.report.scope import Check, Rows, Scope, heading, listed
from seshmagic.hub.runs.store import header_of
from seshmagic.hub.runs.tables import heads, revisions
from seshmagic.hub.transcripts.lookup import visible_to
from seshmagic.hub.transcripts.tables import copies
from seshmagic.protocol.units import count, span

_BURST_PAUSE = timedelta(minutes=10)
"""A longer pause between two deletions of one source ends a burst."""


def _find_bursts(scope: Scope) -> Rows:
    at, source = tombstones.c.deleted_at, tombstones.c.source
    previous = func.lag(at).over(partition_by=source, order_by=tombstones.c.number)
    deletions = (
        select(tombstones, case((at - previous <= _BURST_PAUSE, 0), else_=1).label("begins"))
        .where(visible_to(scope.caller, tombstones), scope.of_source(source), ~tombstones.c.expired)
        .where(tombstones.c.content_hash.is_not(None) | IS_ERASURE)
        .subquery()
    )
    burst = func.sum(deletions.c.begins).over(partition_by=deletions.c.source, order_by=deletions.c.number)
    numbered = select(deletions, burst.label("burst")).subquery().c
    began, ended = func.min(numbered.deleted_at), func.max(numbered.deleted_at)
    cause = case((numbered.source.is_(None), "erased_by_admin"), else_="deleted_by_source")
    bursts = (
        select(
            *heading(ended, func.min(numbered.number), numbered.source, listed(cause)),
            func.min(numbered.number).label("first_number"),
            began.label("began_at"),
            func.count().label("deletions"),
            func.count(numbered.session_key.distinct()).label("sessions"),
        )
        .group_by(numbered.source, numbered.burst)
        .having(func.count() >= scope.query.burst_size, scope.during(began, ended))
        .subquery()
    )
    first = (tombstones.c.tenant_id == scope.tenant_id) & (tombstones.c.number == bursts.c.first_number)
    return select(bursts, *tombstones.c["harness", "session_id"]).join_from(bursts, tombstones, first)


def _burst(row: Row[Any], _: Scope) -> dict[str, Any]:
    detail = (
        f"{count(row.deletions, 'deletion')} in {count(row.sessions, 'session')} "
        f"within {span(row.at - row.began_at)}, starting with this one"
    )
    return {"harness": row.harness, "session_id": row.session_id, "count": row.deletions, "detail": detail}


def _find_erasures(scope: Scope) -> Rows:
    at = tombstones.c.deleted_at
    unconfirmed = (
        select(func.array_agg(aggregate_order_by(holders.c.source, holders.c.source)).label("owing"))
        .where(OF_ERASURE, holders.c.confirmed_at.is_(None), scope.of_source(holders.c.source))
        .correlate(tombstones)
        .lateral()
    )
    cause = case((erasures.c.erased_at.is_(None), "hub_pending"), else_="source_pending")
    # A token that is bound to a source hears only of the erasures that wait for that source.
    on_hub = erasures.c.erased_at.is_(None) & scope.of_source(tombstones.c.source)
    return (
        select(*heading(at, erasures.c.number, None, listed(cause)), unconfirmed.c.owing)
        .add_columns(*tombstones.c["harness", "session_id"])
        .select_from(erasures.join(tombstones, TOMBSTONE_OF_ERASURE).join(unconfirmed, true()))
        .where(erasures.c.tenant_id == scope.tenant_id, IS_PENDING, scope.standing(at))
        .where(on_hub | unconfirmed.c.owing.is_not(None))
    )


def _erasure(row: Row[Any], scope: Scope) -> dict[str, Any]:
    owing = row.owing or []
    places = ["the hub"] * ("hub_pending" in row.causes) + owing
    return {
        "harness": row.harness,
        "session_id": row.session_id,
        "other_sources": owing,
        "count": len(places),
        "detail": f"requested {span(scope.now - row.at)} ago, and not yet confirmed by {', '.join(places)}",
    }


def _find_parked(scope: Scope) -> Rows:
    """A job names a session, a run or a revision by its key, or else an object that has no name."""
    of_session = union_all(
        *(
            select(table.c.source, table.c.harness, table.c.session_id)
            .where(table.c.session_key == jobs.c.subject, visible_to(scope.caller, table))
            .where(scope.of_source(table.c.source))
            .correlate(jobs)
            for table in (copies, tombstones)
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
        .where(jobs.c.tenant_id == scope.tenant_id, jobs.c.attempts >= MAX_ATTEMPTS, scope.of_source(source))
        .where(scope.standing(jobs.c.queued_at))
    )


def _parked(row: Row[Any], _: Scope) -> dict[str, Any]:
    return {
        "execution_id": header_of(row).run.execution_id if row.header else None,
        "harness": row.harness,
        "session_id": row.session_id,
        "count": 1,
        "detail": f"the job `{row.causes[0]}` failed {MAX_ATTEMPTS} times, last with {row.last_error}",
    }


CHECKS = (
    Check("deletion_burst", _find_bursts, _burst),
    Check("unfinished_erasure", _find_erasures, _erasure),
    Check("parked_job", _find_parked, _parked),
)
