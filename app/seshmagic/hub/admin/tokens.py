"""Issuing and revoking tokens, ending dashboard sign-ins, and retiring a source."""

import re
import secrets
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Literal, NamedTuple

import msgspec
from msgspec.structs import replace
from sqlalchemy import ColumnElement, bindparam, delete, exists, func, or_, select, update
from sqlalchemy.dialects.postgresql import insert

from seshmagic.hub.core import audit
from seshmagic.hub.core.access import (
    PRODUCER_SCOPES,
    SCOPES,
    Caller,
    find_tokens,
    only_source_of,
    secret_hash,
    tenant_id_of,
)
from seshmagic.hub.core.activity import register_sources
from seshmagic.hub.core.context import Hub
from seshmagic.hub.core.database import Tx, is_any
from seshmagic.hub.core.routing import Call, Routes
from seshmagic.hub.core.schema import holders, people, sign_outs, sources, tokens
from seshmagic.protocol.administration import IssuedToken, NewToken, Retirement, Revocation
from seshmagic.protocol.decoding import convert
from seshmagic.protocol.errors import Conflict, Malformed, NotFound
from seshmagic.protocol.hashes import new_secret
from seshmagic.protocol.ids import ShortId, normal_email, normal_team, require_visible
from seshmagic.protocol.inventory import Closed
from seshmagic.protocol.limits import MAX_SHORT_ID_CHARACTERS, MAX_TOKEN_BYTES
from seshmagic.protocol.replies import Grant, Page, TokenInfo

routes = Routes()

_USABLE_SECRET = re.compile(rf"[!-~]{{1,{MAX_TOKEN_BYTES}}}")


class Named(Closed, frozen=True):
    name: ShortId | None


class Bearer(NamedTuple):
    """Whose a token is. With `sign_in`, it also has what its person's groups give."""

    person: str | None = None
    machine: str | None = None
    sign_in: Literal["browser", "command"] | None = None


NOBODY = Bearer()


async def create_token(
    hub: Hub,
    tenant: str,
    grants: Sequence[Grant],
    name: str | None = None,
    expires_at: datetime | None = None,
    secret: str | None = None,
    actor: str = audit.OPERATOR,
    bearer: Bearer = NOBODY,
) -> IssuedToken:
    """Mint a token, or adopt `secret`. Adopting it again adds to its grants, and never revives it."""
    convert({"name": name}, Named)
    check_grants(grants)
    grants = [
        replace(
            each, owner=each.owner and normal_email(each.owner), team=each.team and normal_team(each.team)
        )
        for each in grants
    ]
    if secret is None:
        secret = new_secret()
    elif not _USABLE_SECRET.fullmatch(secret):
        raise Malformed(f"a token is 1 to {MAX_TOKEN_BYTES} printable ASCII characters, without spaces")
    async with hub.db.transaction() as tx:
        if bearer.person:
            await _register_or_reinstate(tx, await tenant_id_of(tx, tenant), bearer.person, actor)
        info = await add_token(
            tx, tenant, grants, name, expires_at, secret_hash(secret.encode()), actor, bearer
        )
    hub.authenticator.forget()
    return IssuedToken(secret, info)


async def _register_or_reinstate(tx: Tx, tenant_id: int, email: str, actor: str) -> None:
    """A token from an admin is the one way back for someone who was removed."""
    await register_person(tx, tenant_id, email)
    removed = people.c.tenant_id == tenant_id, people.c.email == email, people.c.removed_at.is_not(None)
    if (await tx.execute(update(people).where(*removed).values(removed_at=None, subject=None))).rowcount:
        await audit.record(tx, tenant_id, actor, "person_reinstated", {"email": email})


async def register_person(tx: Tx, tenant_id: int, email: str) -> None:
    """Also locks their row, so that a removal cannot miss a token that is being made."""
    require_visible(email, "the email address")
    new = insert(people).values(tenant_id=tenant_id, email=email)
    await tx.execute(
        new.on_conflict_do_update(index_elements=["tenant_id", "email"], set_={"name": people.c.name})
    )


async def add_token(
    tx: Tx,
    tenant: str,
    grants: Sequence[Grant],
    name: str | None,
    expires_at: datetime | None,
    digest: bytes,
    actor: str,
    bearer: Bearer = NOBODY,
) -> TokenInfo:
    tenant_id = await tenant_id_of(tx, tenant)
    token_id, action = "tok_" + secrets.token_hex(6), "token_created"
    for held in await find_tokens(tx, tokens.c.secret_hash == digest):
        if held.tenant_id != tenant_id or held.info.revoked_at:
            raise Conflict("that token was revoked, or belongs to another tenant")
        if set(grants) <= set(held.info.grants):
            return held.info
        bearer = Bearer(held.info.person)
        token_id, action, grants = held.info.id, "token_extended", [*held.info.grants, *grants]
    stored = msgspec.to_builtins(list(dict.fromkeys(grants)))
    if any(grant.scope in PRODUCER_SCOPES for grant in grants):
        bearer = bearer._replace(machine=only_source_of(grants))
    minter = select(func.coalesce(tokens.c.person, tokens.c.minted_by)).where(tokens.c.id == actor)
    new = insert(tokens).values(
        **bearer._asdict(),
        minted_by=minter.scalar_subquery(),
        id=token_id,
        tenant_id=tenant_id,
        secret_hash=digest,
        name=name,
        grants=stored,
        expires_at=expires_at,
    )
    await tx.execute(
        new.on_conflict_do_update(index_elements=["id"], set_={"grants": stored, "machine": bearer.machine})
    )
    await register_sources(tx, tenant_id, {g.source_instance_id for g in grants if g.source_instance_id})
    subject = {"token_id": token_id, "grants": stored} | ({"email": bearer.person} if bearer.person else {})
    await audit.record(tx, tenant_id, actor, action, subject)
    await _end_retirements(tx, tenant_id, actor, grants)
    [token] = await find_tokens(tx, tokens.c.id == token_id)
    return token.info


async def tokens_of(hub: Hub, tenant: str | None = None) -> list[TokenInfo]:
    async with hub.db.read() as tx:
        of_tenant = [] if tenant is None else [tokens.c.tenant_id == await tenant_id_of(tx, tenant)]
        return [token.info for token in await find_tokens(tx, *of_tenant)]


async def revoke_by_name(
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


async def revoke_tokens(tx: Tx, actor: str, *conditions: ColumnElement[bool]) -> list[str]:
    """Gives the ids of those that were not revoked before."""
    revoke = update(tokens).where(*conditions, tokens.c.revoked_at.is_(None)).values(revoked_at=func.now())
    revoked = (await tx.execute(revoke.returning(tokens.c.tenant_id, tokens.c.id))).all()
    for tenant_id, token_id in revoked:
        await audit.record(tx, tenant_id, actor, "token_revoked", {"token_id": token_id})
    return sorted(token_id for _, token_id in revoked)


async def _end_retirements(tx: Tx, tenant_id: int, actor: str, grants: Sequence[Grant]) -> None:
    writers = {grant.source_instance_id for grant in grants if grant.scope in PRODUCER_SCOPES}
    retired = update(sources).where(
        sources.c.tenant_id == tenant_id, is_any(sources.c.name, writers), sources.c.retired_at.is_not(None)
    )
    for name in await tx.scalars(retired.values(retired_at=None).returning(sources.c.name)):
        await audit.record(tx, tenant_id, actor, "source_reinstated", {"source_instance_id": name})


def check_grants(grants: Sequence[Grant]) -> None:
    if not grants:
        raise Malformed("a token needs at least one scope")
    for grant in convert(msgspec.to_builtins(grants), list[Grant]):
        # A bound admin could mint itself an unbound token, so the binding would only mislead.
        if grant.scope in ("admin", "audit") and grant != Grant(grant.scope):
            raise Malformed(f"the {grant.scope} scope covers a whole tenant and cannot be bound")
        if grant.scope in PRODUCER_SCOPES and grant.names_people:
            raise Malformed(
                f"an owner or a team limits only reading; bind the {grant.scope} scope to a source"
            )


_LATEST_EXPIRY = datetime(9999, 1, 1, tzinfo=UTC)


async def issue_token(hub: Hub, caller: Caller, new: NewToken) -> IssuedToken:
    caller.require_scope("admin")
    if new.expires_at and not datetime.now(UTC) < new.expires_at < _LATEST_EXPIRY:
        raise Malformed("`expires_at` must be in the future, and before the year 9999")
    tenant = caller.token.info.tenant
    if new.machine is not None and new.machine != only_source_of(new.grants):
        raise Malformed("a token of a `machine` must be bound to that source")
    bearer = Bearer(new.person and normal_email(new.person), new.machine)
    return await create_token(
        hub, tenant, new.grants, new.name, new.expires_at, actor=caller.actor, bearer=bearer
    )


async def list_tokens(hub: Hub, caller: Caller) -> list[TokenInfo]:
    caller.require_scope("admin")
    return await tokens_of(hub, caller.token.info.tenant)


async def revoke_token(hub: Hub, caller: Caller, id_or_secret: str) -> TokenInfo:
    caller.require_scope("admin")
    return await revoke_by_name(hub, id_or_secret, caller.token.info.tenant, caller.actor)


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


async def retire_source(hub: Hub, caller: Caller, name: str) -> Retirement:
    """A new token that writes as the source brings it back."""
    caller.require_scope("admin")
    tenant_id = caller.tenant_id
    await hub.activity.flush()
    named = sources.c.tenant_id == tenant_id, sources.c.name == name
    owed = holders.c.tenant_id == tenant_id, holders.c.source == name, holders.c.confirmed_at.is_(None)
    async with hub.db.transaction() as tx:
        source = (await tx.execute(select(sources).where(*named).with_for_update(key_share=True))).first()
        if source is None:
            raise NotFound(f"no source is named {name}")
        if not (retired_at := source.retired_at):
            retire = update(sources).where(*named).values(retired_at=func.now())
            retired_at = await tx.scalar(retire.returning(sources.c.retired_at))
            await audit.record(tx, tenant_id, caller.actor, "source_retired", {"source_instance_id": name})
        unconfirmed = (await tx.execute(select(func.count()).where(*owed))).scalar_one()
        retirement = Retirement(name, retired_at, [], [], [], unconfirmed)
        live = tokens.c.tenant_id == tenant_id, tokens.c.revoked_at.is_(None)
        # Two retirements that narrow one token must not undo each other.
        await tx.execute(select(tokens.c.id).where(*live).order_by(tokens.c.id).with_for_update())
        for token in await find_tokens(tx, *live):
            await _withdraw(tx, caller, token.info, retirement)
    hub.authenticator.forget()
    await hub.ledger.copy()
    return retirement


async def _withdraw(tx: Tx, caller: Caller, token: TokenInfo, retirement: Retirement) -> None:
    kept = [grant for grant in token.grants if grant.source_instance_id != retirement.source_instance_id]
    if not kept or token.machine == retirement.source_instance_id:
        kept = []
        await revoke_tokens(tx, caller.actor, tokens.c.id == token.id)
        retirement.revoked.append(token.id)
    elif kept != token.grants:
        grants = msgspec.to_builtins(kept)
        await tx.execute(update(tokens).where(tokens.c.id == token.id).values(grants=grants))
        subject = {"token_id": token.id, "grants": grants}
        await audit.record(tx, caller.tenant_id, caller.actor, "token_narrowed", subject)
        retirement.narrowed.append(token.id)
    if any(grant.scope in PRODUCER_SCOPES and grant.source_instance_id is None for grant in kept):
        retirement.unbound.append(token.id)


def _for_first_client(call: Call, token: TokenInfo) -> TokenInfo:
    """The first client rejects a grant with an owner or a team, so those stand in place of a source."""
    if not call.is_from_first_client:
        return token
    grants = [
        Grant(each.scope, (each.owner or f"team {each.team}")[:MAX_SHORT_ID_CHARACTERS], harness=each.harness)
        if each.names_people
        else each
        for each in token.grants
    ]
    return replace(token, grants=grants)


@routes.get("/v1/whoami", *SCOPES)
async def whoami(call: Call) -> TokenInfo:
    """The caller's own token."""
    return _for_first_client(call, call.caller.token.info)


@routes.post("/v1/tokens", "admin", takes=NewToken)
async def issue_token_route(call: Call) -> IssuedToken:
    """Mint a token of the caller's tenant. Its secret is shown this once."""
    return await issue_token(call.hub, call.caller, await call.json(NewToken))


@routes.get("/v1/tokens", "admin")
async def list_tokens_route(call: Call) -> Page[TokenInfo]:
    """The tenant's tokens, revoked and expired ones too."""
    return Page([_for_first_client(call, token) for token in await list_tokens(call.hub, call.caller)])


@routes.post("/v1/tokens/revoke", "admin", takes=Revocation)
async def revoke_token_route(call: Call) -> TokenInfo:
    """Revoke a token by its id or its secret, which must stay out of URLs."""
    return _for_first_client(
        call, await revoke_token(call.hub, call.caller, (await call.json(Revocation)).token)
    )


@routes.post("/v1/sources/{source}/retire", "admin")
async def retire_source_route(call: Call, source: ShortId) -> Retirement:
    """Revoke a source's tokens, and stop expecting it. Its data stays."""
    return await retire_source(call.hub, call.caller, source)
