"""Creating tenants, and issuing and revoking their tokens."""

import re
import secrets
import string
from collections.abc import Sequence
from datetime import UTC, datetime

import msgspec
from sqlalchemy import ColumnElement, func, or_, select, update
from sqlalchemy.dialects.postgresql import insert

from seshmagic.hub.access.caller import PRODUCER_SCOPES, Caller, Token
from seshmagic.hub.access.store import find_tokens, secret_hash, tenant_id_of
from seshmagic.hub.access.tables import tenants, tokens
from seshmagic.hub.audit import entries as audit
from seshmagic.hub.context import Hub
from seshmagic.hub.db.database import Tx, is_any
from seshmagic.hub.sources.activity import register_sources
from seshmagic.hub.sources.tables import sources
from seshmagic.protocol.administration import IssuedToken
from seshmagic.protocol.decoding import convert
from seshmagic.protocol.errors import Conflict, Malformed, NotFound
from seshmagic.protocol.ids import ShortId
from seshmagic.protocol.inventory import Closed
from seshmagic.protocol.limits import MAX_TOKEN_BYTES
from seshmagic.protocol.replies import Grant, TokenInfo

TOKEN_PREFIX = "smg_"
_USABLE_SECRET = re.compile(rf"[!-~]{{1,{MAX_TOKEN_BYTES}}}")


class TenantInfo(msgspec.Struct):
    name: str
    created_at: datetime


class _Named(Closed, frozen=True):
    name: ShortId | None


async def create_tenant(hub: Hub, name: str) -> None:
    async with hub.db.transaction() as tx:
        await _add_tenant(hub, tx, name)
    await hub.ledger.copy()


async def create_tenant_with_admin(hub: Hub, name: str, token_name: str) -> str:
    """The admin token's secret. One transaction, so that a crash cannot leave a tenant with no way in."""
    secret = _new_secret()
    async with hub.db.transaction() as tx:
        await _add_tenant(hub, tx, name)
        await _add_token(tx, name, [Grant("admin")], token_name, None, secret, audit.OPERATOR)
    await hub.ledger.copy()
    return secret


async def _add_tenant(hub: Hub, tx: Tx, name: str) -> None:
    convert({"name": name}, _Named)
    new = insert(tenants).values(name=name, wrapped_key=hub.keyring.new_wrapped_key())
    tenant_id = await tx.scalar(new.on_conflict_do_nothing().returning(tenants.c.id))
    if tenant_id is None:
        raise Conflict(f"tenant {name} already exists")
    await audit.record(tx, tenant_id, audit.OPERATOR, "tenant_created", {"tenant": name})


async def list_tenants(hub: Hub) -> list[TenantInfo]:
    async with hub.db.read() as tx:
        rows = await tx.execute(select(tenants.c.name, tenants.c.created_at).order_by(tenants.c.id))
    return [TenantInfo(*row) for row in rows]


async def create_token(
    hub: Hub,
    tenant: str,
    grants: Sequence[Grant],
    name: str | None = None,
    expires_at: datetime | None = None,
    secret: str | None = None,
    actor: str = audit.OPERATOR,
) -> IssuedToken:
    """Mint a token, or adopt `secret`. Adopting it again adds to its grants, and never revives it."""
    convert({"name": name}, _Named)
    _check(grants)
    if secret is None:
        secret = _new_secret()
    elif not _USABLE_SECRET.fullmatch(secret):
        raise Malformed(f"a token is 1 to {MAX_TOKEN_BYTES} printable ASCII characters, without spaces")
    async with hub.db.transaction() as tx:
        info = await _add_token(tx, tenant, grants, name, expires_at, secret, actor)
    hub.authenticator.forget()
    return IssuedToken(secret, info)


def _new_secret() -> str:
    return TOKEN_PREFIX + "".join(secrets.choice(string.ascii_letters + string.digits) for _ in range(43))


async def _add_token(
    tx: Tx,
    tenant: str,
    grants: Sequence[Grant],
    name: str | None,
    expires_at: datetime | None,
    secret: str,
    actor: str,
) -> TokenInfo:
    digest = secret_hash(secret.encode())
    tenant_id = await tenant_id_of(tx, tenant)
    token_id, action = "tok_" + secrets.token_hex(6), "token_created"
    for held in await find_tokens(tx, tokens.c.secret_hash == digest):
        if held.tenant_id != tenant_id or held.info.revoked_at:
            raise Conflict("that token was revoked, or belongs to another tenant")
        if set(grants) <= set(held.info.grants):
            return held.info
        token_id, action, grants = held.info.id, "token_extended", [*held.info.grants, *grants]
    stored = msgspec.to_builtins(list(dict.fromkeys(grants)))
    new = insert(tokens).values(
        id=token_id,
        tenant_id=tenant_id,
        secret_hash=digest,
        name=name,
        grants=stored,
        expires_at=expires_at,
    )
    await tx.execute(new.on_conflict_do_update(index_elements=["id"], set_={"grants": new.excluded.grants}))
    await register_sources(tx, tenant_id, {g.source_instance_id for g in grants if g.source_instance_id})
    await audit.record(tx, tenant_id, actor, action, {"token_id": token_id, "grants": stored})
    await _end_retirements(tx, tenant_id, actor, grants)
    [token] = await find_tokens(tx, tokens.c.id == token_id)
    return token.info


async def list_tokens(hub: Hub, tenant: str | None = None) -> list[TokenInfo]:
    async with hub.db.read() as tx:
        of_tenant = [] if tenant is None else [tokens.c.tenant_id == await tenant_id_of(tx, tenant)]
        return [token.info for token in await find_tokens(tx, *of_tenant)]


async def revoke_token(
    hub: Hub, id_or_secret: str, tenant: str | None = None, actor: str = audit.OPERATOR
) -> TokenInfo:
    named = [or_(tokens.c.id == id_or_secret, tokens.c.secret_hash == secret_hash(id_or_secret.encode()))]
    async with hub.db.transaction() as tx:
        if tenant is not None:
            named.append(tokens.c.tenant_id == await tenant_id_of(tx, tenant))
        await revoke_tokens(tx, actor, *named)
        found = await find_tokens(tx, *named)
    if not found:
        raise NotFound("no such token")
    hub.authenticator.forget()
    await hub.ledger.copy()
    return found[0].info


async def revoke_tokens(tx: Tx, actor: str, *conditions: ColumnElement[bool]) -> None:
    revoke = update(tokens).where(*conditions, tokens.c.revoked_at.is_(None)).values(revoked_at=func.now())
    for tenant_id, token_id in await tx.execute(revoke.returning(tokens.c.tenant_id, tokens.c.id)):
        await audit.record(tx, tenant_id, actor, "token_revoked", {"token_id": token_id})


async def operator_of(hub: Hub, tenant: str) -> Caller:
    """The hub's operator, who has no token, as an admin of one tenant."""
    info = TokenInfo(audit.OPERATOR, tenant, None, [Grant("admin")], datetime.now(UTC), None, None)
    async with hub.db.read() as tx:
        tenant_id = await tenant_id_of(tx, tenant)
        epoch = (await tx.execute(select(tenants.c.epoch).where(tenants.c.id == tenant_id))).scalar_one()
    return Token(tenant_id, epoch, info).acting_as(("admin",))


async def _end_retirements(tx: Tx, tenant_id: int, actor: str, grants: Sequence[Grant]) -> None:
    writers = {grant.source_instance_id for grant in grants if grant.scope in PRODUCER_SCOPES}
    retired = update(sources).where(
        sources.c.tenant_id == tenant_id, is_any(sources.c.name, writers), sources.c.retired_at.is_not(None)
    )
    for name in await tx.scalars(retired.values(retired_at=None).returning(sources.c.name)):
        await audit.record(tx, tenant_id, actor, "source_reinstated", {"source_instance_id": name})


def _check(grants: Sequence[Grant]) -> None:
    if not grants:
        raise Malformed("a token needs at least one scope")
    for grant in convert(msgspec.to_builtins(grants), list[Grant]):
        # A bound admin could mint itself an unbound token, so the binding would only mislead.
        if grant.scope in ("admin", "audit") and grant != Grant(grant.scope):
            raise Malformed(f"the {grant.scope} scope covers a whole tenant and cannot be bound")
