"""Encodes rows as a page of bounded size."""

from collections.abc import Sequence
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from seshmagic.harnesses.model import Event, FileEdit, Hunk, Marker, Row, ToolCall
from seshmagic.harnesses.views.replies import About, Cursor, RequestRow
from seshmagic.protocol.limits import MIB

R = TypeVar("R", bound=Row)

DEFAULT_ROWS, MAX_ROWS = 200, 1000
DEFAULT_CHARACTERS, MIN_CHARACTERS, MAX_CHARACTERS = 65_536, 256, 64 * MIB
PAGE_BYTES = 2 * MIB
"""A page ends before the row that would take it past this, unless that is its first."""

_TEXTS_PER_VALUE = 4
_encode = msgspec.json.Encoder().encode


def encode_page(
    about: About,
    kind: str,
    rows: Sequence[Row | RequestRow],
    *,
    passed: int,
    total: int,
    max_characters: int = DEFAULT_CHARACTERS,
) -> bytes:
    """A `RowPage` as JSON, with as many of `rows` as fit under `kind`. `passed` rows come before them."""
    parts: list[bytes] = []
    room_bytes = PAGE_BYTES
    for row in rows:
        encoded = _encode(row)
        if len(encoded) > max_characters and isinstance(row, Row):
            encoded = _encode(clip(row, max_characters))
        room_bytes -= len(encoded)
        if parts and room_bytes < 0:
            break
        parts += b",", encoded
    taken, cursor = len(parts) // 2, None
    if taken and passed + taken < total:
        last = rows[taken - 1]
        ts_ms = last.ts_ms if isinstance(last, Row) else last.first_ts_ms
        cursor = Cursor(ts_ms=ts_ms, id=last.id, content_hash=about.content_hash)
    opening = b',"total":%d,"next_cursor":%b,"%b":[' % (total, _encode(cursor), kind.encode())
    return b"".join([_encode(about)[:-1], opening, *parts[1:], b"]}"])


def clip(row: R, max_characters: int) -> R:
    """The row with its long texts cut, and then marked `clipped`. JSON stays JSON wherever it can."""
    cut: dict[str, Any] = {
        name: value[:max_characters]
        for name in row.__struct_fields__
        if isinstance(value := getattr(row, name), str) and len(value) > max_characters
    }
    if isinstance(row, Event) and "text" in cut:
        cut |= {"payload_truncated": True, "payload_bytes": len(row.text.encode())}
    elif isinstance(row, FileEdit) and row.structured_patch and "structured_patch_json" in cut:
        hunks = _leading_lines(row.structured_patch, max_characters)
        cut |= {"structured_patch": hunks, "structured_patch_json": _encode(hunks).decode()}
    elif isinstance(row, ToolCall) and row.args is not None and "args_json" in cut:
        cut |= _shorter_json("args", row.args, max_characters)
    elif isinstance(row, Marker) and row.payload is not None and "payload_json" in cut:
        cut |= _shorter_json("payload", row.payload, max_characters)
    return replace(row, clipped=True, **cut) if cut else row


def _shorter_json(name: str, value: Any, max_characters: int) -> dict[str, Any]:
    """Each string is cut on its own, so that a file's content does not push out the path after it."""
    value = _cut_strings(value, max_characters)
    encoded = _encode(value).decode()
    if len(encoded) > _TEXTS_PER_VALUE * max_characters:
        return {name: None}
    return {name: value, f"{name}_json": encoded}


def _cut_strings(value: Any, max_characters: int) -> Any:
    if isinstance(value, list):
        return [_cut_strings(item, max_characters) for item in value]
    if isinstance(value, dict):
        return {key: _cut_strings(item, max_characters) for key, item in value.items()}
    return value[:max_characters] if isinstance(value, str) else value


def _leading_lines(hunks: list[Hunk], characters: int) -> list[Hunk]:
    kept = []
    for hunk in hunks:
        if characters <= 0:
            break
        kept.append(replace(hunk, lines=[]))
        characters -= 1
        for line in hunk.lines:
            if characters <= 0:
                break
            kept[-1].lines.append(line[:characters])
            characters -= len(line) + 1
    return kept
