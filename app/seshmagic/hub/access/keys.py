"""The master key wraps one key per tenant, which seals that tenant's text."""

import hmac
import os

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from sqlalchemy import select

from seshmagic.hub.access.tables import tenants
from seshmagic.hub.db.database import Tx
from seshmagic.protocol.errors import Corrupt, Problem

_NONCE_BYTES = 12
_WRAPPING = b"tenant key"


class Key:
    """AES-256-GCM. `identity` says where sealed bytes belong, so that they cannot be moved."""

    def __init__(self, secret: bytes) -> None:
        self._secret = secret
        self._cipher = AESGCM(self.derive("seal"))

    def __reduce__(self) -> tuple[type["Key"], tuple[bytes]]:
        return Key, (self._secret,)

    def derive(self, purpose: str) -> bytes:
        return hmac.digest(self._secret, purpose.encode(), "sha256")

    def seal(self, plain: bytes, identity: bytes) -> bytes:
        nonce = os.urandom(_NONCE_BYTES)
        return nonce + self._cipher.encrypt(nonce, plain, identity)

    def open(self, sealed: bytes, identity: bytes) -> bytes:
        try:
            return self._cipher.decrypt(sealed[:_NONCE_BYTES], memoryview(sealed)[_NONCE_BYTES:], identity)
        except (InvalidTag, ValueError):
            raise Corrupt("stored bytes fail their integrity check") from None


class Keyring:
    def __init__(self, master_key: bytes) -> None:
        self._master = Key(master_key)
        self._unwrapped: dict[int, Key] = {}

    def new_wrapped_key(self) -> bytes:
        return self._master.seal(os.urandom(32), _WRAPPING)

    async def of(self, tx: Tx, tenant_id: int) -> Key:
        if tenant_id not in self._unwrapped:
            wrapped = await tx.execute(select(tenants.c.wrapped_key).where(tenants.c.id == tenant_id))
            self._unwrapped[tenant_id] = Key(self._master.open(wrapped.scalar_one(), _WRAPPING))
        return self._unwrapped[tenant_id]

    async def check(self, tx: Tx) -> None:
        if (tenant_id := await tx.scalar(select(tenants.c.id).order_by(tenants.c.id).limit(1))) is None:
            return
        try:
            await self.of(tx, tenant_id)
        except Corrupt:
            raise Problem(
                "The master key is not the one that this database was written with: "
                "set SESHMAGIC_MASTER_KEY to that key, or restore the key file."
            ) from None
