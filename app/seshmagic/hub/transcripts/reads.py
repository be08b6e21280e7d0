"""Reads of stored transcripts."""

import asyncio
from typing import Any, NamedTuple

from sqlalchemy import Row

from seshmagic.hub.access.caller import Caller
from seshmagic.hub.context import Hub
from seshmagic.hub.db.database import is_any
from seshmagic.hub.http.queries import Limit, read_cursor, write_cursor
from seshmagic.hub.policy.retention import get_policy
from seshmagic.hub.transcripts.contents import read_content
from seshmagic.hub.transcripts.envelopes import stored_header
from seshmagic.hub.transcripts.excerpts import Content
from seshmagic.hub.transcripts.lookup import VERSIONS, Narrowing, candidates, locate
from seshmagic.hub.transcripts.tables import versions
from seshmagic.protocol.errors import Conflict, Corrupt
from seshmagic.protocol.hashes import format_hash
from seshmagic.protocol.ids import Count, Text
from seshmagic.protocol.replies import Page, VersionInfo


class Transcript(NamedTuple):
    version: Row[Any]
    content: Content


class VersionsQuery(Narrowing, kw_only=True):
    limit: Limit = 100
    cursor: Text | None = None


async def read_transcript(hub: Hub, caller: Caller, session_id: str, narrowing: Narrowing) -> Transcript:
    transcript = await _fetch(hub, caller, session_id, narrowing)
    await hub.read_log.record(caller, transcript.version)
    return transcript


async def read_header(hub: Hub, caller: Caller, session_id: str, narrowing: Narrowing) -> dict[str, Any]:
    async with hub.db.read() as tx:
        return stored_header(await locate(tx, caller, session_id, narrowing))


async def confirm(hub: Hub, caller: Caller, session_id: str, narrowing: Narrowing) -> bytes:
    """The stored hash, once the body has been hashed again: the sender may erase its copy on our word."""
    if (await get_policy(hub, caller)).retention_days is not None:
        raise Conflict("retention is on, so the hub's copy will expire: keep your own")
    version, content = await _fetch(hub, caller, session_id, narrowing)
    if await asyncio.to_thread(content.digest) != version.stored_hash:
        raise Corrupt("the stored body no longer matches its hash")
    return bytes(version.stored_hash)


async def list_versions(hub: Hub, caller: Caller, session_id: str, query: VersionsQuery) -> Page[VersionInfo]:
    """Most recently received first."""
    async with hub.db.read() as tx:
        copy_keys = [row.copy_key for row in await candidates(tx, caller, session_id, query)]
        listed = VERSIONS.where(is_any(versions.c.copy_key, copy_keys), ~versions.c.deleted)
        if query.cursor is not None:
            listed = listed.where(versions.c.id <= read_cursor(query.cursor, Count))
        rows = (await tx.execute(listed.order_by(versions.c.id.desc()).limit(query.limit + 1))).all()
    return Page(
        [_version_info(row) for row in rows[: query.limit]],
        write_cursor(rows[-1].id) if len(rows) > query.limit else None,
    )


async def _fetch(hub: Hub, caller: Caller, session_id: str, narrowing: Narrowing) -> Transcript:
    async with hub.db.snapshot() as tx:
        version = await locate(tx, caller, session_id, narrowing)
        return Transcript(
            version, await read_content(tx, await hub.keyring.of(tx, caller.tenant_id), version)
        )


def _version_info(row: Row[Any]) -> VersionInfo:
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
        latest=row.id == row.latest_version,
    )
