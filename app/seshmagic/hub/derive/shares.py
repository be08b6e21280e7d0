"""Stores each copy's division among the heads of runs, and works it out for any one revision."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple
from uuid import UUID

import msgspec
from sqlalchemy import ColumnElement, delete, exists, func, select

from seshmagic.hub.catalog.holdings import Holding, Holdings, in_parts
from seshmagic.hub.catalog.model import FormerVersion, Session, Version
from seshmagic.hub.catalog.revisions import Published
from seshmagic.hub.core.database import Tx, driver_of, is_any
from seshmagic.hub.core.jobs import Kind, enqueue_each
from seshmagic.hub.core.schema import copies, readings, run_sessions, runs, shares, versions
from seshmagic.inventory.shares import Captured, Division, Growth, Period, RunKey, RunSession, Share, divide
from seshmagic.protocol.units import in_ms


class _Captured(NamedTuple):
    """A version that a run captured. One that is gone has no id or stream."""

    until_ms: int
    size_bytes: int
    is_unowned: bool
    id: int | None = None
    stream_id: UUID | None = None

    @property
    def end(self) -> Captured:
        return Captured(self.until_ms, self.size_bytes, self.stream_id)

    def follows(self, other: "_Captured") -> bool:
        if self.id is None or other.id is None:
            return (self.until_ms, self.size_bytes) > (other.until_ms, other.size_bytes)
        return self.size_bytes > other.size_bytes if self.stream_id == other.stream_id else self.id > other.id


class _Member(NamedTuple):
    first_published_at: datetime
    run_key: UUID
    periods: Sequence[Period]
    captured: list[_Captured] | None


class _Copy(NamedTuple):
    key: UUID
    session_key: UUID
    harness: str
    source: str | None
    latest_version: int | None
    last_activity_at: datetime


decode_periods = msgspec.json.Decoder(tuple[Period, ...]).decode
_decode_captured = msgspec.json.Decoder(list[_Captured] | None).decode
_version, _reading = versions.alias(), readings.alias()
_CONTINUES = exists().where(
    _reading.c.version_id == _version.c.id, func.cardinality(_reading.c.earlier_versions) > 0
)
_STREAM_READ = select(_version.c.stream_id).where(~_CONTINUES).correlate_except(_version)


def stream_read(version_id: ColumnElement[int]) -> ColumnElement[UUID]:
    """The stream in which the offsets of a version's reading count.

    Null if it is gone, or if its file continues others: those offsets count from the start of the first.
    """
    return _STREAM_READ.where(_version.c.id == version_id).scalar_subquery()


def _captured(version: Version | FormerVersion) -> _Captured:
    place = (version.id, version.stream_id) if isinstance(version, Version) else ()
    return _Captured(in_ms(version.claimed_until), version.size_bytes, version.source is None, *place)


def captured_in(holding: Holding) -> list[_Captured] | None:
    return list(map(_captured, holding.named)) if holding.is_captured else None


async def _members(tx: Tx, *conditions: ColumnElement[bool]) -> dict[_Copy, list[_Member]]:
    """A source's copy belongs only to that source's runs."""
    is_named = (run_sessions.c.session_key == copies.c.session_key) & (
        run_sessions.c.harness == copies.c.harness
    )
    is_of_source = copies.c.source.is_(None) | (copies.c.source == runs.c.source_instance_id)
    in_runs = run_sessions.join(runs, (runs.c.key == run_sessions.c.run_key) & (runs.c.seen_by != "bound"))
    named = (
        select(*copies.c[_Copy._fields], runs.c.first_published_at)
        .add_columns(*run_sessions.c["run_key", "periods", "captured"])
        .outerjoin_from(copies, in_runs, is_named & is_of_source)
        .where(*conditions)
    )
    found: dict[_Copy, list[_Member]] = {}
    for *copy, first_at, run_key, periods, captured in await tx.execute(named):
        members = found.setdefault(_Copy(*copy), [])
        if run_key:
            members.append(_Member(first_at, run_key, decode_periods(periods), _decode_captured(captured)))
    return found


def _in_order(copy: _Copy, members: Collection[_Member]) -> Iterator[_Member]:
    for member in sorted(members, key=lambda each: each[:2]):
        # An upload that is nobody's must not change what a token that is bound to a source is told.
        if member.captured and copy.source is not None:
            yield member._replace(captured=[each for each in member.captured if not each.is_unowned] or None)
        else:
            yield member


def _divide(copy: _Copy, members: Collection[_Member], latest_id: int | None) -> Division:
    used = []
    for _, run_key, periods, captured in _in_order(copy, members):
        ends = None if captured is None else [each.end for each in captured]
        has_latest = latest_id is not None and any(each.id == latest_id for each in captured or ())
        used.append(RunSession(run_key, periods, ends, has_latest))
    return divide(used, in_ms(copy.last_activity_at))


async def stored_divisions(tx: Tx, session_keys: Collection[UUID]) -> dict[UUID, Division]:
    """By copy."""
    listed = select(shares).where(is_any(shares.c.session_key, session_keys))
    periods: dict[UUID, list[Share]] = defaultdict(list)
    growths: dict[UUID, list[Growth]] = defaultdict(list)
    for row in await tx.execute(listed.order_by(shares.c.start_ms, shares.c.start)):
        if row.stream_id is None:
            periods[row.copy_key].append(Share(row.run_key, row.start_ms, row.end_ms, row.was_active))
        else:
            growths[row.copy_key].append(Growth(row.run_key, row.stream_id, row.start, row.stop))
    return {key: Division(periods[key], growths[key]) for key in {*periods, *growths}}


async def store_shares(tx: Tx, tenant_id: int, session_keys: Collection[UUID]) -> set[RunKey]:
    """Has each session whose division changed added up again, and gives the runs whose parts changed."""
    run_keys: set[RunKey] = set()
    for part in in_parts(session_keys):
        old = await stored_divisions(tx, part)
        rows: list[tuple[Any, ...]] = []
        changed: dict[UUID, UUID] = {}
        for copy, members in (await _members(tx, is_any(copies.c.session_key, part))).items():
            before, after = old.pop(copy.key, Division()), _divide(copy, members, copy.latest_version)
            if differing := before.parts ^ after.parts:
                changed[copy.key] = copy.session_key
                place = tenant_id, copy.key, copy.session_key
                rows += ((*place, *share, None, None, None) for share in after.shares)
                rows += ((*place, run, None, None, None, *growth) for run, *growth in after.growths)
                run_keys.update(each.run for each in differing)
        if outdated := [*changed, *old]:
            await tx.execute(delete(shares).where(is_any(shares.c.copy_key, outdated)))
            await enqueue_each(tx, tenant_id, set(changed.values()), Kind.SUBTOTAL)
        if rows:
            await (await driver_of(tx)).copy_records_to_table(shares.name, records=rows)
    return run_keys


async def divisions_of_revision(
    tx: Tx, published: Published, holdings: Holdings, sessions: Collection[Session]
) -> Mapping[UUID, Division]:
    """By copy, as they would be stored if this were the run's head and its sessions had not grown since."""
    source, found = published.header.run.source_instance_id, {}
    is_ours = copies.c.source.is_(None) | (copies.c.source == source)
    for part in map(set, in_parts(sessions)):
        of_part = is_any(copies.c.session_key, {key for key, _ in part})
        for copy, members in (await _members(tx, of_part, is_ours)).items():
            if (session := Session(copy.session_key, copy.harness)) not in part:
                continue
            held, latest_id = holdings.sessions[session], copy.latest_version
            others = [each for each in members if each.run_key != published.run_key]
            if held.version and held.is_whole:
                ours, latest_id = _captured(held.version), held.version.id
                others = [_until(each, ours) for each in others]
            own = _Member(published.first_published_at, published.run_key, held.periods, captured_in(held))
            found[copy.key] = _divide(copy, [own, *others], latest_id)
    return found


def _until(member: _Member, last: _Captured) -> _Member:
    earlier = member.captured and [each for each in member.captured if not each.follows(last)]
    return member._replace(captured=earlier)
