"""Reads published revisions and their facts."""

import asyncio
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from datetime import datetime
from typing import Any, ParamSpec, TypeVar
from uuid import UUID

import msgspec
from sqlalchemy import ColumnElement, Row, select

from seshmagic.hub.db.database import Tx
from seshmagic.hub.runs import store
from seshmagic.hub.runs.keys import revision_key, run_key
from seshmagic.hub.runs.tables import heads, revisions
from seshmagic.inventory.view import RunView
from seshmagic.protocol.errors import NotFound
from seshmagic.protocol.inventory import Fact, Revision, Run

P = ParamSpec("P")
T = TypeVar("T")

_PUBLISHED = (
    select(revisions, heads.c.first_published_at, (heads.c.revision_key == revisions.c.key).label("is_head"))
    .join_from(revisions, heads, heads.c.run_key == revisions.c.run_key)
    .where(revisions.c.published_at.is_not(None))
    .order_by(revisions.c.sequence.desc())
)
_FACTS_PER_TURN = 2000


class _Holder(msgspec.Struct, gc=False):
    fact: Fact


_decode_holders = msgspec.json.Decoder(list[_Holder]).decode


@dataclass(frozen=True)
class Published:
    tenant_id: int
    key: UUID
    run_key: UUID
    producer_key: UUID
    header: Revision
    published_at: datetime
    first_published_at: datetime
    is_head: bool


async def select_published(
    tx: Tx, *conditions: ColumnElement[bool], limit: int | None = None
) -> list[Published]:
    """Newest first."""
    return [_published(row) for row in await tx.execute(_PUBLISHED.where(*conditions).limit(limit))]


async def find(tx: Tx, tenant_id: int, run: Run, revision_id: str | None) -> Published:
    """The named revision, or the head."""
    wanted: ColumnElement[bool]
    if revision_id is None:
        wanted = (heads.c.run_key == run_key(tenant_id, run)) & (heads.c.revision_key == revisions.c.key)
    else:
        wanted = revisions.c.key == revision_key(tenant_id, run, revision_id)
    for published in await select_published(tx, wanted):
        return published
    raise NotFound("the run has no published revision" + (" with that id" if revision_id else ""))


async def facts_of(tx: Tx, published: Published) -> list[Fact]:
    return [holder.fact async for page in _pages(tx, published) for holder in page]


async def view_of(tx: Tx, published: Published) -> RunView:
    view = RunView()
    async for page in _pages(tx, published):
        view.add([holder.fact.payload for holder in page])
    return view


async def _pages(tx: Tx, published: Published) -> AsyncIterator[list[_Holder]]:
    count = published.header.expected_record_count
    async for page in store.read_pages(tx, published.key, published.producer_key, count):
        yield _decode_holders(b"[%b]" % page)
        await asyncio.sleep(0)


async def in_proportion(count: int, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Work on `count` facts or nodes: in a thread if they are many, so that other requests get their turn."""
    if count > _FACTS_PER_TURN:
        return await asyncio.to_thread(work, *args, **kwargs)
    return work(*args, **kwargs)


def _published(row: Row[Any]) -> Published:
    return Published(
        row.tenant_id,
        row.key,
        row.run_key,
        row.producer_key,
        store.header_of(row),
        row.published_at,
        row.first_published_at,
        row.is_head,
    )
