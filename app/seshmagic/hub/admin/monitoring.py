"""`/healthz`, `/readyz` and `/metrics`. Gauges are read from the database, so every node reports the same."""

import asyncio
import hmac
from dataclasses import dataclass
from typing import Any

from litestar import Request, Response, get
from litestar.datastructures import State
from prometheus_client import generate_latest
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4
from sqlalchemy import ColumnElement, Select, extract, func, select, union_all

from seshmagic.hub.catalog.tombstones import IS_PENDING, TOMBSTONE_OF_ERASURE
from seshmagic.hub.core.context import Hub
from seshmagic.hub.core.database import Tx, is_transient
from seshmagic.hub.core.jobs import IS_PARKED
from seshmagic.hub.core.request_log import request_metrics
from seshmagic.hub.core.routing import bearer_secret
from seshmagic.hub.core.schema import NO_SOURCE, erasures, jobs, revisions, sources, tenants, tombstones
from seshmagic.hub.read.relations import OWED_BULK_ERASURES
from seshmagic.protocol.errors import Unavailable


def _age(moment: ColumnElement[Any]) -> ColumnElement[Any]:
    return func.greatest(extract("epoch", func.now() - moment), 0)


def _of_tenants(owner: ColumnElement[Any], *labels: ColumnElement[Any]) -> Select[*tuple[Any, ...]]:
    tenant = tenants.c.name.label("tenant")
    return select(tenant, *labels).where(tenants.c.id == owner).group_by(tenant, *labels)


_SOURCES = _of_tenants(sources.c.tenant_id, sources.c.name.label("source"))
_WAITING_REVISIONS = _of_tenants(revisions.c.tenant_id, revisions.c.source, revisions.c.waiting_for)
_PENDING_ERASURES = union_all(
    select(*tombstones.c["tenant_id", "number", "deleted_at"])
    .join_from(erasures, tombstones, TOMBSTONE_OF_ERASURE)
    .where(IS_PENDING),
    select(*OWED_BULK_ERASURES.c["tenant_id", "number", "requested_at"]).distinct(),
).subquery()

# A query that selects labels, and the gauges to compute for each of its groups.
_GAUGES: list[tuple[Select[*tuple[Any, ...]], list[tuple[str, str, ColumnElement[Any]]]]] = [
    (
        _of_tenants(jobs.c.tenant_id, jobs.c.kind),
        [
            ("jobs_pending", "Jobs that will be run", func.count().filter(~IS_PARKED)),
            ("jobs_parked", "Jobs that kept failing", func.count().filter(IS_PARKED)),
            (
                "job_lag_seconds",
                "How long the most overdue job has been due",
                _age(func.min(jobs.c.due_at).filter(~IS_PARKED)),
            ),
        ],
    ),
    (
        _WAITING_REVISIONS.where(revisions.c.published_at.is_(None)),
        [
            ("revisions_waiting", "Revisions that have begun to arrive and are not published", func.count()),
            (
                "replication_lag_seconds",
                "Age of the oldest such revision",
                _age(func.min(revisions.c.first_seen_at)),
            ),
        ],
    ),
    (
        _SOURCES.where(sources.c.name != NO_SOURCE, sources.c.retired_at.is_(None)),
        [
            (
                "source_silence_seconds",
                "Time since a source's last contact, or since its enrolment",
                _age(func.max(func.coalesce(sources.c.last_contact_at, sources.c.first_seen_at))),
            )
        ],
    ),
    (
        _of_tenants(_PENDING_ERASURES.c.tenant_id),
        [
            ("erasures_pending", "Erasures that the hub or a source has not finished", func.count()),
            ("erasure_lag_seconds", "Age of the oldest one", _age(func.min(_PENDING_ERASURES.c.deleted_at))),
        ],
    ),
]


async def backlog_gauges(tx: Tx, tenant_id: int | None) -> list[GaugeMetricFamily]:
    """Of one tenant, or of all."""
    families = []
    for groups, gauges in _GAUGES:
        labels = list(groups.selected_columns.keys())
        query = groups.add_columns(*(value for _, _, value in gauges))
        rows = (
            await tx.execute(query if tenant_id is None else query.where(tenants.c.id == tenant_id))
        ).all()
        for column, (name, meaning, _) in enumerate(gauges, len(labels)):
            family = GaugeMetricFamily(f"seshmagic_{name}", meaning, labels=labels)
            for row in rows:
                family.add_metric(row[: len(labels)], float(row[column]))
            families.append(family)
    return families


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
