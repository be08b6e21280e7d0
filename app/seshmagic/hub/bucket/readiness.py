"""Finds a wrong bucket setting when a process starts, and not at its first read."""

import os

from sqlalchemy import exists, select

from seshmagic.hub.bucket.errors import BucketDown
from seshmagic.hub.context import Hub
from seshmagic.hub.log import log
from seshmagic.hub.transcripts.tables import chunks
from seshmagic.hub.variables import BLOB
from seshmagic.protocol.errors import Problem

_VERSIONS_EXPIRE = "SESHMAGIC_BLOB_VERSIONS_EXPIRE"


async def check_bucket(hub: Hub) -> None:
    async with hub.db.read() as tx:
        in_use = await tx.scalar(select(exists().where(chunks.c.object.is_not(None))))
    if hub.bucket is None:
        if in_use:
            raise Problem(f"this hub keeps transcripts in a bucket: set {BLOB} as it was")
        return
    try:
        if await hub.bucket.probe() and os.environ.get(_VERSIONS_EXPIRE) != "1":
            raise Problem(
                "the bucket keeps old versions, so erased transcripts would stay in it: turn versioning off, "
                f"or have a lifecycle rule expire them and set {_VERSIONS_EXPIRE}=1"
            )
    except BucketDown:
        # A bucket that has worked is more likely down than misnamed, and inventories do not need it.
        if not in_use:
            raise Problem(
                "cannot use the bucket (the log above says why): create it, "
                f"or check {BLOB}, AWS_ENDPOINT_URL, AWS_ALLOW_HTTP and the credentials"
            ) from None
        log.warning("starting without the bucket")
