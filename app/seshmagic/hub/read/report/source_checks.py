"""Findings about sources: what they cannot deliver, their silence, and what they make of the log."""

from sqlalchemy import case, exists, func, select
from sqlalchemy.dialects.postgresql import distinct_on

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
from seshmagic.hub.read.sources import Unpublished, describe_waiting
from seshmagic.hub.read.view import NO_SOURCE, heads
from seshmagic.protocol.errors import Tombstoned
from seshmagic.protocol.units import count, span

_WAITS = {
    "publish": "was staged but not finished",
    "manifest": "lacks part of its manifest",
    "records": "lacks records",
    "parent": "waits for its parent",
    "conflict": "is in conflict",
}
_REPLICATING = "/v1/(inventory|tombstones|sessions/batch)|^(POST|DELETE) /v1/transcripts"
"""A source's health also lists its refused reads, which lose nothing."""


def _in_service(scope: ReportScope, source: Column) -> Column:
    sources = scope.view.sources
    retired = select(sources.c.name).where(sources.c.retired_at.is_not(None))
    return scope.of_source(source) & source.not_in(retired)


def _find_stuck(scope: ReportScope) -> Rows:
    """The first unpublished revision of each run: the later ones wait for it."""
    revisions = scope.view.revisions
    seen = revisions.c.first_seen_at
    # Once the head has passed it, a revision holds nothing up, and is only an event of the past.
    passed = exists().where(heads.c.run_key == revisions.c.run_key, heads.c.sequence >= revisions.c.sequence)
    return (
        select(
            *heading(seen, revisions.c.run_key, revisions.c.source, listed(revisions.c.waiting_for)),
            *revisions.c[Unpublished._fields],
            func.count().over(partition_by=revisions.c.run_key).label("waiting"),
        )
        .where(revisions.c.published_at.is_(None))
        .where(_in_service(scope, revisions.c.source))
        .where(scope.until_now(seen), ~passed | scope.during(seen, seen))
        .ext(distinct_on(revisions.c.run_key))
        .order_by(revisions.c.run_key, passed, revisions.c.sequence, revisions.c.key)
    )


def _stuck(row: FindingRow, scope: ReportScope) -> Details:
    first = describe_waiting(row)
    began = f"revision {first.revision_sequence}, begun {span(scope.now - row.at)} ago"
    detail = f"{began}, {_WAITS[first.waiting_for]}: {first.detail}"
    if row.waiting > 1:
        detail += f"; {row.waiting:,} revisions of the run are unpublished"
    return {"execution_id": first.execution_id, "count": row.waiting, "detail": detail}


def _find_refused(scope: ReportScope) -> Rows:
    refusals = scope.view.refusals
    return select(
        *heading(refusals.c.last_at, refusals.c.key, refusals.c.source, listed(refusals.c.error)),
        *refusals.c["route", "status", "message", "subject", "repeats"],
    ).where(
        refusals.c.route.regexp_match(_REPLICATING),
        # A source that offers a deleted version has nothing to put right.
        refusals.c.error != Tombstoned.code,
        _in_service(scope, refusals.c.source),
        scope.during(refusals.c.first_at, refusals.c.last_at),
    )


def _refused(row: FindingRow, _: ReportScope) -> Details:
    detail = f"{row.route} got {row.status}, {count(row.repeats, 'time')}: {row.message}"
    # A 403 is about whom the token spoke for; other subjects are the run or session that was sent.
    if row.subject and row.status == 403:
        return {"count": row.repeats, "detail": f"{detail} ({row.subject})"}
    subject = "execution_id" if "/inventory/" in row.route else "session_id"
    return {subject: row.subject, "count": row.repeats, "detail": detail}


def _find_silent(scope: ReportScope) -> Rows:
    sources = scope.view.sources
    last_heard = func.coalesce(sources.c.last_contact_at, sources.c.first_seen_at)
    cause = case((sources.c.last_contact_at.is_(None), "never_connected"), else_="stopped")
    return select(*heading(last_heard, sources.c.name, sources.c.name, listed(cause))).where(
        sources.c.name != NO_SOURCE,
        sources.c.retired_at.is_(None),
        scope.of_source(sources.c.name),
        scope.until_now(last_heard),
        last_heard < scope.ago(scope.query.silent_seconds),
    )


def _silent(row: FindingRow, scope: ReportScope) -> Details:
    silence = span(scope.now - row.at)
    if "never_connected" in row.causes:
        return {"count": 1, "detail": f"enrolled {silence} ago, and has never sent anything"}
    return {"count": 1, "detail": f"has sent nothing for {silence}"}


def _find_faults(scope: ReportScope) -> Rows:
    witness = scope.view.witnesses.c
    return select(
        *heading(witness.checked_at, witness.name, witness.name, listed(witness.fault)), witness.size
    ).where(witness.fault.is_not(None), _in_service(scope, witness.name))


def _fault(row: FindingRow, _: ReportScope) -> Details:
    fault = row.causes[0].replace("_", " ")
    return {"count": 1, "detail": f"the log fails its check ({fault}); it last trusted size {row.size:,}"}


CHECKS = (
    Check("log_fault", _find_faults, _fault, state=("size",)),
    Check("stuck_replication", _find_stuck, _stuck, is_momentary=True),
    Check("refused_replication", _find_refused, _refused),
    Check("silent_source", _find_silent, _silent),
)
