"""Moves the bytes of chunks to and from the bucket, inside the transaction that names them.

An object's id is its tenant (4 bytes), the write that made it (10) and a counter (2). A writer locks its
write from before the first byte is sent until it commits, which is how the sweep tells it from an orphan.
"""

import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any
from uuid import UUID

from sqlalchemy import Row

from seshmagic.hub.bucket.errors import BucketDown
from seshmagic.hub.db.database import Tx
from seshmagic.hub.db.keys import lock

if TYPE_CHECKING:
    from seshmagic.hub.bucket.store import Bucket


def open_bucket(url: str, *folders: str) -> "Bucket":
    from seshmagic.hub.bucket.store import Bucket  # Most hubs have none, and need not load its client.

    return Bucket("/".join([url.rstrip("/"), *folders]))


def bucket_of(tx: Tx) -> "Bucket | None":
    return tx.engine.get_execution_options().get("bucket")


def required_bucket(tx: Tx) -> "Bucket":
    return _required(bucket_of(tx))


async def fetch_objects(bucket: "Bucket | None", rows: Iterable[Row[Any]]) -> dict[UUID, bytes]:
    """The bytes of those rows of `chunks` that name an object."""
    names = list({row.object for row in rows if row.object})
    return await _required(bucket).get(names) if names else {}


def _required(bucket: "Bucket | None") -> "Bucket":
    if bucket:
        return bucket
    raise BucketDown("transcripts are kept in a bucket, but this process has no SESHMAGIC_BLOB_URL")


def write_of(name: UUID) -> UUID:
    return UUID(int=name.int >> 16 << 16)


async def move_to_bucket(tx: Tx, copy_key: UUID, rows: Sequence[dict[str, Any]]) -> None:
    """With a bucket, store the bytes of new rows of `chunks` there, and have the rows name their objects."""
    if bucket := bucket_of(tx):
        write = UUID(bytes=copy_key.bytes[:4] + os.urandom(10) + bytes(2))
        await lock(tx, write)
        objects = {}
        for number, row in enumerate(rows):
            name = UUID(int=write.int + number)
            objects[name] = row["sealed"]
            row.update(sealed=None, object=name)
        await bucket.put(objects)
