"""Tombstones: what they forbid, and the feed that lists them."""

from typing import Annotated, Any
from uuid import UUID

from msgspec import Meta
from sqlalchemy import Row, bindparam, insert, or_, select, update

from seshmagic.hub.access.caller import Caller
from seshmagic.hub.access.tables import tenants
from seshmagic.hub.db.database import Tx
from seshmagic.hub.deletion.tables import tombstones
from seshmagic.hub.transcripts.lookup import visible_to
from seshmagic.protocol.errors import Tombstoned
from seshmagic.protocol.hashes import format_hash
from seshmagic.protocol.replies import Tombstone, TombstoneFeed

FeedCursor = Annotated[str, Meta(pattern=r"\A([0-9]{1,9}-)?[0-9]{1,18}\Z")]
"""The tenant's epoch, and the last number seen."""

_CONCERNING = select(tombstones.c.source, tombstones.c.harness, tombstones.c.content_hash).where(
    tombstones.c.session_key == bindparam("session_key"),
    or_(tombstones.c.content_hash == bindparam("content_hash"), tombstones.c.content_hash.is_(None)),
)


def covers(tombstone: Row[*tuple[Any, ...]], source: str | None, harness: str) -> bool:
    """A source's deletion reaches its own copy and the batch version with that hash, never another source."""
    if tombstone.content_hash is None:
        return bool(tombstone.harness == harness)
    return source is None or (tombstone.source, tombstone.harness) == (source, harness)


async def is_deleted(
    tx: Tx, session_key: UUID, source: str | None, harness: str, content_hash: bytes
) -> bool:
    found = await tx.execute(_CONCERNING, {"session_key": session_key, "content_hash": content_hash})
    return any(covers(tombstone, source, harness) for tombstone in found)


async def refuse_if_deleted(
    tx: Tx, session_key: UUID, source: str | None, harness: str, content_hash: bytes
) -> None:
    if await is_deleted(tx, session_key, source, harness, content_hash):
        raise Tombstoned("this version was deleted, and is never accepted again")


async def add(tx: Tx, tenant_id: int, **columns: object) -> Row[Any]:
    # The counter's row stays locked until the commit, so numbers become visible in order.
    counted = (
        update(tenants).where(tenants.c.id == tenant_id).values(tombstone_count=tenants.c.tombstone_count + 1)
    )
    number = await tx.scalar(counted.returning(tenants.c.tombstone_count))
    new = insert(tombstones).values(tenant_id=tenant_id, number=number, **columns)
    return (await tx.execute(new.returning(tombstones))).one()


async def feed(tx: Tx, caller: Caller, after: str | None, limit: int) -> TombstoneFeed:
    counter = select(tenants.c.epoch, tenants.c.tombstone_count).where(tenants.c.id == caller.tenant_id)
    epoch, newest = (await tx.execute(counter)).one()
    cursor_epoch, _, number = (after or "0").rpartition("-")
    # After a restore, numbers are given out again: a cursor from before it starts over.
    seen = int(number) if cursor_epoch in ("", str(epoch)) else 0
    listed = select(tombstones).where(
        visible_to(caller, tombstones), tombstones.c.number.between(seen + 1, newest)
    )
    rows = (await tx.execute(listed.order_by(tombstones.c.number).limit(limit + 1))).all()
    more = len(rows) > limit
    cursor = f"{epoch}-{rows[limit - 1].number if more else newest}"
    return TombstoneFeed([_described(row) for row in rows[:limit]], cursor if more else None, cursor)


def _described(row: Row[Any]) -> Tombstone:
    content_hash = row.content_hash and format_hash(row.content_hash)
    return Tombstone(row.number, row.source, row.harness, row.session_id, content_hash, row.deleted_at)
