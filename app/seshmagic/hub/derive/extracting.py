"""Keeps the facts of each counted reading. The indexer makes them as it reads.

After a new release or pattern, an `EXTRACT` job reads the text for its facts alone. The old ones serve until
it commits.
"""

from typing import Any, NamedTuple
from uuid import UUID

import msgspec
from sqlalchemy import bindparam, delete, exists, func, select, update

from seshmagic.harnesses import reading as reader
from seshmagic.hub.catalog.copies import VERSIONS, is_queued, queue_sessions
from seshmagic.hub.catalog.model import Version, decode_header
from seshmagic.hub.catalog.streams import Streams, open_streams
from seshmagic.hub.core.context import Hub
from seshmagic.hub.core.database import Tx, driver_of, is_any
from seshmagic.hub.core.encryption import Key
from seshmagic.hub.core.jobs import Job, Kind, Periodic, enqueue_each
from seshmagic.hub.core.keys import lock_contents
from seshmagic.hub.core.offload import in_groups
from seshmagic.hub.core.schema import blocks, copies, counted_calls, facts, readings, tenants, versions
from seshmagic.hub.derive.facts import (
    COLUMNS,
    Extracted,
    Extraction,
    Progress,
    Window,
    extract_windows,
)
from seshmagic.hub.derive.risk_rules import RiskRules, risk_rules_of
from seshmagic.hub.derive.sealing import fact_secret, seal
from seshmagic.hub.derive.texts import Text, read_ranges, text_of
from seshmagic.protocol.limits import MIB
from seshmagic.protocol.units import in_ms

_WINDOW_BYTES = 4 * MIB

_PROGRESS = select(readings.c.extracted_by, readings.c.sealed_progress).where(
    readings.c.id == bindparam("id")
)
_LAST_START = select(func.coalesce(func.max(blocks.c.start), 0)).where(blocks.c.reading_id == readings.c.id)
_FINISH = update(readings).where(readings.c.id == bindparam("reading_id"))
_DROP = delete(facts).where(facts.c.reading_id == bindparam("id"), facts.c.number > bindparam("count"))
_DROP = _DROP.add_cte(delete(counted_calls).where(counted_calls.c.reading_id == bindparam("id")).cte())


class FactWriter:
    """The facts that one transaction writes. It must hold the rows of the readings that it changes."""

    def __init__(self, streams: Streams, rules: RiskRules) -> None:
        self._tx, self._key, self.rules = streams.tx, streams.key, rules
        self._rows: list[tuple[Any, ...]] = []

    async def begin(
        self, reading_id: int, version: Version, start: int, *, is_new: bool
    ) -> Extraction | None:
        """To read from `start` on. None if the reading's facts do not end there, and are left to a job."""
        progress = Progress()
        if start:
            extracted_by, sealed = (await self._tx.execute(_PROGRESS, {"id": reading_id})).one()
            if extracted_by == self.rules.extracted_by:
                opened = self._key.open(sealed, b"progress" + version.sealed_for.bytes)
                progress = msgspec.msgpack.decode(opened, type=Progress)
            if progress.start != start:
                await enqueue_each(self._tx, version.tenant_id, [version.session_key], Kind.EXTRACT)
                return None
        if not is_new:
            await self._tx.execute(_DROP, {"id": reading_id, "count": progress.count})
        times_ms = in_ms(version.started_at), in_ms(version.received_at)
        place = version.sealed_for, version.tenant_id, reading_id, version.harness, version.session_id
        return Extraction(fact_secret(self._key), *place, *times_ms, self.rules.patterns, progress)

    def add(self, extraction: Extraction, extracted: Extracted) -> Extraction:
        """Gives the extraction that goes on from there."""
        key, sealed_for = self._key, extraction.sealed_for
        self._rows += ((*row[:-1], seal(key, sealed_for, "fact", row[-1])) for row in extracted.rows)
        return extraction._replace(progress=extracted.progress)

    async def write(self) -> None:
        if rows := self._rows:
            self._rows = []
            await (await driver_of(self._tx)).copy_records_to_table(facts.name, records=rows, columns=COLUMNS)

    def columns(self, finished: Extraction | None) -> dict[str, Any]:
        """Those of `readings`."""
        if finished is None:
            return {"extracted_by": None, "sealed_progress": None}
        progress = msgspec.msgpack.encode(finished.progress)
        sealed = self._key.seal(progress, b"progress" + finished.sealed_for.bytes)
        return {"extracted_by": self.rules.extracted_by, "sealed_progress": sealed}


async def open_writer(streams: Streams, tenant_id: int) -> FactWriter:
    return FactWriter(streams, await risk_rules_of(streams.tx, streams.key, tenant_id))


def first_state(version: Version) -> bytes:
    """The reader's, before the version's first byte."""
    header = decode_header(version.header)
    agent_type = header.metadata and header.metadata.agent_type
    agent_type = agent_type if isinstance(agent_type, str) else None
    return reader.start(version.source_format, version.session_id, header.parent_session_id, agent_type)


async def schedule_extraction(tx: Tx, key: Key, tenant_id: int) -> None:
    """Queue the tenant's sessions whose facts were made by another release, or with other patterns."""
    rules = await risk_rules_of(tx, key, tenant_id)
    is_outdated = exists().where(readings.c.copy_key == copies.c.key, *_outdated(rules))
    # A reading that is built again gets its facts with it.
    is_waiting = is_queued(Kind.EXTRACT) | is_queued(Kind.REREAD)
    await queue_sessions(tx, Kind.EXTRACT, copies.c.tenant_id == tenant_id, is_outdated, ~is_waiting)


async def schedule_extractions(hub: Hub) -> None:
    """It also finds a session that was being indexed, or read again, just as a pattern was added."""
    async with hub.db.read() as tx:
        tenant_ids = list(await tx.scalars(select(tenants.c.id)))
    for tenant_id in tenant_ids:
        async with hub.db.transaction() as tx:
            await schedule_extraction(tx, await hub.keyring.of(tx, tenant_id), tenant_id)


def _outdated(rules: RiskRules) -> tuple[Any, ...]:
    return readings.c.is_counted, readings.c.extracted_by.is_distinct_from(rules.extracted_by)


class _Unread(NamedTuple):
    """What is left of a reading, and the reader's state before that."""

    text: Text
    extraction: Extraction
    state: bytes
    last_start: int
    window_bytes: int

    @property
    def start(self) -> int:
        return self.extraction.progress.start

    @property
    def last_block(self) -> int | None:
        """Where the next window has it. It is read apart, so that progress ends where an append resumes."""
        return self.last_start - self.start if self.last_start - self.start <= self.window_bytes else None

    @property
    def stop(self) -> int:
        return self.start + self.window_bytes if self.last_block is None else self.text.size_bytes


async def _extract(hub: Hub, tx: Tx, tenant_id: int, session_keys: list[UUID]) -> None:
    await lock_contents(tx, session_keys)
    streams = await open_streams(hub, tx, tenant_id)
    writer = await open_writer(streams, tenant_id)
    outdated = (
        VERSIONS.add_columns(readings.c.id, readings.c.earlier_versions, _LAST_START.scalar_subquery())
        .join(readings, readings.c.version_id == versions.c.id)
        .where(is_any(copies.c.session_key, session_keys), *_outdated(writer.rules))
        .order_by(readings.c.id)
        .with_for_update(of=readings)
    )
    unread = []
    for *columns, reading_id, earlier_ids, last_start in (await tx.execute(outdated)).all():
        text = await text_of(tx, Version(*columns), earlier_ids)
        if extraction := await writer.begin(reading_id, text.version, 0, is_new=True):
            unread.append(_Unread(text, extraction, first_state(text.version), last_start, _WINDOW_BYTES))
    if unread:
        await tx.execute(_DROP, [{"id": each.extraction.reading_id, "count": 0} for each in unread])
    while unread:
        groups = in_groups(unread, lambda each: each.stop - each.start, _WINDOW_BYTES)
        unread = [rest for group in groups for rest in await _read(hub, streams, writer, group)]
    await enqueue_each(tx, tenant_id, session_keys, Kind.COUNT_CALLS)


async def _read(hub: Hub, streams: Streams, writer: FactWriter, group: list[_Unread]) -> list[_Unread]:
    """Read a window of each, and give what is left. Short texts thus share a task and its statements."""
    contents = await read_ranges(streams, [(each.text, each.start, each.stop) for each in group])
    windows = [
        Window(each.extraction, each.state, content, each.last_block)
        for each, content in zip(group, contents, strict=True)
    ]
    results = await hub.offload(sum(each.stop - each.start for each in group), extract_windows, windows)
    unread, finished = [], []
    for each, (extracted, state) in zip(group, results, strict=True):
        extraction = writer.add(each.extraction, extracted)
        if each.last_block is None:
            # If one line is longer than the window, the window grows.
            size_bytes = 2 * each.window_bytes if extraction.progress.start == each.start else _WINDOW_BYTES
            unread.append(each._replace(extraction=extraction, state=state, window_bytes=size_bytes))
        else:
            finished.append({"reading_id": extraction.reading_id} | writer.columns(extraction))
    await writer.write()
    if finished:
        await streams.tx.execute(_FINISH, finished)
    return unread


EXTRACT = Job(Kind.EXTRACT, _extract, batch_size=32)
JOBS = (EXTRACT,)
PERIODIC = (Periodic("schedule_extractions", schedule_extractions, every_seconds=3600),)
