"""What given readings spent, with each request counted once among them."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from sqlalchemy import ColumnElement, select

from seshmagic.harnesses.model import Usage
from seshmagic.harnesses.usage import ALL_OR_NOTHING, SUMMED, add_up
from seshmagic.hub.catalog.model import Session
from seshmagic.hub.core.database import Tx, is_any
from seshmagic.hub.derive.charges import (
    PROXY,
    READINGS,
    Charge,
    CountedReading,
    Spent,
    charge_requests,
    find_readings,
    sharing_requests,
)
from seshmagic.hub.read.view import View
from seshmagic.inventory.spending import Total
from seshmagic.pricing import dollars


async def ranked_readings(tx: Tx, view: View, *conditions: ColumnElement[bool]) -> list[CountedReading]:
    """Originals before the sessions that may have copied them. Conditions name `view.readings`."""
    ids = await tx.scalars(select(view.readings.c.id).where(*conditions))
    return await find_readings(tx, view.copies, is_any(READINGS.c.id, ids))


async def with_rivals(tx: Tx, view: View, own: Collection[CountedReading]) -> list[CountedReading]:
    """These readings, ranked among the visible ones of other sessions that share a request with them."""
    ids, sessions = {each.reading_id for each in own}, {each.session for each in own}
    sharing = is_any(READINGS.c.id, ids.union(*await sharing_requests(tx, ids)))
    found = await find_readings(
        tx, view.charged_copies, sharing, READINGS.c.is_counted | is_any(READINGS.c.id, ids)
    )
    return [each for each in found if each.reading_id in ids or each.session not in sessions]


async def charges_of(
    tx: Tx,
    view: View,
    ranked: Sequence[CountedReading],
    label: ColumnElement[Any] | None = None,
    kept: ColumnElement[bool] | None = None,
) -> list[Charge]:
    """`label` and `kept` name `requests`. `kept` judges the copy that counts, so that no request is split."""
    charges = await charge_requests(tx, view.tenant_id, ranked, label, kept)
    return [charge for charge in charges if not charge.outranked_by]


def total_of(spent: Collection[Spent], readings: Collection[CountedReading] = ()) -> Total:
    """`readings` say which sessions to count."""
    usage, diagnostics = add_up(_usage_of(each) for each in spent if each.accounting)
    counted = [each for each in spent if each.accounting not in (None, PROXY)]
    if usage:
        if priced := [each for each in counted if each.unpriced_model is None]:
            usage.estimated_cost_usd = dollars(sum(int(each.cost or 0) for each in priced))
            usage.cache_saved_usd = dollars(sum(int(each.cache_saved or 0) for each in priced))
        unpriced = [each for each in counted if each.unpriced_model is not None]
        usage.unpriced_request_count = sum(each.request_count for each in unpriced)
        usage.unpriced_models = tuple(sorted({each.unpriced_model or "" for each in unpriced}))
    for each in spent:
        diagnostics.update(_diagnostics_of(each))
    by_session: dict[Session, list[CountedReading]] = defaultdict(list)
    for reading in readings:
        if not reading.is_command:
            by_session[reading.session].append(reading)
    return Total(
        usage=usage,
        request_count=sum(each.request_count for each in counted),
        total_request_count=sum(each.request_count for each in spent),
        session_count=len(by_session),
        sessions_without_usage=sum(not any(one.has_usage for one in held) for held in by_session.values()),
        sessions_not_understood=len({each.session for each in readings if not each.is_understood}),
        diagnostics=sorted(diagnostics),
    )


def _usage_of(spent: Spent) -> Usage:
    whole = (
        getattr(spent, name) if getattr(spent, f"{name}_count") == spent.request_count else None
        for name in ALL_OR_NOTHING
    )
    counts: list[Any] = [*(getattr(spent, name) for name in SUMMED), *whole]
    return Usage(spent.accounting, *counts)


def _diagnostics_of(spent: Spent) -> list[str]:
    notes = [
        note
        for name, note in ALL_OR_NOTHING.items()
        if note and 0 < getattr(spent, f"{name}_count") < spent.request_count
    ]
    notes += ["unnormalizable-usage"] if spent.usage_error_count else []
    return notes + (["ambiguous-model"] if spent.ambiguous_model_count else [])
