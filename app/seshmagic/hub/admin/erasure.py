"""Erasing a whole session, from every source, and the receipt of what that has achieved so far."""

from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime
from itertools import groupby
from typing import Literal, NamedTuple
from uuid import UUID

import msgspec
from sqlalchemy import ColumnElement, exists, func, insert, select, update

from seshmagic.harnesses.formats import COMMAND
from seshmagic.hub.admin.deletion import ERASE, hide_covered
from seshmagic.hub.admin.relatives import relatives_of
from seshmagic.hub.catalog.copies import KEPT_VERSIONS, is_named, lock_named
from seshmagic.hub.catalog.model import Version, decode_header
from seshmagic.hub.catalog.tombstones import (
    ERASED_AT,
    IN_REACH,
    IS_PENDING,
    OF_HOLDER,
    TOMBSTONE_OF_ERASURE,
    add_holders,
    add_tombstone,
    is_erased,
    sources_holding,
)
from seshmagic.hub.core import audit
from seshmagic.hub.core.access import Caller, name_of_actor
from seshmagic.hub.core.context import Hub
from seshmagic.hub.core.database import Tx, fetch, is_any
from seshmagic.hub.core.jobs import catch_up
from seshmagic.hub.core.keys import session_key
from seshmagic.hub.core.queries import Paged, Query, read_cursor, write_cursor
from seshmagic.hub.core.routing import Call, Routes
from seshmagic.hub.core.schema import (
    copies,
    erasures,
    expired_readings,
    holders,
    sources,
    tombstones,
    versions,
)
from seshmagic.hub.derive.runs import lock_run_list, refresh_run_list
from seshmagic.protocol.erasure import Archive, ErasurePreview, ErasureReceipt, HeldCopy, UnreachableCopy
from seshmagic.protocol.ids import Count, Id
from seshmagic.protocol.replies import Page

routes = Routes()


class _Erasure(NamedTuple):
    number: int
    session_key: UUID
    harness: str
    session_id: str
    deleted_at: datetime
    requested_by: str
    sealed_copies: bytes
    erased_at: datetime | None
    pending: bool
    requested_by_name: str | None


class Holder(NamedTuple):
    erasure: int
    source: str
    confirmed_at: datetime | None
    retired_at: datetime | None
    in_reach: bool


_ERASURES = (
    select(
        *tombstones.c["number", "session_key", "harness", "session_id", "deleted_at"],
        *erasures.c["requested_by", "sealed_copies"],
        ERASED_AT,
        IS_PENDING,
        name_of_actor(erasures.c.requested_by),
    )
    .join_from(erasures, tombstones, TOMBSTONE_OF_ERASURE)
    .order_by(erasures.c.number.desc())
)
_HOLDERS = (
    select(
        *holders.c["erasure", "source", "confirmed_at"], sources.c.retired_at, func.coalesce(IN_REACH, False)
    )
    .outerjoin_from(holders, sources, OF_HOLDER)
    .order_by(holders.c.source)
)

BACKUPS = UnreachableCopy(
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


def tombstones_naming(
    tenant_id: int, harness: str | None, session_id: str | None
) -> list[ColumnElement[bool]]:
    conditions = []
    if harness is not None:
        conditions.append(tombstones.c.harness == harness)
    if session_id is not None:
        conditions.append(tombstones.c.session_key == session_key(tenant_id, session_id))
    return conditions


async def list_receipts(hub: Hub, caller: Caller, query: ReceiptQuery) -> Page[ErasureReceipt]:
    """Newest first."""
    caller.require_scope("audit")
    conditions = tombstones_naming(caller.tenant_id, query.harness, query.session_id)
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
    rows = await fetch(
        tx, _Erasure, _ERASURES.where(erasures.c.tenant_id == tenant_id, *conditions).limit(limit)
    )
    holders_of: dict[int, list[Holder]] = defaultdict(list)
    of_rows = holders.c.tenant_id == tenant_id, is_any(holders.c.erasure, [row.number for row in rows])
    for holder in await fetch(tx, Holder, _HOLDERS.where(*of_rows)):
        holders_of[holder.erasure].append(holder)
    key = await hub.keyring.of(tx, tenant_id)
    return [
        _receipt(row, key.open(row.sealed_copies, sealed_for(row.session_key)), holders_of[row.number])
        for row in rows
    ]


def _receipt(row: _Erasure, copies_json: bytes, held_by: list[Holder]) -> ErasureReceipt:
    copies = msgspec.json.decode(copies_json, type=list[HeldCopy])
    return ErasureReceipt(
        number=row.number,
        harness=row.harness,
        session_id=row.session_id,
        state="pending" if row.pending else "finished",
        requested_by=row.requested_by,
        requested_by_name=row.requested_by_name,
        requested_at=row.deleted_at,
        erased_at=row.erased_at,
        copies=copies,
        archives=list(map(archive_of, held_by)),
        unreachable=[*unreachable_archives(held_by), *_harness_files(row, copies, held_by), BACKUPS],
    )


def archive_of(holder: Holder) -> Archive:
    return Archive(holder.source, _state(holder), holder.confirmed_at)


def _state(holder: Holder) -> Literal["erased", "pending", "unreachable"]:
    if holder.confirmed_at:
        return "erased"
    return "pending" if holder.in_reach else "unreachable"


def unreachable_archives(held_by: list[Holder]) -> Iterator[UnreachableCopy]:
    for holder in held_by:
        if _state(holder) == "unreachable":
            why = "is retired" if holder.retired_at else "has never followed deletions"
            ours = "delete its state directory" if holder.retired_at else "run 'seshmagic sync' there"
            place = f"the archive of {holder.source}, if it keeps one (the source {why})"
            yield UnreachableCopy("archive", place, f"{ours}; {_DELETE_IN_ARCHIVE}")


def _harness_files(row: _Erasure, copies: list[HeldCopy], held_by: list[Holder]) -> Iterator[UnreachableCopy]:
    if row.harness == COMMAND.harness:
        return  # Only the source's archive has it.
    own = f"{row.harness}'s own record of the session"
    places = [f"{copy.source_path or own} on {copy.host}" for copy in copies]
    uploaders = {copy.source_instance_id for copy in copies}
    places += [f"{own} on source {holder.source}" for holder in held_by if holder.source not in uploaders]
    for place in dict.fromkeys(places):
        remedy = f"delete the session in {row.harness}, or its file if that holds no other session"
        yield UnreachableCopy("harness_file", place, remedy)


async def preview_erasure(hub: Hub, caller: Caller, harness: str, session_id: str) -> ErasurePreview:
    caller.require_scope("admin")
    session = session_key(caller.tenant_id, session_id)
    await refresh_run_list(hub, caller.tenant_id)
    related = await relatives_of(hub, caller.tenant_id, harness, session_id)
    async with hub.db.snapshot() as tx:
        held = await _versions_named(tx, session, harness)
        forks = {version.session_id for version in held} - {session_id}
        for each in related:
            if each.session_id in forks and each.harness == harness:
                own = await _versions_named(tx, session_key(caller.tenant_id, each.session_id), harness)
                each.goes_with_it = {version.id for version in own} <= {version.id for version in held}
        with_text = {version.source for version in held}
        expired = await _expired_copies(tx, session, harness)
        return ErasurePreview(
            harness,
            session_id,
            already_erased=await is_erased(tx, session, harness),
            copies=_held_copies(held)
            + [each for each in expired if each.source_instance_id not in with_text],
            sources=await sources_holding(tx, session, harness),
            forks_within=sorted(forks),
            related=related,
        )


async def erase_session(hub: Hub, caller: Caller, harness: str, session_id: str) -> ErasureReceipt:
    """The session need not have arrived yet. Erasing it again only gives the current receipt."""
    caller.require_scope("admin")
    tenant_id, session = caller.tenant_id, session_key(caller.tenant_id, session_id)
    await refresh_run_list(hub, tenant_id)
    async with hub.db.transaction() as tx:
        # Hiding several versions could deadlock with their indexing.
        await lock_named(tx, session, contents=True)
        # Otherwise this could miss a run whose own summary misses this erasure.
        await lock_run_list(tx, tenant_id)
        if not await is_erased(tx, session, harness):
            await _hide_session(hub, tx, caller, harness, session_id)
    await hub.ledger.copy()
    await catch_up(hub, tenant_id, ERASE)
    query = ReceiptQuery(harness=harness, session_id=session_id)
    return (await list_receipts(hub, caller, query)).items[0]


async def _hide_session(hub: Hub, tx: Tx, caller: Caller, harness: str, session_id: str) -> None:
    tenant_id, session = caller.tenant_id, session_key(caller.tenant_id, session_id)
    held = _held_copies(await _versions_named(tx, session, harness))
    sources = await sources_holding(tx, session, harness)
    tombstone = await add_tombstone(tx, tenant_id, None, harness, session_id)
    sealed = (await hub.keyring.of(tx, tenant_id)).seal(msgspec.json.encode(held), sealed_for(session))
    await tx.execute(
        insert(erasures).values(
            tenant_id=tenant_id, number=tombstone.number, requested_by=caller.actor, sealed_copies=sealed
        )
    )
    await add_holders(tx, tombstone, tombstone.number, sources)
    await hide_covered(tx, tombstone)
    deletions = update(tombstones).where(tombstones.c.session_key == session, tombstones.c.harness == harness)
    await tx.execute(
        deletions.where(tombstones.c.recoverable_until.is_not(None)).values(recoverable_until=None)
    )
    subject = {"harness": harness, "session_id": session_id, "tombstone": tombstone.number}
    await audit.record(tx, tenant_id, caller.actor, "session_erased", subject, session_key=session)


async def _versions_named(tx: Tx, session: UUID, harness: str) -> list[Version]:
    named = KEPT_VERSIONS.where(is_named(session), copies.c.harness == harness)
    return await fetch(tx, Version, named.order_by(copies.c.source, copies.c.is_batch, versions.c.id))


async def _expired_copies(tx: Tx, session: UUID, harness: str) -> list[HeldCopy]:
    """Retention has left only their requests, which an erasure removes too."""
    kept = exists().where(expired_readings.c.copy_key == copies.c.key)
    found = select(copies.c.source).where(copies.c.session_key == session, copies.c.harness == harness, kept)
    return [HeldCopy(source, 0, 0, "", None) for source in await tx.scalars(found)]


def _held_copies(held: list[Version]) -> list[HeldCopy]:
    described = []
    for (source, _), group in groupby(held, key=lambda version: (version.source, version.is_batch)):
        of_copy = list(group)
        header = decode_header(of_copy[-1].header)
        path = header.metadata.source_path if header.metadata else None
        size_bytes = max(version.size_bytes for version in of_copy)
        described.append(HeldCopy(source, len(of_copy), size_bytes, header.origin.host, path))
    return described


class OfHarness(Query, kw_only=True):
    harness: Id


@routes.get("/v1/sessions/{session_id}/erasure-preview", "admin")
async def preview_erasure_route(call: Call, session_id: Id, query: OfHarness) -> ErasurePreview:
    """What erasing a session would remove, and the related sessions that it would leave."""
    return await preview_erasure(call.hub, call.caller, query.harness, session_id)


@routes.delete("/v1/sessions/{session_id}", "admin")
async def erase_session_route(call: Call, session_id: Id, query: OfHarness) -> ErasureReceipt:
    """Erase every version of a session from every source, and refuse it from now on."""
    return await erase_session(call.hub, call.caller, query.harness, session_id)


@routes.get("/v1/erasures", "audit")
async def list_erasures(call: Call, query: ReceiptQuery) -> Page[ErasureReceipt]:
    """The current receipt of each erasure, newest first."""
    return await list_receipts(call.hub, call.caller, query)
