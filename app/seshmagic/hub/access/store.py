from collections.abc import Sequence
from hashlib import sha256
from typing import Any

import msgspec
from sqlalchemy import ColumnElement, Row, select

from seshmagic.hub.access.caller import Token
from seshmagic.hub.access.tables import tenants, tokens
from seshmagic.hub.db.database import Tx
from seshmagic.protocol.replies import TokenInfo

_TOKENS = (
    select(tokens, tenants.c.name.label("tenant"), tenants.c.epoch)
    .join_from(tokens, tenants, tenants.c.id == tokens.c.tenant_id)
    .order_by(tokens.c.created_at, tokens.c.id)
)


def secret_hash(secret: bytes) -> bytes:
    return sha256(secret).digest()


async def find_tokens(tx: Tx, *conditions: ColumnElement[bool]) -> list[Token]:
    rows: Sequence[Row[Any]] = (await tx.execute(_TOKENS.where(*conditions))).all()
    return [
        Token(row.tenant_id, row.epoch, msgspec.convert(row, TokenInfo, from_attributes=True)) for row in rows
    ]
