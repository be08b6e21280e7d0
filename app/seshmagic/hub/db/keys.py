"""Row keys that are computed, not looked up.

A key is the tenant's number followed by a hash of the names. It fits an index however long the names are,
costs no round trip, and can never address another tenant's row.
"""

from hashlib import sha256
from uuid import UUID

import msgspec
from sqlalchemy import BigInteger, bindparam, func, select

from seshmagic.hub.db.database import Tx

_LOCK = select(func.pg_advisory_xact_lock(bindparam("number", type_=BigInteger)))


def scoped_key(tenant_id: int, *names: str | None) -> UUID:
    return UUID(bytes=tenant_id.to_bytes(4) + sha256(msgspec.json.encode(names)).digest()[:12])


def lock_number(key: UUID) -> int:
    return int.from_bytes(sha256(key.bytes).digest()[:8], signed=True)


async def lock(tx: Tx, key: UUID) -> None:
    """Hold `key` until the transaction ends. To take several, sort them by `lock_number`."""
    await tx.execute(_LOCK, {"number": lock_number(key)})
