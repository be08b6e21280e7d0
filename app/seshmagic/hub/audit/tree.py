"""The Merkle tree as stored. An entry's row holds the hashes of the perfect subtrees that end with it."""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ARRAY, BigInteger, Row, any_, bindparam, select

from seshmagic.hub.audit.entries import audit_entries
from seshmagic.hub.db.database import Tx
from seshmagic.protocol.audit import Statement, leaf_of
from seshmagic.protocol.errors import Corrupt
from seshmagic.protocol.merkle import HASH_BYTES, Frontier, Span, root_of

_SUBTREES = select(audit_entries.c.position, audit_entries.c.subtrees).where(
    audit_entries.c.tenant_id == bindparam("tenant_id"),
    audit_entries.c.position == any_(bindparam("positions", type_=ARRAY(BigInteger))),
)


def statement_of(row: Row[Any]) -> Statement:
    digest = None if row.digest is None else row.digest.hex()
    return Statement(at=row.at, action=row.action, actor=row.actor, subject=row.subject, digest=digest)


def leaf_in(row: Row[Any]) -> bytes:
    """Leaves are not stored: what a reader is shown and what is hashed cannot differ."""
    return leaf_of(statement_of(row))


async def hashes_of(tx: Tx, tenant_id: int, spans: Sequence[Span]) -> list[bytes]:
    peaks = [span.peaks() for span in spans]
    positions = [peak.stop - 1 for of_span in peaks for peak in of_span]
    found = await tx.execute(_SUBTREES, {"tenant_id": tenant_id, "positions": positions})
    stored = {row.position: row.subtrees for row in found}
    return [root_of([_hash_of(peak, stored) for peak in of_span]) for of_span in peaks]


async def frontier_at(tx: Tx, tenant_id: int, size: int) -> Frontier:
    return Frontier(size, await hashes_of(tx, tenant_id, Span(0, size).peaks()))


def _hash_of(peak: Span, stored: dict[int, bytes]) -> bytes:
    if peak.stop - 1 not in stored:
        raise Corrupt(f"entry {peak.stop - 1} of the audit log is missing")
    offset = HASH_BYTES * ((peak.stop - peak.start).bit_length() - 1)
    return stored[peak.stop - 1][offset : offset + HASH_BYTES]
