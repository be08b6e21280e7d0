"""Erasing a whole session: every version, from every source, for good."""

from uuid import UUID

import msgspec
from sqlalchemy import ColumnElement, and_, func, insert, select

from seshmagic.hub.access.caller import Caller
from seshmagic.hub.audit import entries as audit
from seshmagic.hub.context import Hub
from seshmagic.hub.db.database import Tx
from seshmagic.hub.db.keys import lock_all
from seshmagic.hub.deletion import holders, receipts, service, tombstones
from seshmagic.hub.deletion.relatives import relatives_of
from seshmagic.hub.deletion.tables import erasures
from seshmagic.hub.jobs.queue import Kind
from seshmagic.hub.jobs.runner import catch_up
from seshmagic.hub.runs.jobs import lock_run_list, refresh_run_list
from seshmagic.hub.transcripts import copies as copy_rows
from seshmagic.hub.transcripts.keys import session_key
from seshmagic.hub.transcripts.locks import lock_contents
from seshmagic.hub.transcripts.tables import copies, versions
from seshmagic.protocol.erasure import ErasurePreview, ErasureReceipt, HeldCopy


async def preview_erasure(hub: Hub, caller: Caller, harness: str, session_id: str) -> ErasurePreview:
    caller.require_scope("admin")
    session = session_key(caller.tenant_id, session_id)
    await refresh_run_list(hub, caller.tenant_id)
    related = await relatives_of(hub, caller.tenant_id, harness, session_id)
    forks = (
        select(versions.c.fork_id)
        .distinct()
        .where(_live_versions(session, harness), versions.c.fork_key != session)
    )
    async with hub.db.snapshot() as tx:
        return ErasurePreview(
            harness,
            session_id,
            already_erased=await tombstones.is_erased(tx, session, harness),
            copies=await _held_copies(tx, session, harness),
            sources=await holders.sources_holding(tx, session, harness),
            forks_within=sorted(await tx.scalars(forks)),
            related=related,
        )


async def erase_session(hub: Hub, caller: Caller, harness: str, session_id: str) -> ErasureReceipt:
    """Holds for a session that has not arrived yet, too. Erasing again only gives the current receipt."""
    caller.require_scope("admin")
    tenant_id, session = caller.tenant_id, session_key(caller.tenant_id, session_id)
    await refresh_run_list(hub, tenant_id)
    while True:
        async with hub.db.transaction() as tx:
            homes = await _homes(tx, session, harness)
            await lock_contents(tx, homes)  # Hiding several versions could deadlock with their indexing.
            await lock_all(tx, homes)
            if not await _homes(tx, session, harness) <= homes:
                continue  # A fork arrived under another parent while we waited for the locks.
            # Otherwise this could miss a run whose own summary misses this erasure.
            await lock_run_list(tx, tenant_id)
            if not await tombstones.is_erased(tx, session, harness):
                await _hide_session(hub, tx, caller, harness, session_id, homes)
            break
    await hub.ledger.copy()
    await catch_up(hub, tenant_id, service.ERASE)
    query = receipts.ReceiptQuery(harness=harness, session_id=session_id)
    return (await receipts.list_receipts(hub, caller, query)).items[0]


async def _hide_session(
    hub: Hub, tx: Tx, caller: Caller, harness: str, session_id: str, homes: set[UUID]
) -> None:
    tenant_id, session = caller.tenant_id, session_key(caller.tenant_id, session_id)
    held = await _held_copies(tx, session, harness)
    sources = await holders.sources_holding(tx, session, harness)
    tombstone = await tombstones.add(tx, tenant_id, None, harness, session_id)
    sealed = (await hub.keyring.of(tx, tenant_id)).seal(
        msgspec.json.encode(held), receipts.sealed_for(session)
    )
    await tx.execute(
        insert(erasures).values(
            tenant_id=tenant_id, number=tombstone.number, requested_by=caller.actor, sealed_copies=sealed
        )
    )
    await holders.add(tx, tombstone, tombstone.number, sources)
    for home in homes:
        for copy in await copy_rows.copies_of(tx, home):
            await service.hide_versions(tx, copy, _live_versions(session, harness))
        await copy_rows.announce_change(tx, tenant_id, home, Kind.ERASE)
    subject = {"harness": harness, "session_id": session_id, "tombstone": tombstone.number}
    await audit.record(tx, tenant_id, caller.actor, "session_erased", subject, session_key=session)


def _live_versions(session: UUID, harness: str) -> ColumnElement[bool]:
    """A condition on `versions` and `copies`."""
    of_session = versions.c.copy_key == copies.c.key, copies.c.session_key == session
    own = select(versions.c.id).where(*of_session).correlate(None)
    as_fork = select(versions.c.id).where(versions.c.fork_key == session).correlate(None)
    return and_(
        versions.c.id.in_(own.union(as_fork)),
        versions.c.copy_key == copies.c.key,
        copies.c.harness == harness,
        ~versions.c.deleted,
    )


async def _homes(tx: Tx, session: UUID, harness: str) -> set[UUID]:
    """The session's own key, and that of each parent whose id it was sent under."""
    return {session, *await tx.scalars(select(copies.c.session_key).where(_live_versions(session, harness)))}


async def _held_copies(tx: Tx, session: UUID, harness: str) -> list[HeldCopy]:
    held = (
        select(copies.c.source, func.count(), func.max(versions.c.size_bytes), func.max(versions.c.id))
        .where(_live_versions(session, harness))
        .group_by(copies.c.source)
        .order_by(copies.c.source)
    )
    described = []
    for source, count, size_bytes, newest in await tx.execute(held):
        stored = await tx.execute(select(versions.c.header).where(versions.c.id == newest))
        header = copy_rows.decode_header(stored.scalar_one())
        path = header.metadata.source_path if header.metadata else None
        described.append(HeldCopy(source, count, size_bytes, header.origin.host, path))
    return described
