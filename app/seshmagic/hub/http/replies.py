"""Responses whose bytes are ready, sent without another pass through an encoder."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Mapping

from litestar.types import Receive, Scope, Send

from seshmagic.protocol.limits import MIB

_DEFAULT_HEADERS = {
    b"content-type": b"application/json",
    b"cache-control": b"no-store",
    b"x-content-type-options": b"nosniff",
}
_LARGEST_JOINED_BYTES = MIB


class Reply:
    """JSON, unless `headers` says otherwise."""

    __slots__ = ("_body", "_headers", "_status")

    def __init__(
        self, body: bytes | AsyncIterator[bytes], headers: Mapping[str, str] | None = None, status: int = 200
    ) -> None:
        self._body = body
        self._status = status
        merged = dict(_DEFAULT_HEADERS)
        if headers:
            merged.update((name.lower().encode(), value.encode()) for name, value in headers.items())
        if status == 204:
            del merged[b"content-type"]
        elif isinstance(body, bytes):
            merged[b"content-length"] = b"%d" % len(body)
        self._headers = list(merged.items())

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": self._status, "headers": self._headers})
        if isinstance(self._body, bytes):
            await send({"type": "http.response.body", "body": self._body, "more_body": False})
            return
        async for piece in self._body:
            await send({"type": "http.response.body", "body": piece, "more_body": True})
        await send({"type": "http.response.body", "body": b"", "more_body": False})


NO_CONTENT = Reply(b"", status=204)


def reply_in_pieces(
    pieces: Iterable[bytes], about_bytes: int, headers: Mapping[str, str] | None = None
) -> Reply:
    """A large body is streamed, so that it is never whole in memory and other requests get their turn."""
    return Reply(_in_turns(pieces) if about_bytes > _LARGEST_JOINED_BYTES else b"".join(pieces), headers)


async def _in_turns(pieces: Iterable[bytes]) -> AsyncIterator[bytes]:
    for piece in pieces:
        yield piece
        await asyncio.sleep(0)
