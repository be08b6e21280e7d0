"""Sums the subtotals of the readings that are the only ones of their session and of their requests."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from sqlalchemy import ARRAY, BigInteger, ColumnElement, exists, func, literal, null, or_, select, true

from seshmagic.harnesses.usage import ALL_OR_NOTHING, SUMMED
from seshmagic.hub.access.caller import Caller
from seshmagic.hub.db.database import Tx, is_any
from seshmagic.hub.indexing.tables import readings
from seshmagic.hub.runs.tables import runs
from seshmagic.hub.transcripts.tables import copies
from seshmagic.hub.usage.charges import COPIED_READINGS, Cell, bounded_sum, cell_of
from seshmagic.hub.usage.selection import NAMES_READING, RUN_SESSIONS, GroupKey, UsageFilter, in_ms
from seshmagic.hub.usage.subtotals import IS_CURRENT, QUARTER_MS, overlapping
from seshmagic.hub.usage.tables import subtotalled, subtotals
from seshmagic.inventory.spending import Grouping


class Pool(NamedTuple):
    """Readings, each a session of its own, and what they spent in one group. No cell means no request."""

    key: GroupKey
    has_usage: bool
    reading_ids: Sequence[int]
    cell: Cell | None


async def unpooled(tx: Tx, caller: Caller, wanted: UsageFilter) -> set[int]:
    """The readings whose subtotals will not do: outdated, overlapping, or cut by the period or by runs."""
    is_outdated = subtotalled.c.reading_id.is_(None)
    reasons = [is_outdated, func.cardinality(subtotalled.c.overlapping) > 0]
    bounds_ms = [in_ms(bound) for bound in (wanted.since, wanted.until) if bound]
    if cut := [bound - bound % QUARTER_MS for bound in bounds_ms if bound % QUARTER_MS]:
        reasons.append(
            exists().where(subtotals.c.reading_id == readings.c.id, is_any(subtotals.c.quarter_ms, cut))
        )
    irregular = (
        select(readings.c.id, subtotalled.c.overlapping)
        .outerjoin(subtotalled, IS_CURRENT)
        .where(readings.c.tenant_id == caller.tenant_id, readings.c.is_latest, or_(*reasons))
    )
    overlaps = dict((await tx.execute(irregular)).all())
    if outdated := [reading_id for reading_id, others in overlaps.items() if others is None]:
        overlaps |= await overlapping(tx, outdated)
    found = set(overlaps).union(*filter(None, overlaps.values()))
    if wanted.group_by == "run":
        named = select(readings.c.id).select_from(COPIED_READINGS.join(RUN_SESSIONS, NAMES_READING))
        repeatedly = named.where(wanted.readings(caller)).group_by(readings.c.id).having(func.count() > 1)
        found.update(await tx.scalars(repeatedly))
    return found


async def pools_of(
    tx: Tx, caller: Caller, wanted: UsageFilter, groupings: Sequence[Grouping], without: Collection[int]
) -> dict[Grouping, list[Pool]]:
    rows = _rows(caller, wanted, groupings, without).subquery()
    names = rows.c[*groupings]
    shared = rows.c["run_source", "has_usage", "is_idle", "accounting"]
    summed = select(
        func.grouping(*names),
        func.coalesce(*names, None),
        func.array_agg(rows.c.id),
        *shared,
        func.sum(rows.c.request_count),
        func.bool_or(rows.c.has_usage_error),
        func.bool_or(rows.c.ambiguous_model),
        *(bounded_sum(rows.c[name]) for name in (*SUMMED, *ALL_OR_NOTHING)),
        *(func.sum(rows.c[f"{name}_count"]) for name in ALL_OR_NOTHING),
    ).group_by(*shared, func.grouping_sets(*names))
    pools: dict[Grouping, list[Pool]] = {grouping: [] for grouping in groupings}
    for mask, name, ids, source, has_usage, is_idle, *figures in await tx.execute(summed):
        # The mask has a bit for each grouping, which is clear for the row's own.
        grouping = groupings[f"{mask:0{len(groupings)}b}".index("0")]
        cell = None if is_idle else cell_of(0, name, *figures)
        pools[grouping].append(Pool((name, source), has_usage, ids, cell))
    return pools


def _rows(
    caller: Caller, wanted: UsageFilter, groupings: Sequence[Grouping], without: Collection[int]
) -> Any:
    """The subtotals that count, and an empty row for a session that was active without any."""
    quarter_ms = subtotals.c.quarter_ms
    counts = or_(
        wanted.in_period(quarter_ms) & quarter_ms.is_not(None), quarter_ms.is_(None) & wanted.was_active()
    )
    of_model = true() if wanted.model is None else subtotals.c.model == wanted.model
    joined = COPIED_READINGS.join(subtotalled, subtotalled.c.reading_id == readings.c.id).outerjoin(
        subtotals, (subtotals.c.reading_id == readings.c.id) & counts & of_model
    )
    by_run = "run" in groupings
    names: dict[Grouping, ColumnElement[Any]] = {
        "day": wanted.day_of(quarter_ms),
        "model": subtotals.c.model,
        "source": copies.c.source,
        "repo": copies.c.repo,
        "harness": copies.c.harness,
        "run": runs.c.execution_id,
    }
    is_idle = subtotals.c.reading_id.is_(None)
    return (
        select(
            readings.c.id,
            subtotalled.c.has_usage,
            is_idle.label("is_idle"),
            (runs.c.source_instance_id if by_run else null()).label("run_source"),
            *(names[grouping].label(grouping) for grouping in groupings),
            *(column for column in subtotals.c if column is not subtotals.c.model),
        )
        .select_from(joined.outerjoin(RUN_SESSIONS, NAMES_READING) if by_run else joined)
        .where(wanted.readings(caller), ~is_idle | wanted.was_active() if wanted.model is None else ~is_idle)
        .where(readings.c.id.not_in(select(func.unnest(literal(list(without), ARRAY(BigInteger))))))
    )
