"""Searching sessions."""

from typing import Unpack

from seshmagic.client.connection import Feature
from seshmagic.client.sessions import SessionFilters
from seshmagic.protocol.search import SearchPage


class SearchFilters(SessionFilters, total=False):
    tool: str | None
    file: str | None
    execution_id: str | None
    commit: str | None
    pull_request: str | None


class Search(Feature):
    def __call__(
        self, words: str = "", *, limit: int = 20, cursor: str | None = None, **filters: Unpack[SearchFilters]
    ) -> SearchPage:
        """Up to `limit` sessions that have all the words, newest first, in as many requests as that takes."""
        query = {"q": words, **filters, "cursor": cursor}
        return self._connection.collect("/v1/sessions/search", SearchPage, query, limit)
