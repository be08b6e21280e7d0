"""What an admin changes: tokens, retention and redaction rules."""

from datetime import UTC, datetime, timedelta
from difflib import get_close_matches
from typing import Annotated

from msgspec import Meta, Struct

from seshmagic.hub.admin import redaction, retention
from seshmagic.hub.admin import tokens as administration
from seshmagic.protocol.administration import IssuedToken, NewToken, Policy
from seshmagic.protocol.decoding import convert
from seshmagic.protocol.errors import Malformed
from seshmagic.protocol.ids import Email, ShortId
from seshmagic.protocol.replies import Grant, TokenInfo
from seshmagic.web.hub.visit import HubVisit
from seshmagic.web.routing import Pages
from seshmagic.web.visit import Answer

pages = Pages()

Days = Annotated[int, Meta(ge=1, le=365_000)]

_PURPOSES = {
    "read": "Read runs and transcripts",
    "metadata": "Read runs and totals, but no text",
    "inventory capture": "Replicate from a source",
    "write": "Upload in batches, as the exporter does",
    "audit": "Audit the log",
    "admin": "Administer this tenant",
}


class TokenForm(Struct):
    scopes: ShortId
    name: ShortId | None = None
    person: Email | None = None
    source: ShortId | None = None
    owner: Email | None = None
    team: ShortId | None = None
    new_source: bool = False
    days: Days | None = None


class Chosen(Struct):
    id: ShortId
    confirmed: bool = False


class PolicyForm(Struct):
    retention_days: Days | None = None
    confirmed: bool = False


@pages.get("/settings", "admin")
async def show_settings(visit: HubVisit) -> Answer:
    return await _settings(visit)


@pages.post("/settings/tokens", "admin")
async def issue_token(visit: HubVisit, form: TokenForm) -> Answer:
    """Answers with the page itself: a redirect would have to carry the secret."""
    if form.source and not form.new_source and form.source not in (known := await visit.reads.sources()):
        guess = "".join(f" (did you mean {name}?)" for name in get_close_matches(form.source, known, n=1))
        raise Malformed(f"no source is named {form.source}{guess}; to add it, tick “The source is new”")
    named = {"source_instance_id": form.source, "owner": form.owner, "team": form.team}
    limits = [{field: name} for field, name in named.items() if name] or [{}]
    grants = [{"scope": scope} | limit for scope in form.scopes.split() for limit in limits]
    expires_at = datetime.now(UTC) + timedelta(days=form.days) if form.days else None
    new = NewToken(convert(grants, list[Grant]), form.name, expires_at, form.person)
    return await _settings(visit, await administration.issue_token(visit.hub, visit.caller, new))


@pages.post("/settings/revoke", "admin")
async def revoke_token(visit: HubVisit, form: Chosen) -> Answer:
    admins = [
        token.id for token in await administration.list_tokens(visit.hub, visit.caller) if _is_admin(token)
    ]
    if admins == [form.id] and not form.confirmed:
        return visit.render("last_admin.html", id=form.id)
    await administration.revoke_token(visit.hub, visit.caller, form.id)
    return visit.redirect(visit.url("/settings"))


@pages.post("/settings/policy", "admin")
async def set_policy(visit: HubVisit, form: PolicyForm) -> Answer:
    policy = Policy(form.retention_days)
    preview = await retention.preview_policy(visit.hub, visit.caller, policy)
    if preview.versions and not form.confirmed:
        return visit.render("expiry.html", policy=policy, preview=preview)
    await retention.set_policy(visit.hub, visit.caller, policy)
    return visit.redirect(visit.url("/settings") + "#retention")


def _is_admin(token: TokenInfo) -> bool:
    return token.state_at(datetime.now(UTC)) == "active" and Grant("admin") in token.grants


async def _settings(visit: HubVisit, issued: IssuedToken | None = None) -> Answer:
    tokens = await administration.list_tokens(visit.hub, visit.caller)
    return visit.render(
        "settings.html",
        issued=issued,
        purposes=_PURPOSES,
        now=datetime.now(UTC),
        tokens=sorted(tokens, key=lambda token: (not token.revoked_at, token.created_at), reverse=True),
        policy=await retention.get_policy(visit.view),
        rules=await redaction.list_rules(visit.hub, visit.caller),
    )
