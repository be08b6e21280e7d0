"""The feed from which sources learn of deletions and restorations, and their confirmations."""

from typing import Annotated

from msgspec import Meta, Struct
from sqlalchemy import ColumnElement, exists, func, or_, select, update

from seshmagic.hub.catalog.tombstones import (
    OF_ERASURE,
    TOMBSTONES,
    Tombstone,
)
from seshmagic.hub.core import audit
from seshmagic.hub.core.access import Caller
from seshmagic.hub.core.activity import register_sources
from seshmagic.hub.core.database import Database, Tx, fetch
from seshmagic.hub.core.queries import Limit, Query
from seshmagic.hub.core.reach import reach_of
from seshmagic.hub.core.routing import Call, Routes
from seshmagic.hub.core.schema import (
    holders,
    restorations,
    sources,
    tenants,
    tombstones,
)
from seshmagic.protocol import replies
from seshmagic.protocol.errors import Malformed
from seshmagic.protocol.hashes import format_hash
from seshmagic.protocol.ids import ShortId
from seshmagic.protocol.replies import TombstoneFeed

routes = Routes()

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


async def _acknowledged_number(tx: Tx, tenant_id: int, cursor: str) -> int:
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
        seen = await _acknowledged_number(tx, tenant_id, cursor)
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


class FeedQuery(Query, kw_only=True):
    after: FeedCursor | None = None
    limit: Limit = 500


class FeedAcknowledgement(Struct, forbid_unknown_fields=True):
    source_instance_id: ShortId
    cursor: FeedCursor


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
