"""Reading a transcript block by block, so that an append or a page costs its own size.

A *block* is a run of whole lines. A *state* is opaque bytes: all that a reader needs to begin at a
block. It may quote the transcript, so store it encrypted. Results do not depend on where blocks are cut.

Indexing::

    state = start(source_format, session_id, parent_session_id, agent_type)
    for block in blocks:                      # one block, the whole body, unless is_incremental(format)
        indexed = index_block(state, block)   # keep `state` with the block, and indexed.summary
        state = indexed.state

An unfinished last line is indexed as a block of its own, whose new state is not built upon.

A page: row ids count from 1, so the running `Indexed.totals` say which blocks hold the rows wanted.
`read_block(state, block)` gives them. Events and markers never change once read. Tool calls and edits
are completed by their results, so for those also pass, in order, the later blocks of the version
whose `Summary.answers` has an offset inside this block.

A search hit: all of `Indexed.text` is the `text` of the block's events and markers, or the
`file_path` or `moved_to` of its edits. Derived text never holds NUL or a lone surrogate.

A request may have pieces in several blocks: `usage.merge_requests` joins them and `usage.roll_up`
totals them. (In SQL: per harness and key, take the piece with the most output tokens.)
`relations.settle` does the same for relationships. Rebuild everything when `READER_VERSION` changes.
"""

from collections.abc import Iterable
from functools import cache
from importlib import import_module
from operator import attrgetter, sub

import msgspec
from msgspec.structs import fields

from seshmagic.harnesses.base.reader import AnyReader
from seshmagic.harnesses.formats import FORMATS, TITLE_FILES, UNKNOWN
from seshmagic.harnesses.model import Counts, Event, Failure, Header, Relationship, Request, Rows
from seshmagic.harnesses.steps import Step

READER_VERSION = 5

_READABLE = FORMATS | TITLE_FILES

_DESCRIBED_LINES = 200
_DESCRIBED_BYTES = 1 << 20
# These are the first fields of `Counts`.
_numbers = attrgetter(*(field.name for field in fields(Counts) if field.type is int))


class Summary(msgspec.Struct):
    """What one block holds. `edited_paths` and `last_error` are transcript text.

    What was not understood is in `Indexed.totals` only.
    """

    counts: Counts
    requests: list[Request]
    relationships: list[Relationship]
    tool_names: list[str]
    edited_paths: list[str]
    models: list[str]
    last_error: Failure | None
    answers: list[int]
    """The offsets of calls in earlier blocks that this block completes."""


class Indexed(msgspec.Struct):
    """`header`, `totals` and `broken_lines` (the first few, by number) cover all blocks so far."""

    state: bytes
    summary: Summary
    text: bytes
    header: Header
    totals: Counts
    broken_lines: list[int]
    steps: list[Step]


@cache
def _load(path: str) -> type[AnyReader]:
    module, _, name = path.partition(":")
    reader: type[AnyReader] = getattr(import_module(f"{__package__}.readers.{module}"), name)
    return reader


def reader_of(source_format: str) -> type[AnyReader]:
    return _load(_READABLE.get(source_format, UNKNOWN).reader)


def is_incremental(source_format: str) -> bool:
    """False for a format that is rewritten in place: its whole body is one block."""
    return reader_of(source_format).incremental


def start(
    source_format: str,
    session_id: str | None = None,
    parent_session_id: str | None = None,
    agent_type: str | None = None,
) -> bytes:
    """The state before the first byte. The arguments are the envelope's."""
    state = reader_of(source_format).state_type(session_id, parent_session_id, agent_type)
    return _READABLE.get(source_format, UNKNOWN).name.encode() + b"\0" + msgspec.msgpack.encode(state)


def resume(state: bytes, rows: Rows | None = None) -> AnyReader:
    name, _, saved = state.partition(b"\0")
    form = _READABLE.get(name.decode(), UNKNOWN)
    reader = _load(form.reader)
    return reader(form.harness, msgspec.msgpack.decode(saved, type=reader.state_type), rows)


def index_block(state: bytes, block: bytes) -> Indexed:
    """Count a block and gather its searchable text (UTF-8), without building rows."""
    reader = resume(state)
    before = _numbers(reader.counts)
    reader.feed(block)
    summary = Summary(
        counts=Counts(*map(sub, _numbers(reader.counts), before)),
        requests=list(reader.requests.values()),
        relationships=list(reader.relationships.values()),
        tool_names=list(reader.tool_names),
        edited_paths=list(reader.edited_paths),
        models=list(reader.models),
        last_error=reader.last_error,
        answers=sorted(reader.answers),
    )
    return Indexed(
        state=_saved(state, reader),
        summary=summary,
        text=b"\n".join(map(str.encode, reader.texts)),
        header=reader.header,
        totals=reader.counts,
        broken_lines=reader.state.broken_lines,
        steps=reader.steps,
    )


def texts_of(source_format: str, raw: bytes) -> set[str]:
    """The searchable texts of a whole transcript."""
    reader = resume(start(source_format))
    reader.feed(raw)
    return set(reader.texts)


def read_steps(state: bytes, block: bytes) -> tuple[list[Step], bytes]:
    """What `index_block` gives as `steps` and `state`, without the rest."""
    reader = resume(state)
    reader.feed(block)
    return reader.steps, _saved(state, reader)


def _saved(state: bytes, reader: AnyReader) -> bytes:
    return state[: state.index(b"\0") + 1] + msgspec.msgpack.encode(reader.state)


def read_block(state: bytes, block: bytes, later: Iterable[bytes] = ()) -> Rows:
    """The rows of one block. `later` blocks only complete its tool calls and edits."""
    rows = Rows()
    reader = resume(state, rows)
    reader.feed(block)
    reader.rows = None
    for following in later:
        reader.feed(following)
    return rows


_STEP_BYTES = 32 * 1024


def read_events(state: bytes, pieces: Iterable[bytes], wanted: range) -> list[Event]:
    """The events of a log that have these ids, from its bytes cut anywhere.

    It builds no other row, parses little after the last, and takes no later piece.
    """
    reader = resume(state)
    unfinished: list[bytes] = []
    reader.wanted_events = wanted
    steps = (piece[at : at + _STEP_BYTES] for piece in pieces for at in range(0, len(piece), _STEP_BYTES))
    for piece in steps:
        lines, newline, rest = piece.rpartition(b"\n")
        if newline:
            reader.feed(b"".join([*unfinished, lines, newline]))
            if reader.counts.events >= wanted[-1]:
                return reader.events
            unfinished.clear()
        unfinished.append(rest)
    reader.feed(b"".join(unfinished))
    return reader.events


def describe(source_format: str, raw: bytes) -> Header:
    """What a transcript says of itself. Of a log, only the first and last lines are read.

    A Codex `session_id` is the first header's, even where the file was sent under its parent's.
    """
    return read_ends(source_format, raw).header


def continues_at_ms(source_format: str, first_line: bytes) -> int | None:
    """When a log began, if it goes on from an earlier file instead of copying it."""
    if not FORMATS.get(source_format, UNKNOWN).has_continuations:
        return None
    reader = resume(start(source_format))
    reader.feed(first_line)
    return reader.header.first_ts_ms if getattr(reader.state, "continues_history", False) else None


def read_ends(source_format: str, raw: bytes) -> AnyReader:
    """A reader that has seen a log's first and last lines, or all of a document."""
    reader = resume(start(source_format))
    if not reader.incremental:
        reader.feed(raw)
        return reader
    header, head, tail = reader.header, 0, len(raw)
    for _ in range(_DESCRIBED_LINES):
        if head == tail or (header.session_id and header.cwd and (header.model or head > _DESCRIBED_BYTES)):
            break
        end = raw.find(b"\n", head) + 1 or tail
        reader.feed(raw[head:end])
        head = end
    dated = len(reader.times)
    for _ in range(_DESCRIBED_LINES):
        if tail <= head or len(reader.times) > dated:
            break
        begin = max(raw.rfind(b"\n", head, tail - 1) + 1, head)
        reader.feed(raw[begin:tail])
        tail = begin
    return reader
