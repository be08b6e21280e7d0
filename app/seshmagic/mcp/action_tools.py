"""Tools about what agents did."""

from seshmagic.filters import ActionQuery, ExportQuery, FactFilter, ToolQuery
from seshmagic.mcp.fitting import fit_items
from seshmagic.mcp.tool import Answer, HubRoutes, Tools
from seshmagic.protocol.exports import ExportKind
from seshmagic.protocol.queries import Limit

tools = Tools()


@tools.add
async def list_actions(hub: HubRoutes, arguments: ActionQuery) -> Answer:
    """Shell commands that agents ran, risky actions, and commits and pull requests that they made, newest
    first. To read around one, give get_session_events `after={"id": event_id - 1}` and its
    `content_hash`."""
    return await fit_items(hub, "/v1/actions", arguments.parameters())


@tools.add
async def get_tool_totals(hub: HubRoutes, arguments: ToolQuery) -> Answer:
    """Calls, failures, denials and durations by tool, MCP server or command, with the commonest errors."""
    return await fit_items(hub, "/v1/tools", arguments.parameters())


@tools.add
async def list_pull_requests(hub: HubRoutes, arguments: FactFilter) -> Answer:
    """Pull requests that agents opened, newest first, with the tokens and estimated cost of each."""
    return await fit_items(hub, "/v1/pull-requests", arguments.parameters())


class ExportArguments(ExportQuery, kw_only=True):
    kind: ExportKind
    limit: Limit = 50


@tools.add
async def export_rows(hub: HubRoutes, arguments: ExportArguments) -> Answer:
    """Flat rows, in no order. Follow `next_cursor`, even from an empty page. The last page has `after`: give
    that later, to get only what is new, changed or deleted."""
    query = arguments.parameters()
    return await fit_items(hub, f"/v1/export/{query.pop('kind')}", query)
