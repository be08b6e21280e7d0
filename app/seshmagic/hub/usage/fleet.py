"""Totals over all the sessions that a token may see.

Most sessions are summed from their subtotals (`pools`). The rest are charged request by request (`charges`).
"""

import asyncio
from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, and_, func, or_, select, text

from seshmagic.hub.access.caller import Caller
from seshmagic.hub.context import Hub
from seshmagic.hub.db.database import PLAN_AFRESH, Tx, is_any
from seshmagic.hub.http.queries import read_cursor
from seshmagic.hub.indexing.tables import readings, requests
from seshmagic.hub.runs.jobs import refresh_run_list
from seshmagic.hub.sessions.backlog import index_backlog
from seshmagic.hub.usage.charges import MOMENT_MS, cells_of, holders
from seshmagic.hub.usage.grouping import Spending, report_of
from seshmagic.hub.usage.pools import pools_of, unpooled
from seshmagic.hub.usage.selection import UsageFilter
from seshmagic.hub.usage.stints import runs_of, stint_label
from seshmagic.inventory.spending import Grouping, UsageReport
from seshmagic.protocol.errors import Malformed

_OVERVIEW: tuple[Grouping, ...] = ("day", "model", "source", "repo")
_SLACK_MS = 86_400_000
"""No request lasts this long, so all the pieces of one in a period lie within this much of it."""

_timezones = {"UTC"}
"""PostgreSQL reads hundreds of files to list them, so they are remembered."""


async def totals(hub: Hub, caller: Caller, wanted: UsageFilter) -> UsageReport:
    """Groups in the order of their keys, with the one that has none last."""
    first = read_cursor(wanted.cursor, tuple[bool, str, str]) if wanted.cursor else None
    spending = await _spending(hub, caller, wanted, [wanted.group_by])
    return await asyncio.to_thread(report_of, spending, wanted.group_by, first, wanted.limit)


async def overview(hub: Hub, caller: Caller, wanted: UsageFilter) -> dict[Grouping, UsageReport]:
    """Every group by day, model, source and repository, from one pass."""
    spending = await _spending(hub, caller, wanted, _OVERVIEW)
    return {grouping: await asyncio.to_thread(report_of, spending, grouping) for grouping in _OVERVIEW}


async def _spending(hub: Hub, caller: Caller, wanted: UsageFilter, groupings: Sequence[Grouping]) -> Spending:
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
            return Spending(pools, [], set(), {}, [], unindexed)
        held = await holders(tx, selected, is_any(readings.c.id, rest))
        active = set(
            await tx.scalars(select(readings.c.id).where(is_any(readings.c.id, rest), wanted.was_active()))
        )
        orders = await runs_of(tx, held) if "run" in groupings else {}
        held.sort(key=lambda holder: holder.reading_id not in orders)
        label = await stint_label(tx, caller.tenant_id, held, orders) if orders else _label(wanted, groupings)
        cells = await cells_of(tx, held, label, **_request_conditions(wanted, active))
    return Spending(pools, held, active if wanted.model is None else set(), orders, cells, unindexed)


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
