"""One quick pass over a transcript in memory, after which any stretch costs only its own blocks."""

from bisect import bisect_left
from collections.abc import Iterator
from typing import NamedTuple

from seshmagic.harnesses import reading
from seshmagic.harnesses.model import Event, Relationship, Request, Rows
from seshmagic.harnesses.relations import settle
from seshmagic.harnesses.usage import merge_requests
from seshmagic.harnesses.views.stretch import Stretch, Wanted, cut_stretch

_BLOCK_BYTES = 256 << 10


class _Block(NamedTuple):
    state: bytes
    start: int
    stop: int
    events_so_far: int
    summary: reading.Summary


class Skim:
    def __init__(self, source_format: str, raw: bytes, session_id: str) -> None:
        self._raw, self.size_bytes = raw, len(raw)
        self._blocks: list[_Block] = []
        state, start = reading.start(source_format, session_id), 0
        step = _BLOCK_BYTES if reading.is_incremental(source_format) else len(raw)
        while start < len(raw) or not self._blocks:
            stop = raw.find(b"\n", start + step) + 1 or len(raw)
            indexed = reading.index_block(state, raw[start:stop])
            self._blocks.append(_Block(state, start, stop, indexed.totals.events, indexed.summary))
            state, start = indexed.state, stop
        self.header, self.counts = indexed.header, indexed.totals
        summaries = [block.summary for block in self._blocks]
        self.requests: list[Request] = merge_requests(piece for each in summaries for piece in each.requests)
        self.relationships: list[Relationship] = settle(
            link for each in summaries for link in each.relationships
        )

    def stretch(self, wanted: Wanted) -> Stretch:
        # Markers before the first event go with it. Events past the last tell which turn a request ends.
        first = self._holding(wanted.after + 1) if wanted.after else 0
        last = self._holding(wanted.after + 2 * wanted.limit + 1)
        return cut_stretch([self._rows(first, last)], self.requests, wanted)

    def errors(self) -> Iterator[Event]:
        for number, block in enumerate(self._blocks):
            if block.summary.counts.error_events:
                yield from (event for event in self._rows(number, number).events if event.is_error)

    def _holding(self, event: int) -> int:
        number = bisect_left(self._blocks, event, key=lambda block: block.events_so_far)
        return min(number, len(self._blocks) - 1)

    def _rows(self, first: int, last: int) -> Rows:
        start, stop = self._blocks[first].start, self._blocks[last].stop
        answering = (
            self._raw[block.start : block.stop]
            for block in self._blocks[last + 1 :]
            if any(start <= offset < stop for offset in block.summary.answers)
        )
        return reading.read_block(self._blocks[first].state, self._raw[start:stop], answering)
