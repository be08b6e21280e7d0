"""Pages of events, tool calls, file edits and markers: the reads that return transcript text."""

from bisect import bisect_right
from functools import partial
from operator import attrgetter

from sqlalchemy import bindparam, select

from seshmagic.harnesses.views.paging import PAGE_BYTES, encode_page
from seshmagic.harnesses.views.replies import About
from seshmagic.hub.access.caller import Caller
from seshmagic.hub.context import Hub
from seshmagic.hub.indexing.model import RowKind
from seshmagic.hub.indexing.passages import Passage
from seshmagic.hub.indexing.reads import Reading, open_reading, parse
from seshmagic.hub.indexing.tables import blocks
from seshmagic.hub.indexing.timeline import Timeline, read_timeline
from seshmagic.hub.sessions.queries import EventsQuery, RowsQuery
from seshmagic.hub.sessions.subject import find_subject

_EVENTS, _ERRORS = RowKind.EVENTS, RowKind.ERRORS
_BLOCK_OF_NEXT_EVENT = (
    select(blocks.c.before, blocks.c.through)
    .where(blocks.c.reading_id == bindparam("reading_id"), blocks.c.through[_EVENTS.value] > bindparam("id"))
    .order_by(blocks.c.number)
    .limit(1)
)


async def read_page(hub: Hub, caller: Caller, session_id: str, kind: RowKind, query: RowsQuery) -> bytes:
    """An `EventPage`, `ToolCallPage`, `FileEditPage` or `MarkerPage`, as JSON."""
    narrowing, after = query.position()
    subject = await find_subject(hub, caller, session_id, narrowing)
    version = subject.version
    await hub.read_log.record(caller, version)
    wanted = _ERRORS if isinstance(query, EventsQuery) and query.errors else kind
    # The version was looked up just now, so a page of a deleted or re-sanitised one cannot be found.
    name = version.id, version.stored_hash, wanted, after, query.limit, query.max_characters
    if page := hub.row_pages.get(name):
        return page
    passage: Passage | Timeline
    if wanted is _EVENTS and (timeline := await read_timeline(hub, version, after, query.limit)):
        passed, passage, total, unchanged = after, timeline, timeline.total, True
    else:
        async with open_reading(hub, version) as reading:
            total = wanted.count(reading.overview.totals)
            if wanted is _ERRORS:
                passed, passage = await _errors_after(reading, after, query.limit)
            else:
                passed, passage = after, await reading.passage(wanted, after, query.limit)
        unchanged = reading.version.stored_hash == version.stored_hash
    encode = partial(_encode, passage, subject.about(), kind, query, after, passed, total)
    page = await parse(hub, passage.size_bytes, encode)
    if unchanged and len(page) <= 2 * PAGE_BYTES:
        hub.row_pages[name] = page
    return page


async def _errors_after(reading: Reading, event_id: int, limit: int) -> tuple[int, Passage]:
    """A passage with the next errors, and how many come before it. It may begin with some already seen."""
    if event_id >= reading.overview.totals.events:
        passed = reading.overview.totals.error_events
        return passed, await reading.passage(_ERRORS, passed, limit)
    found = await reading.tx.execute(
        _BLOCK_OF_NEXT_EVENT, {"reading_id": reading.version.reading_id, "id": event_id}
    )
    before, through = found.one()
    passed, in_block = before[_ERRORS], through[_ERRORS] - before[_ERRORS]
    passage = await reading.passage(_ERRORS, passed, in_block + limit)
    if passage.length == in_block and through[_ERRORS] < reading.overview.totals.error_events:
        # One huge block filled the passage, and all of its errors may have been seen.
        following = await reading.passage(_ERRORS, through[_ERRORS], limit)
        passage = passage._replace(
            sections=passage.sections + following.sections, length=in_block + following.length
        )
    return passed, passage


def _encode(
    passage: Passage | Timeline,
    about: About,
    kind: RowKind,
    query: RowsQuery,
    after: int,
    passed: int,
    total: int,
) -> bytes:
    rows = passage.rows()
    seen = bisect_right(rows, after, key=attrgetter("id"))
    unseen = rows[seen : seen + query.limit]
    return encode_page(
        about,
        kind.name.lower(),
        unseen,
        passed=passed + seen,
        total=total,
        max_characters=query.max_characters,
    )
