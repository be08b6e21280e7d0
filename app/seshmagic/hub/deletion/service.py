"""Deleting: a tombstone hides a version at once, and a job then erases its bytes."""

from collections.abc import Sequence
from typing import Any
from uuid import UUID

from sqlalchemy import ColumnElement, Row, delete, exists, func, update

from seshmagic.hub.access.caller import Caller
from seshmagic.hub.audit import entries as audit
from seshmagic.hub.context import Hub
from seshmagic.hub.db.database import Tx
from seshmagic.hub.db.keys import lock, scoped_key
from seshmagic.hub.deletion import tombstones
from seshmagic.hub.deletion.tables import TOMBSTONE_OF_ERASURE, erasures
from seshmagic.hub.deletion.tables import tombstones as tombstone_table
from seshmagic.hub.jobs.queue import Kind
from seshmagic.hub.jobs.runner import Job
from seshmagic.hub.transcripts import copies as copy_rows
from seshmagic.hub.transcripts import streams
from seshmagic.hub.transcripts.keys import session_key
from seshmagic.hub.transcripts.locks import lock_for_rewriting
from seshmagic.hub.transcripts.tables import copies, versions
from seshmagic.hub.transcripts.uploads import Address


async def delete_version(hub: Hub, caller: Caller, address: Address, content_hash: bytes) -> None:
    """Holds for a version that has not arrived yet, too."""
    tenant_id, (source, harness, session_id) = caller.tenant_id, address
    session = session_key(tenant_id, session_id)
    async with hub.db.transaction() as tx:
        await lock(tx, session)
        if not await tombstones.is_deleted(tx, session, source, harness, content_hash):
            tombstone = await tombstones.add(tx, tenant_id, *address, content_hash)
            for copy in await copy_rows.copies_of(tx, session):
                if tombstones.covers(tombstone, copy.source, copy.harness):
                    await hide_versions(tx, copy, versions.c.content_hash == content_hash)
            await copy_rows.announce_change(tx, tenant_id, session, Kind.ERASE)
            subject = address._asdict() | {"tombstone": tombstone.number}
            await audit.record(tx, tenant_id, caller.actor, "version_deleted", subject, session_key=session)
    await hub.ledger.copy()


async def hide_versions(tx: Tx, copy: Row[Any], *conditions: ColumnElement[bool]) -> Sequence[bytes]:
    """Stop serving a copy's versions, and give their hashes. An `ERASE` job must follow."""
    hide = update(versions).where(versions.c.copy_key == copy.key, *conditions).values(deleted=True)
    hashes = (await tx.scalars(hide.returning(versions.c.content_hash))).all()
    if hashes:
        await copy_rows.refresh(tx, copy, copy.tags)
    return hashes


async def _erase(hub: Hub, tx: Tx, tenant_id: int, session_keys: list[UUID]) -> None:
    [session] = session_keys
    await lock_for_rewriting(tx, session)
    for copy in await copy_rows.copies_of(tx, session):
        doomed = delete(versions).where(versions.c.copy_key == copy.key, versions.c.deleted)
        erased = (await tx.scalars(doomed.returning(versions.c.id))).all()
        if not erased:
            continue
        if copy.latest_version is None:
            await tx.execute(delete(copies).where(copies.c.key == copy.key))
        else:
            await streams.trim(tx, await hub.keyring.of(tx, tenant_id), copy.key)
        await audit.destroy_salts(tx, session, erased)
        subject = Address(copy.source, copy.harness, copy.session_id)._asdict() | {"versions": len(erased)}
        await audit.record(tx, tenant_id, audit.HUB, "versions_erased", subject, session_key=session)
    await _finish_erasures(tx, tenant_id)


async def _finish_erasures(tx: Tx, tenant_id: int) -> None:
    """An erasure has removed its bytes once no version is left, under the session's id or as a fork."""
    # Otherwise the jobs of a fork and of its parent could each leave this to the other.
    await lock(tx, scoped_key(tenant_id, "erasures"))
    session = tombstone_table.c.session_key
    of_harness = versions.c.copy_key == copies.c.key, copies.c.harness == tombstone_table.c.harness
    await tx.execute(
        update(erasures)
        .where(erasures.c.tenant_id == tenant_id, erasures.c.erased_at.is_(None), TOMBSTONE_OF_ERASURE)
        .where(~exists().where(*of_harness, copies.c.session_key == session))
        .where(~exists().where(*of_harness, versions.c.fork_key == session))
        .values(erased_at=func.now())
    )


ERASE = Job(Kind.ERASE, _erase)
JOBS = (ERASE,)
