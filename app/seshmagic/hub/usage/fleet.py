"""Totals over all the sessions that a token may see."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from datetime import datetime, timedelta
from hashlib import sha256
from typing import Any
from uuid import UUID

from msgspec.structs import asdict, replace
from sqlalchemy import ARRAY, BigInteger, ColumnElement, String, and_, cast, func, literal, or_, select, text
from sqlalchemy.dialects.postgresql import JSONB

from seshmagic.hub.access.caller import Caller
from seshmagic.hub.context import Hub
from seshmagic.hub.db.database import Tx, is_any
from seshmagic.hub.http.queries import Paged, Time, read_cursor, write_cursor
from seshmagic.hub.indexing.tables import readings, requests
from seshmagic.hub.runs.jobs import refresh_run_list
from seshmagic.hub.runs.tables import run_sessions, runs
from seshmagic.hub.sessions.backlog import index_backlog
from seshmagic.hub.transcripts.listing import SessionFilter, session_conditions
from seshmagic.hub.usage.ledger import Cell, Holder, cells_of, holders, total_of
from seshmagic.hub.usage.stints import handovers
from seshmagic.inventory.spending import Grouping, Total, UsageGroup, UsageReport
from seshmagic.protocol.errors import Malformed
from seshmagic.protocol.ids import Id, ShortId, Text
from seshmagic.protocol.inventory import Run

GroupKey = tuple[str | None, str | None]
"""A group's name, and for a run its source."""

_OVERVIEW: tuple[Grouping, ...] = ("day", "model", "source", "repo")
_SLACK = timedelta(days=1)
"""No request lasts this long, so all the pieces of one in a period lie within this much of it."""
_LONGEST_CURSOR_KEY = 512
_KNOWN_TIMEZONE = text("SELECT count(*) FROM pg_timezone_names WHERE name = :name")
_moment_ms = func.coalesce(requests.c.last_ts_ms, requests.c.first_ts_ms)


class UsageFilter(Paged, kw_only=True):
    """`model`, `since` and `until` select requests; the others select sessions. `timezone` cuts the days."""

    group_by: Grouping = "model"
    source_instance_id: ShortId | None = None
    harness: Id | None = None
    repo: Text | None = None
    workflow_id: Text | None = None
    tags: Text | None = None
    model: Text | None = None
    since: Time | None = None
    until: Time | None = None
    timezone: ShortId = "UTC"

    def is_within(self, holder: Holder) -> bool:
        return (self.since is None or holder.last_activity_at >= self.since) and (
            self.until is None or holder.started_at < self.until
        )


async def totals(hub: Hub, caller: Caller, wanted: UsageFilter) -> UsageReport:
    """Groups in the order of their keys, with the one that has none last."""
    first = wanted.cursor and read_cursor(wanted.cursor, tuple[bool, str, str])
    held, cells, charged_runs, unindexed = await _charges(hub, caller, wanted, _label(wanted))
    groups, total = await asyncio.to_thread(_group, wanted, held, cells, charged_runs)
    listed = [group for group in sorted(groups, key=_position) if not first or _position(group) >= first]
    next_cursor = write_cursor(_position(listed[wanted.limit])) if len(listed) > wanted.limit else None
    return UsageReport(wanted.group_by, listed[: wanted.limit], next_cursor, total, unindexed)


async def overview(hub: Hub, caller: Caller, wanted: UsageFilter) -> dict[Grouping, UsageReport]:
    """Every group by day, model, source and repository, for the price of one report."""
    # A day has no space in it, and a model's name may.
    both = func.concat(_day(wanted), " ", requests.c.model)
    held, cells, _, unindexed = await _charges(hub, caller, wanted, both)

    def report(grouping: Grouping) -> UsageReport:
        part = 0 if grouping == "day" else 2
        labelled = [cell._replace(label=(cell.label or "").partition(" ")[part] or None) for cell in cells]
        groups, total = _group(replace(wanted, group_by=grouping), held, labelled, {})
        return UsageReport(grouping, sorted(groups, key=_position), None, total, unindexed)

    return {grouping: await asyncio.to_thread(report, grouping) for grouping in _OVERVIEW}


async def _charges(
    hub: Hub, caller: Caller, wanted: UsageFilter, label: ColumnElement[Any] | None
) -> tuple[list[Holder], list[Cell], dict[int, list[Run]], int]:
    """The sessions, what each spent, their runs if those are wanted, and how many are still unindexed."""
    sessions = SessionFilter(
        source_instance_id=wanted.source_instance_id,
        harness=wanted.harness,
        repo=wanted.repo,
        workflow_id=wanted.workflow_id,
        tags=wanted.tags,
    )
    conditions = session_conditions(caller, sessions)
    unindexed = await index_backlog(hub, caller)
    if wanted.group_by == "run":
        await refresh_run_list(hub, caller.tenant_id)
    async with hub.db.snapshot() as tx:
        if wanted.timezone != "UTC" and not await tx.scalar(_KNOWN_TIMEZONE, {"name": wanted.timezone}):
            raise Malformed("`timezone` must be a name such as Europe/Paris")
        held = await holders(tx, readings.c.is_latest, readings.c.tenant_id == caller.tenant_id, *conditions)
        charged_runs = await _runs_of(tx, caller, held) if wanted.group_by == "run" else {}
        held.sort(key=lambda holder: holder.reading_id not in charged_runs)
        if charged_runs:
            label = await _stint_label(tx, caller, held, charged_runs)
        cells = await cells_of(tx, held, label, **_request_conditions(wanted, held))
    return held, cells, charged_runs, unindexed


def _position(group: UsageGroup) -> tuple[bool, str, str]:
    key = group.key or ""
    if len(key) > _LONGEST_CURSOR_KEY:
        key = key[:_LONGEST_CURSOR_KEY] + sha256(key.encode()).hexdigest()
    return group.key is None, key, group.source_instance_id or ""


def _label(wanted: UsageFilter) -> ColumnElement[Any] | None:
    if wanted.group_by == "day":
        return _day(wanted)
    return requests.c.model if wanted.group_by == "model" else None


def _day(wanted: UsageFilter) -> ColumnElement[str]:
    return func.to_char(func.timezone(wanted.timezone, func.to_timestamp(_moment_ms // 1000)), "YYYY-MM-DD")


def _request_conditions(wanted: UsageFilter, held: list[Holder]) -> dict[str, Any]:
    considered, kept = [], []
    if wanted.since or wanted.until:
        # A request with no time of its own belongs to a period in which its session was active.
        active = is_any(requests.c.reading_id, (each.reading_id for each in held if wanted.is_within(each)))
        undated = and_(_moment_ms.is_(None), active)
        considered.append(or_(undated, _between(wanted.since, wanted.until, _SLACK)))
        kept.append(or_(_moment_ms.is_(None), _between(wanted.since, wanted.until, timedelta())))
    if wanted.model is not None:
        kept.append(requests.c.model == wanted.model)
    return {"considered": considered, "kept": and_(*kept) if kept else None}


def _between(since: datetime | None, until: datetime | None, slack: timedelta) -> ColumnElement[bool]:
    def in_ms(moment: datetime) -> ColumnElement[int]:
        return literal(round(moment.timestamp() * 1000), BigInteger)

    bounds = [_moment_ms >= in_ms(since - slack)] if since else []
    return and_(*bounds, *([_moment_ms < in_ms(until + slack)] if until else []))


async def _runs_of(tx: Tx, caller: Caller, held: list[Holder]) -> dict[int, list[Run]]:
    """The runs that name each reading, oldest first. A source's copy belongs only to that source's runs."""
    named = (
        select(*run_sessions.c["session_key", "harness"], *runs.c["execution_id", "source_instance_id"])
        .join_from(runs, run_sessions, run_sessions.c.run_key == runs.c.key)
        .where(runs.c.tenant_id == caller.tenant_id)
        .order_by(runs.c.first_published_at, runs.c.key)
    )
    naming: dict[tuple[UUID, str, str | None], list[Run]] = defaultdict(list)
    for key, harness, execution_id, source in await tx.execute(named):
        run = Run(source, execution_id)
        for holding_source in (source, None):
            naming[key, harness, holding_source].append(run)
    return {each.reading_id: order for each in held if (order := naming.get((*each.session, each.source)))}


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


def _group(
    wanted: UsageFilter, held: list[Holder], cells: list[Cell], charged_runs: dict[int, list[Run]]
) -> tuple[list[UsageGroup], Total]:
    # A batch upload and a source's copy are one session, which the source's copy describes.
    of_sources = {holder.session: holder for holder in reversed(held) if holder.source is not None}
    described = {
        holder.reading_id: holder if holder.source else of_sources.get(holder.session, holder)
        for holder in held
    }
    keys: dict[Grouping, Callable[[Holder], GroupKey]] = {
        "source": lambda holder: (holder.source, None),
        "repo": lambda holder: (holder.repo, None),
        "harness": lambda holder: (holder.harness, None),
        "run": lambda holder: _run_key(charged_runs.get(holder.reading_id), None),
    }
    key_of = keys.get(wanted.group_by)
    charges: dict[GroupKey, list[Cell]] = defaultdict(list)
    members: dict[GroupKey, list[Holder]] = defaultdict(list)
    for cell in cells:
        holder = described[cell.reading_id]
        key = key_of(holder) if key_of else (cell.label, None)
        if len(order := charged_runs.get(cell.reading_id, [])) > 1:
            key = _run_key(order, cell.label)
            cell.diagnostics.add("session-divided-among-runs" if cell.label else "session-in-several-runs")
        charges[key].append(cell)
        members[key].append(holder)
    # A session that is charged nothing is still counted. It has no model or day, unless it only has copies.
    charged = {holder.session for listed in members.values() for holder in listed}
    idle = [each for each in described.values() if wanted.model is None and wanted.is_within(each)]
    for holder in idle:
        if key_of or not (holder.has_usage or holder.session in charged):
            members[key_of(holder) if key_of else (None, None)].append(holder)
    groups = [
        UsageGroup(**asdict(total_of(charges[key], listed)), key=key[0], source_instance_id=key[1])
        for key, listed in members.items()
    ]
    return groups, total_of(cells, [*idle, *(described[cell.reading_id] for cell in cells)])


def _run_key(order: list[Run] | None, stint: str | None) -> GroupKey:
    if not order:
        return None, None
    run = order[int(stint or 0)]
    return run.execution_id, run.source_instance_id
