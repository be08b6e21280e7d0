"""Reads stored blocks into rows, and rows into a page. No I/O, so a helper process can do it."""

from bisect import bisect_right
from collections.abc import Callable, Iterable
from enum import IntEnum
from operator import attrgetter
from typing import Any, NamedTuple, TypeVar

import msgspec

from seshmagic.harnesses.model import Counts, Event, Request, Rows
from seshmagic.harnesses.reading import index_block, read_block, read_events
from seshmagic.harnesses.usage import merge_requests
from seshmagic.harnesses.views.paging import encode_page
from seshmagic.harnesses.views.replies import About
from seshmagic.hub.catalog.chunks import Content
from seshmagic.pricing import Prices, estimate

T = TypeVar("T")


class RowKind(IntEnum):
    """Also a position in a block's `before` and `through`. Errors are the events that are `is_error`."""

    EVENTS = 0
    ERRORS = 1
    TOOL_CALLS = 2
    FILE_EDITS = 3
    MARKERS = 4

    def count(self, counts: Counts) -> int:
        return tally(counts)[self]

    def select(self, rows: Rows) -> list[Any]:
        if self is RowKind.ERRORS:
            return [event for event in rows.events if event.is_error]
        return getattr(rows, self.name.lower())  # type: ignore[no-any-return]


def tally(counts: Counts) -> list[int]:
    return [counts.events, counts.error_events, counts.tool_calls, counts.file_edits, counts.markers]


class KeptRows(msgspec.Struct):
    """A block of a format that can only be read whole. Its rows are kept, so that a page need not read it."""

    rows: Rows = msgspec.field(default_factory=Rows)
    requests: list[Request] = []


_decode_kept = msgspec.json.Decoder(KeptRows).decode


class BlockRange(NamedTuple):
    """Neighbouring blocks: a reader's state and their bytes, or with no bytes their `KeptRows`.

    `later` are the blocks that complete its tool calls. Reading it parses `size_bytes`.
    """

    saved: bytes
    content: Iterable[bytes] | None
    later: list[Iterable[bytes]]
    size_bytes: int

    def rows(self) -> Rows:
        if self.content is None:
            return _decode_kept(self.saved).rows
        return read_block(self.saved, b"".join(self.content), map(b"".join, self.later))

    def requests(self) -> list[Request]:
        if self.content is None:
            return _decode_kept(self.saved).requests
        return index_block(self.saved, b"".join(self.content)).summary.requests


def size_of(block_ranges: Iterable[BlockRange]) -> int:
    return sum(block_range.size_bytes for block_range in block_ranges)


def requests_of(block_ranges: Iterable[BlockRange]) -> list[Request]:
    return merge_requests(piece for block_range in block_ranges for piece in block_range.requests())


def work_on_rows(
    block_ranges: list[BlockRange],
    overrides: dict[str, Prices] | None,
    work: Callable[[Rows, list[Request]], T],
) -> T:
    """Without `overrides`, `work` gets no requests."""
    requests: list[Request] = []
    if overrides is not None:
        requests = requests_of(block_ranges)
        estimate(requests, overrides)
    return work(Rows.joined([each.rows() for each in block_ranges]), requests)


class RowRange(NamedTuple):
    """Holds `length` rows of one kind, after `skipped` others."""

    kind: RowKind
    block_ranges: list[BlockRange]
    skipped: int
    length: int

    @property
    def size_bytes(self) -> int:
        return size_of(self.block_ranges)

    def rows(self) -> list[Any]:
        rows = [row for block_range in self.block_ranges for row in self.kind.select(block_range.rows())]
        return rows[self.skipped : self.skipped + self.length]


class Timeline(NamedTuple):
    """Stands in for a `RowRange` of events. The version has `total` of them."""

    state: bytes
    content: Content
    wanted: range
    size_bytes: int
    total: int

    def rows(self) -> list[Event]:
        return read_events(self.state, self.content, self.wanted)


class Place(NamedTuple):
    """A page has up to `limit` rows after the id `after`. `passed` of all `total` come before its range."""

    after: int
    limit: int
    passed: int
    total: int


def page_of(
    row_range: RowRange | Timeline, about: About, kind: RowKind, place: Place, max_characters: int
) -> bytes:
    rows = row_range.rows()
    seen = bisect_right(rows, place.after, key=attrgetter("id"))
    return encode_page(
        about,
        kind.name.lower(),
        rows[seen : seen + place.limit],
        passed=place.passed + seen,
        total=place.total,
        max_characters=max_characters,
    )
