"""Finds resumes and forks that name no parent, by the model requests that they repeat."""

from collections import defaultdict
from collections.abc import Collection
from uuid import UUID

from sqlalchemy import func, select

from seshmagic.hub.db.database import Tx, is_any
from seshmagic.hub.indexing.tables import readings, requests
from seshmagic.hub.transcripts.tables import copies

_own, _theirs = requests.alias("own"), requests.alias("theirs")
_other = readings.alias("other")
_SHARED = (
    select(
        readings.c.session_id,
        readings.c.request_count,
        _other.c.session_id,
        _other.c.request_count,
        func.array_agg(_own.c.key.distinct()),
    )
    .join_from(readings, copies, copies.c.key == readings.c.copy_key)
    .join(_own, _own.c.reading_id == readings.c.id)
    # The time too, since some gateways give every reply the same id.
    .join(_theirs, (_theirs.c.key == _own.c.key) & (_theirs.c.last_ts_ms == _own.c.last_ts_ms))
    .join(_other, _other.c.id == _theirs.c.reading_id)
    .where(readings.c.is_latest, _other.c.is_latest, _other.c.session_key != readings.c.session_key)
    .group_by(readings.c.id, _other.c.id)
    .order_by(_other.c.session_id)
)


async def repeaters(
    tx: Tx, harness: str, session_keys: Collection[UUID], parentage: Collection[tuple[str, str]]
) -> list[tuple[str, str]]:
    """Pairs of a session and another that repeats requests which it did not inherit itself.

    It inherits from its known parents (`parentage` is child, parent), and from a session whose requests
    are only a part of its own. Where both went on after the copy, nothing says which is the original.
    """
    of_sessions = _SHARED.where(is_any(readings.c.session_key, session_keys), copies.c.harness == harness)
    found = (await tx.execute(of_sessions)).all()
    inherited: dict[str, set[bytes]] = defaultdict(set)
    for session_id, count, other, other_count, shared in found:
        if (session_id, other) in parentage or len(shared) == other_count < count:
            inherited[session_id].update(shared)
    return [
        (session_id, other)
        for session_id, _, other, _, shared in found
        if not inherited[session_id].issuperset(shared)
    ]
