"""Tools about workflow runs."""

from typing import Annotated

from msgspec import Meta

from seshmagic.client.runs import run_path
from seshmagic.filters import RunFilter, WorkflowFilter
from seshmagic.inventory.wording import COVERAGE_MEANING, gap_meaning
from seshmagic.mcp.fitting import fit_items, fit_lists, fit_page
from seshmagic.mcp.tool import (
    Answer,
    Arguments,
    HubRoutes,
    Json,
    Limit,
    Offset,
    SourceId,
    Tools,
)
from seshmagic.protocol.inventory import Run

tools = Tools()

_NODES_OF_A_GAP = 10
"""In the tree, each node names its own gaps."""
_DEFAULT_RECORDS = 100
_RECORD_PAGE_BYTES = 49_000
"""With a note, still within the 50,000 characters that Claude Code keeps."""


class OfRun(Arguments, kw_only=True):
    execution_id: Annotated[str, Meta(min_length=1, description="Or its start, or `last`.")]
    source_instance_id: SourceId | None = None
    revision_id: Annotated[str, Meta(description="Pins a revision. Default: the newest.")] | None = None

    async def read(self, hub: HubRoutes, part: str, **query: object) -> Json:
        path = run_path(Run(self.source_instance_id or "", self.execution_id)) + part
        return await hub(path, {"revision_id": self.revision_id, **query})


class RecordPage(OfRun, kw_only=True):
    after: Annotated[int, Meta(ge=0, description="`next_after` of the page before; it can be 0.")] | None = (
        None
    )
    limit: Limit | None = None


class RunPart(OfRun, kw_only=True):
    offset: Offset = 0


@tools.add
async def list_runs(hub: HubRoutes, arguments: RunFilter) -> Answer:
    """Workflow runs of all installations, most recently active first. Start here: the other run tools take
    an item's `execution_id`."""
    return await fit_items(hub, "/v1/workflow-runs", arguments.parameters())


@tools.add
async def list_workflows(hub: HubRoutes, arguments: WorkflowFilter) -> Answer:
    """Each workflow's runs, success rate, durations and cost against the period before, and its failures by
    cause. By default, the last 30 days. With `workflow_id`, also its figures by day."""

    async def fetch(limit: int) -> Json:
        report = await hub("/v1/workflows", arguments.parameters() | {"limit": limit})
        if not arguments.workflow_id:
            for workflow in report["items"]:
                del workflow["days"]
        return report

    return await fit_page(fetch, arguments.limit, "items")


@tools.add
async def get_run(hub: HubRoutes, arguments: RunPart) -> Answer:
    """One run's outcome, coverage, failed agents and gaps, and which of its transcripts the hub holds. The
    list of sessions is complete only if `coverage` is `reconciled`."""
    run = _explained(await arguments.read(hub, ""))
    return fit_lists(run, arguments.offset, "bodies", "failed_agents", "gaps")


@tools.add
async def get_run_tree(hub: HubRoutes, arguments: RunPart) -> Answer:
    """Who started whom in a run, in pre-order, with each node's phase, attempt and gaps. A transcript's
    `harness` and `local_id` are the `source` and `session_id` of the session tools."""
    tree = _explained(await arguments.read(hub, "/tree"))
    del tree["phases"], tree["unlinked"]  # Each node's `placements` say the same.
    return fit_lists(tree, arguments.offset, "nodes", "gaps")


@tools.add
async def get_run_failures(hub: HubRoutes, arguments: RunPart) -> Answer:
    """Each agent that failed in a run, with the last error in its transcripts."""
    return fit_lists(await arguments.read(hub, "/failures"), arguments.offset, "items")


@tools.add
async def get_run_usage(hub: HubRoutes, arguments: RunPart) -> Answer:
    """The tokens that a run spent: in all, and by phase, model and session. Null means unknown, not 0."""
    return fit_lists(await arguments.read(hub, "/usage"), arguments.offset, "phases", "models", "sessions")


@tools.add
async def workflow_run_sessions(hub: HubRoutes, arguments: RecordPage) -> Answer:
    """One page of a run's inventory as it was replicated: records of every kind, with their evidence. For the
    next page pass `revision.revision_id`, and `next_after` as `after`, until that is null."""

    async def fetch(limit: int) -> Json:
        return await arguments.read(hub, "/sessions", after=arguments.after, limit=limit)

    # Programs call this tool too, and expect exactly the page that they ask for.
    if arguments.limit is not None:
        return Answer(await fetch(arguments.limit))
    return await fit_page(fetch, _DEFAULT_RECORDS, "records", _RECORD_PAGE_BYTES)


def _explained(run: Json) -> Json:
    gaps = [
        {
            "reason": gap["reason"],
            "meaning": gap_meaning(gap["reason"]),
            "node_count": len(gap["nodes"]) + len(gap["unresolved_keys"]),
            "first_nodes": gap["nodes"][:_NODES_OF_A_GAP],
        }
        for gap in run["gaps"]
    ]
    return run | {"coverage_meaning": COVERAGE_MEANING[run["coverage"]], "gaps": gaps}
