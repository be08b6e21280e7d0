"""Reads a request body, inflating it, within a limit and the process's budget."""

import asyncio
import gzip
import io
import zlib
from collections.abc import AsyncIterator, Awaitable, Callable

import zstandard
from litestar.types import Receive

from seshmagic.protocol.errors import Malformed, TooLarge, UnsupportedEncoding
from seshmagic.protocol.limits import MIB

ENCODINGS = ("gzip", "zstd")
_STALL_SECONDS = 60

Hold = Callable[[int], Awaitable[None]]


async def read_body(receive: Receive, headers: dict[bytes, bytes], limit_bytes: int, hold: Hold) -> bytes:
    encoding = headers.get(b"content-encoding", b"identity").decode("latin-1").strip().lower()
    if encoding != "identity" and encoding not in ENCODINGS:
        raise UnsupportedEncoding(f"Content-Encoding must be one of {', '.join(ENCODINGS)}")
    if int(headers.get(b"content-length", 0)) > limit_bytes:
        raise _too_large(limit_bytes)
    body = await _collect(_received(receive), limit_bytes, hold)
    if encoding == "identity":
        return body
    return await _collect(_inflated(body, encoding), limit_bytes, lambda size: hold(len(body) + size))


async def _collect(pieces: AsyncIterator[bytes], limit_bytes: int, hold: Hold) -> bytes:
    body = io.BytesIO()
    async for piece in pieces:
        size_bytes = body.tell() + len(piece)
        if size_bytes > limit_bytes:
            raise _too_large(limit_bytes)
        await hold(size_bytes)
        body.write(piece)
    return body.getvalue()


async def _received(receive: Receive) -> AsyncIterator[bytes]:
    message = await receive()
    while message["type"] == "http.request":
        yield message["body"]
        if not message.get("more_body"):
            return
        try:
            # A stalled sender would keep its share of the budget.
            async with asyncio.timeout(_STALL_SECONDS):
                message = await receive()
        except TimeoutError:
            break
    raise Malformed("the request body ended early")


async def _inflated(body: bytes, encoding: str) -> AsyncIterator[bytes]:
    reader = (
        gzip.GzipFile(fileobj=io.BytesIO(body))
        if encoding == "gzip"
        else zstandard.ZstdDecompressor().stream_reader(body, read_across_frames=True)
    )
    try:
        while piece := await asyncio.to_thread(reader.read, 4 * MIB):
            yield piece
    except (gzip.BadGzipFile, EOFError, zlib.error, zstandard.ZstdError):
        raise Malformed(f"the request body is not valid {encoding}") from None


def _too_large(limit_bytes: int) -> TooLarge:
    return TooLarge(f"the request body is larger than {limit_bytes // MIB} MiB")
