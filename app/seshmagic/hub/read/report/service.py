"""Counts the findings of every kind, and lists them a page at a time."""

from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime

from msgspec.structs import replace
from sqlalchemy import Subquery, any_, case, cast, exists, func, literal, select, tuple_
from sqlalchemy import Text as SqlText

from seshmagic.filters import ReportQuery
from seshmagic.hub.core.database import PLAN_AFRESH, Tx
from seshmagic.hub.core.queries import Time, read_cursor, write_cursor
from seshmagic.hub.core.routing import Call, Routes
from seshmagic.hub.derive.comparisons import COMPARE
from seshmagic.hub.read.audit import witnesses_of
from seshmagic.hub.read.report import (
    budget_checks,
    housekeeping_checks,
    run_checks,
    session_checks,
    source_checks,
)
from seshmagic.hub.read.report.scope import Check, Details, FindingRow, ReportScope
from seshmagic.hub.read.view import View
from seshmagic.protocol.errors import NotFound
from seshmagic.protocol.ids import Text
from seshmagic.protocol.replies import Page
from seshmagic.protocol.report import MEANINGS, Acknowledgement, Finding, FindingKind, FleetReport, Tally

routes = Routes()

CHECKS = {
    check.kind: check
    for group in (budget_checks, housekeeping_checks, run_checks, session_checks, source_checks)
    for check in group.CHECKS
}
_ORDER = list(MEANINGS)
_SUBJECT = ("execution_id", "harness", "session_id", "agent_version")
_FIRST_KINDS = (
    "log_fault,rewritten_transcript,missing_bodies,parked_job,unfinished_erasure,stuck_replication,"
    "refused_replication,silent_source,deletion_burst,diverged_session,redacted_secrets,abandoned_run,"
    "incomplete_run,failed_delegate,open_run"
)


async def fleet_report(view: View, query: ReportQuery) -> FleetReport:
    async with _fresh_snapshot(view, query) as (tx, scope):
        tallies = [await _tally(tx, scope, CHECKS[kind]) for kind in query.kinds()]
        page = await _page(tx, scope, [tally.kind for tally in tallies if tally.count])
        witnesses = await witnesses_of(tx, view)
    return FleetReport(
        tenant=view.caller.token.info.tenant,
        generated_at=scope.now,
        since=query.since,
        until=query.until,
        total=sum(tally.count for tally in tallies),
        tallies=tallies,
        witnesses=witnesses,
        items=page.items,
        next_cursor=page.next_cursor,
    )


async def headlines(view: View) -> list[tuple[Tally, Finding]]:
    """Each kind that needs attention, with its newest finding."""
    async with _fresh_snapshot(view, ReportQuery(limit=1)) as (tx, scope):
        kinds = [kind for kind, meaning in MEANINGS.items() if meaning.severity != "info"]
        tallies = [await _tally(tx, scope, CHECKS[kind]) for kind in kinds]
        return [(each, (await _page(tx, scope, [each.kind])).items[0]) for each in tallies if each.count]


@routes.get("/v1/audit/report", "metadata")
async def get_report(call: Call, query: ReportQuery) -> FleetReport:
    """What needs attention on all sources: every finding counted, and the first page of them."""
    return await fleet_report(View(call.hub, call.caller), _for_first_client(call, query))


@routes.get("/v1/audit/findings", "metadata")
async def list_findings(call: Call, query: ReportQuery) -> Page[Finding]:
    """The report's findings without its counts, gravest kind and newest first."""
    async with _fresh_snapshot(View(call.hub, call.caller), _for_first_client(call, query)) as (tx, scope):
        return await _page(tx, scope, scope.query.kinds())


def _for_first_client(call: Call, query: ReportQuery) -> ReportQuery:
    """The first client rejects a report with a kind that it does not know."""
    return replace(query, kind=(_FIRST_KINDS,)) if call.is_from_first_client and not query.kind else query


async def find_finding(view: View, finding_id: str) -> Finding:
    """It may have been listed with other thresholds than the default ones."""
    for query in ReportQuery(), ReportQuery(silent_seconds=0, abandoned_seconds=0, burst_size=1):
        async with _fresh_snapshot(view, query) as (tx, scope):
            for check in CHECKS.values():
                found = select_findings(scope, check)
                for row in await tx.execute(select(found).where(found.c.finding_id == finding_id)):
                    return finding_of(scope, check, row)
    raise NotFound("no finding has that id: it may have changed or ended since it was listed")


async def refresh_findings(view: View) -> None:
    """Call before selecting findings, to see every change that the hub has accepted."""
    await view.hub.activity.flush()
    await view.refresh_runs()
    await view.catch_up(COMPARE)
    await view.index_backlog()
    await budget_checks.refresh(view)


@asynccontextmanager
async def _fresh_snapshot(view: View, query: ReportQuery) -> AsyncIterator[tuple[Tx, ReportScope]]:
    """One moment, which includes every change that the hub has accepted."""
    view = view.acting_as("metadata")
    for source in query.source_instance_id:
        view.require(source)
    await refresh_findings(view)
    scope = ReportScope(view, query, datetime.now(UTC))
    async with view.hub.db.snapshot() as tx:
        await tx.execute(PLAN_AFRESH)
        yield tx, scope


def select_findings(scope: ReportScope, check: Check) -> Subquery:
    """The check's rows, each with its id and any acknowledgement."""
    found, noted = check.find(scope).subquery(), scope.view.acknowledgements
    # As text, a time would depend on the connection's time zone.
    state = (
        func.extract("epoch", found.c[name]) if name.split("_")[-1] == "at" else found.c[name]
        for name in check.state
    )
    named = cast(func.json_build_array(check.kind, found.c.place, found.c.causes, *state), SqlText)
    finding_id = func.left(func.encode(func.sha256(func.convert_to(named, "UTF8")), "hex"), 16).collate(
        "default"
    )
    # Most kinds have no acknowledgement, and counting them then needs no ids.
    has_any = exists().where(noted.alias().c.kind == check.kind)
    is_noted = noted.c.finding_id == case((has_any, finding_id))
    rows = select(found, finding_id.label("finding_id"), *noted.c["acknowledged_at", "actor", "note"])
    rows = rows.outerjoin_from(found, noted, is_noted)
    if (cause := scope.query.cause) is not None:
        rows = rows.where(literal(cause) == any_(found.c.causes), literal(check.is_cause(cause)))
    return rows.subquery()


async def _tally(tx: Tx, scope: ReportScope, check: Check) -> Tally:
    found = select_findings(scope, check)
    total = acknowledged = 0
    causes: Counter[str] = Counter()
    counts = select(found.c.causes, func.count(), func.count(found.c.note)).group_by(found.c.causes)
    for together, every, noted in await tx.execute(counts):
        acknowledged += noted
        if amount := every if scope.query.with_acknowledged else every - noted:
            total += amount
            causes.update(dict.fromkeys(filter(check.is_cause, together), amount))
    commonest_first = sorted(causes.items(), key=lambda cause: (-cause[1], cause[0]))
    return Tally(check.kind, *MEANINGS[check.kind], total, dict(commonest_first), acknowledged)


async def _page(tx: Tx, scope: ReportScope, kinds: list[FindingKind]) -> Page[Finding]:
    limit, cursor = scope.query.limit, scope.query.cursor
    start = read_cursor(cursor, tuple[FindingKind, Time, Text]) if cursor else None
    rows: list[tuple[Check, FindingRow]] = []
    for kind in kinds:
        if len(rows) > limit or (start and _ORDER.index(kind) < _ORDER.index(start[0])):
            continue
        found = select_findings(scope, check := CHECKS[kind])
        newest = select(found).order_by(found.c.at.desc(), found.c.place.desc()).limit(limit + 1 - len(rows))
        if not scope.query.with_acknowledged:
            newest = newest.where(found.c.acknowledged_at.is_(None))
        if start and kind == start[0]:
            newest = newest.where(found.c.at <= start[1], tuple_(found.c.at, found.c.place) < start[1:])
        rows += [(check, row) for row in await tx.execute(newest)]
    findings = [finding_of(scope, check, row) for check, row in rows[:limit]]
    if len(rows) <= limit:
        return Page(findings)
    check, last = rows[limit - 1]
    return Page(findings, write_cursor((check.kind, last.at, last.place)))


def finding_of(scope: ReportScope, check: Check, row: FindingRow) -> Finding:
    subject: Details = {name: getattr(row, name, None) for name in _SUBJECT}
    return Finding(
        kind=check.kind,
        severity=MEANINGS[check.kind].severity,
        at=row.at,
        source_instance_id=row.source_name or None,
        causes=list(filter(check.is_cause, row.causes)),
        id=row.finding_id,
        acknowledgement=row.acknowledged_at and Acknowledgement(row.acknowledged_at, row.actor, row.note),
        **subject | check.describe(row, scope),
    )
