"""The run list, and the reads of one run. Each sees a single revision, so none can mix two."""

from collections import Counter, defaultdict
from datetime import date
from typing import NamedTuple, get_args
from uuid import UUID

import msgspec
from msgspec import field
from msgspec.structs import replace
from sqlalchemy import ColumnElement, Date, cast, exists, func, select, tuple_

from seshmagic.filters import Filter, RunFilter
from seshmagic.hub.catalog.holdings import Holdings, captures_of, complete, session_of
from seshmagic.hub.catalog.model import FormerVersion
from seshmagic.hub.catalog.revisions import (
    Published,
    facts_of,
    in_thread_if_many,
    run_view_of,
)
from seshmagic.hub.core.keys import session_key
from seshmagic.hub.core.queries import Limit, Paged, Query, Time, read_cursor, write_cursor
from seshmagic.hub.core.routing import Routes
from seshmagic.hub.derive.runs import claimed_item
from seshmagic.hub.read.costs import cost_cursor, cost_fields, cost_of_run, costliest_first, with_cost
from seshmagic.hub.read.filtering import active_in, among, chosen_sessions, of_sources, refresh_for
from seshmagic.hub.read.run_pages import PageReader, page_of_absent
from seshmagic.hub.read.view import View, run_sessions
from seshmagic.inventory.diff import diff_facts
from seshmagic.inventory.labels import TAG
from seshmagic.inventory.view import RunView
from seshmagic.protocol.errors import Malformed
from seshmagic.protocol.ids import Count, Id, ShortId
from seshmagic.protocol.inventory import FactKind, Ref, Run, RunPage
from seshmagic.protocol.replies import Page
from seshmagic.protocol.runs import (
    BodyCounts,
    ListedRun,
    RevisionInfo,
    RunDiff,
    RunList,
    RunListItem,
    RunSummary,
    RunTree,
)
from seshmagic.protocol.units import in_ms
from seshmagic.serving.replies import Reply

routes = Routes()


RUN = "/v1/workflow-runs/{source}/{execution}"


class Pinned(Query, kw_only=True):
    revision_id: Id | None = None


class RunPageQuery(Pinned, kw_only=True):
    after: Count | None = None
    limit: Limit = 100


class HistoryQuery(Paged, kw_only=True):
    revision_id: Id | None = None


class DiffQuery(Pinned, kw_only=True):
    from_id: Id | None = field(name="from", default=None)
    to: Id | None = None


def run_conditions(view: View, wanted: RunFilter) -> list[ColumnElement[bool]]:
    runs = view.runs
    conditions = [
        of_sources(view, wanted, runs.c.source_instance_id),
        among(runs.c.workflow_id, wanted.workflow_id),
        active_in(wanted, runs.c.ended_at if wanted.ended else runs.c.started_at, runs.c.ended_at),
    ]
    for name in ("execution_id", "coverage", "outcome"):
        if (value := getattr(wanted, name)) is not None:
            conditions.append(runs.c[name] == value)
    if prefix := wanted.execution_prefix:
        conditions.append(runs.c.execution_id.between(prefix, prefix + "\U0010ffff" * 128))
    contained = []
    if wanted.session_id is not None:
        contained.append(run_sessions.c.session_key == session_key(view.tenant_id, wanted.session_id))
    if wanted.harness:
        contained.append(among(run_sessions.c.harness, wanted.harness))
    if wanted.repo or wanted.model or wanted.project or wanted.origin_host:
        copies = view.copies
        contained += [
            copies.c.session_key == run_sessions.c.session_key,
            copies.c.harness == run_sessions.c.harness,
            copies.c.source.is_(None) | (copies.c.source == runs.c.source_instance_id),
            *chosen_sessions(view, replace(wanted, source_instance_id=(), workflow_id=(), tags=()), copies),
        ]
    if contained:
        conditions.append(exists().where(run_sessions.c.run_key == runs.c.key, *contained))
    if wanted.gap is not None:
        conditions.append(runs.c.gap_reasons.op("@>", is_comparison=True)([wanted.gap]))
    if wanted.tags:
        conditions.append(runs.c.labels.contains({TAG: wanted.tags}))
    if wanted.failed is not None:
        conditions.append(runs.c.failed_count > 0 if wanted.failed else runs.c.failed_count == 0)
    return conditions


@routes.get("/v1/workflow-runs", "metadata")
async def list_runs(view: View, query: RunFilter) -> RunList:
    """Runs of all sources, with the most recently active or the costliest first."""
    runs, spent, by_cost = view.runs, view.built(cost_of_run), query.sort == "cost"
    listed = select(*runs.c["key", *RunListItem.__struct_fields__]).where(*run_conditions(view, query))
    if by_cost:
        listed = costliest_first(listed, spent, runs.c.key, query.cursor)
    else:
        listed = listed.order_by(runs.c.ended_at.desc(), runs.c.key.desc())
        if query.cursor is not None:
            listed = listed.where(
                tuple_(*runs.c["ended_at", "key"]) < read_cursor(query.cursor, tuple[Time, UUID])
            )
    await refresh_for(view, query)
    stale = await view.run_backlog()
    uncharged = await view.refresh_run_charges()
    async with view.hub.db.read() as tx:
        rows = (await tx.execute(with_cost(listed, runs, spent).limit(query.limit + 1))).all()
    page, cursor = rows[: query.limit], None
    if len(rows) > query.limit:
        last = page[-1]
        cursor = cost_cursor(last.cost, last.key) if by_cost else write_cursor((last.ended_at, str(last.key)))
    items = [
        ListedRun(
            **dict(zip(RunListItem.__struct_fields__, row[1:], strict=False)),
            **cost_fields(row.cost, row.unpriced),
        )
        for row in page
    ]
    return RunList(items, cursor, stale, uncharged)


async def coverage_by_day(view: View, wanted: RunFilter) -> dict[date, dict[str, int]]:
    """Each run counts on the day on which it was last active, under its present coverage."""
    runs = view.runs
    last_day = cast(func.timezone(wanted.timezone, runs.c.ended_at), Date).label("day")
    counted = select(last_day, runs.c.coverage, func.count()).where(*run_conditions(view, wanted))
    await view.refresh_runs()
    days: dict[date, dict[str, int]] = defaultdict(dict)
    async with view.hub.db.read() as tx:
        for day, coverage, count in await tx.execute(counted.group_by("day", runs.c.coverage)):
            days[day][coverage] = count
    return days


class OpenRun(NamedTuple):
    """One revision, with the versions that answer for it."""

    published: Published
    inventory: RunView
    holdings: Holdings

    async def summary(self) -> RunSummary:
        claimed = await claimed_item(self.published, self.inventory)
        return await in_thread_if_many(len(self.inventory.nodes), self._summary, claimed)

    async def tree(self) -> RunTree:
        return await _tree(self.published, self.inventory)

    def outdated(self) -> set[Ref]:
        """The transcripts for which a version answers, though the last that the run captured is not held."""
        published, inventory, holdings = self
        withheld, found = inventory.withheld(), set()
        for ref in inventory.transcripts():
            held = holdings.sessions[session_of(published.tenant_id, ref)]
            if held.version is None or held.version.stored_hash.hex() == inventory.archived_hash(ref):
                continue
            # Redaction changes a hash too, so it takes another sign.
            if held.is_captured:
                is_behind = inventory.lacks_receipts(ref) or isinstance(held.dated, FormerVersion)
            else:
                is_behind = any(in_ms(held.version.claimed_until) < each.start_ms for each in held.periods)
            if is_behind or ref in withheld:
                found.add(ref)
        return found

    def _summary(self, claimed: RunListItem) -> RunSummary:
        published, inventory, holdings = self
        bodies, outdated = [], self.outdated()
        for ref in inventory.transcripts():
            bodies.append(holdings.sessions[session_of(published.tenant_id, ref)].body(ref))
            bodies[-1].outdated = ref in outdated
        states: Counter[str] = Counter(body.state for body in bodies)
        kinds = {shape.__name__.lower(): count for shape, count in inventory.counts.items()}
        return RunSummary(
            **msgspec.structs.asdict(complete(claimed, holdings.sessions.values())),
            revision=published.header,
            is_head=published.is_head,
            fact_counts={kind: kinds.get(kind, 0) for kind in get_args(FactKind)},
            body_counts=BodyCounts(**{state: states[state] for state in BodyCounts.__struct_fields__}),
            bodies=bodies,
            failed_agents=inventory.failed_agents(),
            gaps=inventory.gaps(),
        )


async def open_run(view: View, run: Run, revision_id: str | None) -> OpenRun:
    async with view.hub.db.snapshot() as tx:
        published = await view.revision(tx, run, revision_id)
        inventory = await run_view_of(tx, published)
        named = await captures_of(published, inventory)
        return OpenRun(published, inventory, await view.holdings(tx, run, named))


async def run_summary(view: View, run: Run, revision_id: str | None) -> RunSummary:
    return await (await open_run(view, run, revision_id)).summary()


async def run_tree(view: View, run: Run, revision_id: str | None) -> RunTree:
    async with view.hub.db.read() as tx:
        published = await view.revision(tx, run, revision_id)
        inventory = await run_view_of(tx, published)
    return await _tree(published, inventory)


async def _tree(published: Published, inventory: RunView) -> RunTree:
    header = published.header
    shape = msgspec.structs.asdict(await in_thread_if_many(len(inventory.nodes), inventory.shape))
    return RunTree(**shape, run=header.run, revision_id=header.revision_id, coverage=header.coverage)


async def run_history(view: View, run: Run, up_to: str | None, paging: Paged) -> Page[RevisionInfo]:
    """Published revisions, newest first, from `up_to` or the head."""
    async with view.hub.db.read() as tx:
        newest = await view.revision(tx, run, up_to)
        highest = read_cursor(paging.cursor, Count) if paging.cursor else newest.header.revision_sequence
        found = await view.revisions_until(tx, newest, highest, paging.limit + 1)
    items = [
        RevisionInfo(
            **msgspec.structs.asdict(each.header), published_at=each.published_at, is_head=each.is_head
        )
        for each in found
    ]
    return Page(
        items[: paging.limit],
        write_cursor(items[-1].revision_sequence) if len(items) > paging.limit else None,
    )


async def run_diff(view: View, run: Run, from_id: str | None, to_id: str | None) -> RunDiff:
    """By default, what the head changed."""
    async with view.hub.db.read() as tx:
        after = await view.revision(tx, run, to_id)
        from_id = from_id or after.header.parent_revision_id
        before = await view.revision(tx, run, from_id) if from_id else None
        old, new = await facts_of(tx, before) if before else [], await facts_of(tx, after)
    added, removed = await in_thread_if_many(len(old) + len(new), diff_facts, old, new)
    return RunDiff(run, before.header if before else None, after.header, added, removed)


@routes.get(RUN, "metadata")
async def get_run(view: View, source: ShortId, execution: ShortId, query: Pinned) -> RunSummary:
    """The producer's claims about a run, beside the bodies that the hub holds."""
    return await run_summary(view, Run(source, execution), query.revision_id)


@routes.get(RUN + "/sessions", "metadata", gives=RunPage)
async def get_run_page(view: View, source: ShortId, execution: ShortId, query: RunPageQuery) -> Reply:
    """The records of one revision, of all kinds, in ordinal order."""
    view.require(source)
    if query.after is not None and query.revision_id is None:
        raise Malformed("`after` needs `revision_id`, or pages could come from different revisions")
    wanted = Run(source, execution), query.revision_id, query.after, query.limit
    if not await view.sees_run(wanted[0]):
        return Reply(page_of_absent(*wanted[:2]))
    return Reply(await view.hub.state(PageReader).page(view.tenant_id, *wanted))


@routes.get(RUN + "/revisions", "metadata")
async def list_revisions(
    view: View, source: ShortId, execution: ShortId, query: HistoryQuery
) -> Page[RevisionInfo]:
    """The run's published revisions, newest first."""
    return await run_history(view, Run(source, execution), query.revision_id, query)


@routes.get(RUN + "/tree", "metadata")
async def get_run_tree(view: View, source: ShortId, execution: ShortId, query: Pinned) -> RunTree:
    """Phases, lineage and gaps."""
    return await run_tree(view, Run(source, execution), query.revision_id)


@routes.get(RUN + "/diff", "metadata")
async def diff_revisions(view: View, source: ShortId, execution: ShortId, query: DiffQuery) -> RunDiff:
    """The facts added and removed between two revisions; by default, by the head."""
    run = Run(source, execution)
    return await run_diff(view, run, query.from_id, query.to or query.revision_id)


@routes.get("/v1/sessions/{session_id}/runs", "metadata")
async def list_runs_containing(view: View, session_id: Id, query: Filter) -> RunList:
    """The runs, on any source, whose head names this session, whether or not its body is held."""
    wanted = RunFilter(session_id=session_id, **msgspec.structs.asdict(query))
    return await list_runs(view, wanted)
