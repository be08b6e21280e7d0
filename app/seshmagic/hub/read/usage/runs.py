"""What a run spent, why its agents failed, and two runs side by side."""

from collections import defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

from msgspec.structs import asdict
from sqlalchemy import BigInteger, ColumnElement, and_, exists, func, literal, select

from seshmagic.harnesses.formats import COMMAND
from seshmagic.harnesses.model import Usage
from seshmagic.harnesses.usage import add_up
from seshmagic.hub.catalog.holdings import Holding, OtherShares, other_shares, session_of
from seshmagic.hub.catalog.model import FormerVersion, Session, Version
from seshmagic.hub.core.database import Tx, is_any
from seshmagic.hub.core.routing import Routes
from seshmagic.hub.derive.charges import CLAIMED_MS, Charge, CountedReading
from seshmagic.hub.derive.failures import errors_in_run, most_telling
from seshmagic.hub.derive.indexing import index_missing
from seshmagic.hub.derive.subtotals import was_active
from seshmagic.hub.read.runs import RUN, OpenRun, Pinned, open_run
from seshmagic.hub.read.usage.charges import charges_of, ranked_readings, total_of, with_rivals
from seshmagic.hub.read.view import View, requests
from seshmagic.inventory import comparison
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
from seshmagic.inventory.view import OwnPeriod
from seshmagic.protocol.errors import Unavailable
from seshmagic.protocol.ids import Id, ShortId
from seshmagic.protocol.inventory import Run
from seshmagic.protocol.runs import Placement, RunTree
from seshmagic.protocol.units import in_ms

routes = Routes()

_ATTEMPTS = 3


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
    """The requests in the versions that the revision captured, less those that an earlier run had."""
    await view.refresh_runs()
    period = run.published.own_period(run.inventory)
    origins = {session_of(view.tenant_id, ref) for ref in run.inventory.uncharged_origins()}
    async with view.hub.db.snapshot() as tx:
        others = await other_shares(tx, run.published, period, run.holdings)
    earlier = others.before
    whole, inherits = await _charge(view, run, others, period, origins)
    by_reading = {reading.reading_id: reading for reading in whole.readings}
    by_session: dict[Session, _Spending] = {each.session: _Spending([], []) for each in whole.readings}
    by_model: dict[str | None, _Spending] = defaultdict(lambda: _Spending([], []))
    for charge in sorted(whole.charges, key=lambda each: (each.model is None, each.model)):
        by_session[by_reading[charge.reading_id].session].charges.append(charge)
        by_model[charge.model].add(_Spending([charge], [by_reading[charge.reading_id]]))
    counted = [
        each
        for each in whole.readings
        if each.session not in origins
        and (
            by_session[each.session].charges
            or not _is_inherited(run.holdings.sessions[each.session], earlier.get(each.session), period)
        )
    ]
    for reading in counted:
        by_session[reading.session].readings.append(reading)
    agents, phases = _agents_and_phases(run, tree, by_session)
    total = total_of(whole.charges, counted)
    caveats = {
        "inherited-requests": inherits,
        "session-in-several-phases": any(
            len(node.placements) > 1 and session_of(view.tenant_id, node.ref) in by_session
            for node in tree.nodes
        ),
        "session-in-several-runs": None in earlier.values(),
        "session-divided-among-runs": any(earlier.values()) or bool(others.between),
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


def _is_inherited(held: Holding, earlier: Version | FormerVersion | None, period: OwnPeriod) -> bool:
    """Whether the session was not active in the run."""
    if held.dated is None:
        return False
    return not was_active(
        in_ms(held.dated.claimed_until),
        period if held.is_captured else OwnPeriod(),
        in_ms(earlier.claimed_until) if earlier else None,
    )


async def _charge(
    view: View, run: OpenRun, others: OtherShares, period: OwnPeriod, origins: set[Session]
) -> tuple[_Spending, bool]:
    """Also says whether the run's sessions repeat requests of a session outside it, which are not its own."""
    held = [each for session, each in run.holdings.sessions.items() if session.harness != COMMAND.harness]
    captured = [version for each in held for version in each.distinct]
    followed = [each.version for each in held if each.follows_latest and each.version]
    wanted = [*captured, *(version for version in others.before.values() if isinstance(version, Version))]
    if await view.index_backlog():
        await view.index(version.session_id for version in (*captured, *followed))
    readings, versions = view.readings, view.versions
    is_captured = is_any(readings.c.version_id, (version.id for version in captured))
    is_followed = is_any(readings.c.copy_key, (each.copy_key for each in followed)) & readings.c.is_counted
    unread = exists().where(
        is_any(versions.c.id, (version.id for version in wanted)),
        ~exists().where(readings.c.version_id == versions.c.id).correlate(versions),
    )
    for _ in range(_ATTEMPTS):
        async with view.hub.db.snapshot() as tx:
            if not (wanted and await tx.scalar(select(unread))):
                own = await ranked_readings(tx, view, is_captured | is_followed)
                return await _charge_readings(tx, view, own, _is_new(view, own, others), period, origins)
        async with view.hub.db.transaction() as tx:
            await index_missing(view.hub, tx, wanted)
    raise Unavailable("the run's sessions are changing too fast to be read; try again")


async def _charge_readings(
    tx: Tx,
    view: View,
    own: list[CountedReading],
    is_new: list[ColumnElement[bool]],
    period: OwnPeriod,
    origins: set[Session],
) -> tuple[_Spending, bool]:
    ids, ranked = {reading.reading_id for reading in own}, await with_rivals(tx, view, own)
    ids -= {reading.reading_id for reading in own if reading.session in origins}
    is_own = _is_within(period)
    kept = and_(*is_new, *is_own) if is_new or is_own else None
    charges = alone = [
        each for each in await charges_of(tx, view, ranked, kept=kept) if each.reading_id in ids
    ]
    if is_own or len(ranked) > len(own):
        alone = await charges_of(tx, view, own, kept=and_(*is_new) if is_new else None)
    inherits = sum(each.request_count for each in alone) > sum(each.request_count for each in charges)
    return _Spending(charges, own), inherits


def _is_within(period: OwnPeriod) -> list[ColumnElement[bool]]:
    at_ms = func.coalesce(CLAIMED_MS, 0)
    conditions = [at_ms >= literal(in_ms(period.start), BigInteger)] if period.start else []
    return conditions + ([at_ms <= literal(in_ms(period.end), BigInteger)] if period.end else [])


def _is_new(view: View, own: Collection[CountedReading], others: OtherShares) -> list[ColumnElement[bool]]:
    """Conditions on `requests`: no other run has this one."""
    conditions: list[ColumnElement[bool]] = []
    if version_ids := [version.id for version in others.before.values() if isinstance(version, Version)]:
        readings, old = view.readings, requests.alias()
        read = select(readings.c.id).where(is_any(readings.c.version_id, version_ids))
        conditions.append(requests.c.key.not_in(select(old.c.key).where(old.c.reading_id.in_(read))))
    for reading in own:
        taken = [*others.between.get(reading.session, ())]
        # Of a version that is gone, only the dates are left.
        if isinstance(gone := others.before.get(reading.session), FormerVersion):
            taken.append(OwnPeriod(end=gone.claimed_until))
        is_its = requests.c.reading_id == reading.reading_id
        conditions += [~and_(is_its, *_is_within(period)) for period in taken]
    return conditions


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
