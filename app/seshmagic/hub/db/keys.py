"""Row keys that are computed, not looked up.

A key is the tenant's number followed by a hash of the names. It fits an index however long the names are,
costs no round trip, and can never address another tenant's row.
"""

from collections.abc import Iterable
from hashlib import sha256
from uuid import UUID

import msgspec
from asyncpg.pgproto import pgproto
from sqlalchemy import ARRAY, BigInteger, bindparam, func, select

from seshmagic.hub.db.database import Tx

_LOCK = select(func.pg_advisory_xact_lock(bindparam("number", type_=BigInteger)))
_LOCK_ALL = select(func.pg_advisory_xact_lock(func.unnest(bindparam("numbers", type_=ARRAY(BigInteger)))))


def scoped_key(tenant_id: int, *names: str | None) -> UUID:
    # The driver's own subclass of UUID is made and sent several times faster.
    return pgproto.UUID(tenant_id.to_bytes(4) + sha256(msgspec.json.encode(names)).digest()[:12])


def key_range(tenant_id: int) -> tuple[UUID, UUID]:
    """The lowest and the highest key that a tenant can have."""
    prefix = tenant_id.to_bytes(4)
    return UUID(bytes=prefix + bytes(12)), UUID(bytes=prefix + b"\xff" * 12)


def lock_number(key: UUID) -> int:
    return int.from_bytes(sha256(key.bytes).digest()[:8], signed=True)


async def lock(tx: Tx, key: UUID) -> None:
    """Hold `key` until the transaction ends."""
    await tx.execute(_LOCK, {"number": lock_number(key)})


async def lock_all(tx: Tx, keys: Iterable[UUID]) -> None:
    """Hold several keys. They are taken in one order, so that two callers cannot deadlock."""
    await tx.execute(_LOCK_ALL, {"numbers": sorted(map(lock_number, keys))})
