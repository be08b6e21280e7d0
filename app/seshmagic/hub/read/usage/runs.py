"""What a run spent, why its agents failed, and two runs side by side."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple
from uuid import UUID

from msgspec.structs import asdict
from sqlalchemy import exists, select

from seshmagic.harnesses.formats import COMMAND
from seshmagic.harnesses.model import Usage
from seshmagic.harnesses.usage import add_up
from seshmagic.hub.catalog.holdings import Holding, session_of
from seshmagic.hub.catalog.model import Session, Version
from seshmagic.hub.catalog.revisions import in_thread_if_many
from seshmagic.hub.core.database import Tx, is_any
from seshmagic.hub.core.routing import Routes
from seshmagic.hub.derive.charges import READINGS, Charge, CountedReading, find_readings
from seshmagic.hub.derive.failures import errors_in_run, most_telling
from seshmagic.hub.derive.indexing import index_missing
from seshmagic.hub.derive.shares import divisions_of_revision
from seshmagic.hub.derive.subtotals import charge_runs
from seshmagic.hub.read.runs import RUN, OpenRun, Pinned, open_run
from seshmagic.hub.read.usage.charges import charges_of, ranked_readings, total_of, with_rivals
from seshmagic.hub.read.view import View
from seshmagic.inventory import comparison
from seshmagic.inventory.shares import Division
from seshmagic.inventory.spending import (
    AgentUsage,
    ExplainedFailure,
    PhaseUsage,
    RunComparison,
    RunFailures,
    RunUsage,
    Total,
    UsageGroup,
)
from seshmagic.protocol.errors import Unavailable
from seshmagic.protocol.ids import Id, ShortId
from seshmagic.protocol.inventory import Run
from seshmagic.protocol.runs import Placement, RunTree

routes = Routes()

_ATTEMPTS = 4


class _Spending(NamedTuple):
    """What a run is charged for some of its sessions."""

    charges: list[Charge]
    readings: list[CountedReading]

    def total(self) -> Total:
        return total_of(self.charges, self.readings)

    def add(self, other: "_Spending") -> None:
        self.charges.extend(other.charges)
        self.readings.extend(other.readings)


async def usage_of(view: View, run: OpenRun, tree: RunTree) -> RunUsage:
    """The requests in the versions that the revision captured, which lie in the run's shares."""
    own, charges, divisions, copied_count = await _charge(view, run)
    run_key = run.published.run_key
    whole = _Spending([each for each in charges if each.label == run_key], own)
    by_reading = {reading.reading_id: reading for reading in whole.readings}
    by_session: dict[Session, _Spending] = {each.session: _Spending([], []) for each in whole.readings}
    by_model: dict[str | None, _Spending] = defaultdict(lambda: _Spending([], []))
    for charge in sorted(whole.charges, key=lambda each: (each.model is None, each.model)):
        by_session[by_reading[charge.reading_id].session].charges.append(charge)
        by_model[charge.model].add(_Spending([charge], [by_reading[charge.reading_id]]))
    active = {
        key
        for key, (held, *_) in divisions.items()
        if any(each.was_active and each.run == run_key for each in held)
    }
    counted = [each for each in own if each.copy_key in active or by_session[each.session].charges]
    for reading in counted:
        by_session[reading.session].readings.append(reading)
    agents, phases = _agents_and_phases(run, tree, by_session)
    total = total_of(whole.charges, counted)
    caveats = {
        "inherited-requests": copied_count > 0 or any(each.label is None for each in charges),
        "session-in-several-phases": any(
            len(node.placements) > 1 and session_of(view.tenant_id, node.ref) in by_session
            for node in tree.nodes
        ),
        "session-divided-among-runs": any(each.label not in (None, run_key) for each in charges),
        "outdated-transcript": bool(await in_thread_if_many(len(tree.nodes), run.outdated)),
    }
    total.diagnostics += [code for code, applies in caveats.items() if applies]
    return RunUsage(
        **asdict(total),
        run=tree.run,
        revision_id=tree.revision_id,
        coverage=tree.coverage,
        sessions_not_held=len(agents) - len(by_session),
        phases=phases,
        models=[
            UsageGroup(**asdict(each.total()), key=model, keys=[model]) for model, each in by_model.items()
        ],
        sessions=agents,
        follows_latest=any(each.follows_latest for each in run.holdings.sessions.values()),
    )


class _Charged(NamedTuple):
    readings: list[CountedReading]
    charges: list[Charge]
    """Each is labelled with its run."""
    divisions: Mapping[UUID, Division]
    copied_count: int
    """How many more requests the readings hold, which count for other copies."""


async def _charge(view: View, run: OpenRun) -> _Charged:
    held = {key: each for key, each in run.holdings.sessions.items() if key.harness != COMMAND.harness}
    wanted = [version for each in held.values() if each.is_whole for version in each.distinct]
    if await view.index_backlog():
        await view.index(each.dated.session_id for each in held.values() if isinstance(each.dated, Version))
    await view.refresh_runs()
    readings, versions, is_fresh = view.readings, view.versions, False
    unread = exists().where(
        is_any(versions.c.id, (version.id for version in wanted)),
        ~exists().where(readings.c.version_id == versions.c.id).correlate(versions),
    )
    for _ in range(_ATTEMPTS):
        async with view.hub.db.snapshot() as tx:
            if not (is_unread := wanted and await tx.scalar(select(unread))):
                own, ranked = await _readings(tx, view, run, held, wanted)
                if is_fresh or len({each.source for each in ranked} - {None}) <= 1:
                    return await _charge_readings(tx, view, run, own, ranked)
        if is_unread:
            async with view.hub.db.transaction() as tx:
                await index_missing(view.hub, tx, wanted)
        else:
            # Adding sessions up also notes which source delivered each request first.
            await view.refresh_charges()
            is_fresh = True
    raise Unavailable("the run's sessions are changing too fast to be read; try again")


async def _readings(
    tx: Tx, view: View, run: OpenRun, held: Mapping[Session, Holding], wanted: Collection[Version]
) -> tuple[list[CountedReading], list[CountedReading]]:
    """The run's, alone and among their rivals. Unless captured versions answer, they are those of totals."""
    copies, sources = view.charged_copies, (run.published.header.run.source_instance_id, None)
    is_wanted = is_any(view.readings.c.version_id, (each.id for each in wanted))
    own = set(await ranked_readings(tx, view, is_wanted))
    elsewhere, of_run = [], is_any(copies.c.session_key, {key for key, _ in held})
    for reading in await find_readings(tx, copies, READINGS.c.is_counted, of_run):
        if (holding := held.get(reading.session)) is None:
            continue
        if reading.source not in sources:
            elsewhere.append(reading)
        elif not holding.is_whole or any(each.id == reading.version_id for each in holding.captured):
            own.add(reading)
    ranked = await with_rivals(tx, view, [*own, *elsewhere])
    return [each for each in ranked if each in own], ranked


async def _charge_readings(
    tx: Tx, view: View, run: OpenRun, own: list[CountedReading], ranked: list[CountedReading]
) -> _Charged:
    divisions = await divisions_of_revision(tx, run.published, run.holdings, {each.session for each in own})
    charges = await charge_runs(tx, view.tenant_id, ranked, own, divisions)
    won = [each for each in charges if not each.outranked_by]
    alone = await charges_of(tx, view, own) if len(ranked) > len(own) else won
    copied_count = sum(each.request_count for each in alone) - sum(each.request_count for each in won)
    return _Charged(own, won, divisions, copied_count)


def _agents_and_phases(
    run: OpenRun, tree: RunTree, spent: Mapping[Session, _Spending]
) -> tuple[list[AgentUsage], list[PhaseUsage]]:
    placed = comparison.placements_of(tree)
    phases = {Placement(each.phase_id, each.attempt_id): _Spending([], []) for each in tree.phases}
    agents: list[AgentUsage] = []
    above: list[int] = []  # The depths, in the run's tree, of the transcripts over this node.
    for node in tree.nodes:
        while above and above[-1] >= node.depth:
            above.pop()
        if node.ref.kind == "transcript" and node.ref.harness != COMMAND.harness:
            session = session_of(run.published.tenant_id, node.ref)
            if spending := spent.get(session):
                phases.setdefault(placed[node.ref], _Spending([], [])).add(spending)
            own = total_of(spending.charges if spending else ())
            agents.append(
                AgentUsage(
                    session.harness,
                    node.ref.local_id,
                    state=run.holdings.sessions[session].state,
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
    return agents, [PhaseUsage(**asdict(each.total()), **asdict(place)) for place, each in phases.items()]


async def failures_of(view: View, run: OpenRun) -> RunFailures:
    view = view.acting_as("read")
    await view.refresh_runs()
    async with view.hub.db.transaction() as tx:
        failed = await errors_in_run(view.hub, tx, *run)
    await view.log_read(*(error.version for each in failed for error in each.errors.values()))
    items = []
    for agent, errors, _ in failed:
        last = most_telling(errors.values())
        of_command = errors.get(agent.command_log) if agent.command_log else None
        items.append(
            ExplainedFailure(
                **asdict(agent),
                last_error=last.reply if last else None,
                command_error=of_command.reply if of_command else None,
            )
        )
    header = run.published.header
    return RunFailures(header.run, header.revision_id, items, any(each.follows_latest for each in failed))


async def _with_tree(view: View, run: Run, revision_id: str | None) -> tuple[RunTree, RunUsage]:
    opened = await open_run(view, run, revision_id)
    tree = await opened.tree()
    return tree, await usage_of(view, opened, tree)


class OtherRun(Pinned, kw_only=True):
    """Its source is that of the first run, unless one is named."""

    to_execution_id: ShortId
    to_source_instance_id: ShortId | None = None
    to_revision_id: Id | None = None


@routes.get(RUN + "/usage", "metadata")
async def get_run_usage(view: View, source: ShortId, execution: ShortId, query: Pinned) -> RunUsage:
    """What a run spent: in all, and by phase, model and session."""
    return (await _with_tree(view, Run(source, execution), query.revision_id))[1]


@routes.get(RUN + "/failures", "read")
async def get_run_failures(view: View, source: ShortId, execution: ShortId, query: Pinned) -> RunFailures:
    """Each failed agent with the last error in its transcripts."""
    return await failures_of(view, await open_run(view, Run(source, execution), query.revision_id))


@routes.get(RUN + "/comparison", "metadata")
async def compare_runs(view: View, source: ShortId, execution: ShortId, query: OtherRun) -> RunComparison:
    """This run beside another, by phases, delegates, gaps and tokens."""
    other = Run(query.to_source_instance_id or source, query.to_execution_id)
    return comparison.compare(
        await _with_tree(view, Run(source, execution), query.revision_id),
        await _with_tree(view, other, query.to_revision_id),
    )
