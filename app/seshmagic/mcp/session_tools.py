"""Tools that read inside one session. Their names, arguments and camelCase replies are Relayhistory's."""

import re
from functools import cache
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from seshmagic.client.connection import segment
from seshmagic.client.sessions import session_path
from seshmagic.harnesses.views import lineage, paging
from seshmagic.mcp.fitting import REPLY_BYTES, abridge, fit_lists, fit_page
from seshmagic.mcp.tool import Answer, Arguments, Harness, HubRoutes, Json, Offset, SourceId, Tools

tools = Tools()

_VERBATIM = ("args", "structured_patch", "payload")
"""The keys within these are the transcript's own."""
_BRIEF = {
    *("id", "clipped", "role", "kind", "subkind", "text", "control_kind", "subagent_session_id", "is_error"),
    *("tool_name", "name", "target", "file_path", "moved_to", "lines_added", "lines_removed"),
}
_MOST_CHARACTERS = REPLY_BYTES * 3 // 4


class OfHarness(Arguments, kw_only=True):
    source: Harness


class OfSession(Arguments, kw_only=True):
    session_id: Annotated[str, Meta(min_length=1, description="Or its start.")]
    source: Harness | None = None
    source_instance_id: SourceId | None = None
    content_hash: Annotated[str, Meta(description="Pins a version. Default: the latest.")] | None = None

    async def read(self, hub: HubRoutes, part: str, method: str = "GET", **changes: object) -> Json:
        query = self.given("session_id", "source", "brief", "offset") | {"harness": self.source} | changes
        return await hub(f"{session_path(self.session_id)}/{part}", query, method)


class PageArguments(OfSession, kw_only=True):
    limit: Annotated[int, Meta(ge=1, le=paging.MAX_ROWS)] = paging.DEFAULT_ROWS
    after: Annotated[Json, Meta(description="`nextCursor` of the page before.")] | str | None = None


class RowArguments(PageArguments, kw_only=True):
    brief: Annotated[bool, Meta(description="Only what was said and done: far more rows fit.")] = False
    max_characters: Annotated[
        int, Meta(ge=paging.MIN_CHARACTERS, le=_MOST_CHARACTERS, description="Where long texts are cut.")
    ] = 2000


class EventArguments(RowArguments, kw_only=True):
    errors: Annotated[bool, Meta(description="Only failed tool calls and harness errors.")] = False


class RelativeArguments(OfSession, kw_only=True):
    offset: Offset = 0


class TreeArguments(RelativeArguments, kw_only=True):
    max_depth: Annotated[int, Meta(ge=0, le=lineage.MAX_DEPTH)] = lineage.DEFAULT_DEPTH
    max_nodes: Annotated[int, Meta(ge=1, le=lineage.MAX_NODES)] = lineage.DEFAULT_NODES
    relationship_kinds: (
        list[Literal["delegated", "continuation", "fork", "resume", "materialized_local"]] | None
    ) = None


class UsageArguments(OfSession, kw_only=True):
    tree: Annotated[bool, Meta(description="Add the session's delegates.")] = False


class HydrationArguments(RelativeArguments, kw_only=True):
    include_related: bool = True


@tools.add
async def get_session_events(hub: HubRoutes, arguments: EventArguments) -> Answer:
    """A session's timeline: prompts, replies, tool calls and their results. Use `brief` to read it."""
    return await _page(hub, arguments, "events", "events")


@tools.add
async def get_session_tool_calls(hub: HubRoutes, arguments: RowArguments) -> Answer:
    """A session's tool calls, with their target, arguments and outcome."""
    return await _page(hub, arguments, "tools", "tool_calls")


@tools.add
async def get_session_file_edits(hub: HubRoutes, arguments: RowArguments) -> Answer:
    """A session's file edits with their patches, one row a file. Failed ones are listed too."""
    return await _page(hub, arguments, "edits", "file_edits")


@tools.add
async def get_session_markers(hub: HubRoutes, arguments: RowArguments) -> Answer:
    """A session's records outside the conversation, such as compactions and stream errors."""
    return await _page(hub, arguments, "markers", "markers")


@tools.add
async def get_session_requests(hub: HubRoutes, arguments: PageArguments) -> Answer:
    """A session's model requests with their tokens. Copies are collapsed, so rows can be summed."""
    return await _page(hub, arguments, "requests", "requests")


@tools.add
async def get_session_usage(hub: HubRoutes, arguments: UsageArguments) -> Answer:
    """The tokens that a session spent, as its provider reported them. Null means unknown, not 0."""
    return fit_lists(_camel(await arguments.read(hub, "usage")), 0, "models")


@tools.add
async def get_session_relationships(hub: HubRoutes, arguments: RelativeArguments) -> Answer:
    """A session's direct parents and children: delegations, forks, resumes and continuations."""
    found = _camel(await arguments.read(hub, "relationships"))
    return fit_lists(found, arguments.offset, "asParent", "asChild", "continuity", "diagnostics")


@tools.add
async def get_session_tree(hub: HubRoutes, arguments: TreeArguments) -> Answer:
    """A session and its descendants, in pre-order. By default it follows delegation only."""
    tree = _camel(await arguments.read(hub, "tree"))
    return fit_lists(tree, arguments.offset, "nodes", "unlinked", "diagnostics")


@tools.add
async def hydrate_session(hub: HubRoutes, arguments: HydrationArguments) -> Answer:
    """What evidence a session holds, and its related sessions. The other tools work without this."""
    found = _camel(await arguments.read(hub, "hydrate", "POST"))
    return fit_lists(found, arguments.offset, "relatedSessionIds", "diagnostics")


@tools.add
async def get_source_capabilities(hub: HubRoutes, arguments: OfHarness) -> Answer:
    """What a harness's transcripts can record. Ask before you take an empty list to mean "none"."""
    return abridge(_camel(await hub(f"/v1/harnesses/{segment(arguments.source)}/capabilities", {})))


async def _page(hub: HubRoutes, arguments: PageArguments, part: str, rows: str) -> Answer:
    after = arguments.after
    if isinstance(after, dict):
        after = msgspec.json.encode(after).decode()
    if after is not None:
        after = after.replace('"tsMs"', '"ts_ms"').replace('"contentHash"', '"content_hash"')

    async def fetch(limit: int) -> Json:
        page = await arguments.read(hub, part, limit=limit, after=after)
        if isinstance(arguments, RowArguments) and arguments.brief:
            page[rows] = list(map(_brief, page[rows]))
        return _camel(page)

    answer = await fit_page(fetch, arguments.limit, _camel_name(rows))
    if clipped := sum(row.get("clipped", False) for row in answer.value[_camel_name(rows)]):
        return answer.noting(
            f"Rows whose text is cut (`clipped`): {clipped}. "
            f'To see more of row N, raise max_characters with after={{"id": N-1}} and limit=1.'
        )
    return answer


def _brief(row: Json) -> Json:
    return {
        name: value
        for name, value in row.items()
        if name in _BRIEF and value is not None and value is not False
    }


def _camel(reply: Json) -> Json:
    return {_camel_name(name): value if name in _VERBATIM else _inner(value) for name, value in reply.items()}


def _inner(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_inner, value))
    return _camel(value) if isinstance(value, dict) else value


@cache
def _camel_name(name: str) -> str:
    return re.sub("_(.)", lambda found: found[1].upper(), name)
