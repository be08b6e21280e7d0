"""Makes the changes of the ledger again. Each is harmless to repeat."""

from contextlib import suppress
from typing import NamedTuple, assert_never

from msgspec import convert
from msgspec.structs import asdict
from sqlalchemy import ColumnElement, Text, cast, func, literal, select, text, update
from sqlalchemy.dialects.postgresql import JSONB, insert

from seshmagic.hub.admin import prices
from seshmagic.hub.admin.acknowledgements import reopen_finding
from seshmagic.hub.admin.alerts.delivery import open_receiver
from seshmagic.hub.admin.alerts.routes import remove_alert, save_alert
from seshmagic.hub.admin.bulk_erasure import erase_copy
from seshmagic.hub.admin.deletion import ERASE, delete_version
from seshmagic.hub.admin.erasure import erase_session
from seshmagic.hub.admin.people import assign_source, remove_person
from seshmagic.hub.admin.redaction import add_rule
from seshmagic.hub.admin.restoration import purge, restore, set_window, settle
from seshmagic.hub.admin.retention import set_policy
from seshmagic.hub.admin.risk_rules import remove_risk_rule, save_risk_rule
from seshmagic.hub.admin.sign_ins import save_provider
from seshmagic.hub.admin.tenants import operator_of, remove_tenant
from seshmagic.hub.admin.tokens import register_person, retire_source, revoke_tokens
from seshmagic.hub.catalog.model import Address
from seshmagic.hub.core import audit, ledger_entries
from seshmagic.hub.core.access import Caller
from seshmagic.hub.core.activity import register_sources
from seshmagic.hub.core.bucket import LostObject
from seshmagic.hub.core.context import Hub
from seshmagic.hub.core.jobs import catch_up
from seshmagic.hub.core.keys import session_key
from seshmagic.hub.core.ledger_entries import Entry, Recovery
from seshmagic.hub.core.schema import bulk_erasures, ledger, tenants, tokens, tombstones
from seshmagic.hub.derive.risk_rules import open_pattern
from seshmagic.hub.ingest.rules import open_rule
from seshmagic.hub.read.view import View
from seshmagic.protocol.actions import RuleChange
from seshmagic.protocol.administration import NewRule, Policy, RecoveryPolicy
from seshmagic.protocol.alerts import NewAlert
from seshmagic.protocol.errors import NotFound, Refusal, Unavailable
from seshmagic.protocol.people import Assignment
from seshmagic.protocol.prices import NewBudget, NewPrices

_SKIP_TENANT_NUMBERS = text("""
    SELECT setval(name, greatest(pg_sequence_last_value(name), :highest))
    FROM CAST(pg_get_serial_sequence('tenants', 'id') AS regclass) AS name
""")


class Lost(NamedTuple):
    """An entry that only the copy has, and what it says."""

    entry: Entry
    change: ledger_entries.Change


async def replay_all(hub: Hub, lost: list[Lost], recovery: Recovery) -> None:
    """Also puts the entries back in the database, and notes the outcome in `recovery`."""
    changes = [change for _, change in lost if not isinstance(change, Recovery)]
    if changes:
        # A process that ran through the restore may remember a lost tenant's key under its number.
        async with hub.db.transaction() as tx:
            await tx.execute(_SKIP_TENANT_NUMBERS, {"highest": max(change.tenant.id for change in changes)})
    # A strict policy that was relaxed later must not get the chance to expire anything.
    policies = {
        change.tenant.name: change for change in changes if isinstance(change, ledger_entries.PolicyChanged)
    }
    for entry, change in lost:
        if isinstance(change, Recovery):
            recovery.uncovered += [window for window in change.uncovered if window not in recovery.uncovered]
        elif not isinstance(change, ledger_entries.PolicyChanged) or change is policies[change.tenant.name]:
            kind = str(change.__struct_config__.tag)
            try:
                await replay(hub, change)
                recovery.replayed[kind] = recovery.replayed.get(kind, 0) + 1
            except Refusal as refusal:
                if isinstance(refusal, Unavailable) and not isinstance(refusal, LostObject):
                    raise
                when = f"{entry.at:%Y-%m-%d %H:%M:%S} UTC"
                recovery.failures.append(
                    f"{kind} of {when} in {change.tenant.name} was not repeated: {refusal}"
                )
        await _keep(hub, entry, change)


async def replay(hub: Hub, change: ledger_entries.TenantChange) -> None:
    if isinstance(change, ledger_entries.TenantRemoved):
        return await _remove(hub, change.tenant)
    if isinstance(change, ledger_entries.TenantCreated):
        return await _create(hub, change)
    operator = await operator_of(hub, change.tenant.name)
    match change:
        case ledger_entries.VersionDeleted():
            address = Address(change.source, change.harness, change.session_id)
            await delete_version(
                hub, operator, address, _bytes(change.content_hash), change.recoverable_until
            )
        case ledger_entries.VersionPurged():
            await settle(hub, operator.actor, purge, *_deletion_of(operator, change))
        case ledger_entries.VersionRestored():
            await settle(hub, operator.actor, restore, *_deletion_of(operator, change))
        case ledger_entries.RecoveryWindowChanged():
            await set_window(hub, operator, RecoveryPolicy(change.recovery_window_seconds))
        case ledger_entries.SessionErased():
            await erase_session(hub, operator, change.harness, change.session_id)
        case ledger_entries.CopyErased():
            async with hub.db.transaction() as tx:
                await erase_copy(
                    tx,
                    operator,
                    Address(change.source, change.harness, change.session_id),
                    change.bulk_erasure,
                )
            await catch_up(hub, operator.tenant_id, ERASE)
        case ledger_entries.ReceiptWritten():
            row = {name: value for name, value in asdict(change).items() if name != "tenant"}
            written = insert(bulk_erasures).values(**row, tenant_id=operator.tenant_id)
            async with hub.db.transaction() as tx:
                await tx.execute(
                    written.on_conflict_do_update(index_elements=["tenant_id", "number"], set_=row)
                )
        case ledger_entries.TokenRevoked():
            await _revoke(hub, operator, change)
        case ledger_entries.SourceRetired():
            with suppress(NotFound):  # It was enrolled after the backup, so it has no token either.
                await retire_source(hub, operator, change.name)
        case ledger_entries.SourceAssigned():
            async with hub.db.transaction() as tx:
                await register_sources(tx, operator.tenant_id, [change.name])
            await assign_source(hub, operator, change.name, Assignment(change.owner, change.team))
        case ledger_entries.PersonRemoved():
            # Someone who came after the backup must not be able to sign in again either.
            async with hub.db.transaction() as tx:
                await register_person(tx, operator.tenant_id, change.email)
            await remove_person(hub, operator, change.email)
        case ledger_entries.ProviderChanged():
            sealed = _bytes(change.sealed_secret) if change.sealed_secret else None
            await save_provider(hub, operator, change.settings, sealed)
        case ledger_entries.RuleAdded():
            async with hub.db.read() as tx:
                key = await hub.keyring.of(tx, operator.tenant_id)
            rule = open_rule(key, change.id, _bytes(change.sealed))
            await add_rule(hub, operator, NewRule(rule.text, rule.is_pattern, change.name))
        case ledger_entries.PolicyChanged():
            await set_policy(hub, operator, Policy(change.retention_days))
        case _:
            with suppress(NotFound):  # It has been removed already.
                await _replay_setting(View(hub, operator), change)
    return None


async def _replay_setting(view: View, change: ledger_entries.SettingChange) -> None:
    async with view.hub.db.read() as tx:
        key = await view.key(tx)
    match change:
        case ledger_entries.PriceSet():
            await prices.save_prices(view, convert(change, NewPrices, from_attributes=True))
        case ledger_entries.PriceRemoved():
            await prices.remove_prices(view, prices.Model(model=change.model))
        case ledger_entries.BudgetSet():
            await prices.save_budget(view, NewBudget(change.monthly_usd, change.scope, change.name or None))
        case ledger_entries.BudgetRemoved():
            await prices.remove_budget(view, prices.Budget(scope=change.scope, name=change.name or None))
        case ledger_entries.RiskRuleSet():
            rule = RuleChange(is_enabled=change.is_enabled)
            if change.sealed_pattern:
                rule.pattern = open_pattern(key, change.name, _bytes(change.sealed_pattern))
                rule.severity = change.severity
            await save_risk_rule(view, change.name, rule)
        case ledger_entries.RiskRuleRemoved():
            await remove_risk_rule(view, change.name)
        case ledger_entries.AlertAdded():
            receiver = open_receiver(key, change.id, _bytes(change.sealed))
            new = NewAlert(receiver.url, change.kinds, change.format, change.dashboard_url)
            await save_alert(view, change.id, new, change.host, receiver.secret)
        case ledger_entries.AlertRemoved():
            await remove_alert(view, change.id)
        case ledger_entries.FindingReopened():
            await reopen_finding(view, change.finding_id)
        case _:
            assert_never(change)


def _deletion_of(operator: Caller, change: ledger_entries.VersionChange) -> list[ColumnElement[bool]]:
    return [
        tombstones.c.session_key == session_key(operator.tenant_id, change.session_id),
        tombstones.c.source == change.source,
        tombstones.c.harness == change.harness,
        tombstones.c.content_hash == _bytes(change.content_hash),
    ]


async def _keep(hub: Hub, entry: Entry, change: ledger_entries.Change) -> None:
    owner = None
    if not isinstance(change, Recovery | ledger_entries.TenantRemoved):
        owner = select(tenants.c.id).where(tenants.c.name == change.tenant.name).scalar_subquery()
    written = cast(literal(bytes(entry.change).decode(), Text), JSONB)
    async with hub.db.transaction() as tx:
        await tx.execute(insert(ledger).values(id=entry.id, at=entry.at, tenant_id=owner, change=written))


async def _remove(hub: Hub, tenant: ledger_entries.TenantMark) -> None:
    same = tenants.c.name == tenant.name, tenants.c.created_at == tenant.created_at
    async with hub.db.read() as tx:
        is_back = await tx.scalar(select(tenants.c.id).where(*same))
    if is_back:
        await remove_tenant(hub, tenant.name)


async def _create(hub: Hub, change: ledger_entries.TenantCreated) -> None:
    """It comes back empty, to hold its tombstones. With its key, it can read its rules and sign as before."""
    tenant = change.tenant
    new = insert(tenants).values(
        name=tenant.name, created_at=tenant.created_at, wrapped_key=_bytes(change.wrapped_key)
    )
    async with hub.db.transaction() as tx:
        if (tenant_id := await tx.scalar(new.on_conflict_do_nothing().returning(tenants.c.id))) is None:
            return
        try:
            await hub.keyring.of(tx, tenant_id)
        except Unavailable:  # The master key of that time is not at hand.
            rekeyed = update(tenants).values(wrapped_key=hub.keyring.new_wrapped_key())
            await tx.execute(rekeyed.where(tenants.c.id == tenant_id))
        await audit.record(tx, tenant_id, audit.OPERATOR, "tenant_created", {"tenant": tenant.name})


async def _revoke(hub: Hub, operator: Caller, change: ledger_entries.TokenRevoked) -> None:
    """A token that the backup lacks is stored too, so that importing it cannot bring it back."""
    digest = _bytes(change.secret_hash)
    unknown = insert(tokens).values(
        id=change.id,
        tenant_id=operator.tenant_id,
        secret_hash=digest,
        name=change.name,
        grants=func.jsonb_build_array(),
    )
    async with hub.db.transaction() as tx:
        if await tx.scalar(unknown.on_conflict_do_nothing().returning(tokens.c.id)):
            subject = {"token_id": change.id, "grants": []}
            await audit.record(tx, operator.tenant_id, operator.actor, "token_created", subject)
        await revoke_tokens(tx, operator.actor, tokens.c.secret_hash == digest)
    hub.authenticator.forget()


def _bytes(written: str) -> bytes:
    return bytes.fromhex(written.removeprefix("\\x"))
