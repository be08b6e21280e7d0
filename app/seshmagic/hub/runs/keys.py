from functools import lru_cache
from hashlib import sha256
from typing import NamedTuple
from uuid import UUID

from seshmagic.hub.db.keys import lock_number, scoped_key
from seshmagic.protocol.inventory import Run

_LONGEST_PLAIN_NAME_BYTES = 128


class WriterKeys(NamedTuple):
    """The keys of one producer writing to one run."""

    source_lock: int
    producer: UUID
    record_prefix: bytes
    run: UUID
    as_text: tuple[str, str]
    """`producer` and `run`. In an array, the driver takes text much faster than a UUID."""


def source_key(tenant_id: int, source: str) -> UUID:
    return scoped_key(tenant_id, "source", source)


def run_key(tenant_id: int, run: Run) -> UUID:
    return scoped_key(tenant_id, "run", run.source_instance_id, run.execution_id)


def revision_key(tenant_id: int, run: Run, revision_id: str) -> UUID:
    return scoped_key(tenant_id, "revision", run.source_instance_id, run.execution_id, revision_id)


@lru_cache(maxsize=8192)
def writer_keys(tenant_id: int, run: Run, producer_id: str) -> WriterKeys:
    producer = scoped_key(tenant_id, "producer", run.source_instance_id, producer_id)
    source_lock = lock_number(source_key(tenant_id, run.source_instance_id))
    of_run = run_key(tenant_id, run)
    return WriterKeys(source_lock, producer, producer.bytes, of_run, (producer.hex, of_run.hex))


def record_name(record_id: str) -> bytes:
    """A record id in a size that an index takes. No id holds NUL, so a hashed name equals no plain one."""
    name = record_id.encode()
    return name if len(name) <= _LONGEST_PLAIN_NAME_BYTES else b"\0" + sha256(name).digest()
