"""Adding a rule for a secret that the built-in rules missed, and seeing what it did."""

import secrets
from collections.abc import Iterable
from contextlib import aclosing
from datetime import datetime
from time import monotonic
from typing import NamedTuple
from uuid import UUID

from sqlalchemy import delete, func, insert, literal_column, select, tuple_, union_all, update
from sqlalchemy.dialects.postgresql import JSONB

from seshmagic.hub.admin.rule_matches import refuse_if_slow
from seshmagic.hub.admin.scrubbing import AWAITING_SCRUB, match_copy, schedule_scrub, scrub_progress, sift
from seshmagic.hub.catalog.copies import COPIES, IS_LIVE
from seshmagic.hub.catalog.model import Copy
from seshmagic.hub.catalog.streams import open_streams
from seshmagic.hub.core import audit
from seshmagic.hub.core.access import Caller, name_of_actor
from seshmagic.hub.core.bucket import LostObject
from seshmagic.hub.core.context import Hub
from seshmagic.hub.core.database import Tx, fetch, is_any, select_as
from seshmagic.hub.core.encryption import Key
from seshmagic.hub.core.keys import key_range, lock
from seshmagic.hub.core.queries import Query, read_cursor, write_cursor
from seshmagic.hub.core.routing import Call, Routes
from seshmagic.hub.core.schema import audit_entries, copies, redaction_rules, scrubbed_copies, tenants, tokens
from seshmagic.hub.ingest.rules import Rulebook, effort, open_rule, rules_key, seal_rule
from seshmagic.protocol.administration import (
    MatchedCopy,
    NewRule,
    RuleInfo,
    RulePreview,
    ScrubReport,
)
from seshmagic.protocol.audit import LISTED, SESSIONS_LISTED, TEXT_READ, Reader
from seshmagic.protocol.errors import Corrupt, Malformed, NotFound, TooLarge
from seshmagic.protocol.ids import ShortId, Text
from seshmagic.protocol.replies import Page
from seshmagic.redaction import CustomRule, redact

routes = Routes()

MAX_RULES = 100
_PREVIEW_COPIES = 4000
_PREVIEW_SECONDS = 2


class PreviewQuery(Query, kw_only=True):
    cursor: Text | None = None


@routes.post("/v1/redaction/preview", "admin", takes=NewRule)
async def preview_rule_route(call: Call, query: PreviewQuery) -> RulePreview:
    """Where a rule would match. Repeat with `next_cursor` until that is null."""
    hub, caller = call.hub, call.caller
    rule = await _checked(hub, await call.json(NewRule))
    stop_at = monotonic() + _PREVIEW_SECONDS
    live = copies.c.tenant_id == caller.tenant_id, IS_LIVE
    after = read_cursor(query.cursor, UUID) if query.cursor else key_range(caller.tenant_id)[0]
    matched = []
    async with hub.db.snapshot() as tx:
        total = (await tx.execute(select(func.count()).where(*live))).scalar_one()
        preview = RulePreview([], scanned=0, unreadable=0, total=total, next_cursor=None)
        following = COPIES.where(*live, copies.c.key > after).order_by(copies.c.key)
        # An excerpt could show the secret of an earlier rule.
        unscrubbed = set(await tx.scalars(AWAITING_SCRUB, {"tenant_id": caller.tenant_id}))
        listed = await fetch(tx, Copy, following.limit(_PREVIEW_COPIES + 1))
        streams = await open_streams(hub, tx, caller.tenant_id)
        async with aclosing(sift(hub, streams, listed[:_PREVIEW_COPIES], (rule,))) as sifted:
            async for copy, is_suspect in sifted:
                preview.scanned, after = preview.scanned + 1, copy.key
                try:
                    [match] = await match_copy(hub, tx, copy, [rule]) if is_suspect else [None]
                except (Corrupt, LostObject):
                    preview.unreadable, match = preview.unreadable + 1, None
                if match:
                    match.excerpt = None if copy.session_key in unscrubbed else match.excerpt
                    preview.items.append(match)
                    matched += [copy] if match.excerpt else []
                if monotonic() > stop_at:
                    break
        if preview.scanned < len(listed):
            preview.next_cursor = write_cursor(after)
    await hub.read_log.record(caller, *matched)
    return preview


async def add_rule(hub: Hub, caller: Caller, new: NewRule) -> RuleInfo:
    """Once this returns, no node stores or serves a match. Jobs scrub the rest. A repeat adds nothing."""
    caller.require_scope("admin")
    tenant_id, rule = caller.tenant_id, await _checked(hub, new)
    async with hub.db.transaction() as tx:
        await lock(tx, rules_key(tenant_id))
        held = (await hub.state(Rulebook).current(tx, tenant_id)).by_id
        rule_id = next((rule_id for rule_id, each in held.items() if each == rule), None)
        key = await hub.keyring.of(tx, tenant_id)
        if rule_id is None:
            if len(held) >= MAX_RULES:
                raise TooLarge(f"a tenant has at most {MAX_RULES} rules: remove those of rotated secrets")
            rule_id = "rule_" + secrets.token_hex(6)
            columns = {"name": new.name, "sealed": seal_rule(key, rule_id, rule), "created_by": caller.actor}
            await tx.execute(insert(redaction_rules).values(id=rule_id, tenant_id=tenant_id, **columns))
            await _record_change(tx, caller, "rule_added", rule_id)
            await schedule_scrub(tx, tenant_id)
        info = _described(key, await _rule(tx, tenant_id, rule_id))
    hub.state(Rulebook).forget(tenant_id)
    await hub.ledger.copy()
    await hub.authenticator.forget_everywhere()
    return info


async def list_rules(hub: Hub, caller: Caller) -> list[RuleInfo]:
    caller.require_scope("admin")
    listed = _RULES.where(redaction_rules.c.tenant_id == caller.tenant_id)
    async with hub.db.read() as tx:
        key = await hub.keyring.of(tx, caller.tenant_id)
        return [
            _described(key, row) for row in await fetch(tx, _StoredRule, listed.order_by("created_at", "id"))
        ]


@routes.delete("/v1/redaction/rules/{rule_id}", "admin")
async def remove_rule_route(call: Call, rule_id: ShortId) -> None:
    """Stop applying a rule. Nothing is restored."""
    hub, caller = call.hub, call.caller
    async with hub.db.transaction() as tx:
        await _rule(tx, caller.tenant_id, rule_id)
        await tx.execute(delete(redaction_rules).where(redaction_rules.c.id == rule_id))
        await _record_change(tx, caller, "rule_removed", rule_id)
    hub.state(Rulebook).forget(caller.tenant_id)
    await hub.authenticator.forget_everywhere()


@routes.get("/v1/redaction/rules/{rule_id}", "admin")
async def report_scrub_route(call: Call, rule_id: ShortId) -> ScrubReport:
    """What a rule has scrubbed, what is still to be checked, and who read those sessions."""
    hub, caller = call.hub, call.caller
    of_rule = select(scrubbed_copies).where(scrubbed_copies.c.rule_id == rule_id)
    async with hub.db.snapshot() as tx:
        rule = await _rule(tx, caller.tenant_id, rule_id)
        rows = (await tx.execute(of_rule.order_by("harness", "session_id", "source"))).all()
        sessions = {(row.harness, row.session_id) for row in rows}
        readers = await readers_of(tx, {row.session_key for row in rows})
        return ScrubReport(
            _described(await hub.keyring.of(tx, caller.tenant_id), rule),
            await scrub_progress(tx, caller.tenant_id),
            [
                MatchedCopy(r.source, r.harness, r.session_id, r.versions, r.text_matches, r.metadata_matches)
                for r in rows
            ],
            [reader for reader in readers if (reader.harness, reader.session_id) in sessions],
        )


async def _checked(hub: Hub, new: NewRule) -> CustomRule:
    rule = CustomRule(new.text, new.is_pattern)
    if rule.is_pattern:
        await hub.offload(effort(0, (rule,)), refuse_if_slow, rule)
    if new.name and "custom" in redact(new.name.encode(), (rule,)).counts:
        raise Malformed("the rule matches its own name, which is stored readable: choose another")
    return rule


class _StoredRule(NamedTuple):
    id: str
    name: str | None
    sealed: bytes
    created_by: str
    created_at: datetime


_RULES = select_as(_StoredRule, redaction_rules)


async def _rule(tx: Tx, tenant_id: int, rule_id: str) -> _StoredRule:
    named = redaction_rules.c.tenant_id == tenant_id, redaction_rules.c.id == rule_id
    for rule in await fetch(tx, _StoredRule, _RULES.where(*named)):
        return rule
    raise NotFound("no such rule")


async def _record_change(tx: Tx, caller: Caller, action: str, rule_id: str) -> None:
    tenant = update(tenants).where(tenants.c.id == caller.tenant_id)
    await tx.execute(tenant.values(rules_generation=tenants.c.rules_generation + 1))
    await audit.record(tx, caller.tenant_id, caller.actor, action, {"rule_id": rule_id})


def _described(key: Key, row: _StoredRule) -> RuleInfo:
    rule = open_rule(key, row.id, row.sealed)
    return RuleInfo(row.id, row.name, rule.is_pattern, row.created_by, row.created_at)


async def readers_of(tx: Tx, session_keys: Iterable[UUID]) -> list[Reader]:
    """Latest first. Every harness and source with one of these bare ids counts, and so does a title."""
    entries, listings = audit_entries, audit_entries.alias()
    of_sessions = is_any(entries.c.session_key, session_keys)
    named = select(entries.c.tenant_id, entries.c.subject["session_id"].astext).where(of_sessions)
    listed = func.jsonb_array_elements(listings.c.subject[LISTED], type_=JSONB).column_valued(
        joins_implicitly=True
    )
    seen = union_all(
        select(*entries.c["actor", "at", "subject"]).where(of_sessions, entries.c.action == TEXT_READ),
        select(*listings.c["actor", "at"], listed).where(
            listings.c.action == SESSIONS_LISTED,
            listings.c.tenant_id.in_(named.with_only_columns(entries.c.tenant_id)),
            tuple_(listings.c.tenant_id, listed.op("->>")(literal_column("'session_id'"))).in_(named),
        ),
    ).subquery()
    at, subject = seen.c.at, seen.c.subject
    who = seen.c.actor, tokens.c.name, subject["harness"].astext, subject["session_id"].astext
    reads = (
        select(*who, func.min(at), func.max(at), name_of_actor(seen.c.actor))
        .outerjoin_from(seen, tokens, tokens.c.id == seen.c.actor)
        .group_by(*who)
        .order_by(func.max(at).desc())
    )
    return [Reader(*row) for row in await tx.execute(reads)]


@routes.post("/v1/redaction/rules", "admin", takes=NewRule)
async def add_rule_route(call: Call) -> RuleInfo:
    """Redact a literal or a pattern in every later upload, and scrub it from what is stored."""
    return await add_rule(call.hub, call.caller, await call.json(NewRule))


@routes.get("/v1/redaction/rules", "admin")
async def list_rules_route(call: Call) -> Page[RuleInfo]:
    """The tenant's rules, without their text."""
    return Page(await list_rules(call.hub, call.caller))
