"""Cuts a sanitised body into the compressed chunks that streams are made of, and joins them again. No I/O."""

import threading
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from hashlib import sha256
from itertools import chain
from typing import NamedTuple

import zstandard

from seshmagic.hub.core.resumable_hash import Sha256
from seshmagic.protocol.limits import KIB

CHUNK_BYTES = 256 * KIB
"""Part of the stored format: no chunk crosses a multiple of it."""

_LONGEST_TAIL_BYTES = KIB
_LEVEL = 4


class _Codecs(threading.local):
    """Setting one up costs more than a small chunk does, and one cannot serve two threads."""

    def __init__(self) -> None:
        self.compressor = zstandard.ZstdCompressor(_LEVEL)
        self.decompressor = zstandard.ZstdDecompressor()


_codecs = _Codecs()


class Chunk(NamedTuple):
    compressed: bytes
    mark: bytes | None
    """SHA-256 of the body up to the end of this chunk, if it is full."""


class Body(NamedTuple):
    """`length` bytes in chunks, then the tail.

    The tail is the end of an unfinished last line. It stays out of the stream because the finished line
    may be redacted differently, and the next version would then extend nothing.

    The chunks of an append begin at `start`, which ends a line. A stream has the bytes before that.
    """

    chunks: list[Chunk]
    length: int
    tail: bytes
    stored_hash: bytes
    start: int = 0

    @property
    def size_bytes(self) -> int:
        return self.length + len(self.tail)

    def chunk_at(self, offset: int) -> tuple[int, Chunk]:
        """The chunk that holds this byte, and where it starts."""
        index = offset // CHUNK_BYTES
        return max(index * CHUNK_BYTES, self.start), self.chunks[index - self.start // CHUNK_BYTES]


def cut(body: bytes, start: int = 0, hashed: Sha256 | None = None, *, more: bool = False) -> Body:
    """`hashed` has seen the `start` bytes before `body`, and is moved on to its end. With `more`, no tail."""
    length = len(body) if more else max(body.rfind(b"\n") + 1, len(body) - _LONGEST_TAIL_BYTES)
    view, digest, chunks, at = memoryview(body)[:length], hashed or sha256(), [], 0
    while chunk := view[at : at + CHUNK_BYTES - (start + at) % CHUNK_BYTES]:
        digest.update(chunk)
        at += len(chunk)
        chunks.append(Chunk(compress(chunk), None if (start + at) % CHUNK_BYTES else digest.digest()))
    digest.update(tail := body[length:])
    return Body(chunks, start + length, tail, digest.digest(), start)


def compress(plain: bytes | memoryview) -> bytes:
    # The copy gives back the compressor's buffer, which is as large as its input.
    return bytes(memoryview(_codecs.compressor.compress(plain)))


def decompress(compressed: bytes) -> bytes:
    return _codecs.decompressor.decompress(compressed)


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


@dataclass(frozen=True)
class Joined:
    parts: list[Iterable[bytes]]

    def __iter__(self) -> Iterator[bytes]:
        return chain.from_iterable(self.parts)


class Sanitised(NamedTuple):
    header: bytes
    body: Body
    redactions: dict[str, int]
