"""Reads a request body within a limit and the process's budget. A helper process can inflate it."""

import asyncio
import io
from collections.abc import AsyncIterator, Awaitable, Callable

import zstandard

from seshmagic.hub.core.helper_process import Packed, too_large
from seshmagic.hub.core.offload import INLINE_BYTES
from seshmagic.protocol.errors import UnsupportedEncoding
from seshmagic.protocol.limits import MIB
from seshmagic.serving.requests import Request

ENCODINGS = ("gzip", "zstd")
_LARGE_BYTES = 32 * MIB
"""A larger body is compressed as it arrives, since it is copied three times on its way to a helper."""

Hold = Callable[[int], Awaitable[None]]
Shorten = Callable[[AsyncIterator[bytes]], AsyncIterator[bytes]]


class Packer:
    """Compresses what is written to it."""

    def __init__(self) -> None:
        self._data, self._compressor = io.BytesIO(), zstandard.ZstdCompressor(level=1).compressobj()
        self.size_bytes = 0

    def write(self, piece: bytes) -> None:
        self.size_bytes += len(piece)
        self._data.write(self._compressor.compress(piece))

    def finish(self) -> Packed:
        self._data.write(self._compressor.flush())
        return Packed(self._data.getvalue(), "zstd", self.size_bytes, self.size_bytes)


async def read_body(
    request: Request,
    headers: dict[bytes, bytes],
    limit_bytes: int,
    hold: Hold,
    *,
    for_worker: bool,
    shorten: Shorten | None = None,
) -> Packed:
    """Inflated, unless it is large and `for_worker`: a worker process is sent it more cheaply as it is.

    With `shorten`, a very large one passes through that.
    """
    encoding = headers.get(b"content-encoding", b"identity").decode("latin-1").strip().lower()
    if encoding != "identity" and encoding not in ENCODINGS:
        raise UnsupportedEncoding(f"Content-Encoding must be one of {', '.join(ENCODINGS)}")
    if int(headers.get(b"content-length", 0)) > limit_bytes:
        raise too_large(limit_bytes)
    pieces = _within(request.body(), limit_bytes, hold)
    if encoding != "identity":
        body = await _collect(pieces, limit_bytes)
        packed = Packed(body, encoding, _declared_bytes(body), limit_bytes)
        if for_worker and INLINE_BYTES < packed.size_bytes <= (_LARGE_BYTES if shorten else limit_bytes):
            await hold(len(body) + packed.size_bytes)
            return packed
        pieces = _within(_inflated(packed), limit_bytes, lambda size: hold(len(packed.data) + size))
    most_bytes = _LARGE_BYTES if for_worker else limit_bytes
    if len(body := await _collect(pieces, most_bytes)) <= most_bytes:
        return Packed(body, "identity", len(body), limit_bytes)
    pieces, packer = _after(io.BytesIO(body), pieces), Packer()
    del body
    async for piece in shorten(pieces) if shorten else pieces:
        packer.write(piece)
    return packer.finish()


async def _within(pieces: AsyncIterator[bytes], limit_bytes: int, hold: Hold) -> AsyncIterator[bytes]:
    size_bytes = 0
    async for piece in pieces:
        if (size_bytes := size_bytes + len(piece)) > limit_bytes:
            raise too_large(limit_bytes)
        await hold(size_bytes)
        yield piece


async def _collect(pieces: AsyncIterator[bytes], most_bytes: int) -> bytes:
    """It stops at the first piece that takes it over `most_bytes`."""
    body = io.BytesIO()
    async for piece in pieces:
        body.write(piece)
        if body.tell() > most_bytes:
            break
    return body.getvalue()


async def _after(start: io.BytesIO, pieces: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    with start:
        while piece := start.read(MIB):
            yield piece
            await asyncio.sleep(0)
    async for piece in pieces:
        yield piece


async def _inflated(packed: Packed) -> AsyncIterator[bytes]:
    pieces = packed.pieces()
    while piece := await asyncio.to_thread(next, pieces, b""):
        yield piece


def _declared_bytes(body: bytes) -> int:
    try:
        return zstandard.frame_content_size(body)
    except zstandard.ZstdError:
        return 0
