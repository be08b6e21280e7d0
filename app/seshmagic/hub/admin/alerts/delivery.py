"""Has each alert look for conditions and deliver its notices.

Each does so in a task of its own, which holds no connection and no lane of the jobs while it waits for its
receiver. A task that is killed leaves a claim that runs out, and the same message is then sent again.
"""

import asyncio
import secrets
from collections.abc import Callable, Coroutine
from contextvars import Context
from datetime import timedelta
from time import monotonic
from typing import Any

import msgspec
from sqlalchemy import Row, exists, func, select, update

from seshmagic.hub.admin.alerts import webhooks
from seshmagic.hub.admin.alerts.conditions import look
from seshmagic.hub.admin.alerts.messages import LISTED_NOTICES, body_of
from seshmagic.hub.admin.tenants import operator_of
from seshmagic.hub.core.context import Hub
from seshmagic.hub.core.database import Tx
from seshmagic.hub.core.encryption import Key
from seshmagic.hub.core.jobs import Periodic
from seshmagic.hub.core.log import log_failure
from seshmagic.hub.core.schema import alert_conditions, alerts, tenants
from seshmagic.hub.read.view import View
from seshmagic.protocol.alerts import Digest, Notice

_SECOND = timedelta(seconds=1)
_CLAIM = (webhooks.TIMEOUT_SECONDS + 3) * _SECOND
_REST_FACTOR = 10
"""After a look, an alert rests this many times as long, so that a large tenant's looks stay cheap."""
_LOOKS_AT_ONCE = 2
_FIRST_RETRY, _LONGEST_RETRY, _GIVE_UP = 3 * _SECOND, timedelta(minutes=5), timedelta(days=3)
_PACE, _BURST = 30 * _SECOND, 5
"""After this many messages in a row, there is one at that interval, with all that has come up meanwhile."""
_GONE = 410

_known = alert_conditions.c
_IS_DUE = _known.due_at <= func.now()
TENANT_NAME = (
    select(tenants.c.name).where(tenants.c.id == alerts.c.tenant_id).scalar_subquery().label("tenant")
)


class _Tasks:
    """Those that run in this process, by their work and alert."""

    def __init__(self, hub: Hub) -> None:
        self._hub = hub
        self._running: dict[tuple[object, str], asyncio.Task[None]] = {}
        self.looking = asyncio.Semaphore(_LOOKS_AT_ONCE)

    def start(self, work: Callable[[Hub, str], Coroutine[Any, Any, None]], alert_id: str) -> None:
        async def run() -> None:
            try:
                await work(self._hub, alert_id)
            except Exception as error:
                log_failure("alert failed", error, alert_id=alert_id)
            finally:
                del self._running[work, alert_id]

        if (work, alert_id) not in self._running:
            self._running[work, alert_id] = asyncio.create_task(run(), context=Context())


_MUST_LOOK = alerts.c.look_at <= func.now()
_HAS_NEWS = exists().where(_known.alert_id == alerts.c.id, _IS_DUE) & (
    alerts.c.paced_until <= func.now() + _PACE * (_BURST - 1)
)
_MUST_SEND = (
    ~alerts.c.is_disabled & (alerts.c.send_at <= func.now()) & (alerts.c.message.is_not(None) | _HAS_NEWS)
)
_DUE = select(alerts.c.id, _MUST_LOOK, _MUST_SEND).where(_MUST_LOOK | _MUST_SEND)


async def _start_due(hub: Hub) -> None:
    async with hub.db.read() as tx:
        due = await tx.execute(_DUE)
    for alert_id, must_look, must_send in due:
        if must_send:
            hub.state(_Tasks).start(deliver, alert_id)
        if must_look:
            hub.state(_Tasks).start(look_again, alert_id)


async def look_again(hub: Hub, alert_id: str) -> None:
    changed = update(alerts).where(alerts.c.id == alert_id)
    async with hub.state(_Tasks).looking:
        async with hub.db.transaction() as tx:
            claim = changed.where(_MUST_LOOK).values(look_at=func.now() + _CLAIM)
            if not (tenant := await tx.scalar(claim.returning(TENANT_NAME))):
                return
        view, began = View(hub, await operator_of(hub, tenant)), monotonic()
        async with hub.db.transaction() as tx:
            await look(tx, view, alert_id)
            rest = min(max(1, _REST_FACTOR * (monotonic() - began)), 60) * _SECOND
            await tx.execute(changed.values(look_at=func.clock_timestamp() + rest))


async def deliver(hub: Hub, alert_id: str) -> None:
    changed = update(alerts).where(alerts.c.id == alert_id)
    async with hub.db.transaction() as tx:
        claim = changed.where(_MUST_SEND).values(send_at=func.now() + _CLAIM)
        if not (alert := (await tx.execute(claim.returning(alerts, TENANT_NAME))).first()):
            return
        receiver = await receiver_of(hub, tx, alert)
        message_id, body = (alert.message_id, alert.message) if alert.message else await _compose(tx, alert)
    result = await webhooks.post(receiver, message_id, body, allow_private=hub.settings.alert_allow_private)
    changed = changed.where(alerts.c.message_id == message_id)
    changed = changed.values(last_result=msgspec.to_builtins(result), is_disabled=result.status == _GONE)
    finished = changed.values(message_id=None, message=None, message_count=0, attempts=0, send_at=func.now())
    if result.is_delivered:
        changed = finished
    elif alert.message and result.at - alert.message_at > _GIVE_UP:
        changed = finished.values(dropped_count=alerts.c.dropped_count + alerts.c.message_count)
    else:
        pause = min(_FIRST_RETRY * 2 ** min(alert.attempts, 10), _LONGEST_RETRY)
        changed = changed.values(attempts=alert.attempts + 1, send_at=func.now() + pause)
    async with hub.db.transaction() as tx:
        await tx.execute(changed)


async def _compose(tx: Tx, alert: Row[Any]) -> tuple[str, bytes]:
    """Moves every notice that is due into the alert's next message."""
    due = _known.alert_id == alert.id, _IS_DUE
    counts = await tx.execute(
        select(_known.kind, func.count()).where(*due).group_by(_known.kind).order_by(_known.kind)
    )
    # Every kind gets a turn, so that a flood of one cannot hide another.
    turn = func.row_number().over(partition_by=_known.kind, order_by=_known.due_at)
    first = await tx.scalars(
        select(_known.notice).where(*due).order_by(turn, _known.kind).limit(LISTED_NOTICES)
    )
    items = msgspec.convert(list(first), list[Notice])
    digest = Digest(alert.id, alert.tenant, dict(counts.all()), items, f"{alert.dashboard_url}/")
    await tx.execute(update(alert_conditions).where(*due).values(notice=None, due_at=None))
    message_id, body = new_message_id(), body_of(digest, alert.format)
    composed = update(alerts).values(
        message_id=message_id,
        message=body,
        message_at=func.now(),
        message_count=sum(digest.counts.values()),
        paced_until=func.greatest(alerts.c.paced_until, func.now()) + _PACE,
    )
    await tx.execute(composed.where(alerts.c.id == alert.id))
    return message_id, body


def new_message_id() -> str:
    return f"msg_{secrets.token_hex(12)}"


def sealed_for(alert_id: str) -> bytes:
    return f"alert {alert_id}".encode()


async def receiver_of(hub: Hub, tx: Tx, alert: Row[Any]) -> webhooks.Receiver:
    return open_receiver(await hub.keyring.of(tx, alert.tenant_id), alert.id, alert.sealed)


def open_receiver(key: Key, alert_id: str, sealed: bytes) -> webhooks.Receiver:
    return msgspec.json.decode(key.open(sealed, sealed_for(alert_id)), type=webhooks.Receiver)


PERIODIC = (Periodic("alerts", _start_due, every_seconds=1),)
