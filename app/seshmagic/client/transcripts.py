"""One source's copies of sessions: upload, read, confirm and delete."""

from collections.abc import Sequence

import msgspec

from seshmagic.client.connection import Feature, Query, Reply, decode_reply
from seshmagic.client.errors import BadReply, answer_of
from seshmagic.protocol import appends, hashes
from seshmagic.protocol.appends import Append, AppendReceipt, encode_appends
from seshmagic.protocol.decoding import convert
from seshmagic.protocol.envelope import (
    CURRENT_HEADER,
    BatchResult,
    BatchResults,
    CaptureReceipt,
    Envelope,
    StoredEnvelope,
    TranscriptIdentity,
)
from seshmagic.protocol.errors import NotFound, Refusal
from seshmagic.protocol.replies import OperationResults, TombstoneFeed

_PATH = "/v1/transcripts"
_STORED_HASH = "X-Stored-Content-Hash"


def checked_raw(reply: Reply) -> bytes:
    if reply.headers.get(_STORED_HASH) != hashes.stored_content_hash(reply.data):
        raise BadReply("the transcript that arrived does not match its hash")
    return reply.data


class Transcripts(Feature):
    def upload(self, source_instance_id: str, harness: str, envelope: Envelope) -> CaptureReceipt:
        """Store a version durably. Raises `Tombstoned` if the hub has deleted it."""
        identity = TranscriptIdentity(source_instance_id, harness, envelope.session_id)
        content_hash = hashes.content_hash(envelope.raw, envelope.source_format, envelope.session_id)
        return self.upload_encoded(identity, msgspec.json.encode(envelope), content_hash)

    def upload_encoded(
        self, identity: TranscriptIdentity, envelope: bytes, content_hash: str, *, is_current: bool = False
    ) -> CaptureReceipt:
        """`upload`, for a caller that already has the envelope's JSON and hash."""
        headers = {CURRENT_HEADER: "1"} if is_current else {}
        reply = self._connection.request("POST", _PATH, _naming(identity), envelope, headers)
        receipt = decode_reply(reply, CaptureReceipt)
        storage_key = hashes.storage_key(*msgspec.structs.astuple(identity))
        if (receipt.storage_key, receipt.content_hash) != (storage_key, content_hash):
            raise BadReply("the hub's receipt does not match the transcript that was sent")
        return receipt

    def append(
        self, source_instance_id: str, parts: Sequence[tuple[Append, bytes]]
    ) -> list[AppendReceipt | Refusal | BadReply]:
        """Store new bytes of several sessions. Each has its own answer; `Conflict` means: start afresh."""
        query = {"source_instance_id": source_instance_id}
        reply = self._connection.post_bytes(appends.PATH, encode_appends(parts), OperationResults, query)
        if len(reply.results) != len(parts):
            raise BadReply("the hub did not answer every append")
        answers = (answer_of(result, self._connection.url) for result in reply.results)
        return [
            each if isinstance(each, Refusal | BadReply) else convert(each, AppendReceipt) for each in answers
        ]

    def upload_batch(self, envelopes: Sequence[Envelope]) -> list[BatchResult]:
        """Store versions that belong to no source, as the stock exporter does."""
        return self._connection.post("/v1/sessions/batch", {"envelopes": envelopes}, BatchResults).results

    def get(self, identity: TranscriptIdentity, content_hash: str | None = None) -> StoredEnvelope:
        return self._connection.get(_PATH, StoredEnvelope, _naming(identity, content_hash))

    def raw(self, identity: TranscriptIdentity, content_hash: str | None = None) -> bytes:
        """The stored bytes, checked against their hash."""
        return checked_raw(self._connection.request("GET", _PATH + "/raw", _naming(identity, content_hash)))

    def confirm(self, identity: TranscriptIdentity, content_hash: str) -> str | None:
        """The stored hash of a version that the hub has just verified, or None if it holds none."""
        try:
            reply = self._connection.request("HEAD", _PATH, _naming(identity, content_hash))
        except NotFound:
            return None
        if _STORED_HASH not in reply.headers:
            raise BadReply(f"the hub's confirmation has no {_STORED_HASH} header")
        return reply.headers[_STORED_HASH]

    def delete(self, identity: TranscriptIdentity, content_hash: str) -> None:
        """Delete one version for good, even one that the hub has not seen yet."""
        if self._connection.request("DELETE", _PATH, _naming(identity, content_hash)).status != 204:
            raise BadReply("the hub did not confirm the deletion")

    def tombstones(self, after: str | None = None) -> TombstoneFeed:
        """One page of deletions, in commit order."""
        return self._connection.get("/v1/tombstones", TombstoneFeed, {"after": after})

    def acknowledge_tombstones(self, source_instance_id: str, cursor: str) -> None:
        """Tell the hub that this source has erased everything up to `cursor`."""
        body = {"source_instance_id": source_instance_id, "cursor": cursor}
        self._connection.request("POST", "/v1/tombstones/ack", body=body)


def _naming(identity: TranscriptIdentity, content_hash: str | None = None) -> Query:
    return {**msgspec.structs.asdict(identity), "content_hash": content_hash}
