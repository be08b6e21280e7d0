from seshmagic.harnesses.capabilities import Capabilities, harness_capabilities
from seshmagic.harnesses.views import replies
from seshmagic.hub.http.replies import Reply
from seshmagic.hub.http.routing import Call, Routes
from seshmagic.hub.indexing.model import RowKind
from seshmagic.hub.sessions import capabilities, relatives, requests
from seshmagic.hub.sessions.pages import read_page
from seshmagic.hub.sessions.queries import (
    EventsQuery,
    HydrateQuery,
    PageQuery,
    RowsQuery,
    TreeQuery,
    UsageQuery,
)
from seshmagic.hub.transcripts.lookup import Narrowing
from seshmagic.protocol.ids import Id

routes = Routes()

SESSION = "/v1/sessions/{session_id}"


@routes.get(SESSION + "/events", "read", gives=replies.EventPage)
async def list_events(call: Call, session_id: Id, query: EventsQuery) -> Reply:
    """The timeline: prompts, replies, tool calls and their results, in file order."""
    return Reply(await read_page(call.hub, call.caller, session_id, RowKind.EVENTS, query))


@routes.get(SESSION + "/tools", "read", gives=replies.ToolCallPage)
async def list_tool_calls(call: Call, session_id: Id, query: RowsQuery) -> Reply:
    """Tool calls with their arguments and outcome."""
    return Reply(await read_page(call.hub, call.caller, session_id, RowKind.TOOL_CALLS, query))


@routes.get(SESSION + "/edits", "read", gives=replies.FileEditPage)
async def list_file_edits(call: Call, session_id: Id, query: RowsQuery) -> Reply:
    """File edits with their patches, one row a file."""
    return Reply(await read_page(call.hub, call.caller, session_id, RowKind.FILE_EDITS, query))


@routes.get(SESSION + "/markers", "read", gives=replies.MarkerPage)
async def list_markers(call: Call, session_id: Id, query: RowsQuery) -> Reply:
    """Records that are not part of the conversation, such as compaction boundaries."""
    return Reply(await read_page(call.hub, call.caller, session_id, RowKind.MARKERS, query))


@routes.get(SESSION + "/requests", "metadata", gives=replies.RequestPage)
async def list_requests(call: Call, session_id: Id, query: PageQuery) -> Reply:
    """Model requests, with their copies collapsed so that rows can be summed."""
    return Reply(await requests.read_requests(call.hub, call.caller, session_id, query))


@routes.get(SESSION + "/usage", "metadata")
async def get_session_usage(call: Call, session_id: Id, query: UsageQuery) -> replies.SessionUsage:
    """The tokens of a session, or with `tree` of it and its delegates."""
    return await requests.session_usage(call.hub, call.caller, session_id, query)


@routes.get(SESSION + "/relationships", "metadata")
async def get_relationships(call: Call, session_id: Id, query: Narrowing) -> replies.Relationships:
    """Direct parents and children."""
    return await relatives.relationships(call.hub, call.caller, session_id, query)


@routes.get(SESSION + "/tree", "metadata")
async def get_session_tree(call: Call, session_id: Id, query: TreeQuery) -> replies.SessionTree:
    """The session and its descendants, in pre-order."""
    return await relatives.tree(call.hub, call.caller, session_id, query)


@routes.get(SESSION + "/capabilities", "metadata")
async def get_session_capabilities(
    call: Call, session_id: Id, query: Narrowing
) -> replies.SessionCapabilities:
    """What the session's format can record, what it holds, and what could not be read."""
    return await capabilities.session_capabilities(call.hub, call.caller, session_id, query)


@routes.post(SESSION + "/hydrate", "metadata")
async def hydrate_session(call: Call, session_id: Id, query: HydrateQuery) -> replies.Hydration:
    """Index a session and its relatives now, and report what was found."""
    return await capabilities.hydrate(call.hub, call.caller, session_id, query)


@routes.get("/v1/harnesses/{harness}/capabilities", "metadata")
async def get_harness_capabilities(call: Call, harness: Id) -> Capabilities:
    """What every format of a harness can record."""
    return harness_capabilities(harness)
