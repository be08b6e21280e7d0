"""Writes stored versions out as envelopes, piece by piece. No I/O."""

import codecs
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from sqlalchemy import Row

from seshmagic.protocol.hashes import format_hash


def stored_header(version: Row[Any]) -> dict[str, Any]:
    """The envelope as it was sent, without `raw`, with the copy's tags and what the hub knows of it."""
    header: dict[str, Any] = msgspec.json.decode(version.header)
    if version.tags:
        header["metadata"] = (header.get("metadata") or {}) | {"tags": version.tags}
    elif header.get("metadata") and header["metadata"].get("tags", ()) is None:
        del header["metadata"]["tags"]
    return header | {
        "content_hash": format_hash(version.content_hash),
        "stored_content_hash": format_hash(version.stored_hash),
        "harness": version.harness,
        "source_instance_id": version.source,
        "size_bytes": version.size_bytes,
    }


def envelope_json(version: Row[Any], content: Iterable[bytes]) -> Iterator[bytes]:
    yield msgspec.json.encode(stored_header(version))[:-1] + b',"raw":'
    if version.raw_type == "string":
        yield b'"'
        for text in codecs.iterdecode(content, "utf-8"):
            yield msgspec.json.encode(text)[1:-1]
        yield b'"'
    elif version.raw_type == "array":
        yield from _elements(content)
    else:
        yield from content
    yield b"}"


def _elements(lines: Iterable[bytes]) -> Iterator[bytes]:
    """Each element ends its line, so every line end but the last becomes a comma."""
    yield b"["
    held_back = b""
    for piece in filter(None, lines):
        yield held_back
        held_back = piece.replace(b"\n", b",")
    yield held_back.removesuffix(b",") + b"]"
