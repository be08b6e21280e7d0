"""Erasing sessions, and the receipts."""

from collections.abc import Iterator

from msgspec.structs import asdict

from seshmagic.client.connection import Feature
from seshmagic.client.sessions import session_path
from seshmagic.protocol.erasure import (
    BulkErasurePreview,
    BulkErasureReceipt,
    ErasurePreview,
    ErasureReceipt,
    Whose,
)
from seshmagic.protocol.replies import Page


class Erasures(Feature):
    def preview(self, harness: str, session_id: str) -> ErasurePreview:
        path = session_path(session_id) + "/erasure-preview"
        return self._connection.get(path, ErasurePreview, {"harness": harness})

    def erase(self, harness: str, session_id: str) -> ErasureReceipt:
        """Erase every version from every source, for good, even of a session that has not arrived yet."""
        return self._connection.call("DELETE", session_path(session_id), ErasureReceipt, {"harness": harness})

    def receipts(self, limit: int | None = None, **filters: str | None) -> Iterator[ErasureReceipt]:
        """Newest first. The filters are `harness`, `session_id` and `state`."""
        return self._connection.items("/v1/erasures", ErasureReceipt, filters, limit)

    def preview_in_bulk(self, whose: Whose) -> BulkErasurePreview:
        return self._connection.get("/v1/bulk-erasures/preview", BulkErasurePreview, asdict(whose))

    def erase_in_bulk(self, whose: Whose) -> BulkErasureReceipt:
        """Erase one person's or one source's copies for good, and nobody else's."""
        while True:
            receipt = self._connection.post("/v1/bulk-erasures", whose, BulkErasureReceipt)
            if receipt.state != "incomplete":
                return receipt

    def bulk_receipts(self, **filters: str | None) -> list[BulkErasureReceipt]:
        """Newest first. The filters are `harness` and `session_id`, of a copy that was erased."""
        return self._connection.get("/v1/bulk-erasures", Page[BulkErasureReceipt], filters).items
