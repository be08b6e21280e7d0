from hashlib import sha256
from uuid import UUID

from seshmagic.hub.db.keys import scoped_key


def session_key(tenant_id: int, session_id: str) -> UUID:
    """Shared by every copy with this bare id. Whatever changes one of them holds the lock on this key."""
    return scoped_key(tenant_id, "session", session_id)


def copy_key(tenant_id: int, source: str | None, harness: str, session_id: str) -> UUID:
    return scoped_key(tenant_id, "copy", source, harness, session_id)


def label(tenant_id: int, facet: str, value: str) -> int:
    """A tag or an envelope field as a number, so that one index serves every filter."""
    return int.from_bytes(sha256(f"{tenant_id}\0{facet}\0{value}".encode()).digest()[:8], signed=True)
