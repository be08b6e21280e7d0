"""What every reader shares: the walk over lines or a document, and the count of what was not read."""

from collections.abc import Iterator
from io import BytesIO
from typing import Any, ClassVar, Literal, NamedTuple, TypeVar, cast

from msgspec import Raw

from seshmagic.harnesses.base.calls import CallRecorder
from seshmagic.harnesses.base.content import OTHER_TYPES, type_name
from seshmagic.harnesses.base.padding import without_padding
from seshmagic.harnesses.base.parsing import (
    BOM,
    UNREADABLE,
    Parser,
    flatten,
    loose_text,
    parse_any,
    plain,
    without_nul,
)
from seshmagic.harnesses.base.recorder import S
from seshmagic.harnesses.base.state import MAX_LISTED_BROKEN_LINES, MAX_UNKNOWN_TYPES, State
from seshmagic.harnesses.base.unread import Unread, as_json, checker

T = TypeVar("T")

EVIDENCE_KINDS = ("history", "session_event", "tool_call", "file_edit", "relationship")


class Abilities(NamedTuple):
    """What a format can record. `lacks` names what it never does."""

    stable_child_identity: Literal["always", "sometimes", "never"]
    evidence_kinds: tuple[str, ...] = EVIDENCE_KINDS
    records_agent_type: bool = True
    records_spawn_time: bool = True
    lacks: tuple[str, ...] = ()


class Reader(CallRecorder[S]):
    abilities: ClassVar[Abilities]
    state_type: ClassVar[type[State]] = State
    incremental: ClassVar[bool] = True
    ignored_fields: ClassVar[frozenset[str]] = frozenset()
    """Undeclared fields that look like text or usage, but are known to be copies or bookkeeping."""
    _unchecked = False

    def read(self, block: bytes) -> None:
        """Report everything in `block`, which starts at `state.offset`."""
        raise NotImplementedError

    def feed(self, block: bytes) -> None:
        state, header = self.state, self.header
        if state.parent_session_id and state.session_id and not header.parent_session_id:
            self.descend_from(state.parent_session_id, "delegated", "path")
        self.read(without_nul(block if self.incremental else without_padding(block)))
        self.add_up_spent()
        counts = self.counts
        if not self.incremental and counts.records and not (counts.events or header.session_id):
            self.not_understood("document")
        state.offset += len(block)
        if self.times:
            header.first_ts_ms = min(min(self.times), header.first_ts_ms or self.times[0])
            header.last_ts_ms = max(max(self.times), header.last_ts_ms or 0)

    def lines(self, block: bytes) -> Iterator[bytes]:
        """Each line, with the position set to it."""
        counts, offset, wanted = self.counts, self.state.offset, self.wanted_events
        for line in BytesIO(block):
            counts.lines = self.line = counts.lines + 1
            self.offset, self.source = offset, line
            yield line
            if wanted and counts.events >= wanted[-1]:
                return
            offset += len(line)

    def records(self, block: bytes, parse: Parser[T]) -> Iterator[T]:
        """Each line that parses, with the position set to it. The others are broken, unless blank."""
        check, counts = checker(parse.shape, self.ignored_fields), self.counts
        for line in self.lines(block):
            try:
                record, self._unchecked = check.decode(line), False
            except UNREADABLE:
                record, self._unchecked = parse(line), True
            if record is None:
                self.source = line = self.mend(line)
                if (record := parse(line)) is None:
                    continue
            counts.records += 1
            self.lacks_text = False
            yield record
            if self._unchecked or self.lacks_text:
                self._count_unread(check.unread(line, lacks_text=self.lacks_text))

    def document(self, block: bytes, parse: Parser[T]) -> T | None:
        """The block as one JSON object. A broken one stays searchable, as a marker."""
        self.counts.lines += block.count(b"\n") + (not block.endswith(b"\n") and bool(block))
        if not block.removeprefix(BOM).strip():
            return None
        if (document := self.parse(block.removeprefix(BOM), parse)) is None:
            self.broken_text(plain(block))
        else:
            self.counts.records += 1
        return document

    def parse(self, data: bytes | Raw, parse: Parser[T]) -> T | None:
        """Decodes a part that its record left raw, and counts the text and usage that `parse` drops."""
        check = checker(parse.shape, self.ignored_fields)
        try:
            return cast("T", check.decode(data))
        except UNREADABLE:
            if (record := parse(data)) is not None:
                self._count_unread(check.unread(data))
            return record

    def skip(self) -> None:
        """The current line is known to be bookkeeping or a copy, whatever its fields hold."""
        self._unchecked = self.lacks_text = False

    def unknown(
        self, name: str | None, part: Any = None, kind: str = "unknown", *, always: bool = False
    ) -> None:
        """A record of a type that the reader does not know, or with `part` (decoded or raw) a block of one.

        It becomes a marker. If it has text or usage, or no type, it is counted and can be searched.
        `always` counts it anyway, as for a known type that lacks what it must have.
        """
        value = parse_any(self.source) if part is None else as_json(part)
        # What is known of a known record's fields does not hold for an unknown one.
        ignored = frozenset() if part is None else self.ignored_fields
        if part is None:
            self.skip()
        counted = always or bool(value and not name) or checker(Any, ignored).carries_content(value)
        if counted:
            self.not_understood(type_name(name) if name else "untyped")
        self.marker(kind, name, flatten(value) if counted else None, None if part is None else {"type": name})

    def not_understood(self, name: str) -> None:
        """Counts something that could not be read. `name` must not come from the transcript unchecked."""
        types = self.counts.not_understood
        if name not in types and len(types) >= MAX_UNKNOWN_TYPES:
            name = OTHER_TYPES
        types[name] = types.get(name, 0) + 1

    def _count_unread(self, fields: list[Unread]) -> None:
        for name, text in fields:
            self.not_understood(name)
            self.marker("unknown", name, text, {})

    def mend(self, line: bytes) -> bytes:
        """Reports a line that does not parse. A reader that knows the damage gives the record in it."""
        # A harness that goes on after a crash appends to the NUL bytes that it left.
        lost, _, rest = without_padding(line).rpartition(b"\0")
        if b"\0" in line and isinstance(parse_any(rest), dict):
            self.broken_text(plain(lost).strip())
            return rest
        self._broken_line(line)
        return b""

    def _broken_line(self, line: bytes) -> None:
        if not (text := line.removeprefix(BOM).strip()):
            return
        if text.startswith(b"{") and not line.endswith(b"\n"):
            # The harness may still be writing it.
            self.broken()
        else:
            self.broken_text(loose_text(text))

    def broken_text(self, text: str) -> None:
        """A line, a document, or a database row in one, that is not the JSON it should be."""
        self.broken()
        self.not_understood("unparseable")
        self.marker("unknown", "unparseable", text, {})

    def broken(self) -> None:
        self.counts.broken_lines += 1
        if len(self.state.broken_lines) < MAX_LISTED_BROKEN_LINES:
            self.state.broken_lines.append(self.line)


AnyReader = Reader[Any]
