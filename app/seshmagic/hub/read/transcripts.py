"""Reads of stored transcripts: their bytes, envelopes and versions."""

import string
from collections.abc import AsyncIterator
from hashlib import sha256
from typing import Annotated, Any
from urllib.parse import quote

import msgspec
from sqlalchemy import select

from seshmagic.filters import SessionFilter
from seshmagic.hub.catalog.lookup import Narrowing, choose
from seshmagic.hub.catalog.model import Version
from seshmagic.hub.core.bodies import ENCODINGS
from seshmagic.hub.core.database import fetch, is_any
from seshmagic.hub.core.queries import Limit, Query, read_cursor, write_cursor
from seshmagic.hub.core.routing import Call, Routes
from seshmagic.hub.read.downloads import Download, envelope_json, open_download, reply_of
from seshmagic.hub.read.filtering import refresh_for, session_conditions
from seshmagic.hub.read.listing import (
    Listed,
    is_outdated,
    listed_header,
    listing,
    page_of,
)
from seshmagic.hub.read.view import View
from seshmagic.protocol.envelope import Capabilities, RawBatch, StoredEnvelope, StoredHeader
from seshmagic.protocol.errors import Ambiguous, Conflict, Corrupt, NotFound
from seshmagic.protocol.hashes import format_hash
from seshmagic.protocol.ids import ContentHash, Count, Id, ShortId, Text
from seshmagic.protocol.limits import MAX_RAW_BATCH_SESSIONS
from seshmagic.protocol.replies import Page, VersionInfo
from seshmagic.serving.replies import Reply

routes = Routes()


class VersionsQuery(Narrowing, kw_only=True):
    limit: Limit = 100
    cursor: Text | None = None


async def read_transcript(
    view: View, session_id: str, narrowing: Narrowing, *, batches: bool = True
) -> Download:
    download = await open_download(view, await view.version(session_id, narrowing, batches=batches))
    await view.log_read(download.version)
    return download


def _version_info(row: Version) -> VersionInfo:
    return VersionInfo(
        source_instance_id=row.source,
        harness=row.harness,
        session_id=row.session_id,
        content_hash=format_hash(row.content_hash),
        stored_content_hash=format_hash(row.stored_hash),
        source_format=row.source_format,
        size_bytes=row.size_bytes,
        started_at=row.started_at,
        last_activity_at=row.last_activity_at,
        received_at=row.received_at,
        uploaded_by=row.uploaded_by,
        sanitiser_version=row.sanitiser_version,
        redactions=row.redactions,
        latest=row.is_latest,
        side_file=row.side_file,
    )


class Qualified(Query, kw_only=True):
    source_instance_id: ShortId
    harness: Id
    native_session_id: Id
    content_hash: ContentHash | None = None

    @property
    def narrowing(self) -> Narrowing:
        sources = (self.source_instance_id,)
        return Narrowing(harness=self.harness, source_instance_id=sources, content_hash=self.content_hash)


class QualifiedVersion(Qualified, kw_only=True):
    content_hash: ContentHash


class SessionIds(msgspec.Struct):
    session_ids: Annotated[list[Id], msgspec.Meta(max_length=MAX_RAW_BATCH_SESSIONS)]


@routes.get("/v1/capabilities", "read")
async def get_capabilities(view: View) -> Capabilities:
    """What this store can do beyond the standard."""
    return Capabilities(
        revision_confirm=await view.retention_days() is None,
        confirm_verifies_body=True,
        request_encodings=list(ENCODINGS),
        inventory_batch=True,
    )


@routes.get("/v1/transcripts", "read", gives=StoredEnvelope)
async def get_transcript(view: View, query: Qualified) -> Reply:
    """One source's transcript as an envelope: the latest version, or the one with `content_hash`."""
    return await _envelope(
        await read_transcript(view, query.native_session_id, query.narrowing, batches=False)
    )


@routes.get("/v1/transcripts/raw", "raw", gives=bytes)
async def get_transcript_bytes(view: View, query: Qualified) -> Reply:
    """The sanitised bytes of one source's transcript."""
    return await _raw(await read_transcript(view, query.native_session_id, query.narrowing, batches=False))


@routes.head("/v1/transcripts", "read", gives=bytes)
async def confirm_transcript(view: View, query: QualifiedVersion) -> Reply:
    """Confirm that a version is held, by hashing its stored body again."""
    # The sender may erase its copy on our word.
    if await view.retention_days() is not None:
        raise Conflict("retention is on, so the hub's copy will expire: keep your own")
    named = await view.version(query.native_session_id, query.narrowing, batches=False)
    download, digest = await open_download(view, named), sha256()
    async for piece in download:
        digest.update(piece)
    version = download.version
    if digest.digest() != version.stored_hash:
        raise Corrupt("the stored body no longer matches its hash")
    return Reply(b"", headers={"X-Stored-Content-Hash": format_hash(version.stored_hash)})


@routes.get("/v1/sessions/corpus", "metadata", gives=Page[StoredHeader])
async def list_sessions(view: View, query: SessionFilter) -> Page[dict[str, Any]]:
    """Sessions by envelope fields and tags, most recently active first."""
    listed = listing(view, query, session_conditions)
    await refresh_for(view, query)

    async def read() -> Page[dict[str, Any]]:
        async with view.hub.db.read() as tx:
            return page_of(await fetch(tx, Listed, listed), query.limit)

    page = await read()
    return await read() if await is_outdated(view, page.items) else page


@routes.get("/v1/sessions/{session_id}", "read", gives=StoredEnvelope)
async def get_session(view: View, session_id: Id, query: Narrowing) -> Reply:
    """A session by its bare id, whichever route it came by."""
    return await _envelope(await read_transcript(view, session_id, query))


@routes.get("/v1/sessions/{session_id}/raw", "read", gives=bytes)
async def get_session_bytes(view: View, session_id: Id, query: Narrowing) -> Reply:
    """The sanitised bytes of a session."""
    return await _raw(await read_transcript(view, session_id, query))


@routes.get("/v1/sessions/{session_id}/header", "metadata", gives=StoredHeader)
async def get_session_header(view: View, session_id: Id, query: Narrowing) -> dict[str, Any]:
    """A session's envelope without its text."""
    return listed_header(await view.version(session_id, query))


@routes.get("/v1/sessions/{session_id}/versions", "metadata")
async def list_versions(view: View, session_id: Id, query: VersionsQuery) -> Page[VersionInfo]:
    """Every version of a session, with its uploader and redaction counts."""
    found = await view.candidates(session_id, query)
    choose(found)  # Refuses an id that names several sessions.
    versions = view.versions
    listed = select(versions).where(is_any(versions.c.copy_key, (each.copy_key for each in found)))
    if query.cursor is not None:
        listed = listed.where(versions.c.id <= read_cursor(query.cursor, Count))
    async with view.hub.db.read() as tx:
        rows = await fetch(tx, Version, listed.order_by(versions.c.id.desc()).limit(query.limit + 1))
    return Page(
        [_version_info(row) for row in rows[: query.limit]],
        write_cursor(rows[-1].id) if len(rows) > query.limit else None,
    )


@routes.post("/v1/sessions/raw/batch", "read", takes=SessionIds, gives=RawBatch)
async def get_sessions(call: Call) -> Reply:
    """Up to ten sessions by their bare ids."""
    view = View(call.hub, call.caller)
    found: list[Download] = []
    absent: dict[str, list[str]] = {"missing": [], "ambiguous": []}
    for session_id in dict.fromkeys((await call.json(SessionIds)).session_ids):
        try:
            found.append(await read_transcript(view, session_id, Narrowing()))
        except NotFound:
            absent["missing"].append(session_id)
        except Ambiguous:
            absent["ambiguous"].append(session_id)

    async def pieces() -> AsyncIterator[bytes]:
        yield b'{"items":['
        for index, download in enumerate(found):
            yield b"," if index else b""
            async for piece in envelope_json(download):
                yield piece
        yield b"]," + msgspec.json.encode(absent)[1:]

    return await reply_of(pieces(), found)


async def _envelope(download: Download) -> Reply:
    return await reply_of(envelope_json(download), [download])


async def _raw(download: Download) -> Reply:
    version = download.version
    headers = {
        "Content-Type": "text/plain; charset=utf-8",
        "Content-Length": str(version.size_bytes),
        "X-Source-Format": quote(version.source_format, safe=string.punctuation + " ").strip(),
        "X-Stored-Content-Hash": format_hash(version.stored_hash),
        "X-Content-Hash": format_hash(version.content_hash),
    }
    return await reply_of(download, [download], headers)
