"""The stock exporter names a Codex rollout by its last header, which in a fork is an ancestor's. No I/O."""

import re
from collections.abc import Iterator

from seshmagic.harnesses.formats import CODEX, FORMATS
from seshmagic.harnesses.reading import describe

_HEADER = re.compile(rb'"type":\s*"session_meta"')
_THREAD_ID = re.compile(r"[\w.:-]{1,128}")


def fork_id(source_format: str, sent_id: str, body: bytes) -> str | None:
    """The rollout's own id, if it was sent under that of another thread which it replays."""
    if FORMATS.get(source_format) is not CODEX:
        return None
    own_id = None
    for line in header_lines(body):
        named = describe(source_format, line).session_id
        if named == sent_id:
            return own_id if own_id and _THREAD_ID.fullmatch(own_id) else None
        own_id = own_id or named
    return None


def header_lines(body: bytes) -> Iterator[bytes]:
    """All that `fork_id` reads."""
    line_end = 0
    while header := _HEADER.search(body, line_end):
        line_start = body.rfind(b"\n", 0, header.start()) + 1
        line_end = body.find(b"\n", header.end()) + 1 or len(body)
        yield body[line_start:line_end]
