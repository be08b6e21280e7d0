"""Rows for a warehouse."""

from collections.abc import Iterator
from typing import Any, Unpack

from seshmagic.client.arguments import FilterArguments
from seshmagic.client.connection import Connection, Feature
from seshmagic.protocol.exports import ROWS, ExportKind, ExportPage, Row


class Export:
    """Iterate over it once. After that, `after` is where the next export goes on."""

    def __init__(self, connection: Connection, kind: ExportKind, query: dict[str, Any]) -> None:
        self._connection, self._kind, self._query = connection, kind, query
        self.after: str | None = None
        self.unindexed = 0

    def __iter__(self) -> Iterator[Row]:
        shape: Any = ExportPage.__class_getitem__(ROWS[self._kind])  # type: ignore[attr-defined]
        query = self._query
        while self.after is None:
            page = self._connection.get(f"/v1/export/{self._kind}", shape, query)
            yield from page.items
            self.after, self.unindexed = page.after, page.unindexed
            query = {"cursor": page.next_cursor, "limit": query["limit"]}


class Exports(Feature):
    def rows(
        self,
        kind: ExportKind,
        *,
        after: str | None = None,
        page_rows: int | None = None,
        **filters: Unpack[FilterArguments],
    ) -> Export:
        """With `after`, only the rows that are new, changed or deleted since that export."""
        return Export(self._connection, kind, {**filters, "after": after, "limit": page_rows})
