"""Totals over all the sessions that a token may see.

Most sessions are summed from their subtotals (`pools`). The rest are charged request by request (`ledger`).
"""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any

from msgspec.structs import asdict
from sqlalchemy import ARRAY, BigInteger, ColumnElement, String, and_, cast, func, literal, or_, select, text
from sqlalchemy.dialects.postgresql import JSONB

from seshmagic.hub.access.caller import Caller
from seshmagic.hub.context import Hub
from seshmagic.hub.db.database import PLAN_AFRESH, Tx, is_any
from seshmagic.hub.http.queries import read_cursor, write_cursor
from seshmagic.hub.indexing.tables import readings, requests
from seshmagic.hub.runs.jobs import refresh_run_list
from seshmagic.hub.runs.tables import runs
from seshmagic.hub.sessions.backlog import index_backlog
from seshmagic.hub.usage.ledger import COPIED_READINGS, MOMENT_MS, Cell, Holder, cells_of, holders, total_of
from seshmagic.hub.usage.pools import Pool, pools_of, unpooled
from seshmagic.hub.usage.selection import NAMES_READING, RUN_SESSIONS, GroupKey, UsageFilter
from seshmagic.hub.usage.stints import handovers
from seshmagic.inventory.spending import Grouping, Total, UsageGroup, UsageReport
from seshmagic.protocol.errors import Malformed
from seshmagic.protocol.inventory import Run

_Position = tuple[bool, str, str]

_OVERVIEW: tuple[Grouping, ...] = ("day", "model", "source", "repo")
_OF_REQUESTS = ("day", "model")
"""The other groupings go by what a session is."""
_SLACK_MS = 86_400_000
"""No request lasts this long, so all the pieces of one in a period lie within this much of it."""
_LONGEST_CURSOR_KEY = 512

_timezones = {"UTC"}
"""PostgreSQL reads hundreds of files to list them, so they are remembered."""


@dataclass
class _Spending:
    """`active` are those of `held` that count even if they are charged nothing. `runs` are by reading."""

    pools: dict[Grouping, list[Pool]]
    held: list[Holder]
    active: set[int]
    runs: dict[int, list[Run]]
    cells: list[Cell]
    unindexed: int


@dataclass
class _Group:
    cells: list[Cell] = field(default_factory=list)
    members: list[Holder] = field(default_factory=list)
    pools: list[Pool] = field(default_factory=list)

    def total(self) -> Total:
        total = total_of([*self.cells, *(pool.cell for pool in self.pools if pool.cell)], self.members)
        total.session_count += len({each for pool in self.pools for each in pool.reading_ids})
        total.sessions_without_usage += len(
            {each for pool in self.pools if not pool.has_usage for each in pool.reading_ids}
        )
        return total


async def totals(hub: Hub, caller: Caller, wanted: UsageFilter) -> UsageReport:
    """Groups in the order of their keys, with the one that has none last."""
    first = read_cursor(wanted.cursor, tuple[bool, str, str]) if wanted.cursor else None
    spending = await _spending(hub, caller, wanted, [wanted.group_by])
    return await asyncio.to_thread(_report, spending, wanted.group_by, first, wanted.limit)


async def overview(hub: Hub, caller: Caller, wanted: UsageFilter) -> dict[Grouping, UsageReport]:
    """Every group by day, model, source and repository, from one pass."""
    spending = await _spending(hub, caller, wanted, _OVERVIEW)
    return {grouping: await asyncio.to_thread(_report, spending, grouping) for grouping in _OVERVIEW}


async def _spending(
    hub: Hub, caller: Caller, wanted: UsageFilter, groupings: Sequence[Grouping]
) -> _Spending:
    selected = wanted.readings(caller)
    unindexed = await index_backlog(hub, caller)
    if "run" in groupings:
        await refresh_run_list(hub, caller.tenant_id)
    async with hub.db.snapshot() as tx:
        await tx.execute(PLAN_AFRESH)
        await _check_timezone(tx, wanted.timezone)
        rest = await unpooled(tx, caller, wanted)
        pools = await pools_of(tx, caller, wanted, groupings, rest)
        if not rest:
            return _Spending(pools, [], set(), {}, [], unindexed)
        held = await holders(tx, selected, is_any(readings.c.id, rest))
        active = set(
            await tx.scalars(select(readings.c.id).where(is_any(readings.c.id, rest), wanted.was_active()))
        )
        orders = await _runs_of(tx, held) if "run" in groupings else {}
        held.sort(key=lambda holder: holder.reading_id not in orders)
        label = await _stint_label(tx, caller, held, orders) if orders else _label(wanted, groupings)
        cells = await cells_of(tx, held, label, **_request_conditions(wanted, active))
    return _Spending(pools, held, active if wanted.model is None else set(), orders, cells, unindexed)


async def _check_timezone(tx: Tx, name: str) -> None:
    if name not in _timezones:
        _timezones.update(await tx.scalars(text("SELECT name FROM pg_timezone_names")))
    if name not in _timezones:
        raise Malformed("`timezone` must be a name such as Europe/Paris")


def _label(wanted: UsageFilter, groupings: Sequence[Grouping]) -> ColumnElement[Any]:
    """A request's day and model, as far as they are wanted. A day has no space in it; a model's name may."""
    day = wanted.day_of(MOMENT_MS) if "day" in groupings else ""
    return func.concat(day, " ", requests.c.model if "model" in groupings else "")


def _request_conditions(wanted: UsageFilter, active: set[int]) -> dict[str, Any]:
    considered, kept = [], []
    if wanted.since or wanted.until:
        # A request with no time of its own belongs to a period in which its session was active.
        undated = and_(MOMENT_MS.is_(None), is_any(requests.c.reading_id, active))
        considered.append(or_(undated, wanted.in_period(MOMENT_MS, _SLACK_MS)))
        kept.append(or_(MOMENT_MS.is_(None), wanted.in_period(MOMENT_MS)))
    if wanted.model is not None:
        kept.append(requests.c.model == wanted.model)
    return {"considered": considered, "kept": and_(*kept) if kept else None}


async def _runs_of(tx: Tx, held: list[Holder]) -> dict[int, list[Run]]:
    """The runs that name each reading, oldest first."""
    named = (
        select(readings.c.id, *runs.c["source_instance_id", "execution_id"])
        .select_from(COPIED_READINGS.join(RUN_SESSIONS, NAMES_READING))
        .where(is_any(readings.c.id, (holder.reading_id for holder in held)))
        .order_by(runs.c.first_published_at, runs.c.key)
    )
    orders = defaultdict(list)
    for reading_id, *run in await tx.execute(named):
        orders[reading_id].append(Run(*run))
    return dict(orders)


async def _stint_label(
    tx: Tx, caller: Caller, held: list[Holder], orders: dict[int, list[Run]]
) -> ColumnElement[Any] | None:
    """Which of its reading's runs made a request, counted from 0. Null where the reading is not divided."""
    shared = {each: order for each in held if len(order := orders.get(each.reading_id, [])) > 1}
    if not (divided := await handovers(tx, caller.tenant_id, shared)):
        return None
    as_arrays = {
        str(reading_id): "{" + ",".join(map(str, ends)) + "}" for reading_id, ends in divided.items()
    }
    ends = literal(as_arrays, JSONB)[cast(requests.c.reading_id, String)].astext
    # A request at the very end of a stint is still that stint's.
    stint = func.width_bucket(func.coalesce(requests.c.first_ts_ms, 0) - 1, cast(ends, ARRAY(BigInteger)))
    return cast(stint, String)


def _report(
    spending: _Spending, grouping: Grouping, first: _Position | None = None, limit: int | None = None
) -> UsageReport:
    groups, whole = _grouped(spending, grouping)
    keys = [key for key in sorted(groups, key=_position) if not first or _position(key) >= first]
    items = [
        UsageGroup(**asdict(groups[key].total()), key=key[0], source_instance_id=key[1])
        for key in keys[:limit]
    ]
    next_cursor = write_cursor(_position(keys[len(items)])) if len(keys) > len(items) else None
    return UsageReport(grouping, items, next_cursor, whole.total(), spending.unindexed)


def _position(key: GroupKey) -> _Position:
    name = key[0] or ""
    if len(name) > _LONGEST_CURSOR_KEY:
        name = name[:_LONGEST_CURSOR_KEY] + sha256(name.encode()).hexdigest()
    return key[0] is None, name, key[1] or ""


def _grouped(spending: _Spending, grouping: Grouping) -> tuple[dict[GroupKey, _Group], _Group]:
    """The groups, and the whole."""
    # A batch upload and a source's copy are one session, which the source's copy describes.
    of_sources = {holder.session: holder for holder in reversed(spending.held) if holder.source is not None}
    described = {
        holder.reading_id: holder if holder.source else of_sources.get(holder.session, holder)
        for holder in spending.held
    }
    groups: dict[GroupKey, _Group] = defaultdict(_Group)
    whole = _Group(spending.cells, [], spending.pools[grouping])
    for cell in spending.cells:
        holder = described[cell.reading_id]
        order = spending.runs.get(cell.reading_id, [])
        if len(order) > 1:
            cell.diagnostics.add("session-divided-among-runs" if cell.label else "session-in-several-runs")
        group = groups[_key(grouping, holder, cell.label, order)]
        group.cells.append(cell)
        group.members.append(holder)
        whole.members.append(holder)
    # A session that is charged nothing is still counted. It has no model or day, unless it only has copies.
    by_session = grouping not in _OF_REQUESTS
    charged = {holder.session for holder in whole.members}
    for holder in described.values():
        if holder.reading_id in spending.active:
            whole.members.append(holder)
            if by_session or not (holder.has_usage or holder.session in charged):
                groups[_key(grouping, holder, None, spending.runs.get(holder.reading_id))].members.append(
                    holder
                )
    for pool in whole.pools:
        if pool.cell or by_session or not pool.has_usage:
            groups[pool.key].pools.append(pool)
    return groups, whole


def _key(grouping: Grouping, holder: Holder, label: str | None, order: list[Run] | None) -> GroupKey:
    if grouping == "run":
        if not order:
            return None, None
        run = order[int(label or 0)]
        return run.execution_id, run.source_instance_id
    day, _, model = (label or "").partition(" ")
    names = {
        "day": day,
        "model": model,
        "source": holder.source,
        "repo": holder.repo,
        "harness": holder.harness,
    }
    return names[grouping] or None, None
