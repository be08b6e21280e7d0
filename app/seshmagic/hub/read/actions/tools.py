"""Calls, failures, denials and durations, by tool, MCP server or command."""

from collections import defaultdict
from typing import Any, NamedTuple

from sqlalchemy import (
    ARRAY,
    BigInteger,
    ColumnElement,
    FromClause,
    Select,
    any_,
    bindparam,
    cast,
    func,
    literal,
    literal_column,
    select,
    true,
    union_all,
)
from sqlalchemy.dialects.postgresql import array

from seshmagic.actions.tools import server_of
from seshmagic.filters import ToolQuery
from seshmagic.hub.core.database import PLAN_AFRESH, Tx, fetch
from seshmagic.hub.core.queries import read_cursor, write_cursor
from seshmagic.hub.core.routing import Routes
from seshmagic.hub.derive.call_totals import COUNT_CALLS, added_up
from seshmagic.hub.read.actions.facts import (
    StoredFact,
    chosen_readings,
    counted_facts,
    in_period,
    is_all_of_workflows,
    overlaps,
    refresh,
    select_placed,
)
from seshmagic.hub.read.view import View, call_totals, counted_calls, facts
from seshmagic.protocol.actions import ToolError, ToolReport, ToolTotal
from seshmagic.protocol.hashes import format_hash
from seshmagic.protocol.ids import Count

routes = Routes()

_COMMONEST_ERRORS = 3


class _Group(NamedTuple):
    """Without a `cause`, all the calls of one key. `place` is the reading and number of one of them."""

    key: int | None
    cause: int | None
    place: list[int]
    call_count: int
    error_count: int
    denied_count: int
    timed_count: int
    duration_ms: int | None
    longest_ms: int | None


@routes.get("/v1/tools", "metadata")
async def list_tools(view: View, query: ToolQuery) -> ToolReport:
    """Calls, failures, denials and durations, with the commonest errors for a token that may read text."""
    view = view.acting_as("read") if query.group_by == "command" else view
    quotes_errors = (reader := view.also_as("read")) is not None and reader.reach == view.reach
    return await tool_totals(view, query, quotes_errors=quotes_errors)


async def tool_totals(view: View, query: ToolQuery, *, quotes_errors: bool) -> ToolReport:
    skipped = 0 if query.cursor is None else read_cursor(query.cursor, Count)
    if not (unindexed := await refresh(view, query)):
        await view.catch_up(COUNT_CALLS)
    async with view.hub.db.snapshot() as tx:
        await tx.execute(PLAN_AFRESH)
        key = await view.key(tx)
        groups = await _groups(tx, view, query)
        totals = [group for group in groups if group.cause is None]
        page = totals[skipped : skipped + query.limit]
        errors: dict[int | None, list[_Group]] = defaultdict(list)
        for group in groups if quotes_errors else ():
            errors[group.key] += [group] if group.cause is not None else []
        examples = await _examples(tx, view, [each for group in page for each in (group, *errors[group.key])])

    def example(group: _Group) -> StoredFact:
        return examples[group.place[0], group.place[1]]

    def error_of(group: _Group) -> ToolError:
        fact, payload = example(group), example(group).payload(key)
        place = fact.harness, fact.session_id, fact.source, format_hash(fact.content_hash), payload.event_id
        return ToolError(payload.error or "", group.error_count, *place)

    def total_of(group: _Group) -> ToolTotal:
        payload = example(group).payload(key)
        return ToolTotal(
            key={"tool": payload.tool, "server": server_of(payload.tool), "command": payload.program}[
                query.group_by
            ],
            call_count=group.call_count,
            error_count=group.error_count,
            denied_count=group.denied_count,
            timed_count=group.timed_count,
            total_duration_ms=group.duration_ms,
            mean_duration_ms=group.duration_ms and group.duration_ms // group.timed_count,
            longest_duration_ms=group.longest_ms,
            commonest_errors=list(map(error_of, errors[group.key])) if quotes_errors else None,
        )

    quoted = [each for group in page for each in errors[group.key]] + (
        page if query.group_by == "command" else []
    )
    await view.log_read(*map(example, quoted))
    cursor = write_cursor(skipped + len(page)) if skipped + len(page) < len(totals) else None
    return ToolReport(query.group_by, list(map(total_of, page)), cursor, unindexed)


async def _groups(tx: Tx, view: View, query: ToolQuery) -> list[_Group]:
    """Each key, and its commonest causes of failure. The most calls come first."""
    overlaps = await tx.execute(view.built(_overlaps))
    shared = list({each for own, others in overlaps for each in (own, *others)})
    usable, others = (await tx.execute(view.built(_readings, query), {"shared": shared})).one()
    return await fetch(
        tx,
        _Group,
        view.built(_select_groups, query, bool(others)),
        {"usable": usable or [], "others": others},
    )


def _is_among(column: ColumnElement[Any], parameter: str) -> ColumnElement[bool]:
    return column == any_(bindparam(parameter, type_=ARRAY(BigInteger)))


def _overlaps(view: View) -> Select[Any, Any]:
    return select(counted_calls.c.reading_id, counted_calls.c.overlapping).where(
        counted_calls.c.overlapping != literal_column("'{}'"),
        counted_calls.c.reading_id == view.readings.c.id,
    )


def _readings(view: View, query: ToolQuery) -> Select[Any, Any]:
    """The ids of those whose stored totals hold, and of those whose facts must be read."""
    readings, (first_ms, last_ms) = view.readings, counted_calls.c["first_ms", "last_ms"]
    is_whole = first_ms.is_(None) | (in_period(query, first_ms) & in_period(query, last_ms))
    is_usable = counted_calls.c.reading_id.is_not(None) & is_whole & ~_is_among(readings.c.id, "shared")
    is_usable &= literal(query.execution_id is None)
    if query.workflow_id:
        is_usable &= is_all_of_workflows(view, query.workflow_id)
    return (
        select(
            func.array_agg(readings.c.id).filter(is_usable), func.array_agg(readings.c.id).filter(~is_usable)
        )
        .outerjoin_from(readings, counted_calls, counted_calls.c.reading_id == readings.c.id)
        .where(readings.c.is_counted, *chosen_readings(view, query))
        .where(func.coalesce(overlaps(query, first_ms, last_ms), true()))
    )


def _select_groups(view: View, query: ToolQuery, reads_facts: bool) -> Select[*tuple[Any, ...]]:
    parts = [select(call_totals).where(_is_among(call_totals.c.reading_id, "usable"))]
    if reads_facts:
        others = counted_facts(view, query, of_chosen=_is_among(facts.c.reading_id, "others"))
        parts.append(added_up(others.subquery()))
    rows = union_all(*parts).subquery()
    key = rows.c.tool if query.group_by == "tool" else rows.c.name
    counts = "call_count", "error_count", "denied_count", "timed_count", "duration_ms"

    def figures(of: FromClause, place: Any) -> list[Any]:
        sums = (cast(func.sum(of.c[name]), BigInteger).label(name) for name in counts)
        return [func.max(place).label("place"), *sums, func.max(of.c.longest_ms).label("longest_ms")]

    kept = {"tool": true(), "server": ~rows.c.is_command & key.is_not(None), "command": rows.c.is_command}
    by_cause = (
        select(key.label("key"), rows.c.cause, *figures(rows, array([rows.c.reading_id, rows.c.number])))
        .where(kept[query.group_by])
        .group_by(key, rows.c.cause)
        .cte()
    )
    by_key = select(by_cause.c.key, cast(None, BigInteger), *figures(by_cause, by_cause.c.place))
    rank = func.row_number().over(
        partition_by=by_cause.c.key, order_by=(by_cause.c.call_count.desc(), by_cause.c.cause)
    )
    ranked = select(by_cause, rank.label("rank")).where(by_cause.c.cause.is_not(None)).subquery()
    commonest = select(*ranked.c[_Group._fields]).where(ranked.c.rank <= _COMMONEST_ERRORS)
    both = union_all(commonest, by_key.group_by(by_cause.c.key)).subquery()
    return select(both).order_by(both.c.call_count.desc(), both.c.key, both.c.cause)


async def _examples(tx: Tx, view: View, groups: list[_Group]) -> dict[tuple[int, int], StoredFact]:
    places = {
        "reading_ids": [each.place[0] for each in groups],
        "numbers": [each.place[1] for each in groups],
    }
    return {
        (each.reading_id, each.number): each
        for each in await fetch(tx, StoredFact, view.built(select_placed), places)
    }
