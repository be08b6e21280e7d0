"""Who read transcript text. The entry is durable before the text is served, and covers a minute of reads."""

import asyncio
from collections.abc import Iterable
from time import monotonic
from typing import Protocol
from uuid import UUID

import msgspec
from sqlalchemy import func, select

from seshmagic.hub.access.caller import Caller
from seshmagic.hub.access.tables import tokens
from seshmagic.hub.audit.entries import audit_entries
from seshmagic.hub.db.database import Database, Tx, is_any
from seshmagic.hub.transcripts.keys import session_key
from seshmagic.protocol.audit import TEXT_READ, Reader

WINDOW_SECONDS = 60

_INSERT = f"""
    INSERT INTO audit_entries (tenant_id, action, actor, session_key, subject)
    SELECT $1, '{TEXT_READ}', $2, unnest($3::uuid[]), unnest($4::text[])::jsonb
"""


class Copy(Protocol):
    """A row of `copies` or of `lookup.VERSIONS` will do."""

    @property
    def source(self) -> str | None: ...
    @property
    def harness(self) -> str: ...
    @property
    def session_id(self) -> str: ...


_Read = tuple[str, str | None, str, str]
"""Token, source, harness and session id."""


class ReadLog:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._written: dict[_Read, asyncio.Task[None]] = {}
        self._window_ends = 0.0

    async def record(self, caller: Caller, *copies: Copy) -> None:
        """Await this before serving text of `copies`. It has its own connection, so any place will do."""
        if (now := monotonic()) >= self._window_ends:
            self._written, self._window_ends = {}, now + WINDOW_SECONDS
        written = self._written
        # A Codex fork that is stored under its parent's id is a read of both.
        reads = {
            (caller.actor, copy.source, copy.harness, session_id)
            for copy in copies
            for session_id in (copy.session_id, getattr(copy, "fork_id", None) or copy.session_id)
        }
        if fresh := [read for read in reads if _must_write(written.get(read))]:
            written.update(dict.fromkeys(fresh, asyncio.create_task(self._write(caller, fresh))))
        for writing in {written[read] for read in reads}:
            # Other readers wait for the same entry, so one that hangs up must not cancel it.
            writing.result() if writing.done() else await asyncio.shield(writing)

    async def _write(self, caller: Caller, reads: Iterable[_Read]) -> None:
        keys, subjects = [], []
        for _, source, harness, session_id in reads:
            keys.append(session_key(caller.tenant_id, session_id))
            subject = {"source_instance_id": source, "harness": harness, "session_id": session_id}
            subjects.append(msgspec.json.encode(subject).decode())
        await self._db.direct.execute(_INSERT, caller.tenant_id, caller.actor, keys, subjects)


def _must_write(earlier: asyncio.Task[None] | None) -> bool:
    return earlier is None or (earlier.done() and (earlier.cancelled() or earlier.exception() is not None))


async def readers_of(tx: Tx, session_keys: Iterable[UUID]) -> list[Reader]:
    """Latest first. Every harness and source with one of these bare ids counts."""
    at, subject = audit_entries.c.at, audit_entries.c.subject
    who = audit_entries.c.actor, tokens.c.name, subject["harness"].astext, subject["session_id"].astext
    reads = (
        select(*who, func.min(at), func.max(at))
        .outerjoin_from(audit_entries, tokens, tokens.c.id == audit_entries.c.actor)
        .where(is_any(audit_entries.c.session_key, session_keys), audit_entries.c.action == TEXT_READ)
        .group_by(*who)
        .order_by(func.max(at).desc())
    )
    return [Reader(*row) for row in await tx.execute(reads)]
