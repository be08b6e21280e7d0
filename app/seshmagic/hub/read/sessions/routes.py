"""The routes inside a session, with its capabilities and its model requests."""

import asyncio
from typing import Literal

from msgspec.structs import asdict
from sqlalchemy import ARRAY, BigInteger, Select, any_, bindparam, func, select

from seshmagic.harnesses.capabilities import Capabilities, diagnose, format_capabilities, harness_capabilities
from seshmagic.harnesses.model import Usage
from seshmagic.harnesses.usage import NOT_REPRESENTABLE
from seshmagic.harnesses.views import lineage, replies
from seshmagic.harnesses.views.paging import encode_page
from seshmagic.harnesses.views.replies import About, Hydration, RequestRow, SessionCapabilities, SessionUsage
from seshmagic.hub.catalog.lookup import Narrowing
from seshmagic.hub.catalog.model import Version
from seshmagic.hub.core.database import is_any
from seshmagic.hub.core.routing import Routes
from seshmagic.hub.derive.blocks import INDEX_VERSION
from seshmagic.hub.derive.charges import COUNTERS, PROXY, overrides_of
from seshmagic.hub.derive.readings import open_reading
from seshmagic.hub.derive.rows import RowKind
from seshmagic.hub.read.sessions.family import direct_links, read_family, relationships, session_tree
from seshmagic.hub.read.sessions.pages import read_page, read_title
from seshmagic.hub.read.sessions.queries import (
    EventsQuery,
    HydrateQuery,
    PageQuery,
    RowsQuery,
    TreeQuery,
    UsageQuery,
    naming,
)
from seshmagic.hub.read.usage.charges import charges_of, ranked_readings, total_of
from seshmagic.hub.read.view import (
    View,
    requests,
)
from seshmagic.pricing import estimate
from seshmagic.protocol.ids import Id
from seshmagic.serving.replies import Reply

routes = Routes()


async def _assess(view: View, version: Version) -> SessionCapabilities:
    source_format = version.source_format
    async with open_reading(view.hub, version) as reading:
        overview = reading.overview
    return SessionCapabilities(
        **asdict(format_capabilities(source_format, overview.totals)) | naming(version),
        evidence=overview.totals,
        diagnostics=diagnose(source_format, overview.totals, overview.broken_lines),
    )


async def _work_needed(view: View, version: Version) -> Literal["hydrated", "updated", "unchanged"]:
    readings = view.readings
    of_session = select(*readings.c["version_id", "index_version"]).where(
        readings.c.copy_key == version.copy_key
    )
    async with view.hub.db.read() as tx:
        held = (await tx.execute(of_session)).all()
    return "unchanged" if (version.id, INDEX_VERSION) in held else "updated" if held else "hydrated"


def _counted_with(view: View) -> Select[int]:
    """The readings that count in the copies of the readings `ids`."""
    named, counted = view.readings, view.readings.alias()
    return select(counted.c.id).where(
        named.c.id == any_(bindparam("ids", type_=ARRAY(BigInteger))),
        counted.c.copy_key == named.c.copy_key,
        counted.c.is_counted,
    )


_LAST_PROXY = (
    select(*requests.c[*COUNTERS])
    .where(requests.c.reading_id == bindparam("reading_id"), requests.c.accounting == PROXY)
    .order_by(requests.c.number.desc(), requests.c.block.desc())
    .limit(1)
)
_TIMES = select(
    func.min(func.least(requests.c.first_ts_ms, requests.c.last_ts_ms)),
    func.max(func.greatest(requests.c.first_ts_ms, requests.c.last_ts_ms)),
)


SESSION = "/v1/sessions/{session_id}"


@routes.get(SESSION + "/events", "read", gives=replies.EventPage)
async def list_events(view: View, session_id: Id, query: EventsQuery) -> Reply:
    """The timeline: prompts, replies, tool calls and their results, in file order."""
    return Reply(await read_page(view, session_id, RowKind.EVENTS, query))


@routes.get(SESSION + "/tools", "read", gives=replies.ToolCallPage)
async def list_tool_calls(view: View, session_id: Id, query: RowsQuery) -> Reply:
    """Tool calls with their arguments and outcome."""
    return Reply(await read_page(view, session_id, RowKind.TOOL_CALLS, query))


@routes.get(SESSION + "/edits", "read", gives=replies.FileEditPage)
async def list_file_edits(view: View, session_id: Id, query: RowsQuery) -> Reply:
    """File edits with their patches, one row a file."""
    return Reply(await read_page(view, session_id, RowKind.FILE_EDITS, query))


@routes.get(SESSION + "/markers", "read", gives=replies.MarkerPage)
async def list_markers(view: View, session_id: Id, query: RowsQuery) -> Reply:
    """Records that are not part of the conversation, such as compaction boundaries."""
    return Reply(await read_page(view, session_id, RowKind.MARKERS, query))


@routes.get(SESSION + "/title", "read")
async def get_title(view: View, session_id: Id, query: Narrowing) -> replies.Title:
    """What the session is called."""
    return await read_title(view, session_id, query)


@routes.get(SESSION + "/requests", "metadata", gives=replies.RequestPage)
async def list_requests(view: View, session_id: Id, query: PageQuery) -> Reply:
    """Model requests, with their copies collapsed so that rows can be summed."""
    narrowing, after = query.position()
    version = await view.session(session_id, narrowing)
    async with open_reading(view.hub, version) as reading:
        found, total = await reading.requests(after, query.limit), reading.request_count
        overrides = await overrides_of(reading.tx, view.tenant_id)
    await asyncio.to_thread(estimate, found, overrides)
    rows = [
        RequestRow(**asdict(request), id=number, source=version.harness, session_id=version.session_id)
        for number, request in enumerate(found, after + 1)
    ]
    return Reply(encode_page(About(**naming(version)), "requests", rows, passed=after, total=total))


@routes.get(SESSION + "/usage", "metadata")
async def get_session_usage(view: View, session_id: Id, query: UsageQuery) -> replies.SessionUsage:
    """The tokens of a session, or with `tree` of it and its delegates."""
    version = await view.session(session_id, query)
    delegates: list[int | None] = []
    notes: set[str] = set()
    if query.tree:
        family = await read_family(view, version, {"delegated"}, lineage.MAX_DEPTH, lineage.MAX_NODES)
        delegates = [family.reading_ids.get(node.session_id) for node in family.tree.nodes[1:]]
        notes = {note.code for note in family.diagnostics + family.tree.diagnostics}
    async with open_reading(view.hub, version) as reading:
        own_id = reading.id
        ids = [own_id, *filter(None, delegates)]
        # A version that is named answers for itself; a session, for all that its versions hold.
        whole = ids[1:] if query.content_hash else ids
        ids = list({*ids, *await reading.tx.scalars(view.built(_counted_with), {"ids": whole})})
        held = await ranked_readings(reading.tx, view, is_any(view.readings.c.id, ids))
        charges = await charges_of(reading.tx, view, held)
        first_ts_ms, last_ts_ms = (
            await reading.tx.execute(_TIMES.where(is_any(requests.c.reading_id, ids)))
        ).one()
        total = total_of(charges, held)
        if total.usage is None and (
            proxy := (await reading.tx.execute(_LAST_PROXY, {"reading_id": own_id})).first()
        ):
            total.usage = Usage(PROXY, *proxy)
    return SessionUsage(
        **naming(version),
        usage=total.usage,
        request_count=sum(each.request_count for each in charges if each.accounting),
        total_request_count=total.total_request_count,
        accounting=sorted({each.accounting for each in charges if each.accounting}),
        models=sorted({each.model for each in charges if each.model}),
        first_ts_ms=first_ts_ms,
        last_ts_ms=last_ts_ms,
        diagnostics=sorted(notes.union(total.diagnostics)),
        overflowed=NOT_REPRESENTABLE in total.diagnostics,
        session_count=1 + len(delegates),
        sessions_without_usage=1
        + len(delegates)
        - len({each.session for each in held if each.has_usage or each.is_command}),
    )


@routes.get(SESSION + "/relationships", "metadata")
async def get_relationships(view: View, session_id: Id, query: Narrowing) -> replies.Relationships:
    """Direct parents and children."""
    return await relationships(view, session_id, query)


@routes.get(SESSION + "/tree", "metadata")
async def get_session_tree(view: View, session_id: Id, query: TreeQuery) -> replies.SessionTree:
    """The session and its descendants, in pre-order."""
    return await session_tree(view, session_id, query)


@routes.get(SESSION + "/capabilities", "metadata")
async def get_session_capabilities(
    view: View, session_id: Id, query: Narrowing
) -> replies.SessionCapabilities:
    """What the session's format can record, what it holds, and what could not be read."""
    return await _assess(view, await view.session(session_id, query))


@routes.post(SESSION + "/hydrate", "metadata")
async def hydrate_session(view: View, session_id: Id, query: HydrateQuery) -> replies.Hydration:
    """Index a session and its relatives now, and report what was found."""
    version = await view.session(session_id, query)
    status = await _work_needed(view, version)
    assessed = await _assess(view, version)
    links, notes = await direct_links(view, version) if query.include_related else ([], [])
    related = {end: None for link in links for end in (link.parent_session_id, link.child_session_id)}
    return Hydration(
        **naming(version),
        status="capability_limited" if assessed.capability == "shallow_only" else status,
        capability=assessed.capability,
        coverage=assessed.evidence_kinds,
        evidence=assessed.evidence,
        related_session_ids=[each for each in related if each and each != version.session_id],
        diagnostics=assessed.diagnostics + notes,
    )


@routes.get("/v1/harnesses/{harness}/capabilities", "metadata")
async def get_harness_capabilities(view: View, harness: Id) -> Capabilities:
    """What every format of a harness can record."""
    return harness_capabilities(harness)
