"""What a transcript's own text says of its lineage, and what of it could not be read."""

from typing import NamedTuple

import msgspec

from seshmagic.harnesses.transcript import read_transcript
from seshmagic.inventory.evidence import NativeFacts, NativeRelationship
from seshmagic.protocol.decoding import convert
from seshmagic.protocol.errors import Malformed

_GAP_OF_ISSUE = {"unsupported_format": "unsupported_harness_evidence"}
_MAX_GAPS = 100
_MAX_REASON_CHARACTERS = 200


class Reading(NamedTuple):
    facts: NativeFacts | None
    gap_reasons: list[str]


def read_native_facts(source_format: str, raw: bytes, native_id: str) -> Reading:
    transcript = read_transcript(source_format, raw, native_id, with_rows=False)
    relationships = tuple(
        NativeRelationship(
            parent_native_id=link.parent_session_id,
            child_native_id=link.child_session_id,
            relation="fork" if link.relationship == "fork" else "spawn",
            basis=link.evidence_kind,
            mechanism=link.evidence_locator,
            source_lines=tuple(line for line in (link.call_line, link.line) if line),
            call_id=link.evidence_ref,
        )
        for link in transcript.relationships
        if link.parent_session_id
        and link.child_session_id
        and link.relationship in ("delegated", "fork")
        and link.evidence_kind in ("child_header", "parent_call_result")
    )
    reasons = [
        _GAP_OF_ISSUE.get(issue) or issue.replace("\0", "")[:_MAX_REASON_CHARACTERS]
        for issue in dict.fromkeys(transcript.issues)
    ][:_MAX_GAPS]
    facts = NativeFacts(native_id, transcript.header.root_session_id, relationships)
    try:
        return Reading(convert(msgspec.to_builtins(facts), NativeFacts), reasons)
    except Malformed:
        # An id that evidence cannot carry must not cost us the transcript itself.
        return Reading(None, [*reasons, "invalid_native_facts"])
