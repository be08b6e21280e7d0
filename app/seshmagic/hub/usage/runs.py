"""What a run spent, and two runs side by side."""

from collections import defaultdict
from collections.abc import Collection

from msgspec.structs import asdict
from sqlalchemy import ColumnElement, and_, true

from seshmagic.harnesses.model import Usage
from seshmagic.harnesses.usage import add_up
from seshmagic.hub.access.caller import Caller
from seshmagic.hub.context import Hub
from seshmagic.hub.db.database import Tx, is_any
from seshmagic.hub.indexing.tables import readings, requests
from seshmagic.hub.runs import service
from seshmagic.hub.runs.jobs import refresh_run_list
from seshmagic.hub.sessions.backlog import index_backlog, index_sessions
from seshmagic.hub.transcripts.lookup import visible_to
from seshmagic.hub.usage.charges import Cell, Holder, cells_of, holders, total_of
from seshmagic.hub.usage.members import Native, members_of
from seshmagic.hub.usage.stints import stints_of
from seshmagic.hub.usage.subtotals import overlapping
from seshmagic.inventory import comparison
from seshmagic.inventory.spending import AgentUsage, PhaseUsage, RunComparison, RunUsage, UsageGroup
from seshmagic.protocol.inventory import Run
from seshmagic.protocol.runs import Body, Placement, RunSummary, RunTree


async def run_usage(hub: Hub, caller: Caller, run: Run, revision_id: str | None) -> RunUsage:
    return (await _with_tree(hub, caller, run, revision_id))[1]


async def compare(
    hub: Hub,
    caller: Caller,
    before: Run,
    before_revision_id: str | None,
    after: Run,
    after_revision_id: str | None,
) -> RunComparison:
    return comparison.compare(
        await _with_tree(hub, caller, before, before_revision_id),
        await _with_tree(hub, caller, after, after_revision_id),
    )


async def _with_tree(hub: Hub, caller: Caller, run: Run, revision_id: str | None) -> tuple[RunTree, RunUsage]:
    tree = await service.tree(hub, caller, run, revision_id)
    summary = await service.summary(hub, caller, run, tree.revision_id)
    return tree, await usage_of(hub, caller, summary, tree)


async def usage_of(hub: Hub, caller: Caller, summary: RunSummary, tree: RunTree) -> RunUsage:
    """Both are of one revision."""
    run, bodies = tree.run, summary.bodies
    if await index_backlog(hub, caller):
        await index_sessions(hub, caller.tenant_id, (body.native_session_id for body in bodies))
    await refresh_run_list(hub, caller.tenant_id)
    async with hub.db.snapshot() as tx:
        members = await members_of(tx, caller, run.source_instance_id, bodies)
        stints = await stints_of(tx, caller.tenant_id, run, members.values())
        cells, inherits = await _charges(tx, caller, members.values(), and_(true(), *stints.kept))
    total = total_of(cells, members.values())
    caveats = {
        "inherited-requests": inherits,
        "session-in-several-phases": any(
            len(node.placements) > 1 and (node.ref.harness, node.ref.local_id) in members
            for node in tree.nodes
        ),
        "session-in-several-runs": stints.undivided,
        "session-divided-among-runs": bool(stints.kept),
    }
    total.diagnostics += [code for code, applies in caveats.items() if applies]
    charged: dict[int, list[Cell]] = defaultdict(list)
    for cell in cells:
        charged[cell.reading_id].append(cell)
    agents = _agents(tree, bodies, {native: charged[each.reading_id] for native, each in members.items()})
    return RunUsage(
        **asdict(total),
        run=run,
        revision_id=tree.revision_id,
        coverage=tree.coverage,
        sessions_not_held=len(bodies) - len(members),
        phases=_phases(tree, agents, members, charged),
        models=_models(cells, members.values()),
        sessions=agents,
    )


async def _charges(
    tx: Tx, caller: Caller, members: Collection[Holder], kept: ColumnElement[bool]
) -> tuple[list[Cell], bool]:
    """A session that resumes or forks one outside the run repeats its requests: those are not the run's."""
    own = {member.reading_id for member in members}
    ranked = list(members)
    if others := set().union(*(await overlapping(tx, own)).values()) - own:
        sessions = {member.session for member in members}
        found = await holders(tx, is_any(readings.c.id, own | others), visible_to(caller))
        ranked = [holder for holder in found if holder.reading_id in own or holder.session not in sessions]
    cells = [
        cell for cell in await cells_of(tx, ranked, requests.c.model, kept=kept) if cell.reading_id in own
    ]
    alone = await cells_of(tx, list(members), kept=kept) if len(ranked) > len(members) else cells
    return cells, sum(cell.requests for cell in alone) > sum(cell.requests for cell in cells)


def _agents(tree: RunTree, bodies: list[Body], charged: dict[Native, list[Cell]]) -> list[AgentUsage]:
    states = {(body.harness, body.native_session_id): body.state for body in bodies}
    placed = comparison.placements_of(tree)
    agents: list[AgentUsage] = []
    above: list[int] = []  # The depths, in the run's tree, of the transcripts over this node.
    for node in tree.nodes:
        while above and above[-1] >= node.depth:
            above.pop()
        if node.ref.kind == "transcript":
            native = node.ref.harness or "", node.ref.local_id
            own = total_of(charged.get(native, ()), ())
            agents.append(
                AgentUsage(
                    *native,
                    state=states[native],
                    depth=len(above),
                    **asdict(placed[node.ref]),
                    usage=own.usage,
                    request_count=own.request_count,
                    tree_usage=None,
                )
            )
            above.append(node.depth)
    below: dict[int, list[Usage | None]] = defaultdict(list)
    for agent in reversed(agents):
        agent.tree_usage = add_up([agent.usage, *below.pop(agent.depth + 1, ())])[0]
        below[agent.depth].append(agent.tree_usage)
    return agents


def _phases(
    tree: RunTree, agents: list[AgentUsage], members: dict[Native, Holder], charged: dict[int, list[Cell]]
) -> list[PhaseUsage]:
    held: dict[Placement, list[Holder]] = {Placement(p.phase_id, p.attempt_id): [] for p in tree.phases}
    for agent in agents:
        if holder := members.get((agent.harness, agent.session_id)):
            held.setdefault(Placement(agent.phase_id, agent.attempt_id), []).append(holder)
    return [
        PhaseUsage(
            **asdict(total_of([cell for each in listed for cell in charged[each.reading_id]], listed)),
            **asdict(place),
        )
        for place, listed in held.items()
    ]


def _models(cells: list[Cell], members: Collection[Holder]) -> list[UsageGroup]:
    by_id = {member.reading_id: member for member in members}
    by_model: dict[str | None, list[Cell]] = defaultdict(list)
    for cell in sorted(cells, key=lambda cell: (cell.label is None, cell.label)):
        by_model[cell.label].append(cell)
    return [
        UsageGroup(**asdict(total_of(listed, [by_id[cell.reading_id] for cell in listed])), key=model)
        for model, listed in by_model.items()
    ]
