"""Charges each request to one reading, and prices it.

A request can lie in several readings: a fork copies its parent's, and two machines may hold one session.
It belongs to the source that delivered it first, and to nobody's batch upload only if no source has it.
Of that source's copies the one with the most output tokens counts, since the others were still streaming,
and among equals the original. So nothing that one source sends changes what another is charged.
"""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from decimal import Decimal
from typing import Any, Final
from uuid import UUID

from msgspec import Struct
from sqlalchemy import (
    ARRAY,
    BigInteger,
    Boolean,
    ColumnElement,
    FromClause,
    Select,
    Uuid,
    bindparam,
    case,
    cast,
    exists,
    func,
    literal,
    null,
    select,
    true,
    union_all,
)
from sqlalchemy.dialects.postgresql import distinct_on

from seshmagic.harnesses.formats import COMMAND
from seshmagic.harnesses.usage import ALL_OR_NOTHING, MAX_COUNT, SUMMED
from seshmagic.hub.catalog.copies import first_sent_until
from seshmagic.hub.catalog.model import Session
from seshmagic.hub.core.database import Tx, fetch, is_any, select_as
from seshmagic.hub.core.schema import deliveries, expired_readings, links, prices, readings, requests
from seshmagic.hub.derive.shares import stream_read
from seshmagic.pricing import Prices, Tokens, rates_of, unpack_key

PROXY: Final = "context-proxy"
COUNTERS = (*SUMMED, *ALL_OR_NOTHING)
"""In the order of the fields of `Usage`."""

QUARTER_MS = 15 * 60 * 1000
"""Every time zone's day begins on a quarter of an hour."""
MOMENT_MS = func.coalesce(requests.c.last_ts_ms, requests.c.first_ts_ms)
CLAIMED_MS = func.coalesce(requests.c.claimed_ms, requests.c.first_ts_ms)
"""When a request began by its source's clock, which decides its run. `MOMENT_MS` decides its day."""

LIVE_READINGS = select(
    *readings.c["id", "version_id", "copy_key", "started_at", "last_activity_at"],
    exists()
    .where(links.c.reading_id == readings.c.id, links.c.child_key == readings.c.session_key)
    .label("has_parent"),
    (readings.c.not_understood == func.jsonb_build_object()).label("is_understood"),
)
READINGS = union_all(
    LIVE_READINGS.add_columns(readings.c.is_counted),
    select(*expired_readings.c[*LIVE_READINGS.selected_columns.keys()], true()),
).subquery()
"""Those of expired versions too."""


class CountedReading(Struct, frozen=True, gc=False):
    """`has_usage` holds even if all of its requests are charged to others."""

    reading_id: int
    has_usage: bool
    version_id: int
    is_understood: bool
    copy_key: UUID
    session_key: UUID
    session_id: str
    harness: str
    source: str | None
    is_batch: bool
    stream_id: UUID | None

    @property
    def session(self) -> Session:
        return Session(self.session_key, self.harness)

    @property
    def is_command(self) -> bool:
        """The log of a run's own command is no agent's session, and makes no model requests."""
        return self.harness == COMMAND.harness


class Spent(Struct, gc=False):
    """The sum of requests that were accounted for in one way, and were all priced or all unpriced.

    A `*_count` after the sums says how many requests reported that figure. Money is in picodollars.
    """

    accounting: Any
    unpriced_model: str | None
    request_count: int
    usage_error_count: int
    ambiguous_model_count: int
    input_tokens: int | None
    output_tokens: int | None
    reasoning_tokens: int | None
    cache_read_tokens: int | None
    cache_write_tokens: int | None
    cache_write_5m_tokens: int | None
    cache_write_1h_tokens: int | None
    provider_total_tokens: int | None
    reported_cost_usd: float | None
    cache_write_5m_tokens_count: int
    cache_write_1h_tokens_count: int
    provider_total_tokens_count: int
    reported_cost_usd_count: int
    cost: Decimal | None
    cache_saved: Decimal | None


class Charge(Spent, gc=False):
    """Requests of one reading. `outranked_by` names the copies of other sources that come before it."""

    reading_id: int
    model: str | None
    label: Any
    quarter_ms: int | None
    outranked_by: list[UUID] | None


def column_in_ms(moment: ColumnElement[Any]) -> ColumnElement[int]:
    """`in_ms`, in SQL."""
    return cast(func.extract("epoch", moment) * 1000, BigInteger)


def bounded_sum(column: ColumnElement[Any]) -> ColumnElement[Any]:
    """In the column's own type. Whatever is past the bound is too large to report, by however much."""
    total, bound = func.sum(column), literal(MAX_COUNT + 1, BigInteger)
    return cast(case((total > bound, bound), else_=total), column.type)


def sums_of(rows: FromClause) -> list[ColumnElement[Any]]:
    """The fields of `Spent`, from rows that have them. Group by the first two."""
    kinds, figures, money = (
        Spent.__struct_fields__[:2],
        Spent.__struct_fields__[2:-2],
        ("cost", "cache_saved"),
    )
    return [
        *rows.c[*kinds],
        *(bounded_sum(rows.c[name]).label(name) for name in figures),
        *(func.sum(rows.c[name]).label(name) for name in money),
    ]


async def find_readings(tx: Tx, copies: FromClause, *conditions: ColumnElement[bool]) -> list[CountedReading]:
    """Originals before the sessions that may have copied them. Conditions name `READINGS` or `copies`."""
    has_usage = exists().where(requests.c.reading_id == READINGS.c.id, requests.c.accounting != PROXY)
    found = (
        select(READINGS.c.id, has_usage, *READINGS.c["version_id", "is_understood", "copy_key"])
        .add_columns(*copies.c["session_key", "session_id", "harness", "source", "is_batch"])
        .add_columns(stream_read(READINGS.c.version_id))
        .where(copies.c.key == READINGS.c.copy_key, *conditions)
        .order_by(READINGS.c.has_parent, copies.c.is_batch, READINGS.c.started_at)
        .order_by(func.least(first_sent_until(READINGS.c.copy_key), READINGS.c.last_activity_at))
        .order_by(*READINGS.c["copy_key", "last_activity_at", "version_id"])
    )
    return await fetch(tx, CountedReading, found)


async def sharing_requests(tx: Tx, reading_ids: Collection[int]) -> list[list[int]]:
    """Each different set of readings that holds a request of these."""
    own = select(requests.c.key).distinct().where(is_any(requests.c.reading_id, reading_ids)).subquery()
    # As a join, this is planned as a scan of every tenant's requests.
    holding = select(func.array_agg(requests.c.reading_id.distinct())).where(requests.c.key == own.c.key)
    return list(await tx.scalars(select(holding.scalar_subquery()).select_from(own).distinct()))


async def overrides_of(tx: Tx, tenant_id: int) -> dict[str, Prices]:
    listed = select_as(Prices, prices).add_columns(prices.c.model).where(prices.c.tenant_id == tenant_id)
    return {model: Prices(*rates) for *rates, model in await tx.execute(listed)}


async def charge_requests(
    tx: Tx,
    tenant_id: int,
    ranked: Sequence[CountedReading],
    label: ColumnElement[Any] | None = None,
    kept: ColumnElement[bool] | None = None,
) -> list[Charge]:
    """Each source's best copy of each request in these readings, in the order that `find_readings` gives.

    `label` and `kept` name `requests`. `kept` judges the best copy, so that no request is split.
    """
    # A token can be bound to a harness as well as to a source.
    senders: dict[tuple[str | None, str], int] = {}
    columns = {
        "ids": [each.reading_id for each in ranked],
        "version_ids": [each.version_id for each in ranked],
        "copy_keys": [each.copy_key for each in ranked],
        "senders": [senders.setdefault((each.source, each.harness), len(senders)) for each in ranked],
        "unowned": [each.source is None for each in ranked],
    }
    statement = _UNLABELLED if label is None and kept is None else _select_charges(label, kept)
    rows = (await tx.execute(statement, columns)).all()
    # The first price of each model and day takes milliseconds, and the very first a second.
    return await asyncio.to_thread(_priced, rows, await overrides_of(tx, tenant_id)) if rows else []


def _select_charges(label: ColumnElement[Any] | None, kept: ColumnElement[bool] | None) -> Select[Any]:
    """The fields of `Charge`, then the price key and the two billed counts that `Usage` lacks."""
    arrays = {"ids": BigInteger, "version_ids": BigInteger, "copy_keys": Uuid, "senders": BigInteger}
    ranks = (
        func.unnest(
            *(bindparam(name, type_=ARRAY(kind)) for name, kind in {**arrays, "unowned": Boolean}.items())
        )
        .table_valued("id", "version_id", "copy_key", "sender", "is_unowned", with_ordinality="rank")
        .render_derived()
    )
    of_sender = requests.c.key, ranks.c.sender
    was_noted = (deliveries.c.copy_key == ranks.c.copy_key) & (deliveries.c.request_key == requests.c.key)
    delivered = func.min(func.coalesce(deliveries.c.version_id, ranks.c.version_id))
    fullest_first = requests.c.accounting.is_(None), requests.c.output_tokens.desc().nulls_last()
    best = (
        select(requests, *ranks.c["copy_key", "is_unowned", "rank"])
        .add_columns(
            delivered.over(partition_by=of_sender).label("delivered"),
            (MOMENT_MS - (MOMENT_MS % QUARTER_MS + QUARTER_MS) % QUARTER_MS).label("quarter_ms"),
            (null() if label is None else label).label("label"),
            (true() if kept is None else kept).label("kept"),
        )
        .join_from(ranks, requests, requests.c.reading_id == ranks.c.id)
        .outerjoin(deliveries, was_noted)
        .ext(distinct_on(*of_sender))
        .order_by(*of_sender, *fullest_first, ranks.c.rank, requests.c.block.desc())
        .subquery()
    )
    earlier = func.array_agg(best.c.copy_key, type_=ARRAY(Uuid)).over(
        partition_by=best.c.key, order_by=list(best.c["is_unowned", "delivered", "rank"]), rows=(None, -1)
    )
    each = select(best, earlier.label("outranked_by")).subquery()
    place = each.c["reading_id", "model", "label", "quarter_ms", "outranked_by", "price_key"]
    return (
        select(each.c.accounting, null(), func.count(), func.count(each.c.usage_error))
        .add_columns(func.count().filter(each.c.ambiguous_model))
        .add_columns(*(bounded_sum(each.c[name]) for name in COUNTERS))
        .add_columns(*(func.count(each.c[name]) for name in ALL_OR_NOTHING), null(), null(), *place)
        .add_columns(bounded_sum(func.coalesce(each.c.billed_output, each.c.output_tokens)))
        .add_columns(bounded_sum(func.coalesce(each.c.billed_cache_write, each.c.cache_write_5m_tokens)))
        .where(each.c.kept)
        .group_by(each.c.accounting, *place)
    )


_UNLABELLED = _select_charges(None, None)


def _priced(rows: Sequence[Sequence[Any]], overrides: Mapping[str, Prices]) -> list[Charge]:
    charges = []
    for *fields, price_key, output, cache_write in rows:
        charges.append(charge := Charge(*fields))
        if charge.accounting in (None, PROXY):
            continue
        # A request that an earlier release read has no key until it is read again.
        key = unpack_key(price_key, charge.model) if price_key else None
        counts = (
            charge.input_tokens,
            output,
            charge.cache_read_tokens,
            cache_write,
            charge.cache_write_1h_tokens,
        )
        tokens = Tokens(*(count or 0 for count in counts))
        if key and max(tokens) <= MAX_COUNT and (rates := rates_of(key, overrides)):
            charge.cost, charge.cache_saved = map(Decimal, rates.cost(tokens))
        else:
            charge.unpriced_model = key.name if key else charge.model or "unknown"
    return charges
