"""The sources that an erasure concerns, and their confirmations.

A source is a holder if it sent, deleted or listed the session. One that turns out to hold it only later
has already read past the session's tombstone, so it gets a tombstone of its own.
"""

from collections.abc import Iterable
from typing import Any
from uuid import UUID

from sqlalchemy import ColumnElement, Row, exists, func, select, union, update
from sqlalchemy.dialects.postgresql import insert

from seshmagic.hub.access.caller import Caller
from seshmagic.hub.audit import entries as audit
from seshmagic.hub.db.database import Database, Tx, is_any
from seshmagic.hub.deletion import tombstones as tombstone_rows
from seshmagic.hub.deletion.tables import IS_ERASURE, OF_ERASURE, holders, tombstones
from seshmagic.hub.runs.tables import run_sessions, runs
from seshmagic.hub.sources.activity import register_sources
from seshmagic.hub.sources.tables import sources
from seshmagic.hub.transcripts.tables import copies, versions

_LISTINGS = run_sessions.join(runs, runs.c.key == run_sessions.c.run_key)


async def sources_holding(tx: Tx, session_key: UUID, harness: str) -> list[str]:
    named = union(
        select(copies.c.source).where(copies.c.session_key == session_key, copies.c.harness == harness),
        select(copies.c.source).where(
            versions.c.fork_key == session_key,
            versions.c.copy_key == copies.c.key,
            copies.c.harness == harness,
        ),
        select(tombstones.c.source).where(
            tombstones.c.session_key == session_key, tombstones.c.harness == harness
        ),
        select(runs.c.source_instance_id)
        .select_from(_LISTINGS)
        .where(run_sessions.c.session_key == session_key, run_sessions.c.harness == harness),
    )
    return sorted(filter(None, await tx.scalars(named)))


async def add(tx: Tx, erasure: Row[Any], notice: int, names: Iterable[str]) -> None:
    identity = {"tenant_id": erasure.tenant_id, "erasure": erasure.number, "notice": notice}
    for name in names:
        await tx.execute(insert(holders).values(**identity, source=name).on_conflict_do_nothing())


async def notify_uploader(db: Database, session_key: UUID, source: str, harness: str) -> None:
    """A refused upload proves that its source has the session."""
    named = tombstones.c.session_key == session_key, tombstones.c.harness == harness
    async with db.transaction() as tx:
        for erasure in await tx.execute(select(tombstones).where(*named, IS_ERASURE, ~_is_holder(source))):
            await _notify(tx, erasure, source)


async def notify_runs(tx: Tx, run_keys: Iterable[UUID]) -> None:
    """Tell the sources of runs that list a session which was erased before the run arrived."""
    same_session = (tombstones.c.session_key == run_sessions.c.session_key) & (
        tombstones.c.harness == run_sessions.c.harness
    )
    untold = (
        select(tombstones, runs.c.source_instance_id)
        .select_from(_LISTINGS.join(tombstones, same_session))
        .where(is_any(run_sessions.c.run_key, run_keys), IS_ERASURE, ~_is_holder(runs.c.source_instance_id))
        .distinct()
    )
    for erasure in await tx.execute(untold):
        await _notify(tx, erasure, erasure.source_instance_id)


async def acknowledge(db: Database, caller: Caller, source: str, cursor: str) -> None:
    """`source` has erased its copies of everything that the feed showed it up to `cursor`."""
    caller.require(source)
    tenant_id = caller.tenant_id
    async with db.transaction() as tx:
        seen = await tombstone_rows.acknowledged_number(tx, tenant_id, cursor)
        await register_sources(tx, tenant_id, [source])
        await tx.execute(
            update(sources)
            .where(sources.c.tenant_id == tenant_id, sources.c.name == source)
            .values(acknowledged_at=func.now())
        )
        owed = holders.c.tenant_id == tenant_id, holders.c.source == source, holders.c.confirmed_at.is_(None)
        for erasure in await tx.execute(
            select(tombstones).where(OF_ERASURE, *owed, holders.c.notice <= seen)
        ):
            # A token that is bound to another harness was never shown this tombstone.
            if caller.may(source, harness=erasure.harness):
                confirm = update(holders).where(*owed, holders.c.erasure == erasure.number)
                await tx.execute(confirm.values(confirmed_at=func.now()))
                subject = {
                    "source_instance_id": source,
                    "harness": erasure.harness,
                    "session_id": erasure.session_id,
                }
                await audit.record(
                    tx, tenant_id, caller.actor, "erasure_confirmed", subject, session_key=erasure.session_key
                )


def _is_holder(source: str | ColumnElement[str]) -> ColumnElement[bool]:
    return exists().where(OF_ERASURE, holders.c.source == source)


async def _notify(tx: Tx, erasure: Row[Any], source: str) -> None:
    notice = await tombstone_rows.add(tx, erasure.tenant_id, source, erasure.harness, erasure.session_id)
    await add(tx, erasure, notice.number, [source])
