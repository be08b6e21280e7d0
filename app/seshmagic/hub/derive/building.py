"""Builds readings: many at once, in rounds of bounded size. The caller holds `lock_contents`."""

import asyncio
import re
import struct
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any, NamedTuple
from uuid import UUID

from sqlalchemy import ARRAY, LargeBinary, Table, any_, bindparam, delete, func, select
from sqlalchemy.dialects.postgresql import insert

from seshmagic.harnesses.formats import FORMATS, UNKNOWN
from seshmagic.harnesses.model import Counts
from seshmagic.harnesses.reading import is_incremental, read_steps
from seshmagic.harnesses.usage import ALL_OR_NOTHING, SUMMED
from seshmagic.hub.catalog.model import Version
from seshmagic.hub.catalog.streams import Streams
from seshmagic.hub.core.context import Hub
from seshmagic.hub.core.database import Tx, driver_of, is_any
from seshmagic.hub.core.encryption import Key
from seshmagic.hub.core.jobs import Kind, enqueue
from seshmagic.hub.core.keys import session_key
from seshmagic.hub.core.schema import blocks, links, postings, readings, requests, versions
from seshmagic.hub.derive.blocks import INDEX_VERSION, Block, ByteWindow, Derived, Overview, derive_all, pack
from seshmagic.hub.derive.extracting import FactWriter, first_state, open_writer
from seshmagic.hub.derive.facts import FINAL_BLOCK_BYTES, Extraction
from seshmagic.hub.derive.sealing import seal, unseal, word_secret
from seshmagic.hub.derive.texts import Text, read_ranges
from seshmagic.protocol.limits import MIB
from seshmagic.protocol.units import in_ms

_NEW_IDS = select(func.nextval("readings_id_seq")).select_from(func.generate_series(1, bindparam("count")))
_LAST_SHARED_BLOCK = (
    select(*blocks.c["number", "start", "stop", "sealed"], versions.c.length)
    .join_from(blocks, versions, versions.c.id == bindparam("version_id"))
    .where(blocks.c.reading_id == bindparam("base_id"), blocks.c.start <= bindparam("length"))
    .order_by(blocks.c.number.desc())
    .limit(1)
)
_DROP_BLOCKS = select(func.drop_blocks(bindparam("id"), bindparam("first_block")))
_COPY_BLOCKS = [
    insert(table).from_select(
        table.c.keys(),
        select(bindparam("id", type_=table.c.reading_id.type), *list(table.c)[1:]).where(
            table.c.reading_id == bindparam("base_id"), block < bindparam("first_block")
        ),
    )
    for table, block in ((blocks, blocks.c.number), (requests, requests.c.block), (links, links.c.block))
]
_REQUEST_COUNT = select(func.coalesce(func.max(requests.c.number), 0)).where(
    requests.c.reading_id == bindparam("id")
)


class StoredReading(NamedTuple):
    id: int
    version_id: int
    copy_key: UUID
    is_latest: bool
    is_counted: bool
    index_version: int
    earlier_versions: list[int]
    lineage: bytes
    models: list[str]


@dataclass
class Draft:
    """A reading that is being built. `block`, `start` and `state` say where it goes on.

    Readings with one `lineage` agree as far as both go. Only a counted reading posts its words.
    """

    text: Text
    is_counted: bool
    state: bytes
    lineage: bytes
    id: int = 0
    block: int = 0
    start: int = 0
    request_count: int = 0
    models: dict[str, None] = field(default_factory=dict)
    is_new: bool = True
    extraction: Extraction | None = None

    @property
    def version(self) -> Version:
        return self.text.version

    def continues(self, reading: StoredReading) -> bool:
        return reading.lineage == self.lineage and is_incremental(self.version.source_format)


def draft_of(text: Text, *, is_counted: bool) -> Draft:
    version = text.version
    state = first_state(version)
    sources = [
        *(each.stored_hash for each in text.earlier),
        version.stream_id.bytes,
        version.sealed_for.bytes,
    ]
    lineage = sha256(b"".join([*sources, INDEX_VERSION.to_bytes(4), state])).digest()[:16]
    return Draft(text, is_counted, state, lineage)


def request_scope(version: Version) -> bytes:
    """What keeps a request key apart from those of other tenants and harnesses."""
    harness = FORMATS.get(version.source_format, UNKNOWN).harness
    return f"{version.tenant_id}\0{harness}\0".encode()


async def give_ids(tx: Tx, drafts: Sequence[Draft]) -> None:
    if new := [draft for draft in drafts if not draft.id]:
        for draft, reading_id in zip(new, await tx.scalars(_NEW_IDS, {"count": len(new)}), strict=True):
            draft.id = reading_id


async def take_over(streams: Streams, draft: Draft, base: StoredReading) -> None:
    """Keep the blocks of `base` that the draft's version shares: in place, if the draft has its id."""
    tx, own_start, length = streams.tx, draft.text.own_start, draft.version.length
    shared = {"base_id": base.id, "version_id": base.version_id, "length": own_start + length}
    last = (await tx.execute(_LAST_SHARED_BLOCK, shared)).one()
    draft.block, draft.start, draft.is_new = last.number, last.start, False
    draft.state = unseal(streams.key, draft.version.sealed_for, "block", last.sealed)
    # A block that ends with an unfinished line goes past its version's `length`.
    if last.stop <= own_start + min(length, last.length) and last.stop - last.start in FINAL_BLOCK_BYTES:
        [content] = await read_ranges(streams, [(draft.text, last.start, last.stop)])
        _, draft.state = read_steps(draft.state, b"".join(content))
        draft.block, draft.start = last.number + 1, last.stop
    parameters = {"id": draft.id, "base_id": base.id, "first_block": draft.block}
    for statement in [_DROP_BLOCKS] if draft.id == base.id else _COPY_BLOCKS:
        await tx.execute(statement, parameters)
    draft.request_count = (await tx.execute(_REQUEST_COUNT, {"id": draft.id})).scalar_one()
    draft.models = dict.fromkeys(base.models)


_ROUND_BYTES = 8 * MIB
_COPY_HEADER, _COPY_TRAILER = b"PGCOPY\n\xff\r\n\0" + bytes(8), b"\xff\xff"
_COLUMNS = {
    blocks: (
        "reading_id",
        "number",
        "start",
        "stop",
        "first_answer",
        "before",
        "through",
        "sealed",
        "sealed_error",
    ),
    requests: (
        *("reading_id", "number", "block", "key", "model", "first_ts_ms", "last_ts_ms", "usage_error"),
        *("ambiguous_model", "accounting", *SUMMED, *ALL_OR_NOTHING),
        *("start", "price_key", "billed_output", "billed_cache_write", "claimed_ms"),
    ),
    links: ("reading_id", "block", "position", "parent_key", "child_key", "sealed"),
}
_RELEASE = re.compile(r"v?\d+(\.\d+){1,3}([-+][\w.-]{1,24})?", re.ASCII)
"""A harness's version is stored in the clear, so it must not be able to hold text."""
_POSTING = struct.Struct("!h iq ii i")
# New postings wait in a list. A large index needs it long, since a merge rewrites a page for each distinct
# word. But the list's pages stay in the index. So it may have a 32nd of that size, from 2 to 16 MiB.
_LIMIT_PENDING_LIST = """
    SELECT set_config('gin_pending_list_limit', least(greatest(bytes / 1024 / 32, 2048), 16384)::text, true)
    FROM pg_relation_size('postings_by_key') AS bytes
"""

_reading = insert(readings)
_SAVE_READING = _reading.on_conflict_do_update(index_elements=["id"], set_=dict(_reading.excluded.items()))
_NUMBERS = select(requests.c.key, requests.c.number).where(
    requests.c.key == any_(bindparam("keys", type_=ARRAY(LargeBinary))),
    requests.c.reading_id == bindparam("id"),
)


async def finish_readings(hub: Hub, streams: Streams, drafts: Sequence[Draft]) -> None:
    tx, key = streams.tx, streams.key
    if not drafts:
        return
    facts = await open_writer(streams, drafts[0].version.tenant_id)
    for draft in drafts:
        if draft.is_counted:
            draft.extraction = await facts.begin(draft.id, draft.version, draft.start, is_new=draft.is_new)
    waiting = deque((draft, _ROUND_BYTES) for draft in drafts)
    while waiting:
        taken, size_bytes = [], 0
        while waiting and size_bytes < _ROUND_BYTES:
            draft, window_bytes = waiting.popleft()
            stop = draft.text.size_bytes
            if is_incremental(draft.version.source_format):
                stop = min(stop, draft.start + window_bytes)
            taken.append((draft, stop))
            size_bytes += stop - draft.start
        derived = await hub.offload(size_bytes, derive_all, await _windows(streams, taken))
        rows = _Rows(key, facts)
        for (draft, stop), result in zip(taken, derived, strict=True):
            await rows.add(tx, draft, result)
            await asyncio.sleep(0)  # Sealing a whole round would hold up requests for several milliseconds.
            if not result.overview:
                # No block means that one line is longer than the window.
                waiting.appendleft((draft, _ROUND_BYTES if result.blocks else 4 * (stop - draft.start)))
        await rows.write(tx)
    await _drop_if_deleted(tx, drafts)


async def _drop_if_deleted(tx: Tx, drafts: Sequence[Draft]) -> None:
    """A tombstone does not wait for indexing. One that comes after this lock finds the reading.

    One that is under way may be waiting for this transaction, so its version counts as deleted.
    """
    read = is_any(
        versions.c.id, {each for draft in drafts for each in (draft.version.id, *draft.text.earlier_ids)}
    )
    alive = (
        select(versions.c.id).where(read, ~versions.c.deleted).with_for_update(read=True, skip_locked=True)
    )
    alive_ids = set(await tx.scalars(alive))
    for draft in drafts:
        if not alive_ids.issuperset([draft.version.id, *draft.text.earlier_ids]):
            await tx.execute(delete(readings).where(readings.c.id == draft.id))
            # The tombstone may yet roll back.
            await enqueue(tx, draft.version.tenant_id, draft.version.session_key, [Kind.INDEX])


async def _windows(streams: Streams, taken: list[tuple[Draft, int]]) -> list[ByteWindow]:
    contents = await read_ranges(streams, [(draft.text, draft.start, stop) for draft, stop in taken])
    secret = word_secret(streams.key)
    return [
        ByteWindow(
            draft.state,
            draft.start,
            content,
            stop == draft.text.size_bytes,
            request_scope(draft.version),
            in_ms(draft.version.received_at),
            secret if draft.is_counted else None,
            draft.extraction,
        )
        for (draft, stop), content in zip(taken, contents, strict=True)
    ]


class _Rows:
    """What one round writes."""

    def __init__(self, key: Key, facts: FactWriter) -> None:
        self._key, self._facts = key, facts
        self._records: dict[Table, list[tuple[Any, ...]]] = {blocks: [], requests: [], links: []}
        self._postings: list[bytes] = []
        self._readings: list[dict[str, Any]] = []

    async def add(self, tx: Tx, draft: Draft, derived: Derived) -> None:
        """Also moves the draft on."""
        numbers: dict[bytes, int] = {}
        if draft.request_count and (keys := [row[0] for block in derived.blocks for row in block.requests]):
            numbers = dict((await tx.execute(_NUMBERS, {"keys": keys, "id": draft.id})).all())
        for block in derived.blocks:
            self._add_block(draft, block)
            for piece in block.requests:
                if (number := numbers.get(piece[0])) is None:
                    number = numbers[piece[0]] = draft.request_count = draft.request_count + 1
                self._records[requests].append((draft.id, number, draft.block, *piece))
            draft.block, draft.start = draft.block + 1, block.stop
        draft.state = derived.state
        if draft.extraction and derived.extracted:
            draft.extraction = self._facts.add(draft.extraction, derived.extracted)
        draft.models |= dict.fromkeys(derived.models)
        if derived.overview:
            self._add_reading(draft, derived.overview)

    async def write(self, tx: Tx) -> None:
        driver = await driver_of(tx)
        for table, records in self._records.items():
            if records:
                await driver.copy_records_to_table(table.name, records=records, columns=_COLUMNS[table])
        if self._postings:
            await tx.exec_driver_sql(_LIMIT_PENDING_LIST)
            data = memoryview(b"".join([_COPY_HEADER, *self._postings, _COPY_TRAILER]))
            await driver.copy_to_table(postings.name, source=data, format="binary")  # type: ignore[arg-type]
        await self._facts.write()
        if self._readings:
            await tx.execute(_SAVE_READING, self._readings)

    def _add_block(self, draft: Draft, block: Block) -> None:
        key, sealed_for, tenant_id = self._key, draft.version.sealed_for, draft.version.tenant_id
        sealed = seal(key, sealed_for, "block", block.saved)
        error = block.error and seal(key, sealed_for, "error", block.error)
        place = block.start, block.stop, block.first_answer, block.before, block.through
        self._records[blocks].append((draft.id, draft.block, *place, sealed, error))
        for position, link in enumerate(block.links):
            ends = _key_of(tenant_id, link.parent_session_id), _key_of(tenant_id, link.child_session_id)
            sealed = seal(key, sealed_for, "link", pack(link))
            self._records[links].append((draft.id, draft.block, position, *ends, sealed))
        if block.posting:
            self._postings += _POSTING.pack(3, 8, draft.id, 4, draft.block, len(block.posting)), block.posting

    def _add_reading(self, draft: Draft, overview: Overview) -> None:
        version, release = draft.version, _RELEASE.fullmatch(overview.header.agent_version or "")
        self._readings.append(
            {
                "id": draft.id,
                "version_id": version.id,
                "is_latest": draft.is_counted and version.is_latest,
                "is_counted": draft.is_counted,
                "earlier_versions": draft.text.earlier_ids,
                "index_version": INDEX_VERSION,
                "tenant_id": version.tenant_id,
                "copy_key": version.copy_key,
                "session_key": version.session_key,
                "session_id": version.session_id,
                "lineage": draft.lineage,
                "started_at": version.started_at,
                "last_activity_at": version.last_activity_at,
                "models": list(draft.models),
                "request_count": draft.request_count,
                "sealed_overview": seal(self._key, version.sealed_for, "overview", pack(overview)),
                "agent_version": release and release[0],
                "not_understood": _not_understood(version, overview.totals),
                "token_differences": overview.totals.token_differences,
                **self._facts.columns(draft.extraction),
            }
        )


def _not_understood(version: Version, totals: Counts) -> dict[str, int]:
    is_known = version.source_format in FORMATS or version.side_file is not None
    return totals.not_understood if is_known or not totals.records else {"format": totals.records}


def _key_of(tenant_id: int, session_id: str | None) -> UUID | None:
    return None if session_id is None else session_key(tenant_id, session_id)
