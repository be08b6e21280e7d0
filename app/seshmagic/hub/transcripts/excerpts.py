"""Fetched and authenticated bytes, decompressed as they are iterated. No I/O, so a worker can take them."""

from collections.abc import Iterator
from dataclasses import dataclass
from hashlib import sha256

from seshmagic.hub.transcripts.chunking import decompress


@dataclass(frozen=True)
class Excerpt:
    """Bytes `low` to `high` of a stream. Each chunk is its start and its compressed bytes."""

    chunks: list[tuple[int, bytes]]
    low: int
    high: int

    def __iter__(self) -> Iterator[bytes]:
        for start, compressed in self.chunks:
            yield decompress(compressed)[max(self.low - start, 0) : self.high - start]


@dataclass(frozen=True)
class Content:
    """Iterates over the sanitised bytes. It needs the database no longer."""

    excerpt: Excerpt
    tail: bytes

    def __iter__(self) -> Iterator[bytes]:
        yield from self.excerpt
        yield self.tail

    def digest(self) -> bytes:
        digest = sha256()
        for piece in self:
            digest.update(piece)
        return digest.digest()
