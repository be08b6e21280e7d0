"""The content of one version: a stream's beginning, then the version's own tail."""

from collections.abc import Sequence
from typing import Any
from uuid import UUID

from sqlalchemy import Row

from seshmagic.hub.access.keys import Key
from seshmagic.hub.db.database import Tx
from seshmagic.hub.transcripts import streams
from seshmagic.hub.transcripts.chunking import compress, decompress
from seshmagic.hub.transcripts.excerpts import Content, Excerpt
from seshmagic.hub.transcripts.sanitising import Sanitised
from seshmagic.redaction import RULES_VERSION


async def read_content(tx: Tx, key: Key, version: Row[Any]) -> Content:
    """`tx` must be a snapshot, or hold `lock_contents`, since it read `version`."""
    return Content(await streams.read(tx, key, version.stream_id, 0, version.length), tail_of(key, version))


async def read_ranges(tx: Tx, key: Key, ranges: Sequence[tuple[Row[Any], int, int]]) -> list[Content]:
    """Bytes `low` to `high` of each version, on the terms of `read_content`."""
    in_streams = [
        (version.stream_id, min(low, version.length), min(high, version.length))
        for version, low, high in ranges
    ]
    excerpts = await streams.read_many(tx, key, in_streams)
    return [
        range_of(key, version, excerpt, low, high)
        for excerpt, (version, low, high) in zip(excerpts, ranges, strict=True)
    ]


def range_of(key: Key, version: Row[Any], excerpt: Excerpt, low: int, high: int) -> Content:
    """Bytes `low` to `high` of a version, given those of them that are in its stream."""
    tail = tail_of(key, version) if high > version.length else b""
    return Content(excerpt, tail[max(low - version.length, 0) : high - version.length])


def tail_of(key: Key, version: Row[Any]) -> bytes:
    if version.sealed_tail is None:
        return b""
    return decompress(key.open(version.sealed_tail, _tail_identity(version.copy_key, version.content_hash)))


async def write_content(
    tx: Tx, key: Key, copy_key: UUID, content_hash: bytes, sanitised: Sanitised, *, is_first: bool = False
) -> dict[str, Any]:
    """Store the bytes, and give the columns of `versions` that describe them."""
    body = sanitised.body
    return {
        "header": sanitised.header,
        "stream_id": await streams.place(tx, key, copy_key, body, is_first=is_first),
        "length": body.length,
        "sealed_tail": key.seal(compress(body.tail), _tail_identity(copy_key, content_hash))
        if body.tail
        else None,
        "size_bytes": body.size_bytes,
        "stored_hash": body.stored_hash,
        "sanitiser_version": RULES_VERSION,
        "redactions": sanitised.redactions,
    }


def _tail_identity(copy_key: UUID, content_hash: bytes) -> bytes:
    return b"tail" + copy_key.bytes + content_hash
