"""How each workflow is doing: runs, durations, cost and failures, by day and against the period before."""

from collections import defaultdict
from datetime import UTC, date, datetime, time, timedelta
from typing import Any, NamedTuple

from msgspec.structs import asdict, replace
from sqlalchemy import ColumnElement, Date, Select, case, cast, func, null, select, tuple_
from sqlalchemy.dialects.postgresql import distinct_on

from seshmagic.filters import UsageFilter, WorkflowFilter
from seshmagic.hub.catalog.model import Version
from seshmagic.hub.core.database import fetch, is_any, select_as
from seshmagic.hub.core.queries import read_cursor, write_cursor
from seshmagic.hub.core.routing import Routes
from seshmagic.hub.derive.failures import errors_of
from seshmagic.hub.read.filtering import among, of_sources
from seshmagic.hub.read.usage.totals import periods_of, totals
from seshmagic.hub.read.view import View
from seshmagic.inventory.spending import UsageGroup
from seshmagic.inventory.workflows import Cause, Day, Figures, Workflow, WorkflowReport
from seshmagic.periods import Period, zone_of
from seshmagic.protocol.errors import Malformed
from seshmagic.protocol.inventory import Run
from seshmagic.protocol.runs import Outcome

routes = Routes()

_DEFAULT_DAYS = 30
_EARLIEST = datetime(1970, 1, 1, tzinfo=UTC)
_CAUSES_SHOWN = 10
_OUTCOMES = ("succeeded", "failed", "stopped", "running")


class _Counted(NamedTuple):
    """Runs of one workflow on one `day`, or with none in the whole period."""

    workflow_id: str | None
    day: date | None
    run_count: int
    succeeded: int
    failed: int
    stopped: int
    running: int
    median_seconds: float | None
    slowest_seconds: float | None

    def figures(self) -> Figures:
        figures = Figures(**{name: getattr(self, name) for name in self._fields[2:]})
        ended = self.succeeded + self.failed + self.stopped
        return replace(figures, success_rate=self.succeeded / ended if ended else None)


class _Failed(NamedTuple):
    """The newest of the `run_count` runs that failed in one way."""

    workflow_id: str
    outcome: Outcome
    cause: bytes | None
    failure_reasons: list[str]
    cause_version: int | None
    source_instance_id: str
    execution_id: str
    ended_at: datetime
    first_at: datetime
    run_count: int


@routes.get("/v1/workflows", "metadata")
async def list_workflows(view: View, query: WorkflowFilter) -> WorkflowReport:
    """Each workflow's runs, durations, cost and failures, by day and against the period before."""
    period, before = _periods(query)
    stale = await view.run_backlog(with_causes=True)
    async with view.hub.db.snapshot() as tx:
        current = await fetch(tx, _Counted, _select_counts(view, query, period, by_day=True))
        previous = await fetch(tx, _Counted, _select_counts(view, query, before, by_day=False))
        failed = await fetch(tx, _Failed, _select_failed(view, query, period))
    after = read_cursor(query.cursor, str) if query.cursor else ""
    names = sorted(
        {row.workflow_id for row in (*current, *previous) if row.workflow_id and row.workflow_id > after}
    )
    shown = names[: query.limit]

    figures, unindexed = await _with_costs(view, query, period, current, ("workflow", "workflow,day"))
    earlier, _ = await _with_costs(view, query, before, previous, ("workflow",))
    causes = await _causes(view, [row for row in failed if row.workflow_id in shown])
    items = []
    for name in shown:
        whole = figures[name].pop(None, Figures())
        items.append(
            Workflow(
                **asdict(whole),
                workflow_id=name,
                previous=earlier[name].get(None, Figures()),
                days=[
                    Day(**asdict(figures[name][day]), day=day) for day in sorted(filter(None, figures[name]))
                ],
                causes=causes[name],
                other_failures=whole.failed + whole.stopped - sum(each.run_count for each in causes[name]),
            )
        )
    return WorkflowReport(
        items=items,
        next_cursor=write_cursor(shown[-1]) if len(names) > len(shown) else None,
        since=period.since,
        until=period.until,
        previous_since=before.since,
        runs_without_workflow=sum(row.run_count for row in current if not (row.workflow_id or row.day)),
        stale=stale,
        unindexed=unindexed,
    )


def _periods(query: WorkflowFilter) -> tuple[Period, Period]:
    """The one that is asked for, and the one before it."""
    since, until, zone = query.since, query.until, zone_of(query.timezone)
    if not query.period:
        # Whole days, so that as many nightly runs fall in each period.
        tomorrow = datetime.now(zone).date() + timedelta(days=1)
        until = until or (datetime.now(UTC) if since else datetime.combine(tomorrow, time(), zone))
        since = since or max(until - timedelta(days=_DEFAULT_DAYS), _EARLIEST)
    asked = UsageFilter(since=since, until=until, period=query.period, timezone=query.timezone)
    (since, until), before = periods_of(asked)
    if since is None or until is None or not _EARLIEST <= since < until:
        raise Malformed("the period must begin in 1970 or later, and before it ends")
    since, until = since.astimezone(UTC), until.astimezone(UTC)
    return Period(since, until), Period(max(before.since, _EARLIEST) if before else _EARLIEST, since)


def _conditions(view: View, query: WorkflowFilter, period: Period) -> list[ColumnElement[bool]]:
    runs = view.runs
    return [
        runs.c.ended_at >= period.since,
        runs.c.ended_at < period.until,
        of_sources(view, query, runs.c.source_instance_id),
        among(runs.c.workflow_id, query.workflow_id),
    ]


def _select_counts(view: View, query: WorkflowFilter, period: Period, *, by_day: bool) -> Select[Any]:
    runs = view.runs
    has_duration = (runs.c.times_from == "activity") & (runs.c.outcome != "running")
    rows = (
        select(
            *runs.c["workflow_id", "outcome"],
            cast(func.timezone(query.timezone, runs.c.ended_at) if by_day else null(), Date).label("day"),
            case((has_duration, func.date_part("epoch", runs.c.ended_at - runs.c.started_at))).label(
                "seconds"
            ),
        )
        .where(*_conditions(view, query, period))
        .subquery()
    )
    whole, daily = tuple_(rows.c.workflow_id), tuple_(*rows.c["workflow_id", "day"])
    return select(
        *rows.c["workflow_id", "day"],
        func.count(),
        *(func.count().filter(rows.c.outcome == outcome) for outcome in _OUTCOMES),
        func.percentile_cont(0.5).within_group(rows.c.seconds),
        func.max(rows.c.seconds),
    ).group_by(func.grouping_sets(whole, daily) if by_day else daily)


def _select_failed(view: View, query: WorkflowFilter, period: Period) -> Select[Any]:
    runs = view.runs
    way = list(runs.c["workflow_id", "outcome", "cause", "failure_reasons"])
    return (
        select(*runs.c[*_Failed._fields[:-2]])
        .add_columns(func.min(runs.c.ended_at).over(partition_by=way), func.count().over(partition_by=way))
        .where(*_conditions(view, query, period), is_any(runs.c.outcome, ["failed", "stopped"]))
        .where(runs.c.failed_count > 0)
        .ext(distinct_on(*way))
        .order_by(*way, runs.c.ended_at.desc(), runs.c.key.desc())
    )


async def _with_costs(
    view: View, query: WorkflowFilter, period: Period, counted: list[_Counted], groupings: tuple[str, ...]
) -> tuple[dict[str | None, dict[date | None, Figures]], int]:
    """By workflow and day, and how many sessions are unindexed. The costs are those of `/v1/usage`."""
    figures: dict[str | None, dict[date | None, Figures]] = defaultdict(dict)
    for row in counted:
        figures[row.workflow_id][row.day] = row.figures()
    unindexed = 0
    for group_by in groupings:
        wanted = UsageFilter(
            group_by=group_by,
            source_instance_id=query.source_instance_id,
            owner=query.owner,
            team=query.team,
            workflow_id=query.workflow_id,
            since=period.since,
            until=period.until,
            timezone=query.timezone,
        )
        spent = await totals(view, wanted, compared=False)
        unindexed = spent.unindexed
        for group in spent.items:
            name, *days = group.keys
            if None not in days:
                day = date.fromisoformat(days[0] or "") if days else None
                _add_cost(figures[name].setdefault(day, Figures()), group)
    return figures, unindexed


def _add_cost(figures: Figures, group: UsageGroup) -> None:
    figures.estimated_cost_usd = group.cost_usd
    figures.unpriced_request_count = (group.usage and group.usage.unpriced_request_count) or 0


async def _causes(view: View, failed: list[_Failed]) -> dict[str, list[Cause]]:
    """The commonest of each workflow."""
    alike: dict[tuple[str, Outcome, bytes | tuple[str, ...]], list[_Failed]] = defaultdict(list)
    for row in sorted(failed, key=lambda row: row.ended_at, reverse=True):
        alike[row.workflow_id, row.outcome, row.cause or tuple(row.failure_reasons)].append(row)
    causes: dict[str, list[Cause]] = defaultdict(list)
    examples: dict[int, list[Cause]] = defaultdict(list)
    for rows in sorted(alike.values(), key=lambda rows: -sum(row.run_count for row in rows)):
        if len(causes[(newest := rows[0]).workflow_id]) < _CAUSES_SHOWN:
            cause = Cause(
                outcome=newest.outcome,
                reasons=sorted({reason for row in rows for reason in row.failure_reasons}),
                run_count=sum(row.run_count for row in rows),
                first_at=min(row.first_at for row in rows),
                last_at=newest.ended_at,
                last_run=Run(newest.source_instance_id, newest.execution_id),
                has_error=newest.cause is not None,
            )
            causes[newest.workflow_id].append(cause)
            if newest.cause_version is not None:
                examples[newest.cause_version].append(cause)
    await _add_errors(view, examples)
    return causes


async def _add_errors(view: View, examples: dict[int, list[Cause]]) -> None:
    reader = view.also_as("read")
    if reader is None or not examples:
        return
    readable = select_as(Version, reader.versions).where(is_any(reader.versions.c.id, examples))
    async with view.hub.db.transaction() as tx:
        errors = await errors_of(view.hub, tx, view.tenant_id, await fetch(tx, Version, readable))
    await reader.log_read(*(error.version for error in errors.values()))
    for version_id, error in errors.items():
        for cause in examples[version_id]:
            cause.error = error.reply
