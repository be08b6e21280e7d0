from seshmagic.hub.deletion import service, tombstones
from seshmagic.hub.http.queries import Limit, Query
from seshmagic.hub.http.routing import Call, Routes
from seshmagic.hub.transcripts.uploads import Address
from seshmagic.hub.transcripts.write_routes import authorise
from seshmagic.protocol.envelope import TranscriptIdentity
from seshmagic.protocol.hashes import parse_hash
from seshmagic.protocol.ids import ContentHash
from seshmagic.protocol.replies import TombstoneFeed

routes = Routes()


class VersionIdentity(TranscriptIdentity, frozen=True):
    content_hash: ContentHash


class FeedQuery(Query, kw_only=True):
    after: tombstones.FeedCursor | None = None
    limit: Limit = 500


@routes.delete("/v1/transcripts", "capture")
async def delete_transcript(call: Call, query: VersionIdentity) -> None:
    """Delete one version for good, whether or not it has been uploaded."""
    authorise(call, query)
    address = Address(query.source_instance_id, query.harness, query.native_session_id)
    await service.delete_version(call.hub, call.caller, address, parse_hash(query.content_hash))


@routes.get("/v1/tombstones", "metadata", "inventory", "capture")
async def list_tombstones(call: Call, query: FeedQuery) -> TombstoneFeed:
    """Deletions in commit order. A token that is bound to a source sees that source's."""
    async with call.hub.db.read() as tx:
        return await tombstones.feed(tx, call.caller, query.after, query.limit)
