"""Reads one version through its index, at a cost that does not grow with the version.

    version = await view.session(session_id, narrowing)
    async with open_reading(hub, version) as reading:                  # indexes it first, if need be
        row_range = await reading.row_range(RowKind.EVENTS, after=0, limit=200)
    events = row_range.rows()

Rows of each kind, and requests, are numbered from 1. Except for errors, a row's `id` is its number.
"""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from functools import cached_property, partial
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import Select, bindparam, case, func, select, true

from seshmagic.harnesses.model import Request
from seshmagic.harnesses.reading import is_incremental
from seshmagic.hub.catalog.chunks import CHUNK_BYTES
from seshmagic.hub.catalog.copies import VERSIONS
from seshmagic.hub.catalog.model import Version
from seshmagic.hub.catalog.streams import (
    StoredChunk,
    Streams,
    fetch_objects,
    open_excerpt,
    open_streams,
    range_of,
)
from seshmagic.hub.core.context import Hub
from seshmagic.hub.core.database import fetch, is_any, select_as
from seshmagic.hub.core.schema import blocks, chunks, readings, requests, versions
from seshmagic.hub.derive.blocks import INDEX_VERSION, Overview, request_digest
from seshmagic.hub.derive.building import request_scope
from seshmagic.hub.derive.indexing import index_version
from seshmagic.hub.derive.rows import BlockRange, RowKind, RowRange, Timeline, requests_of, size_of
from seshmagic.hub.derive.sealing import unseal, unseal_as
from seshmagic.hub.derive.texts import Text, read_ranges, text_of
from seshmagic.protocol.errors import NotFound, Unavailable
from seshmagic.protocol.limits import MIB

T = TypeVar("T")

LAST_NUMBER = 2**31 - 1
"""Rows are numbered in columns of 32 bits."""
_INLINE_BYTES = MIB
_RANGE_BYTES = 8 * MIB
"""A range of rows takes no further block once it is this long."""
_ATTEMPTS = 3

_OPEN = (
    VERSIONS.add_columns(
        readings.c.id.label("reading_id"), *readings.c["request_count", "sealed_overview", "earlier_versions"]
    )
    .outerjoin(
        readings, (readings.c.version_id == versions.c.id) & (readings.c.index_version == INDEX_VERSION)
    )
    .where(versions.c.id == bindparam("version_id"), ~versions.c.deleted)
)


class _StoredBlock(NamedTuple):
    number: int
    start: int
    stop: int
    before: list[int]
    through: list[int]
    sealed: bytes


class _AnsweringBlock(NamedTuple):
    """It completes tool calls from the offset `first_answer` on."""

    start: int
    stop: int
    first_answer: int


_BLOCKS = (
    select_as(_StoredBlock, blocks)
    .where(blocks.c.reading_id == bindparam("reading_id"))
    .order_by(blocks.c.number)
)
_ANSWERS = _BLOCKS.with_only_columns(*blocks.c["start", "stop", "first_answer"]).where(
    blocks.c.number > bindparam("first_block"), blocks.c.first_answer < bindparam("stop")
)
_PIECES = (
    select(requests.c.key, requests.c.block)
    .where(requests.c.reading_id == bindparam("reading_id"))
    .where(requests.c.number > bindparam("after"), requests.c.number <= bindparam("last"))
    .order_by(requests.c.number)
)


def _holding(kind: RowKind) -> Select[Any]:
    before, through = blocks.c.before[kind.value], blocks.c.through[kind.value]
    return _BLOCKS.where(through > func.greatest(before, bindparam("after")), before < bindparam("last"))


_HOLDING = {kind: _holding(kind) for kind in RowKind}
_SPANNING = _BLOCKS.where(
    blocks.c.through[RowKind.EVENTS.value] >= bindparam("after"),
    blocks.c.before[RowKind.EVENTS.value] <= bindparam("last"),
)


class Reading:
    """`tx` is a snapshot."""

    def __init__(
        self,
        streams: Streams,
        hub: Hub,
        text: Text,
        reading_id: int,
        request_count: int,
        sealed_overview: bytes,
    ) -> None:
        self._hub, self._streams, self.tx, self.key = hub, streams, streams.tx, streams.key
        self.text, self.version, self.id, self.request_count = text, text.version, reading_id, request_count
        self._sealed_overview = sealed_overview
        self._incremental = is_incremental(self.version.source_format)

    @cached_property
    def overview(self) -> Overview:
        return unseal_as(Overview, self.key, self.version.sealed_for, "overview", self._sealed_overview)

    async def row_range(self, kind: RowKind, after: int, limit: int) -> RowRange:
        """Rows `after + 1` on. Huge rows make it shorter than `limit`, but never empty before the end."""
        found = await fetch(self.tx, _StoredBlock, _HOLDING[kind], self._between(after, limit))
        taken, size_bytes = [], 0
        for block in found:
            if size_bytes >= _RANGE_BYTES:
                break
            taken.append(block)
            size_bytes += self._size_bytes(block)
        if not taken:
            return RowRange(kind, [], 0, 0)
        block_ranges = await self._block_ranges(
            taken, answered=kind in (RowKind.TOOL_CALLS, RowKind.FILE_EDITS)
        )
        length = min(limit, taken[-1].through[kind] - after)
        return RowRange(kind, block_ranges, after - taken[0].before[kind], length)

    async def blocks_of_events(
        self, after: int, limit: int, most_bytes: int = _RANGE_BYTES
    ) -> list[BlockRange]:
        """The blocks of events `after + 1` on, with rows of every kind."""
        # Only the first page takes the blocks that come before its first event.
        found = await fetch(self.tx, _StoredBlock, _SPANNING, self._between(after and after + 1, limit))
        taken: list[_StoredBlock] = []
        size_bytes, needed = 0, min(after + 1, self.overview.totals.events)
        for block in found:
            # A block without events belongs with the event before it.
            if (
                size_bytes >= most_bytes
                and needed <= block.before[RowKind.EVENTS] < block.through[RowKind.EVENTS]
            ):
                break
            taken.append(block)
            size_bytes += self._size_bytes(block)
        return await self._block_ranges(taken, answered=True) if taken else []

    async def requests(self, after: int, limit: int) -> list[Request]:
        """Requests `after + 1` on, each joined from its pieces."""
        pieces = (await self.tx.execute(_PIECES, self._between(after, limit))).all()
        holding = _BLOCKS.where(is_any(blocks.c.number, {piece.block for piece in pieces}))
        found = await fetch(self.tx, _StoredBlock, holding, {"reading_id": self.id})
        block_ranges = await self._block_ranges(found)
        merged = await parse(self._hub, size_of(block_ranges), partial(requests_of, block_ranges))
        scope = request_scope(self.version)
        by_key = {request_digest(scope, request): request for request in merged}
        return [by_key[key] for key in dict.fromkeys(piece.key for piece in pieces)]

    def _between(self, after: int, limit: int) -> dict[str, int]:
        bounds = {"after": min(after, LAST_NUMBER), "last": min(after + limit, LAST_NUMBER)}
        return {"reading_id": self.id, **bounds}

    def _size_bytes(self, block: _StoredBlock) -> int:
        return block.stop - block.start if self._incremental else len(block.sealed)

    async def _block_ranges(
        self, found: Sequence[_StoredBlock], *, answered: bool = False
    ) -> list[BlockRange]:
        if not self._incremental:
            saved = map(self._saved, found)
            return [BlockRange(kept, None, [], len(kept)) for kept in saved]
        joined: list[tuple[_StoredBlock, int]] = []
        for block in found:
            first = joined.pop()[0] if joined and joined[-1][1] == block.start else block
            joined.append((first, block.stop))
        answers: Sequence[_AnsweringBlock] = ()
        if answered:
            reach = {"first_block": found[0].number, "stop": found[-1].stop}
            answers = await fetch(self.tx, _AnsweringBlock, _ANSWERS, {"reading_id": self.id, **reach})
        later = {
            stop: [(block.start, block.stop) for block in answers if block.first_answer < stop <= block.start]
            for _, stop in joined
        }
        ranges = list({(first.start, stop) for first, stop in joined}.union(*later.values()))
        fetched = await read_ranges(self._streams, [(self.text, low, high) for low, high in ranges])
        contents = dict(zip(ranges, fetched, strict=True))
        return [
            BlockRange(
                self._saved(first),
                contents[first.start, stop],
                [contents[bounds] for bounds in later[stop]],
                stop - first.start + sum(high - low for low, high in later[stop]),
            )
            for first, stop in joined
        ]

    def _saved(self, block: _StoredBlock) -> bytes:
        return unseal(self.key, self.version.sealed_for, "block", block.sealed)


@asynccontextmanager
async def open_reading(hub: Hub, version: Version) -> AsyncIterator[Reading]:
    """Hold no connection while entering."""
    for _ in range(_ATTEMPTS):
        async with hub.db.snapshot() as tx:
            opened = (await tx.execute(_OPEN, {"version_id": version.id})).first()
            if opened is None:
                raise NotFound("the hub holds no such transcript")
            if opened.reading_id is not None:
                streams = await open_streams(hub, tx, version.tenant_id)
                text = await text_of(tx, Version(*opened[:-4]), opened.earlier_versions)
                yield Reading(streams, hub, text, *opened[-4:-1])
                return
        await index_version(hub, version)
    raise Unavailable("the session is changing too fast to be read; try again")


async def parse(hub: Hub, size_bytes: int, work: Callable[[], T]) -> T:
    """Only a huge read goes to a worker process: sending rows back costs as much as making them."""
    return work() if size_bytes <= _INLINE_BYTES else await hub.offload(size_bytes, work)


# A page of events in one statement, which halves its cost.

_MOST_BYTES = 4 * MIB

_through = blocks.c.through[RowKind.EVENTS.value]
_of_reading = select().select_from(blocks).where(blocks.c.reading_id == readings.c.id).limit(1)
_total = _of_reading.add_columns(_through.label("total")).order_by(blocks.c.number.desc()).lateral()
_first = (
    _of_reading.add_columns(blocks.c.number, blocks.c.start, blocks.c.sealed)
    .where(_through > bindparam("after"))
    .order_by(blocks.c.number)
    .lateral()
)
_last = (
    _of_reading.add_columns(blocks.c.stop)
    .where(blocks.c.number >= _first.c.number, _through >= func.least(bindparam("last"), _total.c.total))
    .order_by(blocks.c.number)
    .lateral()
)
_chunks = (
    select(chunks)
    .where(chunks.c.stream_id == versions.c.stream_id, chunks.c.stop > _first.c.start)
    .where(chunks.c.start > _first.c.start - CHUNK_BYTES)
    .where(chunks.c.start < func.least(_last.c.stop, versions.c.length))
    .order_by(chunks.c.start)
    .lateral()
)
# A row for each chunk. The reader's state comes with the first alone, since appends can make many.
_EVENTS = (
    select(
        _total.c.total,
        _first.c.start.label("low"),
        _last.c.stop.label("high"),
        case((func.coalesce(_chunks.c.start, 0) <= _first.c.start, _first.c.sealed)).label("state"),
        *select_as(StoredChunk, _chunks).selected_columns,
    )
    .join_from(versions, readings, readings.c.version_id == versions.c.id)
    .join(_total, true())
    .join(_first, true())
    .join(_last, _last.c.stop - _first.c.start <= _MOST_BYTES)
    .outerjoin(_chunks, true())
    .where(versions.c.id == bindparam("version_id"), ~versions.c.deleted)
    .where(versions.c.stored_hash == bindparam("stored_hash"), readings.c.index_version == INDEX_VERSION)
    .where(func.cardinality(readings.c.earlier_versions) == 0)
    .order_by(_chunks.c.start)
)


async def read_timeline(hub: Hub, version: Version, after: int, limit: int) -> Timeline | None:
    """None where it takes a `Reading`: an unindexed or changed version, no log, huge lines, or the end."""
    key = hub.keyring.held(version.tenant_id)
    if key is None or not is_incremental(version.source_format) or after + limit > LAST_NUMBER:
        return None
    parameters = {"version_id": version.id, "stored_hash": version.stored_hash}
    found = await hub.db.single.execute(_EVENTS, parameters | {"after": after, "last": after + limit})
    if not found:
        return None
    span, stored = found[0], [StoredChunk(*row[4:]) for row in found if row.stream_id]
    bounds = min(span.low, version.length), min(span.high, version.length)
    excerpt = open_excerpt(key, stored, await fetch_objects(hub.bucket, stored), *bounds)
    return Timeline(
        unseal(key, version.sealed_for, "block", span.state),
        range_of(key, version, excerpt, span.low, span.high),
        range(after + 1, after + limit + 1),
        span.high - span.low,
        span.total,
    )
