"""What an admin token may do to its own tenant's tokens."""

from datetime import UTC, datetime

from seshmagic.hub.access import service
from seshmagic.hub.access.caller import Caller
from seshmagic.hub.context import Hub
from seshmagic.protocol.administration import IssuedToken, NewToken
from seshmagic.protocol.errors import Malformed
from seshmagic.protocol.replies import TokenInfo

_LATEST_EXPIRY = datetime(9999, 1, 1, tzinfo=UTC)


async def issue_token(hub: Hub, caller: Caller, new: NewToken) -> IssuedToken:
    caller.require_scope("admin")
    if new.expires_at and not datetime.now(UTC) < new.expires_at < _LATEST_EXPIRY:
        raise Malformed("`expires_at` must be in the future, and before the year 9999")
    tenant = caller.token.info.tenant
    return await service.create_token(hub, tenant, new.grants, new.name, new.expires_at, actor=caller.actor)


async def list_tokens(hub: Hub, caller: Caller) -> list[TokenInfo]:
    caller.require_scope("admin")
    return await service.list_tokens(hub, caller.token.info.tenant)


async def revoke_token(hub: Hub, caller: Caller, id_or_secret: str) -> TokenInfo:
    caller.require_scope("admin")
    return await service.revoke_token(hub, id_or_secret, caller.token.info.tenant, caller.actor)
