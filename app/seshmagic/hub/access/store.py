from hashlib import sha256

import msgspec
from sqlalchemy import ColumnElement, select

from seshmagic.hub.access.caller import Token
from seshmagic.hub.access.tables import tenants, tokens
from seshmagic.hub.db.database import Tx
from seshmagic.protocol.errors import NotFound
from seshmagic.protocol.replies import TokenInfo

_TOKENS = (
    select(tokens, tenants.c.name.label("tenant"), tenants.c.epoch)
    .join_from(tokens, tenants, tenants.c.id == tokens.c.tenant_id)
    .order_by(tokens.c.created_at, tokens.c.id)
)


def secret_hash(secret: bytes) -> bytes:
    return sha256(secret).digest()


async def find_tokens(tx: Tx, *conditions: ColumnElement[bool]) -> list[Token]:
    rows = await tx.execute(_TOKENS.where(*conditions))
    return [
        Token(row.tenant_id, row.epoch, msgspec.convert(row, TokenInfo, from_attributes=True)) for row in rows
    ]


async def tenant_id_of(tx: Tx, name: str) -> int:
    tenant_id: int | None = await tx.scalar(select(tenants.c.id).where(tenants.c.name == name))
    if tenant_id is None:
        raise NotFound(f"no tenant is named {name}")
    return tenant_id
