"""Totals over all the sessions that a token may see, from the charges that a job has added up."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from hashlib import sha256
from typing import Any, NamedTuple

from msgspec.structs import asdict, replace
from sqlalchemy import (
    BigInteger,
    ColumnElement,
    CompoundSelect,
    FromClause,
    Select,
    and_,
    any_,
    exists,
    func,
    literal,
    null,
    select,
    true,
    union_all,
)

from seshmagic.filters import UsageFilter
from seshmagic.hub.core.database import PLAN_AFRESH, Tx, is_any
from seshmagic.hub.core.queries import read_cursor, write_cursor
from seshmagic.hub.core.routing import Routes
from seshmagic.hub.derive.charges import MOMENT_MS, QUARTER_MS, Spent, column_in_ms, sums_of
from seshmagic.hub.derive.subtotals import charge_again
from seshmagic.hub.read.costs import counts_for
from seshmagic.hub.read.filtering import among, chosen_sessions
from seshmagic.hub.read.usage.charges import total_of
from seshmagic.hub.read.view import View, charges, copy_totals
from seshmagic.inventory.spending import (
    CALENDAR,
    Grouping,
    PreviousPeriod,
    Total,
    UsageGroup,
    UsageReport,
    parse_groupings,
)
from seshmagic.periods import Period, named_period, zone_of
from seshmagic.protocol.units import in_ms

routes = Routes()

_LONGEST_CURSOR_KEY = 256
_EARLIEST = datetime(2, 1, 1, tzinfo=UTC)


class _Columns(NamedTuple):
    """What a group's name can be made from."""

    copy: Any
    run: Any
    team: ColumnElement[Any]
    model: ColumnElement[Any]
    local_time: ColumnElement[Any]


_NAMES: dict[Grouping, Callable[[_Columns], ColumnElement[Any]]] = {
    "model": lambda of: of.model,
    "source": lambda of: of.copy.source,
    "owner": lambda of: of.copy.owner,
    "team": lambda of: of.team,
    "harness": lambda of: of.copy.harness,
    "repo": lambda of: of.copy.repo,
    "workflow": lambda of: func.coalesce(of.run.workflow_id, of.copy.workflow_id),
    "run": lambda of: of.run.execution_id,
    "day": lambda of: func.to_char(of.local_time, "YYYY-MM-DD"),
    "week": lambda of: func.to_char(of.local_time, 'IYYY-"W"IW'),
    "month": lambda of: func.to_char(of.local_time, "YYYY-MM"),
}
_OF_REQUESTS = CALENDAR | {"model"}
"""The other groupings go by what a session is."""

_Key = tuple[str | None, ...]
"""A group's names, and then the source of its run."""


class _Position(NamedTuple):
    """Each name comes with whether it is missing, which sorts it last."""

    negated_cost: float
    names: list[tuple[bool, str]]


class _Sessions(NamedTuple):
    lacks_usage: bool
    is_understood: bool
    was_active: bool
    numbers: list[int]


@dataclass
class _Group:
    spent: list[Spent] = field(default_factory=list)
    sessions: set[int] = field(default_factory=set)

    @property
    def cost(self) -> int:
        return sum(int(each.cost or 0) for each in self.spent)


@dataclass
class _Spending:
    """What was spent in one period. Sessions go by their numbers."""

    groups: dict[_Key, _Group] = field(default_factory=lambda: defaultdict(_Group))
    whole: _Group = field(default_factory=_Group)
    with_usage: set[int] = field(default_factory=set)
    not_understood: set[int] = field(default_factory=set)

    def total(self, group: _Group) -> Total:
        total = total_of(group.spent)
        total.session_count = len(group.sessions)
        total.sessions_without_usage = len(group.sessions - self.with_usage)
        total.sessions_not_understood = len(group.sessions & self.not_understood)
        return total


@dataclass
class _Question:
    view: View
    wanted: UsageFilter
    groupings: Sequence[Grouping]
    since: datetime | None
    until: datetime | None

    async def answer(self, tx: Tx) -> _Spending:
        spending, width = _Spending(), len(self.groupings) + 1
        for row in await tx.execute(self._select_spent(await self._charges(tx))):
            spent = Spent(*row[width:-1])
            for group in (spending.whole, spending.groups[row[:width]]):
                group.spent.append(spent)
                group.sessions.update(row[-1])
        charged = set(spending.whole.sessions)
        sessions = await tx.execute(self._select_sessions(self._copies_in_runs()))
        found = [(row[:width], _Sessions(*row[width:])) for row in sessions]
        for _, alike in found:
            spending.with_usage.update(() if alike.lacks_usage else alike.numbers)
            spending.not_understood.update(() if alike.is_understood else alike.numbers)
        # A session that is charged nothing is still counted. It has no model or day, unless it only repeats.
        placed = set() if _OF_REQUESTS.isdisjoint(self.groupings) else charged | spending.with_usage
        for key, alike in found:
            if alike.was_active and not self.wanted.model:
                spending.whole.sessions.update(alike.numbers)
                if unplaced := set(alike.numbers) - placed:
                    spending.groups[key].sessions.update(unplaced)
        return spending

    async def _charges(self, tx: Tx) -> FromClause:
        """Those of the period. Where it cuts a quarter of an hour, that is added up again."""
        quarter_ms, copies = charges.c.quarter_ms, self.view.charged_copies
        of_tenant = select(charges).where(charges.c.tenant_id == self.view.tenant_id)
        whole = of_tenant.where(quarter_ms.is_(None) | self._in_period(quarter_ms, QUARTER_MS - 1))
        bounds_ms = [in_ms(bound) for bound in (self.since, self.until) if bound]
        if not (cut := {bound - bound % QUARTER_MS for bound in bounds_ms if bound % QUARTER_MS}):
            return whole.subquery()
        in_cut = of_tenant.with_only_columns(charges.c.copy_key).where(is_any(quarter_ms, cut))
        selected = select(copies.c.key).where(copies.c.key.in_(in_cut), *self._conditions())
        if not (copy_keys := set(await tx.scalars(selected))):
            return whole.subquery()
        parts = await charge_again(tx, self.view.tenant_id, copy_keys, self._in_period(MOMENT_MS))
        return union_all(whole, select(parts).where(is_any(parts.c.quarter_ms, cut))).subquery()

    def _select_spent(self, rows: FromClause) -> Select[Any]:
        """A key, the fields of `Spent`, and the sessions."""
        names = self._names(rows.c.model, rows.c.quarter_ms)
        # A request with no time of its own belongs to a period in which its session was active.
        conditions = [rows.c.quarter_ms.is_not(None) | self._was_active(), counts_for(self.view, rows)]
        if self.wanted.model:
            conditions.append(among(rows.c.model, self.wanted.model))
        return (
            self._select(rows, *names, *sums_of(rows), func.array_agg(rows.c.session))
            .where(*conditions)
            .group_by(*names, rows.c.accounting, rows.c.unpriced_model)
        )

    @property
    def _needs_runs(self) -> bool:
        return bool({"run", "workflow"}.intersection(self.groupings) or self.wanted.workflow_id)

    def _copies_in_runs(self) -> FromClause:
        """`copy_totals`, with a row more for each later run that ended in the period.

        A first run that ended before the period gives way to those, or else to no run.
        """
        if not self._needs_runs:
            return copy_totals
        runs = self.view.runs.alias()
        shared = copy_totals.c[
            "copy_key", "session_key", "session", "is_listed", "lacks_usage", "is_understood"
        ]
        of_tenant = select(*shared).where(copy_totals.c.tenant_id == self.view.tenant_id)
        is_later = and_(
            copy_totals.c.later_run_keys.is_not(None),
            runs.c.key == any_(copy_totals.c.later_run_keys),
            self._in_period(column_in_ms(runs.c.ended_at)),
        )
        later = of_tenant.add_columns(runs.c.key).join_from(copy_totals, runs, is_later)
        if self.since is None:
            return union_all(of_tenant.add_columns(copy_totals.c.run_key), later).subquery()
        first = self.view.runs.alias()
        is_current = (first.c.key == copy_totals.c.run_key) & (first.c.ended_at >= self.since)
        has_later = exists().where(is_later).correlate(copy_totals)
        current = of_tenant.add_columns(first.c.key.label("run_key")).outerjoin_from(
            copy_totals, first, is_current
        )
        return union_all(current.where(first.c.key.is_not(None) | ~has_later), later).subquery()

    def _select_sessions(self, rows: FromClause) -> Select[Any]:
        """A key, and the fields of `_Sessions`."""
        facts = (
            *self._names(literal(None, charges.c.model.type), literal(None, BigInteger)),
            *rows.c["lacks_usage", "is_understood"],
            (rows.c.is_listed & self._was_active()).label("was_active"),
        )
        selected = self._select(rows, *facts, func.array_agg(rows.c.session)).group_by(*facts)
        if not (self.since or self.until):
            return selected
        return selected.where(rows.c.session_key.in_(self._select_keys_in_period()))

    def _select_keys_in_period(self) -> CompoundSelect[Any]:
        """Of every session that was active in it, or may be charged in it."""
        copies, charged = self.view.charged_copies, copy_totals.alias()
        return union_all(
            select(copies.c.session_key).where(self._was_active()).correlate(None),
            select(charged.c.session_key)
            .join_from(charges, charged, charged.c.copy_key == charges.c.copy_key)
            .where(charges.c.tenant_id == self.view.tenant_id)
            .where(self._in_period(charges.c.quarter_ms, before_ms=QUARTER_MS)),
        )

    def _select(self, rows: FromClause, *columns: ColumnElement[Any]) -> Select[Any]:
        copies, runs = self.view.charged_copies, self.view.runs
        joined = rows.join(copies, copies.c.key == rows.c.copy_key)
        if self._needs_runs:
            joined = joined.outerjoin(runs, runs.c.key == rows.c.run_key)
        if "team" in self.groupings:
            joined = joined.outerjoin(self.view.assignments, self.view.assignments.c.name == copies.c.source)
        selected = select(*columns).select_from(joined).where(*self._conditions())
        if not self.wanted.workflow_id:
            return selected
        workflow = _NAMES["workflow"](_Columns(copies.c, runs.c, null(), null(), null()))
        return selected.where(among(workflow, self.wanted.workflow_id))

    def _names(self, model: ColumnElement[Any], moment_ms: ColumnElement[Any]) -> list[ColumnElement[Any]]:
        runs = self.view.runs
        local_time = func.timezone(self.wanted.timezone, func.to_timestamp(moment_ms // 1000))
        columns = _Columns(
            self.view.charged_copies.c, runs.c, self.view.assignments.c.team, model, local_time
        )
        names = [_NAMES[grouping](columns) for grouping in self.groupings]
        names.append(runs.c.source_instance_id if "run" in self.groupings else literal(None, model.type))
        return [name.label(f"name_{place}") for place, name in enumerate(names)]

    def _conditions(self) -> list[ColumnElement[bool]]:
        sessions = replace(self.wanted, model=(), workflow_id=())
        return chosen_sessions(self.view, sessions, self.view.charged_copies)

    def _was_active(self) -> ColumnElement[bool]:
        copies = self.view.charged_copies
        return and_(
            copies.c.last_activity_at >= self.since if self.since else true(),
            copies.c.started_at < self.until if self.until else true(),
        )

    def _in_period(
        self, moment_ms: ColumnElement[Any], length_ms: int = 0, before_ms: int = 0
    ) -> ColumnElement[bool]:
        """It must leave `length_ms` until the end, and may come `before_ms` before the start."""
        return and_(
            moment_ms >= literal(in_ms(self.since) - before_ms, BigInteger) if self.since else true(),
            moment_ms < literal(in_ms(self.until) - length_ms, BigInteger) if self.until else true(),
        )


def periods_of(wanted: UsageFilter) -> tuple[tuple[datetime | None, datetime | None], Period | None]:
    """The period that is asked for, and the one to compare it with."""
    now, since, until = datetime.now(UTC), wanted.since, wanted.until
    if wanted.period is not None:
        return (since, until), named_period(wanted.period, zone_of(wanted.timezone), now, back=1)
    if since is None or (until or now) <= since:
        return (since, until), None
    length = (until or now.replace(second=0, microsecond=0)) - since
    return (since, until), Period(since - length, since) if length < since - _EARLIEST else None


def _position(key: _Key, group: _Group, sort: str) -> _Position:
    def shortened(name: str) -> str:
        is_long = len(name) > _LONGEST_CURSOR_KEY
        return name[:_LONGEST_CURSOR_KEY] + sha256(name.encode()).hexdigest() if is_long else name

    cost = float(group.cost) if sort == "cost" else 0.0
    return _Position(-cost, [(name is None, shortened(name or "")) for name in key])


@routes.get("/v1/usage", "metadata")
async def get_usage(view: View, query: UsageFilter) -> UsageReport:
    """Tokens and their list-price estimate, by one or two groupings. Each request counts once."""
    return await totals(view, query, query.limit)


async def totals(
    view: View, wanted: UsageFilter, limit: int | None = None, *, compared: bool = True
) -> UsageReport:
    """Groups in the order of their keys, with the one that has none last, or with the costliest first."""
    groupings, (period, before) = parse_groupings(wanted.group_by), periods_of(wanted)
    first = read_cursor(wanted.cursor, _Position) if wanted.cursor else None
    unindexed = await view.refresh_charges()
    earlier = previous = None
    async with view.hub.db.snapshot() as tx:
        await tx.execute(PLAN_AFRESH)
        spending = await _Question(view, wanted, groupings, *period).answer(tx)
        if before and compared:
            earlier = await _Question(view, wanted, groupings, *before).answer(tx)
            previous = PreviousPeriod(*before, earlier.total(earlier.whole))
    placed = sorted((_position(key, group, wanted.sort), key) for key, group in spending.groups.items())
    placed = [each for each in placed if not first or each[0] >= first]
    # A day or a week has no counterpart in the period before.
    counterparts = earlier.groups if earlier and not CALENDAR.intersection(groupings) else None
    items = [
        UsageGroup(
            **asdict(spending.total(spending.groups[key])),
            key=key[0],
            keys=list(key[:-1]),
            source_instance_id=key[-1],
            previous_cost_usd=None if counterparts is None else total_of(counterparts[key].spent).cost_usd,
        )
        for _, key in placed[:limit]
    ]
    next_cursor = write_cursor(placed[len(items)][0]) if len(placed) > len(items) else None
    total = spending.total(spending.whole)
    return UsageReport(",".join(groupings), items, next_cursor, total, unindexed, *period, previous)
