"""Records on their way into the `put_records` SQL function, and its verdicts on their way out."""

from collections.abc import Sequence
from typing import Any

import msgspec

from seshmagic.hub.runs.keys import WriterKeys, record_name, writer_keys
from seshmagic.protocol.audit import RecordsDigest
from seshmagic.protocol.errors import Conflict, Refusal, TooLarge
from seshmagic.protocol.inventory import Acknowledgement, Record
from seshmagic.protocol.limits import MAX_RECORD_BYTES

PUT_RECORDS = "SELECT outcomes, woken FROM put_records($1, $2, $3, $4, $5, $6)"

NEW = Acknowledgement(duplicate=False)
DUPLICATE = Acknowledgement(duplicate=True)
_CONFLICTS = {
    2: "`record_id` is taken by a record with other content",
    3: "`producer_sequence` is taken by another record of this producer",
}


class RecordRow(msgspec.Struct, gc=False):
    keys: WriterKeys
    sequence: int
    record_key: bytes
    body: bytes


def record_row(tenant_id: int, record: Record, body: bytes) -> RecordRow:
    """`body` is our own encoding of `record`: equal values give equal bytes, however they were spelt."""
    if len(body) > MAX_RECORD_BYTES:
        raise TooLarge("a record is larger than 1 MiB as compact JSON")
    keys = writer_keys(tenant_id, record.run, record.producer_id)
    return RecordRow(keys, record.producer_sequence, keys.record_prefix + record_name(record.record_id), body)


def arguments_of(rows: Sequence[RecordRow]) -> tuple[list[Any], ...]:
    return (
        sorted({row.keys.source_lock for row in rows}),
        [row.keys.as_text[0] for row in rows],
        [row.sequence for row in rows],
        [row.keys.as_text[1] for row in rows],
        [row.record_key for row in rows],
        [row.body for row in rows],
    )


def digest_of(rows: Sequence[RecordRow]) -> bytes:
    """What `store.records_digest` would read back. Joining a few at a time spares a copy of them all."""
    digest = RecordsDigest()
    for start in range(0, len(rows), 100):
        digest.add(b",".join([row.body for row in rows[start : start + 100]]))
    return digest.finish()


def verdicts_of(outcomes: list[int] | None, count: int) -> list[Acknowledgement | Refusal]:
    if outcomes is None:
        return [NEW] * count
    return [Conflict(_CONFLICTS[code]) if code in _CONFLICTS else (NEW, DUPLICATE)[code] for code in outcomes]
