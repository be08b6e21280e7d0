"""Tombstones: what they forbid, and the feed that lists them."""

from typing import Annotated, Any
from uuid import UUID

from msgspec import Meta
from sqlalchemy import ColumnElement, Row, bindparam, exists, insert, or_, select, update

from seshmagic.hub.access.caller import Caller
from seshmagic.hub.access.tables import tenants
from seshmagic.hub.db.database import Tx
from seshmagic.hub.deletion.tables import IS_ERASURE, OF_ERASURE, holders, tombstones
from seshmagic.hub.transcripts import keys
from seshmagic.hub.transcripts.lookup import visible_to
from seshmagic.protocol.errors import Malformed, Tombstoned
from seshmagic.protocol.hashes import format_hash
from seshmagic.protocol.replies import Tombstone, TombstoneFeed

FeedCursor = Annotated[str, Meta(pattern=r"\A([0-9]{1,9}-)?[0-9]{1,18}\Z")]
"""The tenant's epoch, and the last number seen."""

SESSION_ERASED = "this session was erased, and is never accepted again"

_CONCERNING = select(*tombstones.c["source", "harness", "content_hash", "expired"]).where(
    tombstones.c.session_key == bindparam("session_key"),
    or_(tombstones.c.content_hash == bindparam("content_hash"), tombstones.c.content_hash.is_(None)),
)


def covers(tombstone: Row[*tuple[Any, ...]], source: str | None, harness: str) -> bool:
    """A source's deletion reaches its own copy and the batch version with that hash, never another source."""
    if tombstone.content_hash is None:
        return bool(tombstone.harness == harness)
    if tombstone.expired and tombstone.source != source:
        return False  # Each copy has its own age.
    return source is None or (tombstone.source, tombstone.harness) == (source, harness)


async def is_deleted(
    tx: Tx, session_key: UUID, source: str | None, harness: str, content_hash: bytes
) -> bool:
    """An expiry does not count: a deletion reaches further, and the feed tells of it."""
    return any(not each.expired for each in await _covering(tx, session_key, source, harness, content_hash))


async def is_erased(tx: Tx, session_key: UUID, harness: str) -> bool:
    named = tombstones.c.session_key == session_key, tombstones.c.harness == harness
    return bool(await tx.scalar(select(exists().where(*named, IS_ERASURE))))


async def refuse_if_deleted(
    tx: Tx, session_key: UUID, source: str | None, harness: str, content_hash: bytes
) -> None:
    for tombstone in await _covering(tx, session_key, source, harness, content_hash):
        if tombstone.content_hash is None:
            raise Tombstoned(SESSION_ERASED)
        fate = "has expired" if tombstone.expired else "was deleted"
        raise Tombstoned(f"this version {fate}, and is never accepted again")


async def _covering(
    tx: Tx, session_key: UUID, source: str | None, harness: str, content_hash: bytes
) -> list[Row[*tuple[Any, ...]]]:
    found = await tx.execute(_CONCERNING, {"session_key": session_key, "content_hash": content_hash})
    return [tombstone for tombstone in found if covers(tombstone, source, harness)]


async def add(
    tx: Tx,
    tenant_id: int,
    source: str | None,
    harness: str,
    session_id: str,
    content_hash: bytes | None = None,
    *,
    expired: bool = False,
) -> Row[Any]:
    """Without `content_hash`, it is for the whole session."""
    # The counter's row stays locked until the commit, so numbers become visible in order.
    counted = (
        update(tenants).where(tenants.c.id == tenant_id).values(tombstone_count=tenants.c.tombstone_count + 1)
    )
    number = await tx.scalar(counted.returning(tenants.c.tombstone_count))
    new = insert(tombstones).values(
        tenant_id=tenant_id,
        number=number,
        session_key=keys.session_key(tenant_id, session_id),
        source=source,
        harness=harness,
        session_id=session_id,
        content_hash=content_hash,
        expired=expired,
    )
    return (await tx.execute(new.returning(tombstones))).one()


async def feed(tx: Tx, caller: Caller, after: str | None, limit: int) -> TombstoneFeed:
    epoch, seen, newest = await _position(tx, caller.tenant_id, after or "0")
    listed = select(tombstones).where(
        tombstones.c.tenant_id == caller.tenant_id,
        tombstones.c.number.between(seen + 1, newest),
        ~tombstones.c.expired,
        _concerns(caller),
    )
    rows = (await tx.execute(listed.order_by(tombstones.c.number).limit(limit + 1))).all()
    more = len(rows) > limit
    cursor = f"{epoch}-{rows[limit - 1].number if more else newest}"
    restarted = not _is_of_epoch(after or "0", epoch)
    return TombstoneFeed(
        [_described(row) for row in rows[:limit]], cursor if more else None, cursor, restarted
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
        if grant.source_instance_id is not None
    )
    return or_(visible_to(caller, tombstones), *held)


def _described(row: Row[Any]) -> Tombstone:
    content_hash = row.content_hash and format_hash(row.content_hash)
    return Tombstone(row.number, row.source, row.harness, row.session_id, content_hash, row.deleted_at)
