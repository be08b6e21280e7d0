from seshmagic.hub.http.routing import Call, Routes
from seshmagic.hub.runs.read_routes import RUN, Pinned
from seshmagic.hub.runs.service import summary
from seshmagic.hub.usage import failures, fleet, runs
from seshmagic.hub.usage.selection import UsageFilter
from seshmagic.inventory.spending import RunComparison, RunFailures, RunUsage, UsageReport
from seshmagic.protocol.ids import Id, ShortId
from seshmagic.protocol.inventory import Run

routes = Routes()


class OtherRun(Pinned, kw_only=True):
    """Its source is that of the first run, unless one is named."""

    to_execution_id: ShortId
    to_source_instance_id: ShortId | None = None
    to_revision_id: Id | None = None


@routes.get("/v1/usage", "metadata")
async def get_usage(call: Call, query: UsageFilter) -> UsageReport:
    """Token totals by model, source, repository, harness, run or day. Each request counts once."""
    return await fleet.totals(call.hub, call.caller, query)


@routes.get(RUN + "/usage", "metadata")
async def get_run_usage(call: Call, source: ShortId, execution: ShortId, query: Pinned) -> RunUsage:
    """What a run spent: in all, and by phase, model and session."""
    return await runs.run_usage(call.hub, call.caller, Run(source, execution), query.revision_id)


@routes.get(RUN + "/failures", "read")
async def get_run_failures(call: Call, source: ShortId, execution: ShortId, query: Pinned) -> RunFailures:
    """Each failed agent with the last error in its transcripts."""
    found = await summary(call.hub, call.caller, Run(source, execution), query.revision_id)
    return await failures.failures_of(call.hub, call.caller, found)


@routes.get(RUN + "/comparison", "metadata")
async def compare_runs(call: Call, source: ShortId, execution: ShortId, query: OtherRun) -> RunComparison:
    """This run beside another, by phases, delegates, gaps and tokens."""
    other = Run(query.to_source_instance_id or source, query.to_execution_id)
    return await runs.compare(
        call.hub, call.caller, Run(source, execution), query.revision_id, other, query.to_revision_id
    )
