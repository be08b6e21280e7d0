import msgspec

from seshmagic.hub.http.queries import Paged
from seshmagic.hub.http.routing import Call, Routes
from seshmagic.hub.report import service
from seshmagic.hub.report.scope import ReportQuery
from seshmagic.hub.runs.listing import RunFilter, list_runs
from seshmagic.protocol.ids import Id, ShortId
from seshmagic.protocol.replies import Page
from seshmagic.protocol.report import Finding, FleetReport
from seshmagic.protocol.runs import RunListItem

routes = Routes()


class ContainingQuery(Paged, kw_only=True):
    harness: Id | None = None
    source_instance_id: ShortId | None = None


@routes.get("/v1/audit/report", "metadata")
async def get_report(call: Call, query: ReportQuery) -> FleetReport:
    """What needs attention on all sources: every finding counted, and the first page of them."""
    return await service.fleet_report(call.hub, call.caller, query)


@routes.get("/v1/audit/findings", "metadata")
async def list_findings(call: Call, query: ReportQuery) -> Page[Finding]:
    """The report's findings without its counts, gravest kind and newest first."""
    return await service.list_findings(call.hub, call.caller, query)


@routes.get("/v1/sessions/{session_id}/runs", "metadata")
async def list_runs_containing(call: Call, session_id: Id, query: ContainingQuery) -> Page[RunListItem]:
    """The runs, on any source, whose head names this session, whether or not its body is held."""
    wanted = RunFilter(session_id=session_id, **msgspec.structs.asdict(query))
    return await list_runs(call.hub, call.caller, wanted)
