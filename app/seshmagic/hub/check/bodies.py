"""Decrypts and hashes every stored body. A stream is read once, however many versions share it."""

from hashlib import sha256
from typing import Any
from uuid import UUID

from sqlalchemy import Row
from zstandard import ZstdError

from seshmagic.hub.bucket.errors import LostObject
from seshmagic.hub.check.findings import Inspection
from seshmagic.hub.check.transcripts import VERSION_NAME, VERSIONS
from seshmagic.hub.transcripts import streams
from seshmagic.hub.transcripts.chunking import CHUNK_BYTES
from seshmagic.hub.transcripts.contents import tail_of
from seshmagic.protocol.errors import Corrupt

_BYTES_AT_ONCE = 32 * CHUNK_BYTES
_BY_STREAM = f"""
    SELECT {VERSION_NAME} AS name,
        copy_key, content_hash, stored_hash, stream_id, length, sealed_tail, size_bytes
    {VERSIONS} AND NOT deleted ORDER BY stream_id, length
"""


class _StreamHash:
    """The hash of a stream's beginning, as far as it has been read."""

    def __init__(self, stream_id: UUID) -> None:
        self.stream_id = stream_id
        self._digest, self._length = sha256(), 0

    async def of(self, inspection: Inspection, version: Row[Any]) -> tuple[bytes, int]:
        """A version's hash and size. Ask for shorter versions first."""
        while self._length < version.length:
            stop = min(self._length + _BYTES_AT_ONCE, version.length)
            excerpt = await streams.read(inspection.tx, inspection.key, self.stream_id, self._length, stop)
            self._digest.update(b"".join(excerpt))
            inspection.tally.checked["body bytes"] += stop - self._length
            self._length = stop
        digest = self._digest.copy()
        digest.update(tail := tail_of(inspection.key, version))
        return digest.digest(), self._length + len(tail)


async def check_bodies(inspection: Inspection) -> None:
    stream: _StreamHash | None = None
    async for version in inspection.rows(_BY_STREAM):
        if stream is None or stream.stream_id != version.stream_id:
            stream = _StreamHash(version.stream_id)
        try:
            if await stream.of(inspection, version) != (version.stored_hash, version.size_bytes):
                inspection.found("body_damaged", version.name, "its bytes no longer match their hash or size")
        except (Corrupt, LostObject, ZstdError) as error:
            inspection.found("body_damaged", version.name, str(error))
