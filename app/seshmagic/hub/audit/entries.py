"""Audit entries, written in the transaction of the change that they describe.

They hold ids and salted digests. Content, or a bare hash of it, must never be put in `subject`.
"""

import os
from collections.abc import Mapping, Sequence
from uuid import UUID

from sqlalchemy import BigInteger, Column, DateTime, Integer, LargeBinary, Table, Text, Uuid, update
from sqlalchemy.dialects.postgresql import JSONB

from seshmagic.hub.db.database import Tx, is_any, metadata
from seshmagic.hub.db.inserts import insert_rows
from seshmagic.protocol.audit import ENVELOPE_DIGEST, SALT_BYTES, salted_digest

OPERATOR = "operator"
HUB = "hub"

audit_entries = Table(
    "audit_entries",
    metadata,
    Column("id", BigInteger, primary_key=True),
    Column("tenant_id", Integer),
    Column("at", DateTime(timezone=True)),
    Column("action", Text),
    Column("actor", Text),
    Column("subject", JSONB),
    Column("session_key", Uuid),
    Column("version_id", BigInteger),
    Column("salt", LargeBinary),
    Column("digest", LargeBinary),
    Column("revision_key", Uuid),
    Column("position", BigInteger),
    Column("subtrees", LargeBinary),
)


async def record(
    tx: Tx,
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
    await insert_rows(tx, audit_entries, [entry])


async def destroy_salts(tx: Tx, session_key: UUID, version_ids: Sequence[int]) -> None:
    of_versions = audit_entries.c.session_key == session_key, is_any(audit_entries.c.version_id, version_ids)
    await tx.execute(update(audit_entries).where(*of_versions).values(salt=None))
