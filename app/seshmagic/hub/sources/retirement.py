"""Retiring a source: it can write no more, nothing waits for it, and its data stays."""

import msgspec
from sqlalchemy import func, select, update

from seshmagic.hub.access.caller import PRODUCER_SCOPES, Caller
from seshmagic.hub.access.service import revoke_tokens
from seshmagic.hub.access.store import find_tokens
from seshmagic.hub.access.tables import tokens
from seshmagic.hub.audit import entries as audit
from seshmagic.hub.context import Hub
from seshmagic.hub.db.database import Tx
from seshmagic.hub.deletion.tables import holders
from seshmagic.hub.sources.tables import sources
from seshmagic.protocol.administration import Retirement
from seshmagic.protocol.errors import NotFound
from seshmagic.protocol.replies import TokenInfo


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
    if not kept:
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
