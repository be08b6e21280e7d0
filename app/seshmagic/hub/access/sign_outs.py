"""Dashboard sign-ins that were ended early, so that a copy of the cookie is worthless too."""

from datetime import timedelta

from sqlalchemy import bindparam, delete, exists, func, select
from sqlalchemy.dialects.postgresql import insert

from seshmagic.hub.access.tables import sign_outs
from seshmagic.hub.context import Hub

_HAS_ENDED = select(exists().where(sign_outs.c.sign_in_id == bindparam("sign_in_id")))


async def end_sign_in(hub: Hub, tenant_id: int, sign_in_id: bytes, lifetime: timedelta) -> None:
    """After `lifetime` the cookie has expired by itself, and is forgotten."""
    ended = insert(sign_outs).values(
        sign_in_id=sign_in_id, tenant_id=tenant_id, keep_until=func.now() + lifetime
    )
    async with hub.db.transaction() as tx:
        await tx.execute(delete(sign_outs).where(sign_outs.c.keep_until < func.now()))
        await tx.execute(ended.on_conflict_do_nothing())


async def has_ended(hub: Hub, sign_in_id: bytes) -> bool:
    async with hub.db.read() as tx:
        return bool(await tx.scalar(_HAS_ENDED, {"sign_in_id": sign_in_id}))
