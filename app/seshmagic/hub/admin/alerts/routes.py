"""Adding, listing, testing and removing alerts."""

import secrets
from base64 import b64encode

import msgspec
from litestar.types import Scope
from msgspec.structs import replace
from sqlalchemy import case, delete, func, select, update
from sqlalchemy.dialects.postgresql import insert

from seshmagic.actions.extraction import EXTRACTOR_VERSION
from seshmagic.hub.admin.alerts import webhooks
from seshmagic.hub.admin.alerts.conditions import look
from seshmagic.hub.admin.alerts.delivery import TENANT_NAME, new_message_id, receiver_of, sealed_for
from seshmagic.hub.admin.alerts.messages import body_of
from seshmagic.hub.core import audit
from seshmagic.hub.core.keys import lock, scoped_key
from seshmagic.hub.core.routing import Call, Routes
from seshmagic.hub.core.schema import alert_conditions, alerts
from seshmagic.hub.read.report.service import refresh_findings
from seshmagic.hub.read.view import View
from seshmagic.protocol.alerts import AddedAlert, Alert, DeliveryResult, Digest, NewAlert
from seshmagic.protocol.errors import NotFound, TooLarge
from seshmagic.protocol.ids import ShortId
from seshmagic.protocol.replies import Page

routes = Routes()

MAX_ALERTS = 20
_NO_SUCH_ALERT = "there is no such alert; `seshmagic alerts list` shows them"

_WAITING = select(func.count()).where(
    alert_conditions.c.alert_id == alerts.c.id, alert_conditions.c.due_at <= func.now()
)
_ALERTS = select(
    *alerts.c["id", "host", "kinds", "format", "created_at", "is_disabled", "dropped_count", "last_result"],
    (alerts.c.message_count + _WAITING.scalar_subquery()).label("pending_count"),
    case(((alerts.c.attempts > 0) & ~alerts.c.is_disabled, alerts.c.send_at)).label("next_attempt_at"),
).order_by(alerts.c.created_at)


@routes.get("/v1/alerts", "admin")
async def list_alerts(view: View) -> Page[Alert]:
    """The tenant's alerts, each with the result of its last delivery."""
    async with view.hub.db.read() as tx:
        rows = await tx.execute(_ALERTS.where(alerts.c.tenant_id == view.tenant_id))
    return Page(msgspec.convert(rows.all(), list[Alert], from_attributes=True))


@routes.post("/v1/alerts", "admin", takes=NewAlert)
async def post_alert(call: Call) -> AddedAlert:
    """Send new conditions of these kinds to a URL. What is wrong already is not sent."""
    return await add_alert(View(call.hub, call.caller), await call.json(NewAlert), call.request.scope)


async def add_alert(view: View, new: NewAlert, asked: Scope) -> AddedAlert:
    new.check()
    settings = view.hub.settings
    host = await webhooks.checked_host(new.url, allow_private=settings.alert_allow_private)
    secret = webhooks.SECRET_PREFIX + b64encode(secrets.token_bytes(32)).decode()
    asked_at = dict(asked["headers"]).get(b"host", b"").decode("latin-1")
    dashboard_url = new.dashboard_url or f"{asked['scheme']}://{asked_at}{settings.path_prefix}"
    new = replace(new, kinds=list(dict.fromkeys(new.kinds)), dashboard_url=dashboard_url.rstrip("/"))
    return AddedAlert(await save_alert(view, secrets.token_hex(6), new, host, secret), secret)


async def save_alert(view: View, alert_id: str, new: NewAlert, host: str, secret: str) -> Alert:
    tenant_id, receiver = view.tenant_id, webhooks.Receiver(new.url, secret)
    shown = {"host": host, "kinds": new.kinds, "format": new.format}
    others = select(func.count()).where(alerts.c.tenant_id == tenant_id, alerts.c.id != alert_id)
    await refresh_findings(view)
    async with view.hub.db.transaction() as tx:
        await lock(tx, scoped_key(tenant_id, "alerts"))
        if (await tx.execute(others)).scalar_one() >= MAX_ALERTS:
            raise TooLarge(f"a tenant has at most {MAX_ALERTS} alerts")
        added = insert(alerts).values(
            id=alert_id,
            tenant_id=tenant_id,
            dashboard_url=new.dashboard_url,
            sealed=(await view.key(tx)).seal(msgspec.json.encode(receiver), sealed_for(alert_id)),
            extractor_version=EXTRACTOR_VERSION,
            **shown,
        )
        if (await tx.execute(added.on_conflict_do_nothing())).rowcount:
            await look(tx, view, alert_id, is_first=True)
            await audit.record(
                tx, tenant_id, view.caller.actor, "alert_added", {"alert_id": alert_id, **shown}
            )
        row = (await tx.execute(_ALERTS.where(alerts.c.id == alert_id))).one()
    await view.hub.ledger.copy()
    return msgspec.convert(row, Alert, from_attributes=True)


@routes.post("/v1/alerts/{alert_id}/test", "admin")
async def send_test(view: View, alert_id: ShortId) -> DeliveryResult:
    """Send a test message, once. If it arrives, the alert is enabled, and what waits is sent at once."""
    hub, named = view.hub, (alerts.c.tenant_id == view.tenant_id, alerts.c.id == alert_id)
    async with hub.db.read() as tx:
        if not (alert := (await tx.execute(select(alerts, TENANT_NAME).where(*named))).first()):
            raise NotFound(_NO_SUCH_ALERT)
        receiver = await receiver_of(hub, tx, alert)
    body = body_of(Digest(alert.id, alert.tenant, {}, [], f"{alert.dashboard_url}/"), alert.format)
    result = await webhooks.post(
        receiver, new_message_id(), body, allow_private=hub.settings.alert_allow_private
    )
    tested = update(alerts).where(*named).values(last_result=msgspec.to_builtins(result))
    if result.is_delivered:
        tested = tested.values(
            is_disabled=False, send_at=case((alerts.c.attempts > 0, func.now()), else_=alerts.c.send_at)
        )
    async with hub.db.transaction() as tx:
        await tx.execute(tested)
    return result


@routes.delete("/v1/alerts/{alert_id}", "admin")
async def remove_alert(view: View, alert_id: ShortId) -> None:
    """Remove an alert, with what it has not delivered."""
    async with view.hub.db.transaction() as tx:
        if not (
            await tx.execute(
                delete(alerts).where(alerts.c.tenant_id == view.tenant_id, alerts.c.id == alert_id)
            )
        ).rowcount:
            raise NotFound(_NO_SUCH_ALERT)
        await audit.record(tx, view.tenant_id, view.caller.actor, "alert_removed", {"alert_id": alert_id})
    await view.hub.ledger.copy()
