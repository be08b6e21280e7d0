"""A whole transcript at once, for callers that hold all of its bytes."""

from typing import Literal

from msgspec import Struct

from seshmagic.harnesses.formats import FORMATS
from seshmagic.harnesses.model import Counts, Failure, Header, Relationship, Request, Rows
from seshmagic.harnesses.reading import READER_VERSION, resume, start

MAX_CONVERSATION_CHARACTERS = 32_768


class Transcript(Struct):
    """`issues` are `unsupported_format`, `unparseable_line:<line>`, `multiple_root_ids` and
    `unresolved_spawn:<call id>`. `rows` is empty if they were not asked for."""

    header: Header
    counts: Counts
    rows: Rows
    requests: list[Request]
    relationships: list[Relationship]
    last_error: Failure | None
    issues: list[str]


class Message(Struct):
    role: Literal["user", "assistant"]
    text: str
    line: int


class Conversation(Struct):
    supported: bool
    messages: list[Message]
    truncated: bool
    issues: list[str]
    reader_version: str | None


def read_transcript(
    source_format: str,
    raw: bytes,
    session_id: str | None = None,
    parent_session_id: str | None = None,
    *,
    with_rows: bool = True,
) -> Transcript:
    rows = Rows()
    reader = resume(start(source_format, session_id, parent_session_id), rows if with_rows else None)
    reader.feed(raw)
    links = list(reader.relationships.values())
    issues = [] if source_format in FORMATS else ["unsupported_format"]
    issues += [f"unparseable_line:{line}" for line in reader.state.broken_lines]
    issues += ["multiple_root_ids" for link in links if link.relationship == "resume"]
    issues += [
        f"unresolved_spawn:{link.evidence_ref or link.line}" for link in links if not link.child_session_id
    ]
    requests = list(reader.requests.values())
    return Transcript(reader.header, reader.counts, rows, requests, links, reader.last_error, issues)


def conversation(source_format: str, raw: bytes) -> Conversation:
    """What the user and the assistant visibly said: no tools, reasoning or injected context."""
    transcript = read_transcript(source_format, raw)
    events = transcript.rows.events
    has_main_thread = any(not event.is_sidechain for event in events)
    messages, room = [], MAX_CONVERSATION_CHARACTERS
    for event in events:
        hidden = event.is_meta or (event.is_sidechain and has_main_thread)
        if event.kind == "text" and event.role != "tool_result" and event.text and not hidden:
            if room:
                messages.append(Message(event.role, event.text[:room], event.line))
            room -= len(event.text)
            if room < 0:
                break
    supported = source_format in FORMATS
    issues = [issue for issue in transcript.issues if issue.startswith(("unparseable", "unsupported"))]
    return Conversation(supported, messages, room < 0, issues, str(READER_VERSION) if supported else None)
