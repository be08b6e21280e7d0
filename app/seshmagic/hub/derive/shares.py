"""Stores each copy's shares among the heads of runs, and works them out for any one revision."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import datetime
from typing import Any, NamedTuple
from uuid import UUID

import msgspec
from sqlalchemy import ColumnElement, bindparam, delete, exists, func, select

from seshmagic.hub.catalog.holdings import Holding, Holdings, in_parts
from seshmagic.hub.catalog.model import FormerVersion, Session, Version
from seshmagic.hub.catalog.revisions import Published
from seshmagic.hub.core.database import Tx, driver_of, is_any
from seshmagic.hub.core.jobs import Kind, enqueue_each
from seshmagic.hub.core.schema import copies, readings, run_sessions, runs, shares, versions
from seshmagic.inventory.shares import ALWAYS, Division, Growth, Period, RunKey, RunSession, Share, divide
from seshmagic.protocol.units import in_ms


class _Captured(NamedTuple):
    """A version that a run captured. One that is gone has no id or stream."""

    until_ms: int
    size_bytes: int
    is_unowned: bool
    id: int | None = None
    stream_id: UUID | None = None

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
_OF_STREAM = select(versions.c.id).where(
    versions.c.copy_key == bindparam("copy_key"),
    versions.c.stream_id == bindparam("stream_id"),
    # The offsets of a file that continues others count from the start of the first.
    ~exists().where(
        readings.c.version_id == versions.c.id, func.cardinality(readings.c.earlier_versions) > 0
    ),
)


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


async def _with_growths(tx: Tx, copy: _Copy, members: Collection[_Member], held: list[Share]) -> Division:
    """Offsets can be compared only if all that several runs captured is of one stream."""
    members = list(_in_order(copy, members))
    streams = {each.stream_id for member in members for each in member.captured or ()}
    # Such a run may have written a part of what another captured.
    is_at_work = any(each.captured is None and each.periods != ALWAYS for each in members)
    if sum(bool(each.captured) for each in members) < 2 or len(streams) > 1 or is_at_work:
        return Division(held)
    growths: dict[int, Growth] = {}
    for _, run_key, periods, captured in members:
        for each in captured or ():
            growths.setdefault(
                each.size_bytes, Growth(each.size_bytes, run_key if periods == ALWAYS else None)
            )
    version_ids = await tx.scalars(_OF_STREAM, {"copy_key": copy.key, "stream_id": streams.pop()})
    return Division(held, sorted(growths.values()), set(version_ids))


def _divide(copy: _Copy, members: Collection[_Member], latest_id: int | None) -> list[Share]:
    used = []
    for _, run_key, periods, captured in _in_order(copy, members):
        ends_ms = None if captured is None else [each.until_ms for each in captured]
        has_latest = latest_id is not None and any(each.id == latest_id for each in captured or ())
        used.append(RunSession(run_key, periods, ends_ms, has_latest))
    return divide(used, in_ms(copy.last_activity_at))


async def _stored_shares(tx: Tx, session_keys: Collection[UUID]) -> dict[UUID, list[Share]]:
    """By copy."""
    listed = select(*shares.c["copy_key", "run_key", *Share._fields[1:]]).order_by(shares.c.start_ms)
    found: dict[UUID, list[Share]] = defaultdict(list)
    for copy_key, *share in await tx.execute(listed.where(is_any(shares.c.session_key, session_keys))):
        found[copy_key].append(Share(*share))
    return found


async def stored_divisions(tx: Tx, session_keys: Collection[UUID]) -> dict[UUID, Division]:
    """By copy."""
    held = await _stored_shares(tx, session_keys)
    named = await _members(tx, is_any(copies.c.key, held)) if held else {}
    return {copy.key: await _with_growths(tx, copy, each, held[copy.key]) for copy, each in named.items()}


async def store_shares(tx: Tx, tenant_id: int, session_keys: Collection[UUID]) -> set[RunKey]:
    """Has each session whose shares changed added up again, and gives the runs that had or have them."""
    run_keys: set[RunKey] = set()
    for part in in_parts(session_keys):
        old = await _stored_shares(tx, part)
        rows: list[tuple[Any, ...]] = []
        changed: dict[UUID, UUID] = {}
        for copy, members in (await _members(tx, is_any(copies.c.session_key, part))).items():
            before, after = old.pop(copy.key, []), _divide(copy, members, copy.latest_version)
            # Growths are not stored, and can change though the times do not.
            if before != after or len(members) > 1:
                changed[copy.key] = copy.session_key
                rows += ((tenant_id, copy.key, copy.session_key, *share) for share in after)
                run_keys.update(share.run for share in set(before) ^ set(after))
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
            members = [own, *others]
            found[copy.key] = await _with_growths(tx, copy, members, _divide(copy, members, latest_id))
    return found


def _until(member: _Member, last: _Captured) -> _Member:
    earlier = member.captured and [each for each in member.captured if not each.follows(last)]
    return member._replace(captured=earlier)
