"""Keeps a reading of all of each session's text, and makes one of any other version on demand.

What an earlier release derived goes on serving until a `REREAD` job replaces it. No read waits for those.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from datetime import timedelta
from functools import partial
from itertools import pairwise
from uuid import UUID

from sqlalchemy import ARRAY, Uuid, any_, bindparam, delete, exists, select, text, update

from seshmagic.harnesses.formats import FORMATS, UNKNOWN
from seshmagic.hub.catalog.copies import IS_LIVE, OF_COPY, VERSIONS, is_queued, queue_sessions
from seshmagic.hub.catalog.model import Version
from seshmagic.hub.catalog.streams import Streams, open_streams
from seshmagic.hub.core.context import Hub
from seshmagic.hub.core.database import Tx, fetch, is_any, select_as
from seshmagic.hub.core.jobs import Job, Kind, Periodic, enqueue_each
from seshmagic.hub.core.keys import lock_contents
from seshmagic.hub.core.schema import copies, jobs, readings, versions
from seshmagic.hub.derive.blocks import INDEX_VERSION
from seshmagic.hub.derive.building import Draft, StoredReading, draft_of, finish_readings, give_ids, take_over
from seshmagic.hub.derive.texts import (
    IS_DISTINCT,
    Text,
    adds_nothing,
    distinct_versions,
    join_files,
    note_covered,
)
from seshmagic.protocol.limits import MIB

_PINNED_READINGS = 8
"""How many readings that do not count a copy keeps, for reads that name an older version."""
_SESSIONS_PER_BATCH = 48
_SESSIONS_PER_REREAD = 8
"""Few, because an erasure waits for the batch that has its session."""
_GROWING_INTERVAL, _LONG_INTERVAL = timedelta(seconds=5), timedelta(seconds=30)
"""Adding a session up rewrites all its totals, so a growing one is done only this often, or for a read."""
_LONG_SESSION_REQUESTS = 2000
_OLDER_BYTES_PER_BATCH = 64 * MIB
"""Versions other than the latest that go past this are left to a `REREAD` job."""

_keys = bindparam("session_keys", type_=ARRAY(Uuid))
_HELD = (
    select_as(StoredReading, readings)
    .join_from(copies, readings, readings.c.copy_key == copies.c.key)
    .where(copies.c.session_key == any_(_keys))
    .order_by(readings.c.id)
    # A tombstone must not drop a reading whose blocks are being taken over.
    .with_for_update(of=readings)
)
_PENDING = (
    select(jobs.c.subject)
    .distinct()
    .where(jobs.c.tenant_id == bindparam("tenant"), jobs.c.kind == Kind.INDEX.value)
    .where(jobs.c.subject == any_(_keys))
)


async def freshen(hub: Hub, tenant_id: int, session_keys: Collection[UUID]) -> None:
    """Call before reading these sessions' counted readings, to see every upload that was acknowledged."""
    async with hub.db.read() as tx:
        pending = (
            await tx.scalars(_PENDING, {"tenant": tenant_id, "session_keys": list(session_keys)})
        ).all()
    for low in range(0, len(pending), _SESSIONS_PER_BATCH):
        async with hub.db.transaction() as tx:
            await _index(hub, tx, tenant_id, pending[low : low + _SESSIONS_PER_BATCH])


async def index_version(hub: Hub, version: Version) -> None:
    """Give this version a reading by this release, unless it has been deleted."""
    async with hub.db.transaction() as tx:
        await _index_version(hub, tx, version)


async def index_missing(hub: Hub, tx: Tx, wanted: Collection[Version]) -> None:
    """Give a reading to each of these versions that has none, unless it has been deleted."""
    has_reading = is_any(readings.c.version_id, (version.id for version in wanted))
    read = set(await tx.scalars(select(readings.c.version_id).where(has_reading)))
    if missing := [version for version in wanted if version.id not in read]:
        await lock_contents(tx, {version.session_key for version in missing})
        for version in missing:
            await _index_version(hub, tx, version)


async def _index_version(hub: Hub, tx: Tx, version: Version) -> None:
    distinct = await _index(hub, tx, version.tenant_id, [version.session_key], reread=True)
    held = await fetch(tx, StoredReading, _HELD, {"session_keys": [version.session_key]})
    held = [reading for reading in held if reading.copy_key == version.copy_key]
    own = [reading for reading in held if reading.version_id == version.id]
    live = await fetch(tx, Version, VERSIONS.where(versions.c.id == version.id))
    if not live or (own and own[0].index_version == INDEX_VERSION):
        return
    streams = await open_streams(hub, tx, version.tenant_id)
    [wanted] = await join_files(streams, live, distinct.get(version.copy_key, []))
    draft = draft_of(wanted, is_counted=any(reading.is_counted for reading in own))
    await _drop(tx, own)
    await give_ids(tx, [draft])
    if not own and (bases := [reading for reading in held if draft.continues(reading)]):
        await take_over(streams, draft, max(bases, key=lambda reading: reading.is_counted))
    await finish_readings(hub, streams, [draft])
    await _drop(tx, [reading for reading in held if not reading.is_counted][: 1 - _PINNED_READINGS])


async def schedule_rebuilds(hub: Hub) -> None:
    """Queue every session that this release has not read in full."""
    is_read = exists().where(
        readings.c.copy_key == versions.c.copy_key,
        (readings.c.version_id == versions.c.id) | (versions.c.id == any_(readings.c.earlier_versions)),
        readings.c.is_counted,
        readings.c.index_version >= INDEX_VERSION,
    )
    lacks_reading = exists().where(OF_COPY, ~versions.c.deleted, IS_DISTINCT, ~is_read)
    async with hub.db.transaction() as tx:
        await queue_sessions(tx, Kind.REREAD, IS_LIVE, lacks_reading, ~is_queued(Kind.REREAD))


async def _index(
    hub: Hub, tx: Tx, tenant_id: int, session_keys: Sequence[UUID], *, reread: bool = False
) -> dict[UUID, list[Version]]:
    """Gives the distinct versions of each copy."""
    await lock_contents(tx, session_keys)
    streams = await open_streams(hub, tx, tenant_id)
    distinct = await distinct_versions(streams, session_keys)
    held = defaultdict(list)
    for reading in await fetch(tx, StoredReading, _HELD, {"session_keys": list(session_keys)}):
        held[reading.copy_key].append(reading)
    batch = _Batch(streams, reread=reread)
    for copy_key in {**distinct, **held}:
        await batch.plan(distinct.get(copy_key, []), held[copy_key])
    await batch.run(hub)
    for every in set(map(batch.intervals.get, session_keys)):
        alike = [key for key in session_keys if batch.intervals.get(key) == every]
        for kind in Kind.SUBTOTAL, Kind.COUNT_CALLS:
            await enqueue_each(tx, tenant_id, alike, kind, every=every)
    if batch.postponed:
        await enqueue_each(tx, tenant_id, batch.postponed, Kind.REREAD)
    return distinct


class _Batch:
    """What one transaction changes in the readings of some copies."""

    def __init__(self, streams: Streams, *, reread: bool) -> None:
        self._streams, self._reread = streams, reread
        self._kept: list[tuple[Version, StoredReading]] = []
        self._drafts: list[Draft] = []
        self._stale: list[StoredReading] = []
        self._older_bytes = 0
        self.postponed: set[UUID] = set()
        self.intervals: dict[UUID, timedelta] = {}

    async def plan(self, distinct: list[Version], held: list[StoredReading]) -> None:
        """For one copy."""
        texts = await join_files(self._streams, distinct, distinct)
        joined = {version.id for each in texts for version in each.earlier}
        wanted = {
            each.version.id: each
            for each in reversed(texts)
            if each.version.is_latest or each.version.id not in joined
        }
        own = {reading.version_id: reading for reading in held}
        spare = [reading for reading in held if reading.is_counted and reading.version_id not in wanted]
        for each in wanted.values():
            version, reading = each.version, own.get(each.version.id)
            is_usable = reading and reading.is_counted and reading.earlier_versions == each.earlier_ids
            if reading and is_usable and (reading.index_version == INDEX_VERSION or not self._reread):
                self._kept.append((version, reading))
            elif version.is_latest or self._older_bytes < _OLDER_BYTES_PER_BATCH:
                self._older_bytes += 0 if version.is_latest else each.size_bytes
                self._stale += [reading] if reading else []
                await self._begin(each, spare)
            else:
                self.postponed.add(version.session_key)
                self._kept += [(version, reading)] if reading and reading.is_counted else []
        self._stale += spare
        self._stale += [each for each in held if not each.is_counted and each.index_version != INDEX_VERSION]

    async def _begin(self, wanted: Text, spare: list[StoredReading]) -> None:
        """A log that has grown takes over its reading, in place."""
        self._drafts.append(draft := draft_of(wanted, is_counted=True))
        if base := next(filter(draft.continues, spare), None):
            spare.remove(base)
            draft.id = base.id
            await take_over(self._streams, draft, base)
            is_long = draft.request_count > _LONG_SESSION_REQUESTS
            self.intervals[wanted.version.session_key] = _LONG_INTERVAL if is_long else _GROWING_INTERVAL

    async def run(self, hub: Hub) -> None:
        tx = self._streams.tx
        await _drop(tx, self._stale)
        if flipped := [
            reading.id for version, reading in self._kept if version.is_latest != reading.is_latest
        ]:
            flip = update(readings).where(is_any(readings.c.id, flipped))
            await tx.execute(flip.values(is_latest=~readings.c.is_latest))
        await give_ids(tx, self._drafts)
        await finish_readings(hub, self._streams, self._drafts)
        await self._drop_repeats(hub, {*flipped, *(draft.id for draft in self._drafts)})

    async def _drop_repeats(self, hub: Hub, changed: set[int]) -> None:
        """Where a harness writes its whole file again at each turn, the next version usually holds it all."""
        tx = self._streams.tx
        reading_ids = {version.id: reading.id for version, reading in self._kept}
        reading_ids |= {draft.version.id: draft.id for draft in self._drafts}
        read = [*(version for version, _ in self._kept), *(draft.version for draft in self._drafts)]
        covered = {
            older.id: newer.id
            for older, newer in _rewrites(read)
            if reading_ids[older.id] in changed
            and await adds_nothing(hub, self._streams, older, newer, reading_ids)
        }
        if covered:
            await note_covered(tx, covered)
            await tx.execute(delete(readings).where(is_any(readings.c.version_id, covered)))


def _rewrites(read: list[Version]) -> Iterator[tuple[Version, Version]]:
    """Each version of a file that its harness may rewrite, with the next."""
    histories = defaultdict(list)
    for version in sorted(read, key=lambda each: (each.current_at, each.id)):
        if not FORMATS.get(version.source_format, UNKNOWN).append_only:
            histories[version.copy_key, version.source_format].append(version)
    for history in histories.values():
        yield from pairwise(history)


async def _drop(tx: Tx, stale: Sequence[StoredReading]) -> None:
    if stale:
        await tx.execute(delete(readings).where(is_any(readings.c.id, (reading.id for reading in stale))))


async def _merge_postings(hub: Hub) -> None:
    """New postings wait in a list, which makes them cheap to add, and which every search must read.

    During a backlog it may fill up, since fewer merges cost less.
    """
    waiting = jobs.c.kind.in_([Kind.INDEX.value, Kind.REREAD.value]), jobs.c.attempts == 0
    backlog = select(jobs.c.id).where(*waiting).offset(_SESSIONS_PER_BATCH).exists()
    async with hub.db.read() as tx:
        await tx.execute(select(text("gin_clean_pending_list('postings_by_key')")).where(~backlog))


PERIODIC = (Periodic("merge_postings", _merge_postings, every_seconds=2),)
INDEX = Job(Kind.INDEX, _index, batch_size=_SESSIONS_PER_BATCH)
REREAD = Job(Kind.REREAD, partial(_index, reread=True), batch_size=_SESSIONS_PER_REREAD)
JOBS = (INDEX, REREAD)
