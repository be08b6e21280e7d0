"""Runs counted by day."""

from collections import defaultdict
from datetime import date, datetime

from sqlalchemy import Date, cast, func, select

from seshmagic.hub.access.caller import Caller
from seshmagic.hub.context import Hub
from seshmagic.hub.runs.jobs import refresh_run_list
from seshmagic.hub.runs.listing import RunFilter, run_conditions
from seshmagic.hub.runs.tables import runs

_DAY = cast(func.timezone("UTC", runs.c.ended_at), Date).label("day")


async def coverage_by_day(hub: Hub, caller: Caller, since: datetime | None) -> dict[date, dict[str, int]]:
    """Each run counts on the day, in UTC, on which it was last active, under its present coverage."""
    counted = select(_DAY, runs.c.coverage, func.count()).where(
        *run_conditions(caller, RunFilter(since=since))
    )
    await refresh_run_list(hub, caller.tenant_id)
    days: dict[date, dict[str, int]] = defaultdict(dict)
    async with hub.db.read() as tx:
        for day, coverage, count in await tx.execute(counted.group_by("day", runs.c.coverage)):
            days[day][coverage] = count
    return days
