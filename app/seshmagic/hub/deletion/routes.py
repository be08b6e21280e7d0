from msgspec import Struct

from seshmagic.hub.deletion import erasure, holders, receipts, service, tombstones
from seshmagic.hub.http.queries import Limit, Query
from seshmagic.hub.http.routing import Call, Routes
from seshmagic.hub.transcripts.uploads import Address
from seshmagic.hub.transcripts.write_routes import authorise
from seshmagic.protocol.envelope import TranscriptIdentity
from seshmagic.protocol.erasure import ErasurePreview, ErasureReceipt
from seshmagic.protocol.hashes import parse_hash
from seshmagic.protocol.ids import ContentHash, Id, ShortId
from seshmagic.protocol.replies import Page, TombstoneFeed

routes = Routes()


class VersionIdentity(TranscriptIdentity, frozen=True):
    content_hash: ContentHash


class FeedQuery(Query, kw_only=True):
    after: tombstones.FeedCursor | None = None
    limit: Limit = 500


class Acknowledgement(Struct, forbid_unknown_fields=True):
    source_instance_id: ShortId
    cursor: tombstones.FeedCursor


class OfHarness(Query, kw_only=True):
    harness: Id


@routes.delete("/v1/transcripts", "capture")
async def delete_transcript(call: Call, query: VersionIdentity) -> None:
    """Delete one version for good, whether or not it has been uploaded."""
    authorise(call, query)
    address = Address(query.source_instance_id, query.harness, query.native_session_id)
    await service.delete_version(call.hub, call.caller, address, parse_hash(query.content_hash))


@routes.get("/v1/tombstones", "metadata", "inventory", "capture")
async def list_tombstones(call: Call, query: FeedQuery) -> TombstoneFeed:
    """Deletions in commit order. A token that is bound to a source sees those that concern it."""
    async with call.hub.db.read() as tx:
        return await tombstones.feed(tx, call.caller, query.after, query.limit)


@routes.post("/v1/tombstones/ack", "inventory", "capture", takes=Acknowledgement)
async def acknowledge_tombstones(call: Call) -> None:
    """A source confirms that it has erased its copies of everything up to a cursor of the feed."""
    said = await call.json(Acknowledgement)
    call.source = said.source_instance_id
    await holders.acknowledge(call.hub.db, call.caller, said.source_instance_id, said.cursor)


@routes.get("/v1/sessions/{session_id}/erasure-preview", "admin")
async def preview_erasure(call: Call, session_id: Id, query: OfHarness) -> ErasurePreview:
    """What erasing a session would remove, and the subagents, forks and resumes that it would leave."""
    return await erasure.preview_erasure(call.hub, call.caller, query.harness, session_id)


@routes.delete("/v1/sessions/{session_id}", "admin")
async def erase_session(call: Call, session_id: Id, query: OfHarness) -> ErasureReceipt:
    """Erase every version of a session from every source, and refuse it from now on."""
    return await erasure.erase_session(call.hub, call.caller, query.harness, session_id)


@routes.get("/v1/erasures", "audit")
async def list_erasures(call: Call, query: receipts.ReceiptQuery) -> Page[ErasureReceipt]:
    """The current receipt of each erasure, newest first."""
    return await receipts.list_receipts(call.hub, call.caller, query)
