"""Audit entries, written in the transaction of the change that they describe.

They hold ids and salted digests. Content, or a bare hash of it, must never be put in `subject`.
"""

import asyncio
import os
from collections.abc import Mapping, Sequence
from time import monotonic
from typing import Protocol
from uuid import UUID

import msgspec
from cachetools import TTLCache
from sqlalchemy import update

from seshmagic.hub.core.access import Caller
from seshmagic.hub.core.database import Database, Inserts, Tx, insert_rows, is_any
from seshmagic.hub.core.keys import session_key
from seshmagic.hub.core.schema import audit_entries
from seshmagic.protocol.audit import (
    ENVELOPE_DIGEST,
    LISTED,
    SALT_BYTES,
    SESSIONS_LISTED,
    TEXT_READ,
    salted_digest,
)
from seshmagic.serving.requests import current_request

OPERATOR = "operator"
HUB = "hub"


async def record(
    into: Tx | Inserts,
    tenant_id: int,
    actor: str,
    action: str,
    subject: Mapping[str, object],
    *,
    attests: bytes | None = None,
    envelope: bytes | None = None,
    session_key: UUID | None = None,
    version_id: int | None = None,
    revision_key: UUID | None = None,
) -> None:
    """`attests`, and a version's `envelope`, are kept as digests that prove nothing without the salt."""
    salt = digest = None
    if attests is not None:
        salt = os.urandom(SALT_BYTES)
        digest = salted_digest(salt, attests)
        if envelope is not None:
            subject = {**subject, ENVELOPE_DIGEST: salted_digest(salt, envelope).hex()}
    entry = {
        "tenant_id": tenant_id,
        "action": action,
        "actor": actor,
        "subject": subject,
        "session_key": session_key,
        "version_id": version_id,
        "revision_key": revision_key,
        "salt": salt,
        "digest": digest,
    }
    await insert_rows(into, audit_entries, [entry])


async def destroy_salts(tx: Tx, session_key: UUID, version_ids: Sequence[int]) -> None:
    of_versions = audit_entries.c.session_key == session_key, is_any(audit_entries.c.version_id, version_ids)
    await tx.execute(update(audit_entries).where(*of_versions).values(salt=None))


WINDOW_SECONDS = 60
_REMEMBERED_READS = 100_000
"""A read that is forgotten early is only logged again."""

_INSERT = """
    INSERT INTO audit_entries (tenant_id, action, actor, session_key, subject)
    SELECT $1, $2, $3, unnest($4::uuid[]), unnest($5::text[])::jsonb
"""


class Readable(Protocol):
    """A `Copy` or a `Version`."""

    @property
    def source(self) -> str | None: ...
    @property
    def harness(self) -> str: ...
    @property
    def session_id(self) -> str: ...


_Read = tuple[str, str, str | None, str, str]
"""Action, token, source, harness and session id."""


class ReadLog:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._written: TTLCache[_Read, asyncio.Task[None]] = TTLCache(
            _REMEMBERED_READS, WINDOW_SECONDS, monotonic
        )

    async def record(self, caller: Caller, *copies: Readable, action: str = TEXT_READ) -> None:
        """Await this before serving text of `copies`. It has its own connection, so any place will do."""
        if (request := current_request.get()) and request.before_text:
            await request.before_text([session_key(caller.tenant_id, each.session_id) for each in copies])
        # A Codex fork that was sent under its parent's id is a read of both.
        reads = {
            (action, caller.actor, copy.source, copy.harness, session_id)
            for copy in copies
            for session_id in (copy.session_id, getattr(copy, "sent_id", None) or copy.session_id)
        }
        written = {read: task for read in reads if (task := self._written.get(read)) and not _failed(task)}
        if fresh := [read for read in reads if read not in written]:
            begun = dict.fromkeys(fresh, asyncio.create_task(self._write(caller, action, fresh)))
            self._written.update(begun)
            written |= begun
        for writing in set(written.values()):
            # Other readers wait for the same entry, so one that hangs up must not cancel it.
            writing.result() if writing.done() else await asyncio.shield(writing)

    async def _write(self, caller: Caller, action: str, reads: Sequence[_Read]) -> None:
        keys: list[UUID | None] = [session_key(caller.tenant_id, session_id) for *_, session_id in reads]
        subjects: list[dict[str, object]] = [
            {"source_instance_id": source, "harness": harness, "session_id": session_id}
            for *_, source, harness, session_id in reads
        ]
        if action == SESSIONS_LISTED:  # One entry, and in no session's own history.
            keys, subjects = [None], [{"count": len(subjects), LISTED: subjects}]
        encoded = [msgspec.json.encode(subject).decode() for subject in subjects]
        await self._db.direct.execute(_INSERT, caller.tenant_id, action, caller.actor, keys, encoded)


def _failed(task: asyncio.Task[None]) -> bool:
    return task.done() and (task.cancelled() or task.exception() is not None)
