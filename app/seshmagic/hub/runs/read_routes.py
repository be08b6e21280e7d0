from msgspec import field

from seshmagic.hub.http.queries import Limit, Paged, Query
from seshmagic.hub.http.replies import Reply
from seshmagic.hub.http.routing import Call, Routes
from seshmagic.hub.runs import listing, service
from seshmagic.protocol.ids import Count, Id, ShortId
from seshmagic.protocol.inventory import Run, RunPage
from seshmagic.protocol.replies import Page
from seshmagic.protocol.runs import RevisionInfo, RunDiff, RunListItem, RunSummary, RunTree

routes = Routes()

RUN = "/v1/workflow-runs/{source}/{execution}"


class Pinned(Query, kw_only=True):
    revision_id: Id | None = None


class PageQuery(Pinned, kw_only=True):
    after: Count | None = None
    limit: Limit = 100


class HistoryQuery(Paged, kw_only=True):
    revision_id: Id | None = None


class DiffQuery(Pinned, kw_only=True):
    from_id: Id | None = field(name="from", default=None)
    to: Id | None = None


@routes.get("/v1/workflow-runs", "metadata")
async def list_runs(call: Call, query: listing.RunFilter) -> Page[RunListItem]:
    """Runs of all sources, most recently active first."""
    return await listing.list_runs(call.hub, call.caller, query)


@routes.get(RUN, "metadata")
async def get_run(call: Call, source: ShortId, execution: ShortId, query: Pinned) -> RunSummary:
    """The producer's claims about a run, beside the bodies that the hub holds."""
    return await service.summary(call.hub, call.caller, Run(source, execution), query.revision_id)


@routes.get(RUN + "/sessions", "metadata", gives=RunPage)
async def get_run_page(call: Call, source: ShortId, execution: ShortId, query: PageQuery) -> Reply:
    """The records of one revision, of all kinds, in ordinal order."""
    run = Run(source, execution)
    return Reply(await service.page(call.hub, call.caller, run, query.revision_id, query.after, query.limit))


@routes.get(RUN + "/revisions", "metadata")
async def list_revisions(
    call: Call, source: ShortId, execution: ShortId, query: HistoryQuery
) -> Page[RevisionInfo]:
    """The run's published revisions, newest first."""
    return await service.history(call.hub, call.caller, Run(source, execution), query.revision_id, query)


@routes.get(RUN + "/tree", "metadata")
async def get_run_tree(call: Call, source: ShortId, execution: ShortId, query: Pinned) -> RunTree:
    """Phases, lineage and gaps."""
    return await service.tree(call.hub, call.caller, Run(source, execution), query.revision_id)


@routes.get(RUN + "/diff", "metadata")
async def diff_revisions(call: Call, source: ShortId, execution: ShortId, query: DiffQuery) -> RunDiff:
    """The facts added and removed between two revisions; by default, by the head."""
    run = Run(source, execution)
    return await service.diff(call.hub, call.caller, run, query.from_id, query.to or query.revision_id)
