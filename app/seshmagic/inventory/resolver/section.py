"""The items of one section, kept compressed: as text they would outweigh everything else in the resolver."""

import heapq
from collections.abc import Iterable, Iterator
from itertools import islice

import zstandard

_BLOCK_ITEMS = 64
_SORTED_AT_ONCE = 8192


class Section:
    """Compact JSON, which holds no line break, in the order given."""

    def __init__(self, items: Iterable[bytes]) -> None:
        self._count = 0
        self._blocks: list[bytes] = []
        compress = zstandard.ZstdCompressor(level=-1).compress
        for block in in_chunks(items, _BLOCK_ITEMS):
            self._count += len(block)
            # The copy gives back the compressor's worst-case buffer.
            self._blocks.append(bytes(memoryview(compress(b"\n".join(block)))))

    @classmethod
    def sorted(cls, items: Iterable[bytes]) -> "Section":
        """A merge sort, so that they are never all uncompressed at once."""
        return cls(heapq.merge(*map(cls, map(sorted, in_chunks(items, _SORTED_AT_ONCE)))))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Section) and self._blocks == other._blocks

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[bytes]:
        for block in map(zstandard.ZstdDecompressor().decompress, self._blocks):
            yield from block.split(b"\n")


def in_chunks(items: Iterable[bytes], size: int) -> Iterator[list[bytes]]:
    remaining = iter(items)
    return iter(lambda: list(islice(remaining, size)), [])
