"""Deleting a version: a tombstone hides it at once, a feed tells sources, and a job erases its bytes."""

from datetime import UTC, datetime, timedelta
from typing import Annotated
from uuid import UUID

from msgspec import Meta, Struct
from sqlalchemy import ColumnElement, delete, exists, func, or_, select, update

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
    OF_ERASURE,
    TOMBSTONE_OF_ERASURE,
    TOMBSTONES,
    Tombstone,
    add_tombstone,
    covering,
)
from seshmagic.hub.core import audit
from seshmagic.hub.core.access import Caller
from seshmagic.hub.core.activity import register_sources
from seshmagic.hub.core.context import Hub
from seshmagic.hub.core.database import Database, Tx, fetch, is_any
from seshmagic.hub.core.jobs import Job, Kind, enqueue, enqueue_each
from seshmagic.hub.core.keys import lock, lock_for_rewriting, scoped_key, session_key
from seshmagic.hub.core.queries import Limit, Query
from seshmagic.hub.core.reach import reach_of
from seshmagic.hub.core.routing import Call, Routes
from seshmagic.hub.core.schema import (
    copies,
    erasures,
    holders,
    restorations,
    sources,
    tenants,
    tombstones,
    versions,
)
from seshmagic.hub.derive.expired import drop_empty_copies, drop_kept_requests
from seshmagic.hub.ingest.uploads import authorise
from seshmagic.hub.read.view import View
from seshmagic.protocol import replies
from seshmagic.protocol.envelope import TranscriptIdentity
from seshmagic.protocol.errors import Malformed
from seshmagic.protocol.hashes import format_hash, parse_hash
from seshmagic.protocol.ids import ContentHash, ShortId
from seshmagic.protocol.replies import TombstoneFeed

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

FeedCursor = Annotated[str, Meta(pattern=r"\A([0-9]{1,9}-)?[0-9]{1,18}\Z")]
"""The tenant's epoch, and the last number seen."""


async def feed(tx: Tx, caller: Caller, after: str | None, limit: int) -> TombstoneFeed:
    epoch, seen, newest = await _position(tx, caller.tenant_id, after or "0")
    listed = TOMBSTONES.where(
        tombstones.c.tenant_id == caller.tenant_id,
        tombstones.c.number.between(seen + 1, newest),
        ~tombstones.c.expired,
        _concerns(caller),
    )
    rows = await fetch(tx, Tombstone, listed.order_by(tombstones.c.number).limit(limit + 1))
    undone = select(
        *restorations.c["number", "source", "harness", "session_id", "content_hash", "restored_at"]
    ).where(
        restorations.c.tenant_id == caller.tenant_id,
        restorations.c.number.between(seen + 1, newest),
        reach_of(caller).covers(restorations),
    )
    restored = [
        replies.Restoration(number, source, harness, session_id, format_hash(content_hash), at)
        for number, source, harness, session_id, content_hash, at in await tx.execute(
            undone.order_by(restorations.c.number).limit(limit + 1)
        )
    ]
    numbers = sorted([row.number for row in rows] + [each.number for each in restored])
    last = numbers[limit - 1] if len(numbers) > limit else newest
    cursor = f"{epoch}-{last}"
    return TombstoneFeed(
        [_tombstone_of(row) for row in rows if row.number <= last],
        cursor if len(numbers) > limit else None,
        cursor,
        restarted=not _is_of_epoch(after or "0", epoch),
        restored=[each for each in restored if each.number <= last],
    )


async def acknowledged_number(tx: Tx, tenant_id: int, cursor: str) -> int:
    _, seen, newest = await _position(tx, tenant_id, cursor)
    if seen > newest:
        raise Malformed("the cursor is not one that the feed gave out")
    return seen


async def _position(tx: Tx, tenant_id: int, cursor: str) -> tuple[int, int, int]:
    """The tenant's epoch, the last number that `cursor` has seen, and the last number given out."""
    counter = select(tenants.c.epoch, tenants.c.tombstone_count).where(tenants.c.id == tenant_id)
    epoch, newest = (await tx.execute(counter)).one()
    # After a restore, numbers are given out again: a cursor from before it starts over.
    return epoch, int(cursor.rpartition("-")[2]) if _is_of_epoch(cursor, epoch) else 0, newest


def _is_of_epoch(cursor: str, epoch: int) -> bool:
    return cursor.rpartition("-")[0] in ("", str(epoch))


def _concerns(caller: Caller) -> ColumnElement[bool]:
    """A source sees its own tombstones, and the erasures of sessions that it held at the time."""
    held = (
        exists().where(
            OF_ERASURE,
            holders.c.notice == holders.c.erasure,
            holders.c.source == grant.source_instance_id,
            *([] if grant.harness is None else [tombstones.c.harness == grant.harness]),
        )
        for grant in caller.grants
        if grant.source_instance_id is not None and not grant.names_people
    )
    return or_(reach_of(caller).covers(tombstones), *held)


def _tombstone_of(row: Tombstone) -> replies.Tombstone:
    content_hash = format_hash(row.content_hash) if row.content_hash else None
    return replies.Tombstone(
        row.number, row.source, row.harness, row.session_id, content_hash, row.deleted_at
    )


async def acknowledge(db: Database, caller: Caller, source: str, cursor: str) -> None:
    """`source` has erased its copies of everything that the feed showed it up to `cursor`."""
    caller.require(source)
    tenant_id = caller.tenant_id
    async with db.transaction() as tx:
        seen = await acknowledged_number(tx, tenant_id, cursor)
        await register_sources(tx, tenant_id, [source])
        wholly_seen = seen if any(grant.harness is None for grant in caller.grants) else 0
        await tx.execute(
            update(sources)
            .where(sources.c.tenant_id == tenant_id, sources.c.name == source)
            .values(
                acknowledged_at=func.now(),
                acknowledged_number=func.greatest(sources.c.acknowledged_number, wholly_seen),
            )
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


class VersionIdentity(TranscriptIdentity, frozen=True):
    content_hash: ContentHash


class FeedQuery(Query, kw_only=True):
    after: FeedCursor | None = None
    limit: Limit = 500


class FeedAcknowledgement(Struct, forbid_unknown_fields=True):
    source_instance_id: ShortId
    cursor: FeedCursor


@routes.delete("/v1/transcripts", "capture")
async def delete_transcript(call: Call, query: VersionIdentity) -> None:
    """Delete one version, whether or not it has been uploaded. An admin can restore it for a while."""
    authorise(call, query)
    address = Address(query.source_instance_id, query.harness, query.native_session_id)
    seconds = await View(call.hub, call.caller).recovery_window_seconds()
    until = datetime.now(UTC) + timedelta(seconds=seconds) if seconds else None
    await delete_version(call.hub, call.caller, address, parse_hash(query.content_hash), until)


@routes.get("/v1/tombstones", "metadata", "inventory", "capture")
async def list_tombstones(call: Call, query: FeedQuery) -> TombstoneFeed:
    """Deletions and restorations in commit order. A bound token sees those that concern its source."""
    async with call.hub.db.read() as tx:
        return await feed(tx, call.caller, query.after, query.limit)


@routes.post("/v1/tombstones/ack", "inventory", "capture", takes=FeedAcknowledgement)
async def acknowledge_tombstones(call: Call) -> None:
    """A source confirms that it has erased its copies of everything up to a cursor of the feed."""
    said = await call.json(FeedAcknowledgement)
    call.source = said.source_instance_id
    await acknowledge(call.hub.db, call.caller, said.source_instance_id, said.cursor)
