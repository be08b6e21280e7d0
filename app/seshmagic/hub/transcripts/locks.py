"""A session's second lock, so that uploads and tombstones never wait for a long read of its bytes.

Uploads and tombstones take the lock on the session's key, and leave stored bytes as they are.
"""

from collections.abc import Iterable
from uuid import UUID, uuid5

from seshmagic.hub.db.database import Tx
from seshmagic.hub.db.keys import lock, lock_all


async def lock_contents(tx: Tx, session_keys: Iterable[UUID]) -> None:
    """Keep these sessions' stored versions from being erased or rewritten. New ones may still arrive."""
    await lock_all(tx, (uuid5(key, "contents") for key in session_keys))


async def lock_for_rewriting(tx: Tx, session_key: UUID) -> None:
    """Both locks, in the order in which uploads are not held up while this waits."""
    await lock_contents(tx, [session_key])
    await lock(tx, session_key)
