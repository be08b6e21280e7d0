"""What the indexer keeps of a version. No I/O."""

from enum import IntEnum
from typing import Any

import msgspec

from seshmagic.harnesses.model import Counts, Header, Request, Rows
from seshmagic.harnesses.reading import READER_VERSION

_LAYOUT_VERSION = 1
"""Raise it when blocks, words or their hashes change."""
INDEX_VERSION = READER_VERSION * 1000 + _LAYOUT_VERSION
"""Whatever another version derived is built again."""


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


class Overview(msgspec.Struct):
    """A whole version. `broken_lines` are the numbers of the first few."""

    header: Header
    totals: Counts
    broken_lines: list[int]


class KeptRows(msgspec.Struct):
    """A block of a format that can only be read whole. Its rows are kept, so that a page need not read it."""

    rows: Rows = msgspec.field(default_factory=Rows)
    requests: list[Request] = []
