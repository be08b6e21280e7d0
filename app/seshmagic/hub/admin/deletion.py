"""Deleting a version: a tombstone hides it at once, and a job erases its bytes."""

from datetime import UTC, datetime, timedelta
from uuid import UUID

from sqlalchemy import ColumnElement, delete, exists, func, select, update

from seshmagic.hub.catalog.copies import (
    IS_KEPT,
    IS_SIDE_FILE,
    OF_COPY,
    STORED_VERSIONS,
    hide_versions,
    is_named,
    lock_named,
)
from seshmagic.hub.catalog.model import Address, Version
from seshmagic.hub.catalog.streams import open_streams
from seshmagic.hub.catalog.tombstones import (
    COVERS_VERSION,
    TOMBSTONE_OF_ERASURE,
    TOMBSTONES,
    Tombstone,
    add_tombstone,
    covering,
)
from seshmagic.hub.core import audit
from seshmagic.hub.core.access import Caller
from seshmagic.hub.core.context import Hub
from seshmagic.hub.core.database import Tx, fetch, is_any
from seshmagic.hub.core.jobs import Job, Kind, enqueue, enqueue_each
from seshmagic.hub.core.keys import lock, lock_for_rewriting, scoped_key, session_key
from seshmagic.hub.core.routing import Call, Routes
from seshmagic.hub.core.schema import (
    copies,
    erasures,
    restorations,
    versions,
)
from seshmagic.hub.derive.expired import drop_empty_copies, drop_kept_requests
from seshmagic.hub.ingest.uploads import authorise
from seshmagic.hub.read.view import View
from seshmagic.protocol.envelope import TranscriptIdentity
from seshmagic.protocol.hashes import parse_hash
from seshmagic.protocol.ids import ContentHash

routes = Routes()


async def delete_version(
    hub: Hub, caller: Caller, address: Address, content_hash: bytes, recoverable_until: datetime | None
) -> None:
    """The version need not have arrived yet. If an admin has restored it, the deletion is only logged."""
    tenant_id, (source, harness, session_id) = caller.tenant_id, address
    session = session_key(tenant_id, session_id)
    ignore = (
        update(restorations)
        .where(restorations.c.tenant_id == tenant_id, restorations.c.source == source)
        .where(restorations.c.content_hash == content_hash)
        .values(ignored_count=restorations.c.ignored_count + 1, ignored_at=func.now())
    )
    async with hub.db.transaction() as tx:
        await lock_named(tx, session)
        # An expiry does not count: a deletion reaches further, and the feed tells of it.
        earlier = await covering(tx, [session], source, harness, content_hash, is_batch=False)
        if (await tx.execute(ignore)).rowcount:
            await audit.record(
                tx, tenant_id, caller.actor, "deletion_ignored", address._asdict(), session_key=session
            )
        elif all(tombstone.expired for tombstone in earlier):
            tombstone = await add_tombstone(
                tx, tenant_id, *address, content_hash, recoverable_until=recoverable_until
            )
            await hide_covered(tx, tombstone)
            subject = address._asdict() | {"tombstone": tombstone.number}
            await audit.record(tx, tenant_id, caller.actor, "version_deleted", subject, session_key=session)
    await hub.ledger.copy()


def covered_by(tombstone: Tombstone) -> ColumnElement[bool]:
    """A condition on versions with their copies."""
    return is_named(tombstone.session_key) & exists().where(tombstone.row, COVERS_VERSION)


async def hide_covered(tx: Tx, tombstone: Tombstone) -> int:
    """Hide the versions that a tombstone forbids, and return how many. The caller holds `lock_named`.

    Unless the deletion can still be undone, a job is queued to erase their bytes.
    """
    recoverable = tombstone.recoverable_until is not None
    hidden = await hide_versions(tx, covered_by(tombstone), recoverable=recoverable)
    sessions = {version.session_key for version in hidden}
    # What retention left of a version could not be worked out again, so it stays until the deletion is final.
    with_expired = set() if recoverable else await drop_kept_requests(tx, tombstone)
    # Indexing would queue this too, but a read does not wait for the index job of a session that is hidden.
    await enqueue_each(tx, tombstone.tenant_id, sessions | with_expired, Kind.SUBTOTAL)
    # Runs may name the session even if none of its versions has arrived.
    await enqueue(tx, tombstone.tenant_id, tombstone.session_key, [Kind.RETIME_RUNS])
    if not recoverable:
        await enqueue_each(tx, tombstone.tenant_id, {tombstone.session_key, *sessions}, Kind.ERASE)
    return len(hidden)


async def _erase(hub: Hub, tx: Tx, tenant_id: int, session_keys: list[UUID]) -> None:
    """Remove the session's hidden versions, and the side files of copies that have no transcript left."""
    [session] = session_keys
    await lock_for_rewriting(tx, session)
    await (await open_streams(hub, tx, tenant_id)).drop_pieces(session)
    transcripts = select(versions.c.copy_key).where(OF_COPY, IS_KEPT, ~IS_SIDE_FILE).correlate(copies)
    hidden = STORED_VERSIONS.where(copies.c.session_key == session, ~IS_KEPT | ~transcripts.exists())
    if doomed := await fetch(tx, Version, hidden):
        await tx.execute(delete(versions).where(is_any(versions.c.id, (version.id for version in doomed))))
        await drop_empty_copies(tx, [session])
        await (await open_streams(hub, tx, tenant_id)).trim({version.stream_id for version in doomed})
    for address in dict.fromkeys(version.sent_as for version in doomed):
        ids = [version.id for version in doomed if version.sent_as == address]
        logged_under = session_key(tenant_id, address.session_id)
        await audit.destroy_salts(tx, logged_under, ids)
        subject = address._asdict() | {"versions": len(ids)}
        await audit.record(tx, tenant_id, audit.HUB, "versions_erased", subject, session_key=logged_under)
    await _finish_erasures(tx, tenant_id)


async def _finish_erasures(tx: Tx, tenant_id: int) -> None:
    """An erasure has removed its bytes once no version is left that it covers."""
    # Otherwise the jobs of a fork and of its parent could each leave this to the other.
    await lock(tx, scoped_key(tenant_id, "erasures"))
    unfinished = erasures.c.tenant_id == tenant_id, erasures.c.erased_at.is_(None)
    for erasure in await fetch(tx, Tombstone, TOMBSTONES.where(TOMBSTONE_OF_ERASURE, *unfinished)):
        remains = exists().where(OF_COPY, is_named(erasure.session_key), copies.c.harness == erasure.harness)
        done = update(erasures).where(*unfinished, erasures.c.number == erasure.number, ~remains)
        await tx.execute(done.values(erased_at=func.now()))


ERASE = Job(Kind.ERASE, _erase)
JOBS = (ERASE,)


class VersionIdentity(TranscriptIdentity, frozen=True):
    content_hash: ContentHash


@routes.delete("/v1/transcripts", "capture")
async def delete_transcript(call: Call, query: VersionIdentity) -> None:
    """Delete one version, whether or not it has been uploaded. An admin can restore it for a while."""
    authorise(call, query)
    address = Address(query.source_instance_id, query.harness, query.native_session_id)
    seconds = await View(call.hub, call.caller).recovery_window_seconds()
    until = datetime.now(UTC) + timedelta(seconds=seconds) if seconds else None
    await delete_version(call.hub, call.caller, address, parse_hash(query.content_hash), until)
