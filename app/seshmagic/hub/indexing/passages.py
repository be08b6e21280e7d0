"""Turns fetched blocks into rows. No I/O, so a large passage can go to a worker process."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec

from seshmagic.harnesses.model import Request, Rows
from seshmagic.harnesses.reading import index_block, read_block
from seshmagic.hub.indexing.model import KeptRows, RowKind

_decode_kept = msgspec.json.Decoder(KeptRows).decode


class Section(NamedTuple):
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


def size_of(sections: Iterable[Section]) -> int:
    return sum(section.size_bytes for section in sections)


class Passage(NamedTuple):
    """Holds `length` rows of one kind, after `skipped` others."""

    kind: RowKind
    sections: list[Section]
    skipped: int
    length: int

    @property
    def size_bytes(self) -> int:
        return size_of(self.sections)

    def rows(self) -> list[Any]:
        rows = [row for section in self.sections for row in self.kind.select(section.rows())]
        return rows[self.skipped : self.skipped + self.length]
