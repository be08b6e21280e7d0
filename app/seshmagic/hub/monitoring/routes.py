"""`/healthz`, `/readyz` and `/metrics`."""

import asyncio
import hmac
from dataclasses import dataclass
from typing import Any

from litestar import Request, Response, get
from litestar.datastructures import State
from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4
from sqlalchemy import func, select

from seshmagic.hub.context import Hub
from seshmagic.hub.db.database import is_transient
from seshmagic.hub.http.routing import bearer_secret
from seshmagic.hub.monitoring.backlogs import backlog_gauges
from seshmagic.hub.monitoring.requests import request_metrics
from seshmagic.protocol.errors import Unavailable

_PATIENCE_SECONDS = 4


@get("/healthz")
async def _healthz() -> str:
    return "ok"


@get("/readyz")
async def _readyz(state: State) -> str:
    """The bucket and Redis do not count: without them, every node can still do most of its work."""
    if state.get("draining"):
        raise Unavailable("this node is shutting down")
    async with asyncio.timeout(_PATIENCE_SECONDS), state.hub.db.read() as tx:
        if await tx.scalar(select(func.pg_is_in_recovery())):
            raise Unavailable("the database is a standby, which takes no writes")
    return "ok"


@get("/metrics")
async def _metrics(request: Request[Any, Any, Any], state: State) -> Response[bytes]:
    hub: Hub = state.hub
    secret = bearer_secret(dict(request.scope["headers"]))
    if hub.settings.metrics_token and hmac.compare_digest(secret, hub.settings.metrics_token.encode()):
        families = await _of_whole_hub(hub)
    else:
        caller = (await hub.authenticator.token_of(secret)).acting_as(("audit",))
        with hub.admission.of(caller.tenant_id):
            async with hub.db.read() as tx:
                families = [*await backlog_gauges(tx, caller.tenant_id)]
    headers = {"content-type": CONTENT_TYPE_PLAIN_0_0_4, "cache-control": "no-store"}
    return Response(generate_latest(_Collected(families)), headers=headers)


@dataclass
class _Collected:
    families: list[Metric]

    def collect(self) -> list[Metric]:
        return self.families


async def _of_whole_hub(hub: Hub) -> list[Metric]:
    families = list(request_metrics().collect())

    async def read_backlogs() -> None:
        async with hub.db.read() as tx:
            families.extend(await backlog_gauges(tx, None))

    checks = {"database": read_backlogs} | ({"bucket": hub.bucket.probe} if hub.bucket else {})
    for name, check in checks.items():
        try:
            async with asyncio.timeout(_PATIENCE_SECONDS):
                await check()
            up = 1
        except Exception as error:
            if not is_transient(error):
                raise
            up = 0
        families.append(
            GaugeMetricFamily(f"seshmagic_{name}_up", f"Whether this node can use the {name}", up)
        )
    copied = not hub.ledger.is_failing
    families.append(GaugeMetricFamily("seshmagic_ledger_up", "Whether this node copies the ledger", copied))
    return families


HANDLERS = (_healthz, _readyz, _metrics)
