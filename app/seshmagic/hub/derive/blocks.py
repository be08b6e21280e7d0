"""Reads a version's bytes into blocks. No I/O, so a helper process can do it."""

from collections.abc import Iterable, Iterator
from hashlib import sha256
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import astuple

from seshmagic.harnesses.model import Counts, Failure, Header, Relationship, Request, Rows
from seshmagic.harnesses.reading import READER_VERSION, Summary, index_block, read_block, resume
from seshmagic.hub.catalog.chunks import CHUNK_BYTES, compress
from seshmagic.hub.derive.facts import Extracted, Extraction, FactMaker
from seshmagic.hub.derive.postings import posting_maker_of
from seshmagic.hub.derive.rows import KeptRows, RowKind, tally
from seshmagic.pricing import billed, pack_key

_LAYOUT_VERSION = 2
"""Raise it when what is stored of a reading changes."""
INDEX_VERSION = READER_VERSION * 1000 + _LAYOUT_VERSION
"""Whatever another version derived is built again."""


class Overview(msgspec.Struct):
    """A whole version. `broken_lines` are the numbers of the first few."""

    header: Header
    totals: Counts
    broken_lines: list[int]


_KEPT_BYTES = CHUNK_BYTES // 2
_USAGE_FIELDS = 10
_NO_USAGE = (None,) * _USAGE_FIELDS


class ByteWindow(NamedTuple):
    """Bytes from `start`, which begins a line. Unless `is_last`, they may stop within one."""

    state: bytes
    start: int
    pieces: Iterable[bytes]
    is_last: bool
    request_scope: bytes
    received_ms: int
    word_secret: bytes | None
    extraction: Extraction | None = None


class Block(NamedTuple):
    """`saved` and `error` are compressed. `requests` are the columns of their table, from `key` on."""

    start: int
    stop: int
    first_answer: int | None
    before: list[int]
    through: list[int]
    saved: bytes
    error: bytes | None
    requests: list[tuple[Any, ...]]
    links: list[Relationship]
    posting: bytes | None


class Derived(NamedTuple):
    """`state` is the reader's after the last block. Only the last bytes give an `overview`."""

    blocks: list[Block]
    state: bytes
    models: list[str]
    overview: Overview | None
    extracted: Extracted | None


def derive_all(windows: list[ByteWindow]) -> list[Derived]:
    return [
        (_derive_log if resume(window.state).incremental else _derive_document)(window) for window in windows
    ]


def pack(value: Overview | Failure | KeptRows | Relationship) -> bytes:
    return compress(msgspec.json.encode(value))


def _derive_log(window: ByteWindow) -> Derived:
    data, state = b"".join(window.pieces), window.state
    maker = window.extraction and FactMaker(window.extraction)
    before = tally(resume(state).counts)
    blocks, models, overview = [], [], None
    cuts = list(_cuts(data, window))
    for low, high in cuts:
        indexed = index_block(state, data[low:high])
        summary, through = indexed.summary, tally(indexed.totals)
        blocks.append(
            Block(
                window.start + low,
                window.start + high,
                min(summary.answers, default=None),
                before,
                through,
                compress(state),
                _error(summary),
                _request_columns(window, summary.requests),
                summary.relationships,
                _posting(window, indexed.text, summary.tool_names, summary.edited_paths),
            )
        )
        if maker:
            take = maker.take_last if window.is_last and (low, high) == cuts[-1] else maker.take
            take(indexed.steps, data[low:high])
        state, before = indexed.state, through
        models += summary.models
    if window.is_last:
        overview = Overview(indexed.header, indexed.totals, indexed.broken_lines)
    return Derived(blocks, state, models, overview, maker.finish() if maker else None)


def _cuts(data: bytes, window: ByteWindow) -> Iterator[tuple[int, int]]:
    """A block ends with the line that reaches the end of a chunk.

    An unfinished last line is a block of its own, since an append reads it again.
    """
    low, lines_end = 0, data.rfind(b"\n") + 1
    while low < lines_end:
        boundary = low + CHUNK_BYTES - (window.start + low) % CHUNK_BYTES
        high = data.find(b"\n", boundary - 1) + 1
        if not high and not window.is_last:
            return
        yield low, high or lines_end
        low = high or lines_end
    if window.is_last and (lines_end < len(data) or not data):
        yield lines_end, len(data)


def _derive_document(window: ByteWindow) -> Derived:
    data = b"".join(window.pieces)
    indexed = index_block(window.state, data)
    summary, before, blocks = indexed.summary, [0] * len(RowKind), []
    for kept in _in_blocks(read_block(window.state, data), summary.requests):
        rows = kept.rows
        through = [before[kind] + len(kind.select(rows)) for kind in RowKind]
        paths = [path for edit in rows.file_edits for path in (edit.file_path, edit.moved_to) if path]
        texts = [*(event.text for event in rows.events), *(marker.text or "" for marker in rows.markers)]
        tools = {call.name for call in rows.tool_calls if call.name}
        posting = _posting(window, "\n".join([*texts, *paths]).encode(), tools, paths)
        requests = _request_columns(window, kept.requests)
        blocks.append(Block(0, len(data), None, before, through, pack(kept), None, requests, [], posting))
        before = through
    blocks[-1] = blocks[-1]._replace(error=_error(summary), links=summary.relationships)
    overview = Overview(indexed.header, indexed.totals, indexed.broken_lines)
    if maker := window.extraction and FactMaker(window.extraction):
        maker.take_last(indexed.steps, data)
    return Derived(blocks, indexed.state, summary.models, overview, maker.finish() if maker else None)


def _in_blocks(rows: Rows, requests: list[Request]) -> Iterator[KeptRows]:
    kept, size_bytes = KeptRows(), 0
    for name, items in (*msgspec.structs.asdict(rows).items(), ("requests", requests)):
        for item in items:
            if size_bytes >= _KEPT_BYTES:
                yield kept
                kept, size_bytes = KeptRows(), 0
            getattr(kept if name == "requests" else kept.rows, name).append(item)
            size_bytes += len(msgspec.json.encode(item))
    yield kept


def _posting(window: ByteWindow, text: bytes, tools: Iterable[str], paths: list[str]) -> bytes | None:
    return posting_maker_of(window.word_secret).posting(text, tools, paths) if window.word_secret else None


def _error(summary: Summary) -> bytes | None:
    return pack(summary.last_error) if summary.last_error else None


def _request_columns(window: ByteWindow, pieces: list[Request]) -> list[tuple[Any, ...]]:
    """A time from the future counts as that of arrival, so that no clock takes a request out of a budget.

    The claimed time is then kept beside it, to compare with the times of the source's runs.
    """
    return [
        (
            request_digest(window.request_scope, piece),
            piece.model,
            *(ts and min(ts, window.received_ms) for ts in (piece.first_ts_ms, piece.last_ts_ms)),
            piece.usage_error,
            bool(piece.diagnostics),
            *(astuple(piece.usage)[:_USAGE_FIELDS] if piece.usage else _NO_USAGE),
            piece.offset,
            *_price_columns(piece),
            piece.first_ts_ms if (piece.first_ts_ms or 0) > window.received_ms else None,
        )
        for piece in pieces
    ]


def _price_columns(piece: Request) -> tuple[bytes | None, int | None, int | None]:
    if piece.usage is None or (bill := billed(piece)) is None:
        return None, None, None
    key, tokens = bill
    output, cache_write = piece.usage.output_tokens or 0, piece.usage.cache_write_5m_tokens or 0
    return (
        pack_key(key),
        None if tokens.output == output else tokens.output,
        None if tokens.cache_write == cache_write else tokens.cache_write,
    )


def request_digest(scope: bytes, request: Request) -> bytes:
    return sha256(scope + request.request_key.encode()).digest()[:16]
