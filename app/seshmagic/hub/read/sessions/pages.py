"""The reads that return a session's text: pages of rows, pages for people, and titles."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any, NamedTuple, TypeVar

from cachetools import TTLCache
from sqlalchemy import ARRAY, Select, Uuid, any_, bindparam, select

from seshmagic.harnesses.formats import TITLE_FILES
from seshmagic.harnesses.model import Request, Rows
from seshmagic.harnesses.views.paging import PAGE_BYTES
from seshmagic.harnesses.views.replies import About, Title
from seshmagic.hub.catalog.lookup import Narrowing
from seshmagic.hub.catalog.model import Address, Version
from seshmagic.hub.core.context import Hub
from seshmagic.hub.core.keys import session_key
from seshmagic.hub.derive.blocks import Overview
from seshmagic.hub.derive.charges import overrides_of
from seshmagic.hub.derive.readings import Reading, open_reading, parse, read_timeline
from seshmagic.hub.derive.rows import Place, RowKind, RowRange, Timeline, page_of, size_of, work_on_rows
from seshmagic.hub.derive.sealing import read_overviews
from seshmagic.hub.read.sessions.queries import EventsQuery, RowsQuery, naming
from seshmagic.hub.read.view import (
    View,
    blocks,
)
from seshmagic.protocol.limits import KIB, MIB

T = TypeVar("T")


class EventWindow(NamedTuple):
    """Events `after + 1` on. It ends early, but is never empty, once it has `most_bytes`."""

    after: int
    limit: int
    most_bytes: int = 8 * MIB
    with_requests: bool = True


def recent_pages(_: Hub) -> TTLCache[object, bytes]:
    """Pages that were served a moment ago, such as one that many people have open."""
    return TTLCache(64 * MIB, ttl=60, getsizeof=lambda page: len(page) + KIB)


_EVENTS, _ERRORS = RowKind.EVENTS, RowKind.ERRORS
_BLOCK_OF_NEXT_EVENT = (
    select(blocks.c.before, blocks.c.through)
    .where(blocks.c.reading_id == bindparam("reading_id"), blocks.c.through[_EVENTS.value] > bindparam("id"))
    .order_by(blocks.c.number)
    .limit(1)
)


async def read_page(view: View, session_id: str, kind: RowKind, query: RowsQuery) -> bytes:
    """An `EventPage`, `ToolCallPage`, `FileEditPage` or `MarkerPage`, as JSON."""
    narrowing, after = query.position()
    version = await view.session(session_id, narrowing)
    await view.log_read(version)
    wanted = _ERRORS if isinstance(query, EventsQuery) and query.errors else kind
    # The version was looked up just now, so a page of a deleted or re-sanitised one cannot be found.
    name = version.id, version.stored_hash, wanted, after, query.limit, query.max_characters
    if page := view.hub.state(recent_pages).get(name):
        return page
    row_range: RowRange | Timeline
    if wanted is _EVENTS and (timeline := await read_timeline(view.hub, version, after, query.limit)):
        passed, row_range, total, is_named_fully = after, timeline, timeline.total, True
    else:
        async with open_reading(view.hub, version) as reading:
            total = wanted.count(reading.overview.totals)
            if wanted is _ERRORS:
                passed, row_range = await _errors_after(reading, after, query.limit)
            else:
                passed, row_range = after, await reading.row_range(wanted, after, query.limit)
        # The name says nothing of the earlier files, which may be deleted too.
        is_named_fully = reading.version.stored_hash == version.stored_hash and not reading.text.earlier
    place = Place(after, query.limit, passed, total)
    encode = partial(page_of, row_range, About(**naming(version)), kind, place, query.max_characters)
    page = await parse(view.hub, row_range.size_bytes, encode)
    if is_named_fully and len(page) <= 2 * PAGE_BYTES:
        view.hub.state(recent_pages)[name] = page
    return page


async def _errors_after(reading: Reading, event_id: int, limit: int) -> tuple[int, RowRange]:
    """The next errors, and how many come before it. They may begin with some already seen."""
    if event_id >= reading.overview.totals.events:
        passed = reading.overview.totals.error_events
        return passed, await reading.row_range(_ERRORS, passed, limit)
    found = await reading.tx.execute(_BLOCK_OF_NEXT_EVENT, {"reading_id": reading.id, "id": event_id})
    before, through = found.one()
    passed, in_block = before[_ERRORS], through[_ERRORS] - before[_ERRORS]
    row_range = await reading.row_range(_ERRORS, passed, in_block + limit)
    if row_range.length == in_block and through[_ERRORS] < reading.overview.totals.error_events:
        # One huge block filled the range, and all of its errors may have been seen.
        following = await reading.row_range(_ERRORS, through[_ERRORS], limit)
        row_range = row_range._replace(
            block_ranges=row_range.block_ranges + following.block_ranges, length=in_block + following.length
        )
    return passed, row_range


async def read_overview(view: View, session_id: str, narrowing: Narrowing) -> tuple[Version, Overview]:
    version = await _to_be_read(view, session_id, narrowing)
    async with open_reading(view.hub, version) as reading:
        overview = reading.overview
    if version.is_latest and any(version.harness == each.harness for each in TITLE_FILES.values()):
        await view.index([version.session_id])
        address = Address(version.source, version.harness, version.session_id)
        titled = await _find_titles(view, [address])
        overview.header.title = titled[address].title if address in titled else overview.header.title
    return version, overview


async def read_rows(
    view: View,
    session_id: str,
    narrowing: Narrowing,
    window: EventWindow,
    work: Callable[[Rows, list[Request]], T],
) -> tuple[T, int]:
    """What `work` makes of the blocks that hold the window, and how many events the version has."""
    version = await _to_be_read(view, session_id, narrowing)
    async with open_reading(view.hub, version) as reading:
        block_ranges = await reading.blocks_of_events(window.after, window.limit, window.most_bytes)
        total = reading.overview.totals.events
        overrides = await overrides_of(reading.tx, view.tenant_id) if window.with_requests else None
    return await parse(
        view.hub, size_of(block_ranges), partial(work_on_rows, block_ranges, overrides, work)
    ), total


async def owner_of(view: View, version: Version) -> str | None:
    async with view.hub.db.read() as tx:
        owner: str | None = await tx.scalar(
            select(view.copies.c.owner).where(view.copies.c.key == version.copy_key)
        )
    return owner


async def _to_be_read(view: View, session_id: str, narrowing: Narrowing) -> Version:
    version = await view.session(session_id, narrowing)
    await view.log_read(version)
    return version


async def titles_of(view: View, listed: Collection[Address]) -> dict[Address, str]:
    """Of those that are indexed and have one."""
    view = view.acting_as("read")
    titled = await _find_titles(view, listed)
    await view.log_listing(*(each.version for each in titled.values()))
    return {address: each.title for address, each in titled.items()}


class _Titled(NamedTuple):
    version: Version
    title: str


async def _find_titles(view: View, listed: Collection[Address]) -> dict[Address, _Titled]:
    keys = [session_key(view.tenant_id, each.session_id) for each in listed]
    async with view.hub.db.snapshot() as tx:
        found = await tx.execute(view.built(_titled), {"keys": keys})
        named = [(Version(*row[:-1]), row[-1]) for row in map(list, found)]
        wanted = {
            reading_id: version
            for version, reading_id in named
            if Address(version.source, version.harness, version.session_id) in listed
        }
        overviews = await read_overviews(tx, await view.hub.keyring.of(tx, view.tenant_id), wanted)
    return {
        Address(version.source, version.harness, version.session_id): _Titled(version, title)
        for reading_id, version in wanted.items()
        if (title := overviews[reading_id].header.title)
    }


def _titled(view: View) -> Select[Any]:
    """The readings that may give a copy its title, the best last."""
    readings, versions = view.readings, view.versions
    is_name = versions.c.source_format.in_(list(TITLE_FILES))
    return (
        select(versions, readings.c.id)
        .join_from(readings, versions, versions.c.id == readings.c.version_id)
        .where(versions.c.session_key == any_(bindparam("keys", type_=ARRAY(Uuid))), readings.c.is_counted)
        .where(readings.c.is_latest | is_name)
        .order_by(versions.c.is_batch.desc(), is_name, versions.c.current_at, versions.c.id)
    )


async def read_title(view: View, session_id: str, narrowing: Narrowing) -> Title:
    version, overview = await read_overview(view, session_id, narrowing)
    return Title(**naming(version), title=overview.header.title)
