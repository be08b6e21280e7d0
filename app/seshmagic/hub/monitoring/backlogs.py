"""Gauges of what is waiting. They are read from the database, so every node reports the same."""

from typing import Any

from prometheus_client.core import GaugeMetricFamily
from sqlalchemy import ColumnElement, Select, extract, func, select

from seshmagic.hub.access.tables import tenants
from seshmagic.hub.db.database import Tx
from seshmagic.hub.deletion.receipts import IS_PENDING
from seshmagic.hub.deletion.tables import TOMBSTONE_OF_ERASURE, erasures, tombstones
from seshmagic.hub.jobs.queue import IS_PARKED, jobs
from seshmagic.hub.runs.tables import revisions
from seshmagic.hub.sources.tables import NO_SOURCE, sources


def _age(moment: ColumnElement[Any]) -> ColumnElement[Any]:
    return func.greatest(extract("epoch", func.now() - moment), 0)


def _of_tenants(owner: ColumnElement[Any], *labels: ColumnElement[Any]) -> Select[*tuple[Any, ...]]:
    tenant = tenants.c.name.label("tenant")
    return select(tenant, *labels).where(tenants.c.id == owner).group_by(tenant, *labels)


_SOURCES = _of_tenants(sources.c.tenant_id, sources.c.name.label("source"))
_WAITING_REVISIONS = _of_tenants(revisions.c.tenant_id, revisions.c.source, revisions.c.waiting_for)
_ERASURES = _of_tenants(erasures.c.tenant_id).select_from(erasures.join(tombstones, TOMBSTONE_OF_ERASURE))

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
        _ERASURES.where(IS_PENDING),
        [
            ("erasures_pending", "Erasures that the hub or a source has not finished", func.count()),
            ("erasure_lag_seconds", "Age of the oldest one", _age(func.min(tombstones.c.deleted_at))),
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
