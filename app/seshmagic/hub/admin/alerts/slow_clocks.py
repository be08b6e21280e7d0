"""Tells live work that a slow clock has dated from a backfill, by the pace at which it arrives.

A backfill can also send a session or run in stages, but far faster than the work went. A machine that was
offline sends late, but what it had sent before was on time.
"""

from datetime import datetime, timedelta
from typing import Any, NamedTuple
from uuid import UUID

from sqlalchemy import (
    ColumnElement,
    DateTime,
    Select,
    Text,
    cast,
    func,
    literal,
    literal_column,
    select,
    union_all,
)
from sqlalchemy.dialects.postgresql import JSONB

from seshmagic.harnesses.formats import SIDE_FILE
from seshmagic.hub.core.database import Tx
from seshmagic.hub.read.view import View, shares

_RECENT = timedelta(days=1)
"""What an agent did longer ago than this is history, whenever it arrives."""
_SHORTEST_WAIT = timedelta(seconds=1)


class Recent(NamedTuple):
    """When the last day began: by the hub's clock, and by that of each copy or run in `slow`."""

    since: datetime
    slow: dict[UUID, datetime]

    def includes(self, key: ColumnElement[Any], at: ColumnElement[Any]) -> ColumnElement[bool]:
        """`key` is that of the copy or run which `at` dates. It may be given as text."""
        if not self.slow:
            return at > self.since
        by_key = literal({str(each): since.isoformat() for each, since in self.slow.items()}, JSONB)
        own = cast(func.jsonb_extract_path_text(by_key, cast(key, Text)), DateTime(timezone=True))
        return at > func.coalesce(own, self.since)


async def find_recent(tx: Tx, view: View, now: datetime) -> Recent:
    since = now - _RECENT
    runs = _watched_runs(view, since).cte()
    of_runs = select(shares.c.copy_key, runs.c.lag).where(shares.c.run_key == runs.c.key)
    found = union_all(_growing_copies(view, since), select(runs), of_runs).subquery().c
    least = func.min(found.lag)
    slow = await tx.execute(select(found.key, least).group_by(found.key).having(least > _RECENT))
    return Recent(since, {key: since - lag for key, lag in slow})


def _kept_pace(waited: ColumnElement[Any], claimed: ColumnElement[Any]) -> ColumnElement[bool]:
    """Half of the claimed time will do, since the first stage may have been delayed."""
    return (waited >= _SHORTEST_WAIT) & (waited + waited >= claimed) & (claimed > timedelta())


def _growing_copies(view: View, since: datetime) -> Select[Any]:
    """Each with the least `lag` of an arrival behind its source's clock, which is no slower than that."""
    late, versions = view.versions.alias().c, view.versions.c
    # Spelled as in the index, which a bound parameter would not match.
    is_late = late.received_at - late.last_activity_at > literal_column("interval '1 day'")

    def step(column: ColumnElement[Any]) -> ColumnElement[Any]:
        return column - func.lag(column).over(partition_by=versions.copy_key, order_by=versions.id)

    each = (
        select(versions.copy_key, (versions.received_at - versions.last_activity_at).label("lag"))
        .add_columns(_kept_pace(step(versions.received_at), step(versions.last_activity_at)).label("is_live"))
        .where(versions.copy_key.in_(select(late.copy_key).where(is_late, late.received_at > since)))
        .where(~versions.source_format.startswith(SIDE_FILE))
        .subquery()
        .c
    )
    least = select(each.copy_key.label("key"), func.min(each.lag).label("lag"))
    return least.group_by(each.copy_key).having(func.bool_or(each.is_live))


def _watched_runs(view: View, since: datetime) -> Select[Any]:
    """Those that the hub saw open, each with the `lag` of its first revision behind its start."""
    runs, revisions = view.runs.c, view.revisions.c
    header = cast(func.convert_from(revisions.header, "UTF8"), JSONB)
    closed = select(func.min(revisions.published_at)).where(
        revisions.run_key == runs.key,
        revisions.published_at.is_not(None),
        header["coverage"].astext != "open",
    )
    watched = func.coalesce(closed.scalar_subquery(), runs.published_at) - runs.first_published_at
    lag, took = runs.first_published_at - runs.started_at, runs.ended_at - runs.started_at
    return (
        select(runs.key, lag.label("lag"))
        .where(runs.published_at > since, lag > _RECENT, _kept_pace(watched, took))
        # This follows from the test above, but spares reading the revisions of a backfill.
        .where(_kept_pace(runs.published_at - runs.first_published_at, took))
    )
