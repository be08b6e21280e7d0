"""Versions against the log, the streams that hold them, and deletions against what is still stored."""

from hashlib import sha256
from typing import Any
from uuid import UUID

from msgspec import convert
from sqlalchemy import bindparam, exists, select
from zstandard import ZstdError

from seshmagic.hub.admin.check.findings import Check, Inspection, Invariant
from seshmagic.hub.catalog.chunks import CHUNK_BYTES
from seshmagic.hub.catalog.copies import KEPT_VERSIONS, VERSIONS, due_columns, is_queued
from seshmagic.hub.catalog.model import Copy, Version
from seshmagic.hub.catalog.streams import IS_PIECE, tail_of
from seshmagic.hub.catalog.tombstones import COVERS_VERSION
from seshmagic.hub.core.bucket import LostObject
from seshmagic.hub.core.jobs import Kind
from seshmagic.hub.core.keys import copy_key, session_key
from seshmagic.hub.core.schema import copies, tombstones, versions
from seshmagic.protocol.audit import ENVELOPE_DIGEST, attested_version, salted_digest
from seshmagic.protocol.decoding import DECODE_ERRORS
from seshmagic.protocol.errors import Corrupt
from seshmagic.protocol.hashes import format_hash

COPY_NAME = "format('session %s %s from %s', copy.harness, copy.session_id, coalesce(copy.source, 'a batch'))"
VERSION_NAME = f"format('version sha256:%s of %s', encode(version.content_hash, 'hex'), {COPY_NAME})"
_FROM_VERSIONS = """
    FROM copies AS copy JOIN versions AS version ON version.copy_key = copy.key WHERE copy.tenant_id = :tenant
"""

# Joined in one pass, since a look-up per version would read a long session's entries again and again.
_ATTESTED = f"""
    SELECT DISTINCT ON (version.id) {VERSION_NAME} AS name, content_hash, stored_hash, salt, digest,
        header, subject ->> '{ENVELOPE_DIGEST}' AS envelope_digest
    FROM copies AS copy JOIN versions AS version ON version.copy_key = copy.key
    LEFT JOIN audit_entries AS entry ON entry.tenant_id = :tenant AND entry.version_id = version.id
        AND digest IS NOT NULL AND subject ->> 'source_instance_id' IS NOT DISTINCT FROM
            CASE WHEN NOT is_batch THEN copy.source END
        AND subject ->> 'harness' = copy.harness
        AND subject ->> 'session_id' = coalesce(sent_id, copy.session_id)
    WHERE copy.tenant_id = :tenant AND (recoverable OR NOT deleted) ORDER BY version.id, entry.id DESC
"""
_of_tenant = copies.c.tenant_id == bindparam("tenant")
_LIVE = VERSIONS.where(_of_tenant)


def _name_of(held: Copy | Version) -> str:
    session = f"session {held.harness} {held.session_id} from {held.source or 'a batch'}"
    return f"version {format_hash(held.content_hash)} of {session}" if isinstance(held, Version) else session


async def _check_versions(inspection: Inspection) -> None:
    async for row in inspection.rows(_ATTESTED):
        inspection.tally.checked["versions"] += 1
        if row.salt is None:
            inspection.found("version_unlogged", row.name, "the log does not record that it was stored")
        elif salted_digest(row.salt, attested_version(row.content_hash, row.stored_hash)) != row.digest:
            inspection.found("version_altered", row.name, "its hashes are not those that the log records")
        elif row.envelope_digest not in (None, salted_digest(row.salt, row.header).hex()):
            inspection.found("version_altered", row.name, "its envelope is not the one that the log records")


async def _check_copies(inspection: Inspection) -> None:
    tenant_id = inspection.tenant_id
    async for row in inspection.rows(select(copies).where(_of_tenant, ~is_queued(Kind.DESCRIBE))):
        copy = convert(row, Copy, from_attributes=True)
        due: dict[str, Any] = {
            "key": copy_key(tenant_id, *copy.address, is_batch=copy.is_batch),
            "session_key": session_key(tenant_id, copy.session_id),
        }
        try:
            due |= await due_columns(inspection.tx, copy, copy.tags)
        except DECODE_ERRORS:
            inspection.found(
                "version_altered", _name_of(copy), "the envelope of its latest version is invalid"
            )
        if wrong := [column for column, value in due.items() if getattr(row, column) != value]:
            inspection.found(
                "session_wrong", _name_of(copy), f"its versions disagree with its {', '.join(wrong)}"
            )


async def _check_deletions(inspection: Inspection) -> None:
    async for row in inspection.rows(_LIVE.where(exists().where(COVERS_VERSION, ~tombstones.c.expired))):
        inspection.found("deletion_undone", _name_of(Version(*row)), "it was deleted, but is served")


_STREAMS = f"""
    SELECT {COPY_NAME} FROM copies AS copy JOIN streams AS stream ON stream.copy_key = copy.key
    WHERE tenant_id = :tenant AND
"""
_LOGGED = """
    SELECT format(
        '%s of session %s %s from %s', coalesce('the version in entry ' || position, 'a version'),
        subject ->> 'harness', subject ->> 'session_id', coalesce(subject ->> 'source_instance_id', 'a batch')
    ) FROM audit_entries AS entry WHERE tenant_id = :tenant AND version_id IS NOT NULL
        AND NOT EXISTS (SELECT FROM versions WHERE id = version_id) AND
"""
_ERASED_LATER = """EXISTS (
    SELECT FROM audit_entries AS later
    WHERE later.session_key = entry.session_key AND later.id > entry.id AND later.action LIKE '%erased'
)"""

CHECKS: tuple[Check, ...] = (
    _check_versions,
    _check_copies,
    Invariant(
        "version_missing", "it is gone, and the log records no erasure", f"{_LOGGED} NOT {_ERASED_LATER}"
    ),
    Invariant(
        "version_missing",
        "it is gone, but its salt was not destroyed as an erasure would have done",
        f"{_LOGGED} salt IS NOT NULL AND {_ERASED_LATER}",
    ),
    Invariant(
        "body_damaged",
        "part of its bytes is missing",
        _STREAMS
        + """stream.length <> (
            SELECT CASE WHEN bool_or(start <> follows) THEN -1 ELSE coalesce(max(stop), 0) END FROM (
                SELECT start, stop, coalesce(lag(stop) OVER (ORDER BY start), 0) AS follows
                FROM chunks WHERE stream_id = stream.id
            ) AS in_order
        )""",
    ),
    Invariant(
        "body_damaged",
        "it points past the stored bytes, or at another session's",
        f"""SELECT {VERSION_NAME} {_FROM_VERSIONS} AND NOT EXISTS (
            SELECT FROM streams LEFT JOIN copies AS owner ON owner.key = streams.copy_key
            WHERE streams.id = stream_id AND length >= version.length
                AND (owner.key IS NULL OR owner.session_key IN (copy.session_key, sent_key) OR EXISTS (
                    SELECT FROM versions AS fork WHERE fork.copy_key = owner.key
                        AND fork.sent_key = copy.session_key
                ))
        )""",
    ),
    Invariant(
        "deletion_undone",
        "it keeps bytes that belong to no version",
        # The pieces of an unfinished upload are no version yet.
        f"""{_STREAMS}
            stream.length > coalesce((SELECT max(length) FROM versions WHERE stream_id = stream.id), -1)
            AND NOT EXISTS (SELECT FROM bases WHERE stream_id = stream.id AND {IS_PIECE})""",
    ),
    _check_deletions,
    Invariant(
        "deletion_undone",
        "it is hidden as deleted, but no job is due to erase it",
        f"""SELECT {VERSION_NAME} {_FROM_VERSIONS} AND deleted AND NOT recoverable
            AND NOT EXISTS (SELECT FROM jobs WHERE kind = 'erase' AND subject = copy.session_key)""",
    ),
    Invariant(
        "deletion_undone",
        "it is gone, so what it deleted could be uploaded again",
        """SELECT 'tombstone ' || due FROM tenants, generate_series(1, tombstone_count) AS due
        WHERE id = :tenant AND NOT EXISTS (SELECT FROM tombstones WHERE tenant_id = :tenant AND number = due)
            AND due NOT IN (
                SELECT unnest(ARRAY[number, deletion]) FROM restorations WHERE tenant_id = :tenant
            )
        UNION
        SELECT 'tombstone ' || (subject ->> 'tombstone') FROM audit_entries
        WHERE tenant_id = :tenant AND subject ->> 'tombstone' IS NOT NULL AND NOT EXISTS (
            SELECT FROM tombstones AS stone WHERE stone.tenant_id = :tenant
                AND to_jsonb(number) = subject -> 'tombstone'
                AND stone.session_key = audit_entries.session_key
        ) AND subject -> 'tombstone' NOT IN (
            SELECT to_jsonb(deletion) FROM restorations WHERE tenant_id = :tenant
        )""",
    ),
    Invariant(
        "index_wrong",
        "words or events derived from a deleted version are still stored",
        f"""SELECT {VERSION_NAME} {_FROM_VERSIONS} AND deleted
            AND EXISTS (SELECT FROM readings WHERE version_id = version.id)""",
    ),
    Invariant(
        "index_wrong",
        "search does not cover it, and no job is due to put that right",
        f"""SELECT {COPY_NAME} FROM copies AS copy
        WHERE tenant_id = :tenant AND latest_version IS NOT NULL
            AND NOT EXISTS (SELECT FROM readings WHERE version_id = latest_version AND is_latest)
            AND session_key NOT IN (SELECT subject FROM jobs WHERE kind IN ('index', 'reread'))""",
    ),
)


_BYTES_AT_ONCE = 32 * CHUNK_BYTES


class _StreamHash:
    """The hash of a stream's beginning, as far as it has been read."""

    def __init__(self, stream_id: UUID) -> None:
        self.stream_id = stream_id
        self._digest, self._length = sha256(), 0

    async def of(self, inspection: Inspection, version: Version) -> tuple[bytes, int]:
        """A version's hash and size. Ask for shorter versions first."""
        while self._length < version.length:
            stop = min(self._length + _BYTES_AT_ONCE, version.length)
            excerpt = await inspection.streams.read(self.stream_id, self._length, stop)
            self._digest.update(b"".join(excerpt))
            inspection.tally.checked["body bytes"] += stop - self._length
            self._length = stop
        digest = self._digest.copy()
        digest.update(tail := tail_of(inspection.streams.key, version))
        return digest.digest(), self._length + len(tail)


async def check_bodies(inspection: Inspection) -> None:
    stream: _StreamHash | None = None
    async for row in inspection.rows(
        KEPT_VERSIONS.where(_of_tenant).order_by(*versions.c["stream_id", "length"])
    ):
        version = Version(*row)
        if stream is None or stream.stream_id != version.stream_id:
            stream = _StreamHash(version.stream_id)
        try:
            if await stream.of(inspection, version) != (version.stored_hash, version.size_bytes):
                inspection.found(
                    "body_damaged", _name_of(version), "its bytes no longer match their hash or size"
                )
        except (Corrupt, LostObject, ZstdError) as error:
            inspection.found("body_damaged", _name_of(version), str(error))
