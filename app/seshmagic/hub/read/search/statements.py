"""What a search may ask for, and its SQL.

A *clause* is a list of keys that one block must have together. It travels as an array literal, since
PostgreSQL has no ragged arrays. The blocks of a rare clause come from the index all at once; for a common
one it is quicker to walk the sessions, newest first, and stop when the page is full.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple
from uuid import UUID

from sqlalchemy import (
    ARRAY,
    BigInteger,
    ColumnElement,
    FromClause,
    Integer,
    Select,
    String,
    any_,
    bindparam,
    cast,
    exists,
    func,
    literal,
    or_,
    select,
    text,
    true,
    tuple_,
)

from seshmagic.filters import SearchQuery
from seshmagic.hub.catalog.copies import stands_for
from seshmagic.hub.core.database import UNKNOWN_LIMIT, Tx, fetch, is_any
from seshmagic.hub.read.filtering import is_in_run, is_labelled, session_conditions
from seshmagic.hub.read.view import View, blocks, postings


class Search(SearchQuery, kw_only=True):
    """`makers` are the copies that made the query's commit or pull request."""

    makers: tuple[UUID, ...] | None = None


def conditions_of(view: View, wanted: Search, copy: FromClause) -> list[ColumnElement[bool]]:
    """On the view's `copies` or `readings`."""
    conditions = session_conditions(view, wanted, copy)
    if wanted.makers is not None:
        conditions.append(is_any(copy.c["copy_key" if "copy_key" in copy.c else "key"], wanted.makers))
    if wanted.execution_id is not None:
        in_run = is_in_run(view, copy, "execution_id", (wanted.execution_id,))
        conditions.append(in_run | is_labelled(view, copy, "tag", f"execution_id:{wanted.execution_id}"))
    return conditions


MOST_RARE_BLOCKS = 500
ELSEWHERE = -1
"""Stands for a block of another reading than the latest."""


def _rows_of(**columns: Any) -> Any:
    """A table made of one array parameter for each column."""
    arrays = (bindparam(name, type_=ARRAY(kind)) for name, kind in columns.items())
    return func.unnest(*arrays).table_valued(*columns, with_ordinality="position").render_derived()


def _blocks_with(reading_id: ColumnElement[Any], clause: ColumnElement[Any]) -> Select[Any]:
    # The function, unlike the operator, keeps the planner from reading a common key's whole posting list.
    has_keys = func.arraycontains(postings.c["keys"], cast(clause, ARRAY(Integer)))
    found = select(postings.c.block).where(postings.c.reading_id == reading_id, has_keys)
    return found.order_by(postings.c.block).correlate_except(postings)


def _other_readings(view: View, latest: FromClause) -> Select[Any]:
    """The ids of the readings that count beside this one."""
    other = view.readings.alias()
    beside = select(other.c.id).where(
        other.c.copy_key == latest.c.copy_key, other.c.is_counted, ~other.c.is_latest
    )
    return beside.correlate_except(other)


def _first_blocks(view: View, latest: FromClause, parameter: str) -> ColumnElement[Any]:
    """For each clause the first block that has it, or `ELSEWHERE`, or null."""
    clauses = _rows_of(**{parameter: String})
    first = _blocks_with(latest.c.id, clauses.c[parameter]).limit(1).scalar_subquery()
    others = _other_readings(view, latest)
    has_clause = _blocks_with(others.selected_columns[0], clauses.c[parameter]).limit(1).scalar_subquery()
    elsewhere = others.with_only_columns(literal(ELSEWHERE)).where(has_clause.is_not(None)).limit(1)
    each = select(func.coalesce(first, elsewhere.scalar_subquery())).select_from(clauses)
    return func.array(each.scalar_subquery(), type_=ARRAY(Integer))


def _has_all(first_blocks: ColumnElement[Any]) -> ColumnElement[bool]:
    return func.array_position(first_blocks, None).is_(None)


_wanted = _rows_of(reading_id=BigInteger, number=Integer)
_block = select(blocks).where(
    blocks.c.reading_id == _wanted.c.reading_id, blocks.c.number == _wanted.c.number
)
_found = _block.with_only_columns(*blocks.c["start", "stop", "sealed"]).limit(1).lateral()
_BLOCKS = select(_found).join_from(_wanted, _found, true()).order_by(_wanted.c.position)

_asked = _rows_of(reading_id=BigInteger, clause=String)
_ALL_BLOCKS = select(
    func.array(_blocks_with(_asked.c.reading_id, _asked.c.clause).scalar_subquery())
).select_from(_asked)


def probe(view: View, *, is_narrowed: bool) -> Select[Any]:
    """For each clause its (reading, block) pairs, or null if it is common; and the unindexed count.

    Unless a filter or the token narrows the search, one plan of `candidates` suits all words. This tells
    PostgreSQL so, since planning would take a third of a quick search.
    """
    clauses = _rows_of(clauses=String)
    places = func.rare_postings(cast(clauses.c.clauses, ARRAY(Integer)), bindparam("most", type_=Integer))
    planning = func.set_config("plan_cache_mode", "auto" if is_narrowed else "force_generic_plan", true())
    unindexed = view.unindexed.scalar_subquery()
    return select(places.label("places"), unindexed.label("unindexed"), planning).select_from(clauses)


def candidates(view: View, wanted: Search, *, among_ids: bool) -> Select[Any]:
    """Latest versions of the copies that pass the filters and have every `common` clause, newest first.

    A batch copy is left out when another, no older, stands for the session.
    """
    readings, twins, versions = view.readings, view.readings.alias(), view.versions
    order = readings.c.last_activity_at, readings.c.id
    before = bindparam("before_at", type_=order[0].type), bindparam("before_id", type_=BigInteger)
    named = view.readings.alias()
    of_ids = select(named.c.copy_key).where(named.c.id == any_(bindparam("ids", type_=ARRAY(BigInteger))))
    in_order = (
        select(*order, *readings.c["version_id", "copy_key", "session_key", "source", "harness", "is_batch"])
        .add_columns(*readings.c["index_version", "earlier_versions"])
        .where(readings.c.is_latest)
        .where(tuple_(*order) < tuple_(*before))
        .where(*conditions_of(view, wanted, readings))
        .where(readings.c.copy_key == any_(func.array(of_ids.scalar_subquery())) if among_ids else true())
        .order_by(order[0].desc(), order[1].desc())
    )
    # A LIMIT or OFFSET keeps each level apart, so that keys are tested once, and only until the page is full.
    listed = in_order.limit(UNKNOWN_LIMIT).subquery("listed")
    twin = exists().where(
        stands_for(twins, listed),
        twins.c.is_latest,
        twins.c.last_activity_at >= listed.c.last_activity_at,
        *conditions_of(view, wanted, twins),
        _has_all(_first_blocks(view, twins, "clauses")),
    )
    tested = (
        select(listed, _first_blocks(view, listed, "common").label("first_blocks"))
        .where(or_(~listed.c.is_batch, ~twin))
        .offset(0)
        .subquery("tested")
    )
    page = select(tested).where(_has_all(tested.c.first_blocks)).limit(bindparam("limit")).subquery("page")
    return (
        select(versions, *page.c["id", "index_version", "earlier_versions", "first_blocks"])
        .add_columns(func.array(_other_readings(view, page).order_by(text("1 DESC")).scalar_subquery()))
        .join_from(versions, page, page.c.version_id == versions.c.id)
        .order_by(page.c.last_activity_at.desc(), page.c.id.desc())
    )


def versions_read(view: View) -> Select[Any]:
    """For each reading of `ids`, the first columns of a row of `candidates`."""
    readings, versions = view.readings, view.versions
    return (
        select(versions, *readings.c["id", "index_version", "earlier_versions"])
        .join_from(readings, versions, versions.c.id == readings.c.version_id)
        .where(readings.c.id == any_(bindparam("ids", type_=ARRAY(BigInteger))))
    )


class Place(NamedTuple):
    reading_id: int
    block: int


class FoundBlock(NamedTuple):
    start: int
    stop: int
    sealed: bytes


async def fetch_blocks(tx: Tx, places: Sequence[Place]) -> list[FoundBlock]:
    reading_ids, numbers = zip(*places, strict=True)
    return await fetch(tx, FoundBlock, _BLOCKS, {"reading_id": reading_ids, "number": numbers})


async def blocks_having(tx: Tx, asked: Sequence[tuple[int, str]]) -> Sequence[list[int]]:
    """For each (reading, clause)."""
    reading_ids, clauses = zip(*asked, strict=True)
    return (await tx.scalars(_ALL_BLOCKS, {"reading_id": reading_ids, "clause": clauses})).all()
