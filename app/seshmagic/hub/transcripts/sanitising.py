"""The only edits that the hub makes to what it is sent: NULs go, and secrets become a placeholder. No I/O."""

import re
from collections import Counter
from typing import Any, NamedTuple

import msgspec

from seshmagic.hub.transcripts.blocks import Body, cut
from seshmagic.redaction import redact

_IDENTIFIERS = frozenset(
    (
        "scs_version",
        "agent",
        "source_format",
        "session_id",
        "parent_session_id",
        "started_at",
        "last_activity_at",
    )
)
_NUL_ESCAPES = re.compile(rb"(\\\\)|\\u0000")


class Sanitised(NamedTuple):
    header: bytes
    body: Body
    redactions: dict[str, int]


def sanitise(header: dict[str, Any], body: bytes) -> Sanitised:
    clean_header, header_counts = sanitise_header(header)
    redacted = redact(body)
    counts = Counter(header_counts) + Counter(redacted.counts)
    return Sanitised(msgspec.json.encode(clean_header), cut(redacted.data), dict(counts))


def sanitise_header(header: dict[str, Any]) -> tuple[dict[str, Any], dict[str, int]]:
    described = {name: value for name, value in header.items() if name not in _IDENTIFIERS}
    redacted = redact(without_nul_escapes(msgspec.json.encode(described)))
    identifiers = {name: value for name, value in header.items() if name in _IDENTIFIERS}
    return msgspec.json.decode(redacted.data) | identifiers, redacted.counts


def without_nul_escapes(json: bytes) -> bytes:
    return _NUL_ESCAPES.sub(rb"\1", json) if b"\\u0000" in json else json
