import asyncio
from time import monotonic

from seshmagic.hub.access.caller import Token
from seshmagic.hub.access.store import find_tokens, secret_hash
from seshmagic.hub.access.tables import tokens
from seshmagic.hub.db.database import Database
from seshmagic.protocol.errors import Unauthenticated

_TRUST_SECONDS = 0.5
"""How long a look-up is believed, and so the longest that a revoked token can still work."""


class Authenticator:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._lookups: dict[bytes, tuple[float, asyncio.Task[Token]]] = {}

    async def token_of(self, secret: bytes) -> Token:
        """The token, even if it is revoked or expired: `Token.acting_as` refuses those."""
        return await self.token_by_hash(secret_hash(secret))

    async def token_by_hash(self, digest: bytes) -> Token:
        lookup = self._lookups.get(digest)
        if lookup is None or lookup[0] < monotonic():
            lookup = monotonic() + _TRUST_SECONDS, asyncio.create_task(self._load(digest))
            self._lookups[digest] = lookup
        task = lookup[1]
        return task.result() if task.done() else await asyncio.shield(task)

    def forget(self) -> None:
        self._lookups.clear()

    async def _load(self, digest: bytes) -> Token:
        try:
            async with self._db.read() as tx:
                for token in await find_tokens(tx, tokens.c.secret_hash == digest):
                    return token
            raise Unauthenticated("the token is not known")
        except BaseException:
            # Only real tokens are remembered, so guesses cannot fill the memory.
            self._lookups.pop(digest, None)
            raise
