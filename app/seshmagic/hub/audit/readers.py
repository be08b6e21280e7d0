"""Who read these sessions."""

from collections.abc import Iterable
from uuid import UUID

from sqlalchemy import func, select

from seshmagic.hub.access.tables import tokens
from seshmagic.hub.audit.entries import audit_entries
from seshmagic.hub.db.database import Tx, is_any
from seshmagic.protocol.audit import TEXT_READ, Reader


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
