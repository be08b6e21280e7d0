"""What each erasure has achieved so far, and the copies that it cannot reach."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any, Literal
from uuid import UUID

import msgspec
from sqlalchemy import ColumnElement, Row, case, exists, func, select

from seshmagic.hub.access.caller import Caller
from seshmagic.hub.context import Hub
from seshmagic.hub.db.database import Tx, is_any
from seshmagic.hub.deletion.tables import OF_ERASURE, TOMBSTONE_OF_ERASURE, erasures, holders, tombstones
from seshmagic.hub.http.queries import Paged, read_cursor, write_cursor
from seshmagic.hub.jobs.queue import Kind, jobs
from seshmagic.hub.sources.tables import sources
from seshmagic.hub.transcripts.keys import session_key
from seshmagic.protocol.erasure import Archive, ErasureReceipt, HeldCopy, UnreachableCopy
from seshmagic.protocol.ids import Count, Id
from seshmagic.protocol.replies import Page

_OF_HOLDER = (sources.c.tenant_id == holders.c.tenant_id) & (sources.c.name == holders.c.source)
_IN_REACH = sources.c.acknowledged_at.is_not(None) & sources.c.retired_at.is_(None)

# A trigger queues the removal of objects in the transaction that sets `erased_at`.
_OBJECTS_REMAIN = exists().where(
    jobs.c.tenant_id == erasures.c.tenant_id,
    jobs.c.kind == Kind.REMOVE_OBJECT,
    jobs.c.queued_at <= erasures.c.erased_at,
)
_ERASED_AT = case((~_OBJECTS_REMAIN, erasures.c.erased_at))

IS_PENDING = _ERASED_AT.is_(None) | exists().where(
    OF_ERASURE, holders.c.confirmed_at.is_(None), _OF_HOLDER, _IN_REACH
)
"""A condition for `find_receipts`."""

_ERASURES = (
    select(
        tombstones,
        *erasures.c["requested_by", "sealed_copies"],
        _ERASED_AT.label("erased_at"),
        IS_PENDING.label("pending"),
    )
    .join_from(erasures, tombstones, TOMBSTONE_OF_ERASURE)
    .order_by(erasures.c.number.desc())
)
_HOLDERS = (
    select(holders, func.coalesce(_IN_REACH, False).label("in_reach"), sources.c.retired_at)
    .outerjoin_from(holders, sources, _OF_HOLDER)
    .order_by(holders.c.source)
)

_BACKUPS = UnreachableCopy(
    "backup",
    "earlier backups of the hub, old versions in a versioned bucket, and earlier exports or downloads",
    "delete them, or let them age out",
)
_DELETE_IN_ARCHIVE = (
    "on Syntropic137, POST /executions/{id}/session-transcripts/{archive_sha256}/deletion "
    "for each capture of the session"
)


class ReceiptQuery(Paged, kw_only=True):
    harness: Id | None = None
    session_id: Id | None = None
    state: Literal["pending", "finished"] | None = None


def sealed_for(session: UUID) -> bytes:
    return b"erasure" + session.bytes


async def list_receipts(hub: Hub, caller: Caller, query: ReceiptQuery) -> Page[ErasureReceipt]:
    """Newest first."""
    caller.require_scope("audit")
    conditions = []
    if query.harness is not None:
        conditions.append(tombstones.c.harness == query.harness)
    if query.session_id is not None:
        conditions.append(tombstones.c.session_key == session_key(caller.tenant_id, query.session_id))
    if query.state is not None:
        conditions.append(IS_PENDING if query.state == "pending" else ~IS_PENDING)
    if query.cursor is not None:
        conditions.append(erasures.c.number <= read_cursor(query.cursor, Count))
    async with hub.db.snapshot() as tx:
        found = await find_receipts(hub, tx, caller.tenant_id, *conditions, limit=query.limit + 1)
    return Page(found[: query.limit], write_cursor(found[-1].number) if len(found) > query.limit else None)


async def find_receipts(
    hub: Hub, tx: Tx, tenant_id: int, *conditions: ColumnElement[bool], limit: int | None = None
) -> list[ErasureReceipt]:
    """`conditions` are on `erasures` and `tombstones`."""
    rows = (
        await tx.execute(_ERASURES.where(erasures.c.tenant_id == tenant_id, *conditions).limit(limit))
    ).all()
    holders_of: dict[int, list[Row[Any]]] = defaultdict(list)
    of_rows = holders.c.tenant_id == tenant_id, is_any(holders.c.erasure, [row.number for row in rows])
    for holder in await tx.execute(_HOLDERS.where(*of_rows)):
        holders_of[holder.erasure].append(holder)
    key = await hub.keyring.of(tx, tenant_id)
    return [
        _receipt(row, key.open(row.sealed_copies, sealed_for(row.session_key)), holders_of[row.number])
        for row in rows
    ]


def _receipt(row: Row[Any], copies_json: bytes, held_by: list[Row[Any]]) -> ErasureReceipt:
    copies = msgspec.json.decode(copies_json, type=list[HeldCopy])
    return ErasureReceipt(
        number=row.number,
        harness=row.harness,
        session_id=row.session_id,
        state="pending" if row.pending else "finished",
        requested_by=row.requested_by,
        requested_at=row.deleted_at,
        erased_at=row.erased_at,
        copies=copies,
        archives=[Archive(holder.source, _state(holder), holder.confirmed_at) for holder in held_by],
        unreachable=[*_archives(held_by), *_harness_files(row, copies, held_by), _BACKUPS],
    )


def _state(holder: Row[Any]) -> Literal["erased", "pending", "unreachable"]:
    if holder.confirmed_at:
        return "erased"
    return "pending" if holder.in_reach else "unreachable"


def _archives(held_by: list[Row[Any]]) -> Iterator[UnreachableCopy]:
    for holder in held_by:
        if _state(holder) == "unreachable":
            why = "is retired" if holder.retired_at else "has never followed deletions"
            ours = "delete its state directory" if holder.retired_at else "run 'seshmagic sync' there"
            place = f"the archive of {holder.source}, if it keeps one (the source {why})"
            yield UnreachableCopy("archive", place, f"{ours}; {_DELETE_IN_ARCHIVE}")


def _harness_files(
    row: Row[Any], copies: list[HeldCopy], held_by: list[Row[Any]]
) -> Iterator[UnreachableCopy]:
    own = f"{row.harness}'s own record of the session"
    places = [f"{copy.source_path or own} on {copy.host}" for copy in copies]
    uploaders = {copy.source_instance_id for copy in copies}
    places += [f"{own} on source {holder.source}" for holder in held_by if holder.source not in uploaders]
    for place in dict.fromkeys(places):
        remedy = f"delete the session in {row.harness}, or its file if that holds no other session"
        yield UnreachableCopy("harness_file", place, remedy)
