"""Erasing sessions, and the receipts."""

from collections.abc import Iterator

from seshmagic.client.connection import Connection, decode_reply
from seshmagic.client.sessions import session_path
from seshmagic.protocol.erasure import ErasurePreview, ErasureReceipt


class Erasures:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def preview(self, harness: str, session_id: str) -> ErasurePreview:
        path = session_path(session_id) + "/erasure-preview"
        return self._connection.get(path, ErasurePreview, {"harness": harness})

    def erase(self, harness: str, session_id: str) -> ErasureReceipt:
        """Erase every version from every source, for good, even of a session that has not arrived yet."""
        reply = self._connection.request("DELETE", session_path(session_id), {"harness": harness})
        return decode_reply(reply, ErasureReceipt)

    def receipts(self, limit: int | None = None, **filters: str | None) -> Iterator[ErasureReceipt]:
        """Newest first. The filters are `harness`, `session_id` and `state`."""
        return self._connection.items("/v1/erasures", ErasureReceipt, filters, limit)
