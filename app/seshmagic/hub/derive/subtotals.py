"""Adds up each session's requests in the background, so that a fleet's totals need not read them all.

A session's charges depend on its rivals: the other sessions that hold one of its requests. So its job adds up
its rivals again too, both those that it has now and those that it had.
"""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from hashlib import sha256
from typing import Any
from uuid import UUID

import msgspec
from sqlalchemy import (
    ARRAY,
    JSON,
    BigInteger,
    ColumnElement,
    FromClause,
    Grouping,
    String,
    Table,
    Text,
    cast,
    column,
    delete,
    exists,
    func,
    literal,
    literal_column,
    select,
)
from sqlalchemy.dialects.postgresql import JSONB, array, insert

from seshmagic.hub.core.context import Hub
from seshmagic.hub.core.database import PLAN_AFRESH, Tx, is_any
from seshmagic.hub.core.jobs import Job, Kind, Periodic
from seshmagic.hub.core.keys import lock, scoped_key
from seshmagic.hub.core.schema import (
    charges,
    copies,
    copy_totals,
    deliveries,
    jobs,
    requests,
    versions,
)
from seshmagic.hub.derive.charges import (
    CLAIMED_MS,
    READINGS,
    Charge,
    CountedReading,
    charge_requests,
    find_readings,
    sharing_requests,
    sums_of,
)
from seshmagic.hub.derive.shares import stored_divisions
from seshmagic.inventory.shares import EARLIEST_MS, LATEST_MS, Division
from seshmagic.pricing import PRICE_LIST

_HAS_RIVALS = copy_totals.c.rivals != literal_column("'{}'")
"""The condition of the index on `rivals`."""
_UNBOUNDED = {EARLIEST_MS, LATEST_MS + 1}


async def lock_totals(tx: Tx, tenant_id: int) -> None:
    """Otherwise two rivals could each be added up without the other, or at a price that has just changed."""
    await lock(tx, scoped_key(tenant_id, "totals"))


async def _add_up(_: Hub, tx: Tx, tenant_id: int, session_keys: list[UUID]) -> None:
    await lock_totals(tx, tenant_id)
    await tx.execute(PLAN_AFRESH)
    noted = select(copy_totals.c.session_key).where(_HAS_RIVALS, copy_totals.c.rivals.overlap(session_keys))
    rivals = await _find_rivals(tx, session_keys)
    others = {*await tx.scalars(noted)}.union(*rivals.values()).difference(session_keys)
    rivals |= await _find_rivals(tx, others) if others else {}
    ranked = await _readings_of(tx, set(rivals).union(*rivals.values()))
    own = [each for each in ranked if each.session_key in rivals]
    divisions = await stored_divisions(tx, rivals)
    await tx.execute(delete(copy_totals).where(is_any(copy_totals.c.session_key, rivals)))
    described = rows_as(copy_totals, _describe_copies(tenant_id, own, rivals, divisions))
    await tx.execute(insert(copy_totals).from_select(copy_totals.c.keys(), select(described)))
    rows = await _charge_rows(tx, tenant_id, ranked, own, divisions)
    place = rows.c["tenant_id", "copy_key", "session", "run_key", "outranked_by", "quarter_ms", "model"]
    summed = select(*place, *sums_of(rows)).group_by(*place, rows.c.accounting, rows.c.unpriced_model)
    await tx.execute(insert(charges).from_select(summed.selected_columns.keys(), summed))


async def charge_again(
    tx: Tx, tenant_id: int, copy_keys: Collection[UUID], kept: ColumnElement[bool]
) -> FromClause:
    """These copies' rows of `charges`, as they would be with only the requests that are `kept`."""
    noted = select(*copy_totals.c["session_key", "rivals"]).where(is_any(copy_totals.c.copy_key, copy_keys))
    ranked = await _readings_of(
        tx, {key for own, rivals in await tx.execute(noted) for key in (own, *rivals)}
    )
    own = [each for each in ranked if each.copy_key in copy_keys]
    divisions = await stored_divisions(tx, {each.session_key for each in own})
    return await _charge_rows(tx, tenant_id, ranked, own, divisions, kept)


def rows_as(table: Table, rows: list[dict[str, Any]]) -> FromClause:
    """Rows from Python as a relation with the columns of a table. Other keys are ignored."""
    encoded = cast(literal(msgspec.json.encode(rows).decode(), Text), JSON)
    populated = func.json_populate_recordset(literal_column(f"NULL::{table.name}"), encoded)
    return populated.table_valued(*(column(each.name, each.type) for each in table.c))


async def _readings_of(tx: Tx, session_keys: Collection[UUID]) -> list[CountedReading]:
    return await find_readings(tx, copies, READINGS.c.is_counted, is_any(copies.c.session_key, session_keys))


async def _find_rivals(tx: Tx, session_keys: Collection[UUID]) -> dict[UUID, set[UUID]]:
    """Also notes when each source delivered the requests that several have."""
    rivals: dict[UUID, set[UUID]] = {key: set() for key in session_keys}
    own = await _readings_of(tx, session_keys)
    sharing = [ids for ids in await sharing_requests(tx, [each.reading_id for each in own]) if len(ids) > 1]
    if not sharing:
        return rivals
    found = await find_readings(
        tx, copies, READINGS.c.is_counted, is_any(READINGS.c.id, set().union(*sharing))
    )
    by_id = {each.reading_id: each for each in found}
    contested: set[int] = set()
    for ids in sharing:
        holding = [by_id[each] for each in ids if each in by_id]
        sessions = {each.session_key for each in holding}
        for key in sessions.intersection(rivals):
            rivals[key] |= sessions - {key}
        if len({each.source for each in holding} - {None}) > 1:
            contested.update(each.reading_id for each in holding)
    if contested:
        await _note_deliveries(tx, contested)
    return rivals


async def _note_deliveries(tx: Tx, reading_ids: Collection[int]) -> None:
    """Noted once, since the version that first held a request may expire or give way to a newer one."""
    read, earlier = versions.alias(), versions.alias()
    first_holding = select(func.min(earlier.c.id)).where(
        earlier.c.stream_id == read.c.stream_id,
        earlier.c.copy_key == read.c.copy_key,
        earlier.c.size_bytes > requests.c.start,
    )
    delivered = func.least(first_holding.scalar_subquery(), READINGS.c.version_id)
    is_noted = exists().where(
        deliveries.c.copy_key == READINGS.c.copy_key, deliveries.c.request_key == requests.c.key
    )
    new = (
        select(READINGS.c.copy_key, requests.c.key, func.min(delivered), func.min(CLAIMED_MS))
        .join_from(READINGS, requests, requests.c.reading_id == READINGS.c.id)
        .outerjoin(read, read.c.id == READINGS.c.version_id)
        .where(is_any(READINGS.c.id, reading_ids), ~is_noted)
        .group_by(READINGS.c.copy_key, requests.c.key)
    )
    await tx.execute(insert(deliveries).from_select(deliveries.c.keys(), new))


async def charge_runs(
    tx: Tx,
    tenant_id: int,
    ranked: Sequence[CountedReading],
    own: Collection[CountedReading],
    divisions: Mapping[UUID, Division],
    kept: ColumnElement[bool] | None = None,
) -> list[Charge]:
    """The charges of the `own` among the `ranked`. Each one's `label` is the key of its run, or None."""
    of_reading = {
        each.reading_id: divisions.get(each.copy_key, Division()).of_stream(each.stream_id) for each in own
    }
    starts_ms, offsets = {}, {}
    for reading_id, (shares, growths) in of_reading.items():
        bounds_ms = {ms for each in shares for ms in (each.start_ms, each.end_ms + 1)}
        starts_ms[reading_id] = sorted(bounds_ms - _UNBOUNDED)
        offsets[reading_id] = sorted({offset for each in growths for offset in (each.start, each.stop)})
    places = array(
        [_round_down(func.coalesce(CLAIMED_MS, 0), starts_ms), _round_down(requests.c.start, offsets)]
    )
    is_divided = any(starts_ms.values()) or any(offsets.values())
    found = await charge_requests(tx, tenant_id, ranked, places if is_divided else None, kept)
    found = [each for each in found if each.reading_id in of_reading]
    for charge in found:
        charge.label = of_reading[charge.reading_id].run_of(*charge.label or (None, None))
    return found


def _round_down(value: ColumnElement[int], bounds: Mapping[int, list[int]]) -> ColumnElement[int]:
    """To a bound of the request's reading, so that the requests between two bounds add up to one row."""
    arrays = {
        str(key): f"{{{EARLIEST_MS},{','.join(map(str, each))}}}" for key, each in bounds.items() if each
    }
    of_request = cast(literal(arrays, JSONB)[cast(requests.c.reading_id, String)].astext, ARRAY(BigInteger))
    return Grouping(of_request)[func.width_bucket(value, of_request)]


async def _charge_rows(
    tx: Tx,
    tenant_id: int,
    ranked: Sequence[CountedReading],
    own: Sequence[CountedReading],
    divisions: Mapping[UUID, Division],
    kept: ColumnElement[bool] | None = None,
) -> FromClause:
    places = {
        each.reading_id: {"tenant_id": tenant_id, "copy_key": each.copy_key, "session": _session_number(each)}
        for each in own
    }
    rows = [
        msgspec.structs.asdict(charge) | places[charge.reading_id] | {"run_key": charge.label}
        for charge in await charge_runs(tx, tenant_id, ranked, own, divisions, kept)
    ]
    return rows_as(charges, rows)


def _describe_copies(
    tenant_id: int,
    own: Sequence[CountedReading],
    rivals: Mapping[UUID, set[UUID]],
    divisions: Mapping[UUID, Division],
) -> list[dict[str, Any]]:
    by_copy: dict[UUID, list[CountedReading]] = defaultdict(list)
    for reading in own:
        by_copy[reading.copy_key].append(reading)
    sent_directly = {(each.session, each.source) for each in own if not each.is_batch}
    owned = {each.session for each in own if each.source is not None}

    def is_listed(copy: CountedReading) -> bool:
        if copy.is_command:
            return False
        if copy.source is None:
            return copy.session not in owned
        return not copy.is_batch or (copy.session, copy.source) not in sent_directly

    active_in = {
        key: list({each.run: None for each in divisions.get(key, Division()).shares if each.was_active})
        for key in by_copy
    }
    return [
        {
            "copy_key": key,
            "tenant_id": tenant_id,
            "session_key": held[0].session_key,
            "session": _session_number(held[0]),
            "run_key": next(iter(active_in[key]), None),
            "later_run_keys": active_in[key][1:] or None,
            "is_listed": is_listed(held[0]),
            "lacks_usage": not any(each.has_usage for each in held),
            "is_understood": all(each.is_understood for each in held),
            "rivals": rivals[held[0].session_key],
            "price_list": PRICE_LIST,
        }
        for key, held in by_copy.items()
    ]


def _session_number(reading: CountedReading) -> int:
    """Totals count distinct sessions, which is several times faster with integers."""
    return int.from_bytes(
        sha256(reading.session_key.bytes + reading.harness.encode()).digest()[:8], signed=True
    )


async def _apply_price_list(hub: Hub) -> None:
    """Queue every session that was priced from another release's list."""
    is_queued = exists().where(
        jobs.c.kind == Kind.SUBTOTAL.value, jobs.c.subject == copy_totals.c.session_key
    )
    outdated = select(copy_totals.c.tenant_id, literal(Kind.SUBTOTAL.value), copy_totals.c.session_key).where(
        copy_totals.c.price_list != PRICE_LIST, ~is_queued
    )
    async with hub.db.transaction() as tx:
        await tx.execute(insert(jobs).from_select(["tenant_id", "kind", "subject"], outdated.distinct()))


SUBTOTAL = Job(Kind.SUBTOTAL, _add_up, batch_size=100)
JOBS = (SUBTOTAL,)
PERIODIC = (Periodic("price_list", _apply_price_list, every_seconds=86400),)
