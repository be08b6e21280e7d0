"""How each installation is doing. Stock clients discard error replies, so their operators look here."""

from collections import defaultdict
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, FromClause, Row, Select, func, select

from seshmagic.hub.catalog.revisions import decode_revision
from seshmagic.hub.core.database import Tx
from seshmagic.hub.core.routing import Routes
from seshmagic.hub.read.view import (
    NO_SOURCE,
    View,
)
from seshmagic.protocol.replies import (
    ExpiringToken,
    HostStatus,
    HubStatus,
    Page,
    RefusalInfo,
    SourceHealth,
    WaitingFor,
    WaitingRevision,
)

routes = Routes()

EXPIRY_WARNING = timedelta(days=14)
_SHOWN_WAITING = 20


async def source_names(view: View) -> list[str]:
    await view.hub.activity.flush()
    async with view.hub.db.read() as tx:
        return [name for name in await tx.scalars(select(view.sources.c.name).order_by("name")) if name]


@routes.get("/v1/sources", "metadata")
async def list_sources(view: View) -> Page[SourceHealth]:
    """Each installation's last contact, waiting revisions, latest refusals and expiring tokens."""
    await view.hub.activity.flush()
    await view.refresh_runs()
    async with view.hub.db.snapshot() as tx:
        known = await tx.execute(select(view.sources).order_by("name"))
        run_counts = await _count_by(tx, view.runs.c.source_instance_id)
        sessions = select(*view.copies.c["source", "session_key", "harness"]).distinct().subquery()
        session_counts = await _count_by(tx, sessions.c.source)
        waiting = await _waiting(tx, view)
        refused = await _refusals(tx, view)
        expiring = await _expiring_tokens(tx, view)
    return Page(
        [
            SourceHealth(
                source_instance_id=source.name or None,
                first_seen_at=source.first_seen_at,
                last_contact_at=source.last_contact_at,
                runs=run_counts.get(source.name, 0),
                sessions=session_counts.get(source.name, 0),
                waiting_count=waiting[source.name][0].total if waiting[source.name] else 0,
                waiting=[describe_waiting(row) for row in waiting[source.name]],
                refusals=refused[source.name],
                expiring_tokens=expiring[source.name],
                retired_at=source.retired_at,
                owner=source.owner,
                team=source.team,
            )
            for source in known
        ]
    )


async def _count_by(tx: Tx, source: ColumnElement[Any]) -> dict[str, int]:
    counted = select(source, func.count()).group_by(source)
    return {name or NO_SOURCE: count for name, count in await tx.execute(counted)}


class Unpublished(NamedTuple):
    """The columns of `revisions` that say what one waits for."""

    header: bytes
    listed: int
    verified: int
    waiting_for: WaitingFor
    conflict: str | None
    first_seen_at: datetime


async def _waiting(tx: Tx, view: View) -> dict[str, list[Row[Any]]]:
    """The oldest unpublished revisions of each source: those are what the others wait for."""
    revisions = view.revisions
    ranked = (
        select(
            *revisions.c["source", *Unpublished._fields],
            func.count().over(partition_by=revisions.c.source).label("total"),
            func.row_number()
            .over(partition_by=revisions.c.source, order_by=revisions.c.first_seen_at)
            .label("rank"),
        )
        .where(revisions.c.published_at.is_(None))
        .subquery()
    )
    waiting: dict[str, list[Row[Any]]] = defaultdict(list)
    for row in await tx.execute(
        select(ranked).where(ranked.c.rank <= _SHOWN_WAITING).order_by(ranked.c.rank)
    ):
        waiting[row.source].append(row)
    return waiting


def describe_waiting(columns: object) -> WaitingRevision:
    row = Unpublished(*(getattr(columns, name) for name in Unpublished._fields))
    header = decode_revision(row.header)
    listed = f"{row.listed} of {header.expected_record_count} records are listed"
    details = {
        "publish": listed,
        "manifest": listed,
        "records": f"records from ordinal {row.verified} on have not all arrived",
        "parent": f"revision {header.parent_revision_id} is not published",
        "conflict": row.conflict or "",
    }
    return WaitingRevision(
        execution_id=header.run.execution_id,
        revision_id=header.revision_id,
        revision_sequence=header.revision_sequence,
        waiting_for=row.waiting_for,
        detail=details[row.waiting_for],
        since=row.first_seen_at,
    )


async def _refusals(tx: Tx, view: View) -> dict[str, list[RefusalInfo]]:
    refused: dict[str, list[RefusalInfo]] = defaultdict(list)
    latest = select(view.refusals).order_by(view.refusals.c.last_at.desc())
    for row in await tx.execute(latest):
        refused[row.source].append(
            RefusalInfo(
                row.route,
                row.status,
                row.error,
                row.message,
                row.subject,
                row.repeats,
                row.first_at,
                row.last_at,
            )
        )
    return refused


async def _expiring_tokens(tx: Tx, view: View) -> dict[str, list[ExpiringToken]]:
    """Tokens that expire soon or lately did, under each source that they are bound to."""
    expiring: dict[str, list[ExpiringToken]] = defaultdict(list)
    for token in await view.tokens_expiring(tx, EXPIRY_WARNING):
        info = token.info
        if info.expires_at:
            for name in {
                grant.source_instance_id or NO_SOURCE for grant in info.grants if not grant.names_people
            }:
                expiring[name].append(ExpiringToken(info.id, info.name, info.expires_at))
    return expiring


_SHOWN_HOSTS = 1000


@routes.get("/status", "metadata")
async def get_status(view: View) -> HubStatus:
    """The tenant's totals, and each machine's latest activity."""
    await view.hub.activity.flush()
    await view.refresh_runs()
    copies = view.copies
    newest = func.max(copies.c.last_activity_at)
    counts = {
        "sources": _count(view.sources).where(view.sources.c.name != NO_SOURCE),
        "runs": _count(view.runs),
        "sessions": _count(select(*copies.c["session_key", "harness"]).distinct().subquery()),
        "versions": _count(view.versions),
        "unindexed": view.unindexed,
        "pending_jobs": _count(view.jobs),
    }
    hosts = select(copies.c.host, func.count(), newest).group_by(copies.c.host)
    async with view.hub.db.snapshot() as tx:
        totals = await tx.execute(
            select(*(count.scalar_subquery().label(name) for name, count in counts.items()))
        )
        by_host = await tx.execute(hosts.order_by(newest.desc()).limit(_SHOWN_HOSTS))
    return HubStatus(
        tenant=view.caller.token.info.tenant,
        hosts=[HostStatus(*row) for row in by_host],
        **totals.one()._asdict(),
    )


def _count(relation: FromClause) -> Select[int]:
    return select(func.count()).select_from(relation)
