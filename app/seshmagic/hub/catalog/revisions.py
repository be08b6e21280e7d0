"""Reads published revisions and their facts."""

import asyncio
from collections.abc import AsyncIterator, Callable
from datetime import datetime
from typing import NamedTuple, ParamSpec, TypeVar
from uuid import UUID

import msgspec
from sqlalchemy import ColumnElement, select, text

from seshmagic.hub.core.database import Tx
from seshmagic.hub.core.keys import revision_key, run_key
from seshmagic.hub.core.schema import heads, revisions
from seshmagic.inventory.view import RunView
from seshmagic.protocol.audit import RecordsDigest
from seshmagic.protocol.errors import NotFound
from seshmagic.protocol.inventory import Fact, Revision, Run

P = ParamSpec("P")
T = TypeVar("T")

_first = revisions.alias()
_FIRST_PUBLISHED_AT = (
    select(_first.c.published_at)
    .where(_first.c.run_key == heads.c.run_key, _first.c.published_at.is_not(None))
    .order_by(_first.c.sequence)
    .limit(1)
    .correlate(heads)
    .scalar_subquery()
)
"""Of a row of `heads`."""

_PUBLISHED = (
    select(
        *revisions.c["tenant_id", "key", "run_key", "producer_key", "owner", "published_at"],
        _FIRST_PUBLISHED_AT,
        heads.c.revision_key == revisions.c.key,
        revisions.c.header,
    )
    .join_from(revisions, heads, heads.c.run_key == revisions.c.run_key)
    .where(revisions.c.published_at.is_not(None))
    .order_by(revisions.c.sequence.desc())
)
_FACTS_PER_TURN = 2000


class _Record(msgspec.Struct, gc=False):
    fact: Fact


decode_revision = msgspec.json.Decoder(Revision).decode
_decode_records = msgspec.json.Decoder(list[_Record]).decode


class Published(NamedTuple):
    tenant_id: int
    key: UUID
    run_key: UUID
    producer_key: UUID
    owner: str | None
    published_at: datetime
    first_published_at: datetime
    is_head: bool
    header: Revision


async def select_published(
    tx: Tx, *conditions: ColumnElement[bool], limit: int | None = None
) -> list[Published]:
    """Newest first."""
    rows = await tx.execute(_PUBLISHED.where(*conditions).limit(limit))
    return [Published._make([*columns, decode_revision(header)]) for *columns, header in rows]


async def find_revision(
    tx: Tx, tenant_id: int, run: Run, revision_id: str | None, *conditions: ColumnElement[bool]
) -> Published:
    """The named revision, or the head."""
    wanted: ColumnElement[bool]
    if revision_id is None:
        wanted = (heads.c.run_key == run_key(tenant_id, run)) & (heads.c.revision_key == revisions.c.key)
    else:
        wanted = revisions.c.key == revision_key(tenant_id, run, revision_id)
    for published in await select_published(tx, wanted, *conditions):
        return published
    raise NotFound("the run has no published revision" + (" with that id" if revision_id else ""))


async def facts_of(tx: Tx, published: Published) -> list[Fact]:
    return [record.fact async for page in _pages(tx, published) for record in page]


async def run_view_of(tx: Tx, published: Published) -> RunView:
    view = RunView()
    async for page in _pages(tx, published):
        view.add([record.fact.payload for record in page])
    return view


async def _pages(tx: Tx, published: Published) -> AsyncIterator[list[_Record]]:
    count = published.header.expected_record_count
    async for page in read_pages(tx, published.key, published.producer_key, count):
        yield _decode_records(b"[%b]" % page)
        await asyncio.sleep(0)


async def in_thread_if_many(count: int, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
    """Work on `count` facts or nodes: in a thread if they are many, so that other requests get their turn."""
    if count > _FACTS_PER_TURN:
        return await asyncio.to_thread(work, *args, **kwargs)
    return work(*args, **kwargs)


_NEXT_PAGES = text("""
    SELECT read_records(key, :producer_key, low, low + step), low + step
    FROM revisions, records_per_read(run_key) AS step,
        generate_series(CAST(:low AS bigint), least(:low + 4 * step, :count) - 1, step) AS low
    WHERE key = :key
""")


async def read_pages(tx: Tx, key: UUID, producer_key: UUID, count: int) -> AsyncIterator[bytes]:
    """All `count` records of a verified revision, as runs of comma-joined JSON."""
    wanted = {"key": key, "producer_key": producer_key, "count": count}
    low = 0
    while low < count:
        if not (pages := (await tx.execute(_NEXT_PAGES, wanted | {"low": low})).all()):
            raise NotFound("the revision was removed with its tenant")
        for page, stop in pages:
            yield page
            low = stop


async def read_records_digest(tx: Tx, key: UUID, producer_key: UUID, count: int) -> bytes:
    digest = RecordsDigest()
    async for page in read_pages(tx, key, producer_key, count):
        digest.add(page)
    return digest.finish()
