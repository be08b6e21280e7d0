import string
from collections.abc import Iterator
from typing import Annotated, Any
from urllib.parse import quote

import msgspec

from seshmagic.hub.http.bodies import ENCODINGS
from seshmagic.hub.http.replies import Reply, reply_in_pieces
from seshmagic.hub.http.routing import Call, Routes
from seshmagic.hub.policy.retention import get_policy
from seshmagic.hub.transcripts import listing, reads
from seshmagic.hub.transcripts.envelopes import envelope_json
from seshmagic.hub.transcripts.lookup import Narrowing
from seshmagic.hub.transcripts.reads import Transcript
from seshmagic.protocol.envelope import Capabilities, RawBatch, StoredEnvelope, StoredHeader
from seshmagic.protocol.errors import Ambiguous, NotFound
from seshmagic.protocol.hashes import format_hash
from seshmagic.protocol.ids import ContentHash, Id, ShortId
from seshmagic.protocol.limits import MAX_RAW_BATCH_SESSIONS
from seshmagic.protocol.replies import Page, VersionInfo

routes = Routes()


class Qualified(Narrowing, kw_only=True):
    source_instance_id: ShortId
    harness: Id
    native_session_id: Id


class QualifiedVersion(Qualified, kw_only=True):
    content_hash: ContentHash


class SessionIds(msgspec.Struct):
    session_ids: Annotated[list[Id], msgspec.Meta(max_length=MAX_RAW_BATCH_SESSIONS)]


@routes.get("/v1/capabilities", "read")
async def get_capabilities(call: Call) -> Capabilities:
    """What this store can do beyond the standard."""
    return Capabilities(
        revision_confirm=(await get_policy(call.hub, call.caller)).retention_days is None,
        confirm_verifies_body=True,
        request_encodings=list(ENCODINGS),
        inventory_batch=True,
    )


@routes.get("/v1/transcripts", "read", gives=StoredEnvelope)
async def get_transcript(call: Call, query: Qualified) -> Reply:
    """One source's transcript as an envelope: the latest version, or the one with `content_hash`."""
    return _envelope(await reads.read_transcript(call.hub, call.caller, query.native_session_id, query))


@routes.get("/v1/transcripts/raw", "raw", gives=bytes)
async def get_transcript_bytes(call: Call, query: Qualified) -> Reply:
    """The sanitised bytes of one source's transcript."""
    return _raw(await reads.read_transcript(call.hub, call.caller, query.native_session_id, query))


@routes.head("/v1/transcripts", "read", gives=bytes)
async def confirm_transcript(call: Call, query: QualifiedVersion) -> Reply:
    """Confirm that a version is held, by hashing its stored body again."""
    stored_hash = await reads.confirm(call.hub, call.caller, query.native_session_id, query)
    return Reply(b"", headers={"X-Stored-Content-Hash": format_hash(stored_hash)})


@routes.get("/v1/sessions/corpus", "metadata", gives=Page[StoredHeader])
async def list_sessions(call: Call, query: listing.SessionFilter) -> Page[dict[str, Any]]:
    """Sessions by envelope fields and tags, most recently active first."""
    return await listing.list_sessions(call.hub, call.caller, query)


@routes.get("/v1/sessions/{session_id}", "read", gives=StoredEnvelope)
async def get_session(call: Call, session_id: Id, query: Narrowing) -> Reply:
    """A session by its bare id, whichever route it came by."""
    return _envelope(await reads.read_transcript(call.hub, call.caller, session_id, query))


@routes.get("/v1/sessions/{session_id}/raw", "read", gives=bytes)
async def get_session_bytes(call: Call, session_id: Id, query: Narrowing) -> Reply:
    """The sanitised bytes of a session."""
    return _raw(await reads.read_transcript(call.hub, call.caller, session_id, query))


@routes.get("/v1/sessions/{session_id}/header", "metadata", gives=StoredHeader)
async def get_session_header(call: Call, session_id: Id, query: Narrowing) -> dict[str, Any]:
    """A session's envelope without its text."""
    return await reads.read_header(call.hub, call.caller, session_id, query)


@routes.get("/v1/sessions/{session_id}/versions", "metadata")
async def list_versions(call: Call, session_id: Id, query: reads.VersionsQuery) -> Page[VersionInfo]:
    """Every version of a session, with its uploader and redaction counts."""
    return await reads.list_versions(call.hub, call.caller, session_id, query)


@routes.post("/v1/sessions/raw/batch", "read", takes=SessionIds, gives=RawBatch)
async def get_sessions(call: Call) -> Reply:
    """Up to ten sessions by their bare ids."""
    found: list[Transcript] = []
    absent: dict[str, list[str]] = {"missing": [], "ambiguous": []}
    for session_id in dict.fromkeys((await call.json(SessionIds)).session_ids):
        try:
            found.append(await reads.read_transcript(call.hub, call.caller, session_id, Narrowing()))
        except NotFound:
            absent["missing"].append(session_id)
        except Ambiguous:
            absent["ambiguous"].append(session_id)

    def pieces() -> Iterator[bytes]:
        yield b'{"items":['
        for index, transcript in enumerate(found):
            yield b"," if index else b""
            yield from envelope_json(*transcript)
        yield b"]," + msgspec.json.encode(absent)[1:]

    return reply_in_pieces(pieces(), sum(transcript.version.size_bytes for transcript in found))


def _envelope(transcript: Transcript) -> Reply:
    return reply_in_pieces(envelope_json(*transcript), transcript.version.size_bytes)


def _raw(transcript: Transcript) -> Reply:
    version = transcript.version
    headers = {
        "Content-Type": "text/plain; charset=utf-8",
        "Content-Length": str(version.size_bytes),
        "X-Source-Format": quote(version.source_format, safe=string.punctuation + " ").strip(),
        "X-Stored-Content-Hash": format_hash(version.stored_hash),
        "X-Content-Hash": format_hash(version.content_hash),
    }
    return reply_in_pieces(transcript.content, version.size_bytes, headers)
