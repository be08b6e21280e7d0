"""Charges each request to one session, and adds the charges up.

A request can lie in several readings: a fork copies its parent's, and two machines may hold one session.
The copy with the most output tokens counts, since the others were still streaming. Among equals the
request goes to the first of the `Holder`s given.
"""

from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from typing import Any, Final, NamedTuple
from uuid import UUID

from sqlalchemy import (
    ARRAY,
    BigInteger,
    ColumnElement,
    Subquery,
    case,
    cast,
    exists,
    func,
    literal,
    null,
    select,
)
from sqlalchemy.dialects.postgresql import distinct_on

from seshmagic.harnesses.model import Usage
from seshmagic.harnesses.usage import ALL_OR_NOTHING, MAX_COUNT, SUMMED, add_up
from seshmagic.hub.db.database import Tx
from seshmagic.hub.indexing.tables import links, readings, requests
from seshmagic.hub.transcripts.tables import copies
from seshmagic.inventory.spending import Total

PROXY: Final = "context-proxy"
USAGE_COLUMNS = requests.c[*SUMMED, *ALL_OR_NOTHING]
"""In the order of the fields of `Usage`."""

MOMENT_MS = func.coalesce(requests.c.last_ts_ms, requests.c.first_ts_ms)
FULLEST_FIRST = requests.c.accounting.is_(None), requests.c.output_tokens.desc().nulls_last()
COPIED_READINGS = readings.join(copies, copies.c.key == readings.c.copy_key)
HAS_USAGE = exists().where(requests.c.reading_id == readings.c.id, requests.c.accounting != PROXY)

_BOUND = literal(MAX_COUNT + 1, BigInteger)
_has_parent = exists().where(links.c.reading_id == readings.c.id, links.c.child_key == readings.c.session_key)
_HOLDERS = (
    select(
        *readings.c["id", "session_key", "session_id", "started_at", "last_activity_at"],
        *copies.c["harness", "source", "repo"],
        HAS_USAGE,
    )
    .select_from(COPIED_READINGS)
    .order_by(
        _has_parent,
        copies.c.source.is_(None),
        readings.c.started_at,
        readings.c.last_activity_at,
        readings.c.copy_key,
    )
)


class Holder(NamedTuple):
    """One reading. `has_usage` holds even if all of its requests are charged to others."""

    reading_id: int
    session_key: UUID
    session_id: str
    started_at: datetime
    last_activity_at: datetime
    harness: str
    source: str | None
    repo: str | None
    has_usage: bool

    @property
    def session(self) -> tuple[UUID, str]:
        return self.session_key, self.harness


class Cell(NamedTuple):
    """Requests charged to one reading that share a label and a way of accounting."""

    reading_id: int
    label: str | None
    usage: Usage | None
    requests: int
    diagnostics: set[str]


async def holders(tx: Tx, *conditions: ColumnElement[bool]) -> list[Holder]:
    """Originals before the sessions that may have copied them. Conditions name `readings` or `copies`."""
    return [Holder._make(row) for row in await tx.execute(_HOLDERS.where(*conditions))]


async def cells_of(
    tx: Tx,
    ranked: Sequence[Holder],
    label: ColumnElement[Any] | None = None,
    *,
    considered: Iterable[ColumnElement[bool]] = (),
    kept: ColumnElement[bool] | None = None,
) -> list[Cell]:
    """`considered` narrows the copies that compete. `kept` judges the winner, so no request is split."""
    ids = literal([holder.reading_id for holder in ranked], ARRAY(BigInteger))
    ranks = func.unnest(ids).table_valued("id", with_ordinality="rank").render_derived()
    won = (
        select(
            *requests.c["reading_id", "accounting", "usage_error", "ambiguous_model"],
            *USAGE_COLUMNS,
            (null() if label is None else label).label("label"),
            (literal(True) if kept is None else kept).label("kept"),
        )
        .join_from(ranks, requests, requests.c.reading_id == ranks.c.id)
        .where(*considered)
        .ext(distinct_on(requests.c.key))
        .order_by(
            requests.c.key,
            *FULLEST_FIRST,
            ranks.c.rank,
            requests.c.block.desc(),
        )
        .subquery()
    )
    cell = won.c["reading_id", "label", "accounting"]
    summed = select(*cell, *figures_of(won)).where(won.c.kept).group_by(*cell)
    return [cell_of(*row) for row in await tx.execute(summed)]


def figures_of(won: Subquery) -> list[ColumnElement[Any]]:
    """Aggregates of requests, as `cell_of` takes them."""
    return [
        func.count(),
        func.count(won.c.usage_error) > 0,
        func.bool_or(won.c.ambiguous_model),
        *(bounded_sum(won.c[column.name]) for column in USAGE_COLUMNS),
        *(func.count(won.c[name]) for name in ALL_OR_NOTHING),
    ]


def bounded_sum(column: ColumnElement[Any]) -> ColumnElement[Any]:
    """In the column's own type. Whatever is past the bound is too large to report, by however much."""
    total = func.sum(column)
    return cast(case((total > _BOUND, _BOUND), else_=total), column.type)


def total_of(cells: Collection[Cell], sessions: Collection[Holder]) -> Total:
    usage, diagnostics = add_up(cell.usage for cell in cells)
    held = {holder.session for holder in sessions}
    return Total(
        usage=usage,
        request_count=sum(cell.requests for cell in cells if cell.usage and cell.usage.accounting != PROXY),
        total_request_count=sum(cell.requests for cell in cells),
        session_count=len(held),
        sessions_without_usage=len(held - {holder.session for holder in sessions if holder.has_usage}),
        diagnostics=sorted(diagnostics.union(*(cell.diagnostics for cell in cells))),
    )


def cell_of(
    reading_id: int,
    label: str | None,
    accounting: Any,
    count: int,
    faulty: bool,
    ambiguous: bool,
    *figures: Any,
) -> Cell:
    notes = {
        note for note, holds in (("unnormalizable-usage", faulty), ("ambiguous-model", ambiguous)) if holds
    }
    if accounting is None:
        return Cell(reading_id, label, None, count, notes)
    sums: list[Any] = list(figures[: len(USAGE_COLUMNS)])
    reported = zip(ALL_OR_NOTHING.values(), figures[len(USAGE_COLUMNS) :], strict=True)
    for index, (note, reporters) in enumerate(reported, len(SUMMED)):
        if 0 < reporters < count:
            sums[index] = None
            notes.update(filter(None, [note]))
    return Cell(reading_id, label, Usage(accounting, *sums), count, notes)
