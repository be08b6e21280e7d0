from seshmagic.hub.http.queries import Query
from seshmagic.hub.http.routing import Call, Routes
from seshmagic.hub.policy import retention, rules
from seshmagic.protocol.administration import (
    NewRule,
    Policy,
    PolicyPreview,
    RuleInfo,
    RulePreview,
    ScrubReport,
)
from seshmagic.protocol.ids import ShortId, Text
from seshmagic.protocol.replies import Page

routes = Routes()


class PreviewQuery(Query, kw_only=True):
    cursor: Text | None = None


@routes.get("/v1/policy", "metadata")
async def get_policy(call: Call) -> Policy:
    """The tenant's retention."""
    return await retention.get_policy(call.hub, call.caller)


@routes.put("/v1/policy", "admin", takes=Policy)
async def set_policy(call: Call) -> Policy:
    """Replace the policy. Versions that are past it expire at once."""
    return await retention.set_policy(call.hub, call.caller, await call.json(Policy))


@routes.post("/v1/policy/preview", "admin", takes=Policy)
async def preview_policy(call: Call) -> PolicyPreview:
    """What a policy would expire at once."""
    return await retention.preview_policy(call.hub, call.caller, await call.json(Policy))


@routes.post("/v1/redaction/preview", "admin", takes=NewRule)
async def preview_rule(call: Call, query: PreviewQuery) -> RulePreview:
    """Where a rule would match. Repeat with `next_cursor` until that is null."""
    return await rules.preview_rule(call.hub, call.caller, await call.json(NewRule), query.cursor)


@routes.post("/v1/redaction/rules", "admin", takes=NewRule)
async def add_rule(call: Call) -> RuleInfo:
    """Redact a literal or a pattern in every later upload, and scrub it from what is stored."""
    return await rules.add_rule(call.hub, call.caller, await call.json(NewRule))


@routes.get("/v1/redaction/rules", "admin")
async def list_rules(call: Call) -> Page[RuleInfo]:
    """The tenant's rules, without their text."""
    return Page(await rules.list_rules(call.hub, call.caller))


@routes.get("/v1/redaction/rules/{rule_id}", "admin")
async def report_scrub(call: Call, rule_id: ShortId) -> ScrubReport:
    """What a rule has scrubbed, what is still to be checked, and who read those sessions."""
    return await rules.report_scrub(call.hub, call.caller, rule_id)


@routes.delete("/v1/redaction/rules/{rule_id}", "admin")
async def remove_rule(call: Call, rule_id: ShortId) -> None:
    """Stop applying a rule. Nothing is restored."""
    await rules.remove_rule(call.hub, call.caller, rule_id)
