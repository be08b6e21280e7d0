"""What every reader shares: the walk over lines or a document, and the count of what was broken."""

from collections.abc import Iterator
from io import BytesIO
from typing import Any, ClassVar, Literal, NamedTuple, TypeVar

from seshmagic.harnesses.base.calls import CallRecorder
from seshmagic.harnesses.base.parsing import BOM, Parser, plain, without_nul
from seshmagic.harnesses.base.recorder import S
from seshmagic.harnesses.base.state import MAX_LISTED_BROKEN_LINES, State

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

    def read(self, block: bytes) -> None:
        """Report everything in `block`, which starts at `state.offset`."""
        raise NotImplementedError

    def feed(self, block: bytes) -> None:
        state, header = self.state, self.header
        if state.parent_session_id and state.session_id and not header.parent_session_id:
            self.descend_from(state.parent_session_id, "delegated", "path")
        self.read(without_nul(block))
        state.offset += len(block)
        if self.times:
            header.first_ts_ms = min(min(self.times), header.first_ts_ms or self.times[0])
            header.last_ts_ms = max(max(self.times), header.last_ts_ms or 0)

    def records(self, block: bytes, parse: Parser[T]) -> Iterator[T]:
        """Each line that parses, with the position set to it. The others are broken, unless blank."""
        counts, offset, wanted = self.counts, self.state.offset, self.wanted_events
        for line in BytesIO(block):
            counts.lines += 1
            if (record := parse(line)) is not None:
                counts.records += 1
                self.offset, self.line, self.source = offset, counts.lines, line
                yield record
                if wanted and counts.events >= wanted[-1]:
                    return
            elif line.removeprefix(BOM).strip():
                self.offset, self.line, self.source = offset, counts.lines, line
                self.broken()
            offset += len(line)

    def document(self, block: bytes, parse: Parser[T]) -> T | None:
        """The block as one JSON object. A broken one stays searchable, as a marker."""
        self.counts.lines += block.count(b"\n") + (not block.endswith(b"\n") and bool(block))
        if not block.removeprefix(BOM).strip():
            return None
        if (document := parse(block.removeprefix(BOM))) is None:
            self.broken_text(plain(block))
        else:
            self.counts.records += 1
        return document

    def broken_text(self, text: str) -> None:
        """A document, or a database row in one, that is not the JSON it should be."""
        self.broken()
        self.marker("unknown", "unparseable", text, {})

    def broken(self) -> None:
        self.counts.broken_lines += 1
        if len(self.state.broken_lines) < MAX_LISTED_BROKEN_LINES:
            self.state.broken_lines.append(self.line)


AnyReader = Reader[Any]
