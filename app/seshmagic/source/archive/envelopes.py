"""From archived bytes to the envelope that a hub takes.

What an envelope says about a transcript is noted at capture, because the files beside it may be gone later.
"""

import json
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from seshmagic.harnesses.discovery.native import Native, native_from_bytes
from seshmagic.harnesses.formats import Format
from seshmagic.protocol.decoding import decode
from seshmagic.protocol.envelope import Envelope, EnvelopeHeader, Metadata
from seshmagic.protocol.errors import Malformed
from seshmagic.protocol.hashes import content_hash
from seshmagic.source.archive.catalogue import Session, Version
from seshmagic.source.archive.model import ContentFormat
from seshmagic.source.archive.native_facts import Reading, read_native_facts
from seshmagic.source.push.envelopes import seal
from seshmagic.source.push.exclusions import Exclusions, working_directories


def describe(
    session: Session,
    data: bytes,
    content_format: ContentFormat,
    path: Path | None,
    now: float,
    shorter: Version | None,
) -> tuple[str, str]:
    """The version's content hash, and the context that `native_of` needs."""
    if content_format == "envelope":
        envelope = decode(data, Envelope)
        if envelope.session_id != session.native_id:
            raise Malformed("the envelope's `session_id` must equal the native id")
        return content_hash(envelope.raw, envelope.source_format, envelope.session_id), ""
    native = native_from_bytes(
        session.harness, session.native_id, data, datetime.fromtimestamp(now, UTC), path
    )
    if shorter and shorter.context:
        # Times in a transcript can run backwards, and a hub takes the most recently active for the latest.
        earlier = datetime.fromisoformat(json.loads(shorter.context)["last_activity_at"])
        native = native._replace(last_activity_at=max(native.last_activity_at, earlier))
    # The standard library's encoder, because a path need not be valid Unicode.
    return seal(native).content_hash, json.dumps(native._asdict() | {"raw": None}, default=datetime.isoformat)


def read_facts(data: bytes, context: str, native_id: str) -> Reading:
    if context:
        return read_native_facts(Format(*json.loads(context)["format"]).name, data, native_id)
    return read_native_facts(*text_of_envelope(data), native_id)


def text_of_envelope(data: bytes) -> tuple[str, bytes]:
    """Its format and its text, as a reader takes them."""
    envelope = decode(data, Envelope)
    if isinstance(envelope.raw, str):
        return envelope.source_format, envelope.raw.encode()
    records = envelope.raw if isinstance(envelope.raw, list) else [envelope.raw]
    return envelope.source_format, msgspec.json.Encoder().encode_lines(records)


def is_excluded(version: Version, data: bytes, exclusions: Exclusions) -> bool:
    """By the rule of `push`."""
    if not exclusions.patterns:
        return False
    if version.context:
        native = native_of(version, data)
        path, parent = native.path or "", native.parent_session_id
        projects = [native.cwd, *native.other_projects, *working_directories(data)]
    else:
        header = decode(data, EnvelopeHeader)
        metadata = header.metadata or Metadata()
        path, projects, parent = metadata.source_path or "", [metadata.cwd], header.parent_session_id
        projects += working_directories(text_of_envelope(data)[1])
    return exclusions.cover_transcript(path, version.native_id, parent, projects, data)


def native_of(version: Version, data: bytes) -> Native:
    fields = json.loads(version.context)
    fields |= {name: datetime.fromisoformat(fields[name]) for name in ("started_at", "last_activity_at")}
    fields.setdefault("not_understood", {})  # Release 0.1 did not note it.
    return Native(**fields | {"format": Format(*fields["format"]), "raw": data})
