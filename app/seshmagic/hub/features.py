"""Everything that the hub serves and runs. A new feature adds its routes, jobs and periodic work here."""

from seshmagic.hub.admin import (
    acknowledgements,
    bulk_erasure,
    deletion,
    erasure,
    exports,
    objects,
    people,
    prices,
    redaction,
    resanitising,
    restoration,
    retention,
    risk_rules,
    scrubbing,
    tenants,
    tokens,
    tombstone_feed,
)
from seshmagic.hub.admin.alerts import delivery as alert_delivery
from seshmagic.hub.admin.alerts import routes as alerts
from seshmagic.hub.catalog import copies
from seshmagic.hub.derive import (
    call_totals,
    checkpoints,
    comparisons,
    extracting,
    failures,
    indexing,
    subtotals,
)
from seshmagic.hub.derive import runs as run_list
from seshmagic.hub.ingest import appends, bases, heartbeats, uploads
from seshmagic.hub.ingest.inventory import publisher
from seshmagic.hub.ingest.inventory import routes as inventory
from seshmagic.hub.read import audit, runs, sources, transcripts, workflows
from seshmagic.hub.read.actions import listing as actions
from seshmagic.hub.read.actions import pull_requests, tools
from seshmagic.hub.read.report import service as report
from seshmagic.hub.read.search import service as search
from seshmagic.hub.read.sessions import routes as sessions
from seshmagic.hub.read.usage import prices as price_list
from seshmagic.hub.read.usage import runs as run_usage
from seshmagic.hub.read.usage import totals

_WITH_ROUTES = (
    *(inventory, heartbeats, uploads, appends),
    *(runs, transcripts, sessions, search, totals, price_list, run_usage, workflows, sources, report, audit),
    *(actions, tools, pull_requests, risk_rules, alerts, acknowledgements, exports),
    *(tokens, people, deletion, tombstone_feed, restoration, erasure, bulk_erasure),
    *(retention, redaction, prices),
)
_WITH_JOBS = (
    *(copies, publisher, indexing, subtotals, run_list, failures, comparisons),
    *(extracting, call_totals),
    *(deletion, retention, resanitising, scrubbing, objects),
)
_WITH_PERIODIC_WORK = (
    indexing,
    subtotals,
    extracting,
    bases,
    checkpoints,
    restoration,
    retention,
    resanitising,
    tenants,
    objects,
    alert_delivery,
    exports,
)

ROUTES = tuple(route for feature in _WITH_ROUTES for route in feature.routes)
JOBS = tuple(job for feature in _WITH_JOBS for job in feature.JOBS)
PERIODIC = tuple(work for feature in _WITH_PERIODIC_WORK for work in feature.PERIODIC)
