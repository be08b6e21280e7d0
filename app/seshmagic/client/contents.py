"""Reading inside a session: its rows, usage and relatives."""

from collections.abc import Callable, Iterator
from typing import TypeVar, Unpack

import msgspec

from seshmagic.client.connection import Feature, Query, segment
from seshmagic.client.sessions import Narrowing, session_path
from seshmagic.harnesses.capabilities import Capabilities
from seshmagic.harnesses.model import Relation
from seshmagic.harnesses.views.replies import (
    Cursor,
    EventPage,
    FileEditPage,
    Hydration,
    MarkerPage,
    Relationships,
    RequestPage,
    RowPage,
    SessionCapabilities,
    SessionTree,
    SessionUsage,
    Title,
    ToolCallPage,
)

T = TypeVar("T")
P = TypeVar("P", bound=RowPage)


class Paging(Narrowing, total=False):
    """`after` is the `next_cursor` of the page before."""

    limit: int | None
    after: Cursor | None


class TextPaging(Paging, total=False):
    """A longer text than `max_characters` is cut, and its row marked `clipped`."""

    max_characters: int | None


def pages(read: Callable[..., P], session_id: str, **options: object) -> Iterator[P]:
    """Every page of one version: `pages(hub.contents.events, session_id, harness="claude")`."""
    yield (page := read(session_id, **options))
    while page.next_cursor:
        yield (page := read(session_id, **options | {"after": page.next_cursor}))


class Contents(Feature):
    def events(self, session_id: str, *, errors: bool = False, **paging: Unpack[TextPaging]) -> EventPage:
        """With `errors`, only failed tool results and the harness's own errors."""
        return self._get(session_id, "events", EventPage, {**paging, "errors": errors or None})

    def tools(self, session_id: str, **paging: Unpack[TextPaging]) -> ToolCallPage:
        return self._get(session_id, "tools", ToolCallPage, paging)

    def edits(self, session_id: str, **paging: Unpack[TextPaging]) -> FileEditPage:
        return self._get(session_id, "edits", FileEditPage, paging)

    def markers(self, session_id: str, **paging: Unpack[TextPaging]) -> MarkerPage:
        return self._get(session_id, "markers", MarkerPage, paging)

    def requests(self, session_id: str, **paging: Unpack[Paging]) -> RequestPage:
        return self._get(session_id, "requests", RequestPage, paging)

    def usage(self, session_id: str, *, tree: bool = False, **narrowing: Unpack[Narrowing]) -> SessionUsage:
        """With `tree`, of the session and all that it delegated to."""
        return self._get(session_id, "usage", SessionUsage, {**narrowing, "tree": tree or None})

    def relationships(self, session_id: str, **narrowing: Unpack[Narrowing]) -> Relationships:
        return self._get(session_id, "relationships", Relationships, narrowing)

    def tree(
        self,
        session_id: str,
        *,
        max_depth: int | None = None,
        max_nodes: int | None = None,
        relationship_kinds: list[Relation] | None = None,
        **narrowing: Unpack[Narrowing],
    ) -> SessionTree:
        limits = {"max_depth": max_depth, "max_nodes": max_nodes, "relationship_kinds": relationship_kinds}
        return self._get(session_id, "tree", SessionTree, {**narrowing, **limits})

    def title(self, session_id: str, **narrowing: Unpack[Narrowing]) -> str | None:
        return self._get(session_id, "title", Title, narrowing).title

    def capabilities(self, session_id: str, **narrowing: Unpack[Narrowing]) -> SessionCapabilities:
        return self._get(session_id, "capabilities", SessionCapabilities, narrowing)

    def harness_capabilities(self, harness: str) -> Capabilities:
        return self._connection.get(f"/v1/harnesses/{segment(harness)}/capabilities", Capabilities)

    def hydrate(
        self, session_id: str, *, include_related: bool = True, **narrowing: Unpack[Narrowing]
    ) -> Hydration:
        """Have the hub read the session and its relatives now, and say what it found."""
        query = {**narrowing, "include_related": include_related}
        return self._connection.call("POST", session_path(session_id) + "/hydrate", Hydration, query)

    def _get(self, session_id: str, part: str, shape: type[T], query: Query) -> T:
        if after := query.get("after"):
            query = {**query, "after": msgspec.json.encode(after).decode()}
        return self._connection.get(f"{session_path(session_id)}/{part}", shape, query)
