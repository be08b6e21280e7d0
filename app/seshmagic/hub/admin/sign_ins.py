"""A tenant's provider, the people whom it signs in, and the commands and machines that they approve."""

import os
import secrets
from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from urllib.parse import urlsplit

import msgspec
from sqlalchemy import exists, func, null, or_, select, update
from sqlalchemy.dialects.postgresql import insert

from seshmagic.hub.admin.people import assign
from seshmagic.hub.admin.tokens import Bearer, add_token, check_grants, register_person, revoke_tokens
from seshmagic.hub.core import audit
from seshmagic.hub.core.access import Caller, Token, find_tokens
from seshmagic.hub.core.context import Hub
from seshmagic.hub.core.database import Tx, fetch, select_as
from seshmagic.hub.core.keys import lock, scoped_key, source_key
from seshmagic.hub.core.schema import copies, people, providers, revisions, sources, tenants, tokens
from seshmagic.protocol.errors import Conflict, Forbidden, Malformed, Unauthenticated
from seshmagic.protocol.people import Assignment, Provider
from seshmagic.protocol.replies import PRODUCER_SCOPES, Grant, TokenInfo

LOGIN_LIFETIME = timedelta(days=30)
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_SEALED_FOR = b"client secret"


class Attempt(NamedTuple):
    """What the browser keeps, sealed, while it is at the provider."""

    redirect_uri: str
    state: str
    nonce: str
    verifier: str

    @classmethod
    def new(cls, redirect_uri: str) -> "Attempt":
        return cls(redirect_uri, *(secrets.token_urlsafe(48) for _ in range(3)))


class Identity(NamedTuple):
    """`email` is verified, and as `normal_email` spells it."""

    subject: str
    email: str
    name: str | None
    groups: list[str]


class Configured(NamedTuple):
    tenant_id: int
    tenant: str
    provider: Provider
    sealed_secret: bytes | None


class _Person(NamedTuple):
    subject: str | None
    groups: list[str]
    removed_at: datetime | None


def is_private_channel(url: str) -> bool:
    parts = urlsplit(url)
    return bool(parts.hostname) and (
        parts.scheme == "https" or (parts.scheme == "http" and parts.hostname in _LOOPBACK)
    )


async def find_providers(tx: Tx, tenant: str | None = None) -> list[Configured]:
    """That of one tenant. With no name, enough to tell whether the hub has just one."""
    found = (
        select(tenants.c.id, tenants.c.name, *providers.c["settings", "sealed_secret"])
        .where(tenants.c.id == providers.c.tenant_id, providers.c.settings.is_not(None))
        .where(*([] if tenant is None else [tenants.c.name == tenant]))
    )
    rows = await tx.execute(found.limit(2))
    return [
        Configured(number, name, msgspec.convert(settings, Provider), sealed)
        for number, name, settings, sealed in rows
    ]


async def client_secret(hub: Hub, configured: Configured) -> str | None:
    if configured.sealed_secret is None:
        return None
    async with hub.db.read() as tx:
        return (
            (await hub.keyring.of(tx, configured.tenant_id))
            .open(configured.sealed_secret, _SEALED_FOR)
            .decode()
        )


async def set_provider(hub: Hub, operator: Caller, provider: Provider, secret: str | None) -> None:
    """With no `secret`, the stored one stays, if it is for the same client."""
    if not is_private_channel(provider.issuer):
        raise Malformed("the issuer must be an https URL, or an http one on this machine")
    for grants in provider.grants.values():
        check_grants(grants)
        if any(grant.scope in PRODUCER_SCOPES for grant in grants):
            raise Malformed("a group cannot be given a scope that writes: its members connect their machines")
    async with hub.db.read() as tx:
        sealed = (
            (await hub.keyring.of(tx, operator.tenant_id)).seal(secret.encode(), _SEALED_FOR)
            if secret
            else None
        )
        for before in await find_providers(tx, operator.token.info.tenant):
            if (before.provider.issuer, before.provider.client_id) == (provider.issuer, provider.client_id):
                sealed = sealed or before.sealed_secret
    await save_provider(hub, operator, provider, sealed)


async def save_provider(
    hub: Hub, operator: Caller, provider: Provider | None, sealed_secret: bytes | None
) -> None:
    """A new mapping applies to everyone at once. Sign-ins end that the new settings would refuse."""
    tenant_id, settings = operator.tenant_id, msgspec.to_builtins(provider)
    columns = {"settings": settings or null(), "sealed_secret": sealed_secret}
    of_tenant = people.c.tenant_id == tenant_id
    sign_ins = tokens.c.tenant_id == tenant_id, tokens.c.sign_in.is_not(None)
    async with hub.db.transaction() as tx:
        before = await _locked_provider(tx, tenant_id, operator.token.info.tenant)
        new = insert(providers).values(tenant_id=tenant_id, **columns)
        await tx.execute(new.on_conflict_do_update(index_elements=["tenant_id"], set_=columns))
        await audit.record(tx, tenant_id, operator.actor, "provider_changed", {"provider": settings})
        if not (provider and before and before.issuer == provider.issuer):
            await tx.execute(update(people).where(of_tenant).values(subject=None, groups=[], grants=[]))
            await revoke_tokens(tx, operator.actor, *sign_ins)
        else:
            if provider.domains:
                domain = func.split_part(tokens.c.person, "@", 2)
                await revoke_tokens(tx, operator.actor, *sign_ins, domain.not_in(provider.domains))
            for groups in await tx.scalars(select(people.c.groups).where(of_tenant).distinct()):
                alike = update(people).where(of_tenant, people.c.groups == groups)
                await tx.execute(alike.values(grants=_grants_of(provider, groups)))
    hub.authenticator.forget()
    await hub.ledger.copy()


async def _locked_provider(tx: Tx, tenant_id: int, tenant: str) -> Provider | None:
    await lock(tx, scoped_key(tenant_id, "provider"))
    return next((each.provider for each in await find_providers(tx, tenant)), None)


def _grants_of(provider: Provider, groups: Iterable[str]) -> object:
    return msgspec.to_builtins(
        [*{grant: None for group in groups for grant in provider.grants.get(group, ())}]
    )


async def sign_in(hub: Hub, configured: Configured, identity: Identity) -> Token:
    """All of a person's browsers share one token, whose secret nobody has."""
    tenant_id, email = configured.tenant_id, identity.email
    named = people.c.tenant_id == tenant_id, people.c.email == email
    theirs = (
        tokens.c.tenant_id == tenant_id,
        tokens.c.person == email,
        tokens.c.sign_in == "browser",
        tokens.c.revoked_at.is_(None),
    )
    async with hub.db.transaction() as tx:
        provider = await _locked_provider(tx, tenant_id, configured.tenant)
        if provider is None or provider.issuer != configured.provider.issuer:
            raise Unauthenticated("the tenant's provider has just changed; try again")
        if provider.domains and email.partition("@")[2] not in provider.domains:
            raise Unauthenticated(f"{email} is not in a domain that may sign in here")
        person = await _present_person(tx, tenant_id, email)
        if person.subject not in (None, identity.subject):
            raise Unauthenticated(f"{email} belongs here to another account of the provider; ask an admin")
        grants = _grants_of(provider, identity.groups)
        await tx.execute(
            update(people)
            .where(*named)
            .values(identity._asdict() | {"grants": grants, "signed_in_at": datetime.now(UTC)})
        )
        if not await find_tokens(tx, *theirs):
            own, bearer = [Grant("read", owner=email)], Bearer(email, sign_in="browser")
            await add_token(tx, configured.tenant, own, "sign-in", None, os.urandom(32), audit.HUB, bearer)
        [token] = await find_tokens(tx, *theirs)
        await audit.record(tx, tenant_id, token.info.id, "signed_in", {"email": email, "grants": grants})
    hub.authenticator.forget()
    return token


async def _present_person(tx: Tx, tenant_id: int, email: str) -> _Person:
    await register_person(tx, tenant_id, email)
    named = people.c.tenant_id == tenant_id, people.c.email == email
    [person] = await fetch(tx, _Person, select_as(_Person, people).where(*named))
    if person.removed_at:
        raise Unauthenticated(f"{email} was removed by an admin")
    return person


def approver(caller: Caller) -> str:
    """A token that was pasted in must not mint others."""
    if caller.token.sign_in != "browser" or (email := caller.token.info.person) is None:
        raise Forbidden(
            "only a person who signed in with the provider can approve this; sign out, and in again"
        )
    return email


async def approve(hub: Hub, caller: Caller, digest: bytes, machine: str | None) -> TokenInfo:
    """Make a token of the hash that a command has shown. With `machine`, enrol that as the person's."""
    tenant_id, tenant, email = caller.tenant_id, caller.token.info.tenant, approver(caller)
    grants = [Grant("read", owner=email)]
    await hub.activity.flush()
    async with hub.db.transaction() as tx:
        provider = await _locked_provider(tx, tenant_id, tenant)
        person = await _present_person(tx, tenant_id, email)
        if await find_tokens(tx, tokens.c.secret_hash == digest):
            raise Conflict("this was approved already")
        if machine is None:
            ends, bearer = datetime.now(UTC) + LOGIN_LIFETIME, Bearer(email, sign_in="command")
            info = await add_token(tx, tenant, grants, "login", ends, digest, caller.actor, bearer)
        else:
            is_new = await _claim(tx, tenant_id, machine, email)
            # Agents can read this token, so it gets nothing from the person's groups.
            grants += [Grant("inventory", machine), Grant("capture", machine)]
            info = await add_token(tx, tenant, grants, "connect", None, digest, caller.actor, Bearer(email))
            if is_new:
                teams = provider.teams if provider else {}
                team = min((teams[group] for group in person.groups if group in teams), default=None)
                await assign(tx, tenant_id, caller.actor, machine, Assignment(email, team))
    hub.authenticator.forget()
    return info


async def _claim(tx: Tx, tenant_id: int, name: str, email: str) -> bool:
    """Whether the source is new. Naming one that is not the person's must not make its history theirs."""
    await lock(tx, source_key(tenant_id, name))
    known = (
        await tx.execute(select(sources).where(sources.c.tenant_id == tenant_id, sources.c.name == name))
    ).first()
    if known and known.owner == email and not known.retired_at:
        return False
    sent = (
        exists().where(table.c.tenant_id == tenant_id, table.c.source == name)
        for table in (copies, revisions)
    )
    if known or await tx.scalar(select(or_(*sent))):
        raise Conflict(
            f"the source {name} is retired or not yours: ask an admin to enrol it for you, "
            "or connect with another name in SESHMAGIC_SOURCE"
        )
    return True
