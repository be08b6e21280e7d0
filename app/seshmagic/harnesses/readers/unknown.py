"""A format with no reader: each line is a marker, so that it can still be searched and shown."""

from msgspec import Raw

from seshmagic.harnesses.base.parsing import BOM, flatten, parse_any, plain
from seshmagic.harnesses.base.reader import Abilities, Reader
from seshmagic.harnesses.base.state import State


def _trimmed(line: bytes | Raw) -> bytes | None:
    return bytes(line).removeprefix(BOM).strip() or None


class UnknownReader(Reader[State]):
    abilities = Abilities("never", evidence_kinds=(), records_agent_type=False, records_spawn_time=False)

    def read(self, block: bytes) -> None:
        for line in self.records(block, _trimmed):
            # A line of an indented JSON document is a member, whose escapes would glue words together.
            member = b"{%b}" % line.rstrip(b",")
            value = parse_any(line) or (line.startswith(b'"') and parse_any(member))
            self.marker("unknown", "line", flatten(value) if value else plain(line))
