"""Reading sessions by their bare id, whichever route brought them."""

from collections.abc import Iterator
from typing import TypedDict, Unpack

from seshmagic.client.arguments import FilterArguments, Values
from seshmagic.client.connection import Feature, segment
from seshmagic.client.transcripts import checked_raw
from seshmagic.protocol.envelope import StoredEnvelope, StoredHeader
from seshmagic.protocol.errors import Malformed
from seshmagic.protocol.replies import VersionInfo
from seshmagic.protocol.search import Hit


class SessionFilters(FilterArguments, total=False):
    id_prefix: str | None
    origin_environment: Values
    origin_deployment: Values
    agent: Values


class Narrowing(TypedDict, total=False):
    """Picks one copy or version where an id names several."""

    harness: str | None
    source_instance_id: Values
    content_hash: str | None


def session_path(session_id: str) -> str:
    if not session_id:  # The next segment would be taken for the id.
        raise Malformed("the session's id is empty")
    return f"/v1/sessions/{segment(session_id)}"


class Sessions(Feature):
    def list(self, *, limit: int | None = None, **filters: Unpack[SessionFilters]) -> Iterator[StoredHeader]:
        """The latest version of each copy, without its text, newest first."""
        return self._connection.items("/v1/sessions/search", StoredHeader, filters, limit)

    def list_with_costs(
        self, *, limit: int | None = None, sort: str = "recent", **filters: Unpack[SessionFilters]
    ) -> Iterator[Hit]:
        """As `list`, with each session's list-price estimate. `sort` may be `cost`."""
        return self._connection.items(
            "/v1/sessions/search", Hit, {**filters, "with_cost": True, "sort": sort}, limit
        )

    def get(self, session_id: str, **narrowing: Unpack[Narrowing]) -> StoredEnvelope:
        return self._connection.get(session_path(session_id), StoredEnvelope, narrowing)

    def header(self, session_id: str, **narrowing: Unpack[Narrowing]) -> StoredHeader:
        """What `get` returns, without the text."""
        return self._connection.get(session_path(session_id) + "/header", StoredHeader, narrowing)

    def raw(self, session_id: str, **narrowing: Unpack[Narrowing]) -> bytes:
        """The stored bytes, checked against their hash."""
        return checked_raw(self._connection.request("GET", session_path(session_id) + "/raw", narrowing))

    def versions(self, session_id: str, **narrowing: Unpack[Narrowing]) -> Iterator[VersionInfo]:
        return self._connection.items(session_path(session_id) + "/versions", VersionInfo, narrowing)
