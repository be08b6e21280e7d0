"""The commonest read, a run of events in an indexed log, in one statement and with no other row built."""

from typing import Any, NamedTuple

from sqlalchemy import Row, bindparam, case, func, select, true

from seshmagic.harnesses.model import Event
from seshmagic.harnesses.reading import is_incremental, read_events
from seshmagic.hub.bucket.objects import fetch_objects
from seshmagic.hub.context import Hub
from seshmagic.hub.indexing.model import INDEX_VERSION, RowKind
from seshmagic.hub.indexing.reads import LAST_NUMBER
from seshmagic.hub.indexing.sealing import unseal
from seshmagic.hub.indexing.tables import blocks, readings
from seshmagic.hub.transcripts.chunking import CHUNK_BYTES
from seshmagic.hub.transcripts.contents import range_of
from seshmagic.hub.transcripts.excerpts import Content
from seshmagic.hub.transcripts.streams import open_excerpt
from seshmagic.hub.transcripts.tables import chunks, versions
from seshmagic.protocol.limits import MIB

_MOST_BYTES = 4 * MIB

_through = blocks.c.through[RowKind.EVENTS.value]
_of_reading = select().select_from(blocks).where(blocks.c.reading_id == readings.c.id).limit(1)
_total = _of_reading.add_columns(_through.label("total")).order_by(blocks.c.number.desc()).lateral()
_first = (
    _of_reading.add_columns(blocks.c.number, blocks.c.start, blocks.c.sealed)
    .where(_through > bindparam("after"))
    .order_by(blocks.c.number)
    .lateral()
)
_last = (
    _of_reading.add_columns(blocks.c.stop)
    .where(blocks.c.number >= _first.c.number, _through >= func.least(bindparam("last"), _total.c.total))
    .order_by(blocks.c.number)
    .lateral()
)
_chunks = (
    select(chunks)
    .where(chunks.c.stream_id == versions.c.stream_id, chunks.c.stop > _first.c.start)
    .where(chunks.c.start > _first.c.start - CHUNK_BYTES)
    .where(chunks.c.start < func.least(_last.c.stop, versions.c.length))
    .order_by(chunks.c.start)
    .lateral()
)
# A row for each chunk. The reader's state comes with the first alone, since appends can make many.
_EVENTS = (
    select(
        _total.c.total,
        _first.c.start.label("low"),
        _last.c.stop.label("high"),
        case((func.coalesce(_chunks.c.start, 0) <= _first.c.start, _first.c.sealed)).label("state"),
        *_chunks.c["stream_id", "start", "stop", "sealed", "object"],
    )
    .join_from(versions, readings, readings.c.version_id == versions.c.id)
    .join(_total, true())
    .join(_first, true())
    .join(_last, _last.c.stop - _first.c.start <= _MOST_BYTES)
    .outerjoin(_chunks, true())
    .where(versions.c.id == bindparam("version_id"), ~versions.c.deleted)
    .where(versions.c.stored_hash == bindparam("stored_hash"), readings.c.index_version == INDEX_VERSION)
    .order_by(_chunks.c.start)
)


class Timeline(NamedTuple):
    """Stands in for a `Passage` of events. The version has `total` of them."""

    state: bytes
    content: Content
    wanted: range
    size_bytes: int
    total: int

    def rows(self) -> list[Event]:
        return read_events(self.state, self.content, self.wanted)


async def read_timeline(hub: Hub, version: Row[Any], after: int, limit: int) -> Timeline | None:
    """None where it takes a `Reading`: an unindexed or changed version, no log, huge lines, or the end."""
    key = hub.keyring.held(version.tenant_id)
    if key is None or not is_incremental(version.source_format) or after + limit > LAST_NUMBER:
        return None
    parameters = {"version_id": version.id, "stored_hash": version.stored_hash}
    found = await hub.db.single.execute(_EVENTS, parameters | {"after": after, "last": after + limit})
    if not found:
        return None
    span, stored = found[0], [row for row in found if row.stream_id]
    bounds = min(span.low, version.length), min(span.high, version.length)
    excerpt = open_excerpt(key, stored, await fetch_objects(hub.bucket, stored), *bounds)
    return Timeline(
        unseal(key, version.copy_key, "block", span.state),
        range_of(key, version, excerpt, span.low, span.high),
        range(after + 1, after + limit + 1),
        span.high - span.low,
        span.total,
    )
