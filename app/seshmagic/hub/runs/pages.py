"""The run page. Records are stored as they are served, so a page is joined, never parsed."""

import msgspec
from cachetools import LRUCache

from seshmagic.hub.db.database import Database
from seshmagic.hub.runs.keys import revision_key, run_key
from seshmagic.protocol.errors import NotFound
from seshmagic.protocol.inventory import Revision, Run, RunPage
from seshmagic.protocol.limits import MAX_SEQUENCE, MIB

_CACHE_BYTES = 64 * MIB
_LARGEST_CACHED_BYTES = 4 * MIB
_ENTRY_OVERHEAD_BYTES = 1024

_PAGE = """
    SELECT header, read_records(key, producer_key, $2, $3) FROM revisions WHERE waiting_for IS NULL AND key =
"""
_PINNED = _PAGE + "$1"
_HEAD = _PAGE + "(SELECT revision_key FROM heads WHERE run_key = $1)"

_decode_header = msgspec.json.Decoder(Revision).decode


class PageReader:
    def __init__(self, db: Database) -> None:
        self._db = db
        # A published revision never changes, so a pinned page is never stale.
        self._pinned: LRUCache[object, bytes] = LRUCache(
            _CACHE_BYTES, lambda page: len(page) + _ENTRY_OVERHEAD_BYTES
        )
        self._asked_once: LRUCache[object, None] = LRUCache(4096)

    async def page(
        self, tenant_id: int, run: Run, revision_id: str | None, after: int | None, limit: int
    ) -> bytes:
        request = tenant_id, run, revision_id, after, limit
        if cached := self._pinned.get(request):
            return cached
        low = 0 if after is None else min(after + 1, MAX_SEQUENCE - limit)
        if revision_id is None:
            row = await self._db.direct.fetchrow(_HEAD, run_key(tenant_id, run), low, low + limit)
            if row is None:
                return msgspec.json.encode(RunPage(run, None, "unknown", (), None))
            return _join(row[0], row[1], low + limit)
        row = await self._db.direct.fetchrow(
            _PINNED, revision_key(tenant_id, run, revision_id), low, low + limit
        )
        if row is None:
            raise NotFound("the run has no published revision with that `revision_id`")
        page = _join(row[0], row[1], low + limit)
        # Only a page that is asked for twice is kept, so that one long walk does not empty the cache.
        if request in self._asked_once and len(page) <= _LARGEST_CACHED_BYTES:
            self._pinned[request] = page
        self._asked_once[request] = None
        return page


def _join(header: bytes, records: bytes | None, stop: int) -> bytes:
    revision = _decode_header(header)
    return b'{"run":%b,"revision":%b,"coverage":"%b","records":[%b],"next_after":%b}' % (
        msgspec.json.encode(revision.run),
        header,
        revision.coverage.encode(),
        records or b"",
        b"%d" % (stop - 1) if stop < revision.expected_record_count else b"null",
    )
