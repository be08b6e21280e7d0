"""Takes each long `raw` string out of a large body as it arrives, so that no process holds it whole.

A helper process prepares the string a window at a time. The body keeps a random name in its place.
"""

import asyncio
import secrets
from collections.abc import AsyncIterator, Callable
from typing import TypeVar

from seshmagic.hub.catalog.chunks import Chunk
from seshmagic.hub.core.bodies import Packer
from seshmagic.hub.core.routing import Call
from seshmagic.hub.ingest.preparation import SAFE_CUT, LongText, Named, Prepared, Unfinished, read_window
from seshmagic.hub.ingest.rules import effort
from seshmagic.protocol.errors import Malformed
from seshmagic.protocol.limits import KIB, MIB
from seshmagic.redaction import CustomRule

T = TypeVar("T")

_PIECE_BYTES = 256 * KIB
_WINDOW_BYTES = 4 * MIB
_MARGIN_BYTES = 32


class LongTexts:
    """Those of one request, whose envelopes are objects at `depth`."""

    def __init__(self, call: Call, rules: tuple[CustomRule, ...], depth: int) -> None:
        self._call, self._offload, self._rules, self._depth = call, call.hub.offload, rules, depth
        self._by_name: dict[bytes, LongText | Malformed] = {}
        self._chunks: dict[bytes, list[Chunk]] = {}

    async def prepare(self, limit_bytes: int, work: Callable[[bytes, tuple[CustomRule, ...], Named], T]) -> T:
        """Read the body, and give it to `work`. Each envelope that comes of that needs `put_back`."""
        body = await self._call.packed_body(limit_bytes, shorten=self._take_out)
        size = effort(body.size_bytes, self._rules)
        size += sum(len(text.headers) for text in self._by_name.values() if isinstance(text, LongText))
        return await self._offload(size, body.give_to, work, self._rules, self._by_name)

    async def _take_out(self, body: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        """The rest of the body. A string is long if it goes on past the piece in which it begins."""
        depth, in_string, pieces = 0, False, _masked(body)
        following = await anext(pieces, None)
        while following:
            piece, masked = following
            parts = masked.split(b'"')
            outside = b"".join(parts[in_string::2])
            depth += sum(map(outside.count, b"[{")) - sum(map(outside.count, b"]}"))
            in_string ^= len(parts) % 2 == 0
            is_raw = in_string and len(parts) > 3 and (parts[-3], parts[-2].strip()) == (b"raw", b":")
            if is_raw and depth == self._depth:
                name, opening = secrets.token_hex(16).encode(), len(piece) - len(parts[-1])
                yield piece[:opening] + name
                following = await self._read(b'"%b"' % name, (piece[opening:], parts[-1]), pieces)
            else:
                yield piece
                following = await anext(pieces, None)

    async def _read(
        self, name: bytes, following: tuple[bytes, bytes] | None, pieces: AsyncIterator[tuple[bytes, bytes]]
    ) -> tuple[bytes, bytes] | None:
        """Prepare a string, and give what is left of its last piece."""
        window, state, chunks, headers = Packer(), Unfinished(), [], []
        while following:
            piece, masked = following
            is_last = (end := masked.find(b'"')) >= 0
            window.write(piece[:end] if is_last else piece)
            # While no record ends, each window is as long as all before it.
            if is_last or window.size_bytes >= max(_WINDOW_BYTES, state.unsettled_bytes):
                escaped, window = window.finish(), Packer()
                if name not in self._by_name:
                    size = effort(escaped.size_bytes + state.unsettled_bytes, self._rules)
                    try:
                        state, text = await self._offload(
                            size, escaped.give_to, read_window, state, self._rules, is_last
                        )
                    except Malformed as refusal:
                        self._by_name[name] = refusal
                    else:
                        chunks += text.body.chunks
                        headers.append(text.headers)
            if is_last:
                if name not in self._by_name:
                    self._chunks[text.body.stored_hash] = chunks
                    body = text.body._replace(chunks=[], start=0)
                    self._by_name[name] = text._replace(body=body, headers=b"".join(headers))
                return piece[end:], masked[end:]
            following = await anext(pieces, None)
        return None

    def put_back(self, prepared: Prepared) -> Prepared:
        """The chunks stay here, and are spared the way to the helper process and back."""
        body = prepared.sanitised.body
        body = body._replace(chunks=self._chunks.get(body.stored_hash, body.chunks))
        return prepared._replace(sanitised=prepared.sanitised._replace(body=body))


async def _masked(body: AsyncIterator[bytes]) -> AsyncIterator[tuple[bytes, bytes]]:
    """Pieces that divide no escape or character, each beside its `_mask`."""
    held = bytearray()
    async for more in body:
        held += more
        while len(held) >= _PIECE_BYTES + _MARGIN_BYTES:
            masked = _mask(piece := bytes(held[: _PIECE_BYTES + _MARGIN_BYTES]))
            # Only text that is not valid has no such place.
            cut = safe.end() if (safe := SAFE_CUT.search(masked, _PIECE_BYTES)) else _PIECE_BYTES + 1
            del held[:cut]
            yield piece[:cut], masked[:cut]
            await asyncio.sleep(0)
    yield bytes(held), _mask(bytes(held))


def _mask(json: bytes) -> bytes:
    """Of the same length. Each quote left in it opens or closes a string, and each backslash an escape."""
    return json.replace(b"\\\\", b"\\_").replace(b'\\"', b"\\_")
