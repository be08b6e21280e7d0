"""Turning a risk rule off or on, and adding a pattern of the tenant's own."""

import re2  # type: ignore[import-untyped]
from msgspec.structs import replace
from sqlalchemy import delete, func
from sqlalchemy.dialects.postgresql import insert

from seshmagic.hub.core import audit
from seshmagic.hub.core.keys import lock, scoped_key
from seshmagic.hub.core.routing import Call, Routes
from seshmagic.hub.core.schema import risk_rules
from seshmagic.hub.derive.extracting import schedule_extraction
from seshmagic.hub.derive.facts import compile_pattern
from seshmagic.hub.derive.risk_rules import risk_rules_of, seal_pattern
from seshmagic.hub.read.view import View
from seshmagic.protocol.actions import RiskRule, RuleChange, RuleName
from seshmagic.protocol.errors import Malformed, NotFound, TooLarge
from seshmagic.protocol.replies import Page

routes = Routes()

MAX_PATTERNS = 50
_MAX_INSTRUCTIONS = 1000


@routes.get("/v1/actions/rules", "metadata")
async def list_risk_rules(view: View) -> Page[RiskRule]:
    """The built-in risk rules and the tenant's own. Only an admin is shown the patterns."""
    async with view.hub.db.read() as tx:
        rules = (await view.risk_rules(tx)).by_name.values()
    return Page([rule if view.also_as("admin") else replace(rule, pattern=None) for rule in rules])


@routes.post("/v1/actions/rules/{name}", "admin", takes=RuleChange)
async def set_risk_rule(call: Call, name: RuleName) -> RiskRule:
    """Turn a rule off or on at once. With a `pattern`, add or replace one, also for stored sessions."""
    return await save_risk_rule(View(call.hub, call.caller), name, await call.json(RuleChange))


async def save_risk_rule(view: View, name: str, change: RuleChange) -> RiskRule:
    tenant_id = view.tenant_id
    if change.pattern is not None:
        _check(change.pattern)
    async with view.hub.db.transaction() as tx:
        await lock(tx, scoped_key(tenant_id, "risk rules"))
        key = await view.hub.keyring.of(tx, tenant_id)
        rules = await risk_rules_of(tx, key, tenant_id)
        held = rules.by_name.get(name)
        if held and held.is_built_in and (change.pattern or change.severity):
            raise Malformed("a built-in rule can only be turned off or on; give a pattern another name")
        if not held and change.pattern is None:
            raise NotFound("there is no such rule; `seshmagic rules list` shows them")
        if not held and len(rules.patterns) >= MAX_PATTERNS:
            raise TooLarge(f"a tenant has at most {MAX_PATTERNS} patterns")
        pattern = change.pattern or (held.pattern if held else None)
        columns = {
            "is_enabled": change.is_enabled,
            "changed_at": func.now(),
            "severity": change.severity or (held.severity if held else "medium"),
            "sealed_pattern": pattern and seal_pattern(key, name, pattern),
        }
        stored = insert(risk_rules).values(tenant_id=tenant_id, name=name, **columns)
        await tx.execute(stored.on_conflict_do_update(index_elements=["tenant_id", "name"], set_=columns))
        subject = {"rule": name, "is_enabled": change.is_enabled, "severity": columns["severity"]}
        subject["pattern_changed"] = pattern != (held and held.pattern)
        await audit.record(tx, tenant_id, view.caller.actor, "risk_rule_set", subject)
        await schedule_extraction(tx, key, tenant_id)
        rules = await risk_rules_of(tx, key, tenant_id)
    await view.hub.ledger.copy()
    return rules.by_name[name]


@routes.delete("/v1/actions/rules/{name}", "admin")
async def remove_risk_rule(view: View, name: RuleName) -> None:
    """Remove a pattern of the tenant's own, and its findings."""
    tenant_id = view.tenant_id
    named = risk_rules.c.tenant_id == tenant_id, risk_rules.c.name == name
    async with view.hub.db.transaction() as tx:
        await lock(tx, scoped_key(tenant_id, "risk rules"))
        removed = await tx.execute(delete(risk_rules).where(*named, risk_rules.c.sealed_pattern.is_not(None)))
        if not removed.rowcount:
            raise NotFound("the tenant has no pattern of that name; a built-in rule can only be turned off")
        await audit.record(tx, tenant_id, view.caller.actor, "risk_rule_removed", {"rule": name})
        await schedule_extraction(tx, await view.hub.keyring.of(tx, tenant_id), tenant_id)
    await view.hub.ledger.copy()


def _check(pattern: str) -> None:
    try:
        compiled = compile_pattern(pattern)
    except re2.error:
        raise Malformed("not a valid RE2 pattern (no lookaround or backreferences)") from None
    if compiled.programsize > _MAX_INSTRUCTIONS:
        raise Malformed("the pattern is too large to run quickly; use smaller repeat counts")
    if compiled.search(""):
        raise Malformed("the pattern matches the empty string, so it would flag everything")
