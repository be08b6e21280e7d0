"""Everything that the hub serves and runs. A new feature adds its routes, jobs and periodic work here."""

from seshmagic.hub.access import removal
from seshmagic.hub.access import routes as access_routes
from seshmagic.hub.audit import routes as audit_routes
from seshmagic.hub.audit import sequencer
from seshmagic.hub.bucket import cleaning as bucket_cleaning
from seshmagic.hub.deletion import routes as deletion_routes
from seshmagic.hub.deletion import service as deletion
from seshmagic.hub.indexing import service as indexing
from seshmagic.hub.jobs.periodic import Periodic
from seshmagic.hub.policy import retention, scrubbing
from seshmagic.hub.policy import routes as policy_routes
from seshmagic.hub.report import comparing
from seshmagic.hub.report import routes as report_routes
from seshmagic.hub.runs import jobs as run_jobs
from seshmagic.hub.runs import read_routes as run_reads
from seshmagic.hub.runs import write_routes as run_writes
from seshmagic.hub.search import routes as search_routes
from seshmagic.hub.sessions import routes as session_routes
from seshmagic.hub.sources import routes as source_routes
from seshmagic.hub.transcripts import read_routes as transcript_reads
from seshmagic.hub.transcripts import resanitising
from seshmagic.hub.transcripts import write_routes as transcript_writes
from seshmagic.hub.usage import routes as usage_routes
from seshmagic.hub.usage import subtotals

ROUTES = (
    *access_routes.routes,
    *run_writes.routes,
    *run_reads.routes,
    *transcript_writes.routes,
    *transcript_reads.routes,
    *session_routes.routes,
    *usage_routes.routes,
    *deletion_routes.routes,
    *policy_routes.routes,
    *search_routes.routes,
    *source_routes.routes,
    *report_routes.routes,
    *audit_routes.routes,
)

JOBS = (
    *bucket_cleaning.JOBS,
    *comparing.JOBS,
    *deletion.JOBS,
    *indexing.JOBS,
    *run_jobs.JOBS,
    *resanitising.JOBS,
    *scrubbing.JOBS,
    *retention.JOBS,
    *subtotals.JOBS,
)

PERIODIC: tuple[Periodic, ...] = (
    *bucket_cleaning.PERIODIC,
    *indexing.PERIODIC,
    *sequencer.PERIODIC,
    *retention.PERIODIC,
    *removal.PERIODIC,
    *resanitising.PERIODIC,
)
