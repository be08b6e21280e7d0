"""Erasing all that one person or one source has sent, and nobody else's copies, under one receipt."""

from time import monotonic
from typing import Any

from sqlalchemy import (
    ColumnElement,
    Integer,
    Row,
    Select,
    case,
    exists,
    false,
    func,
    insert,
    select,
    true,
    tuple_,
    union_all,
    update,
)

from seshmagic.hub.admin.deletion import ERASE, hide_covered
from seshmagic.hub.admin.erasure import BACKUPS, Holder, archive_of, tombstones_naming, unreachable_archives
from seshmagic.hub.admin.restoration import purge
from seshmagic.hub.catalog.copies import IS_KEPT, OF_COPY, lock_named
from seshmagic.hub.catalog.model import Address
from seshmagic.hub.catalog.tombstones import IN_REACH, IS_OF_COPY, TOMBSTONES, Tombstone, add_tombstone
from seshmagic.hub.core import audit
from seshmagic.hub.core.access import Caller, name_of_actor
from seshmagic.hub.core.context import Hub
from seshmagic.hub.core.database import PLAN_AFRESH, Tx, fetch
from seshmagic.hub.core.jobs import Kind, catch_up
from seshmagic.hub.core.keys import lock, scoped_key, session_key
from seshmagic.hub.core.queries import Query
from seshmagic.hub.core.routing import Call, Routes
from seshmagic.hub.core.schema import (
    bulk_erasures,
    copies,
    copy_totals,
    expired_readings,
    jobs,
    people,
    sources,
    tombstones,
)
from seshmagic.hub.read.view import View
from seshmagic.protocol.erasure import (
    BulkErasurePreview,
    BulkErasureReceipt,
    OtherCopy,
    SourceShare,
    UnreachableCopy,
    Whose,
)
from seshmagic.protocol.errors import NotFound
from seshmagic.protocol.ids import Id
from seshmagic.protocol.replies import Page

routes = Routes()

_SECONDS_PER_REQUEST = 10
_COPIES_PER_ROUND = 50
_SHOWN_OTHERS = 1000

_KEPT_COUNT = select(func.count()).where(OF_COPY, IS_KEPT).correlate(copies).scalar_subquery()
_HAS_REMAINS = (_KEPT_COUNT > 0) | exists().where(expired_readings.c.copy_key == copies.c.key)
"""Whether a copy has a version, in the recovery window too, or the requests of an expired one."""


def _is_of(whose: Whose, owner: ColumnElement[Any], source: ColumnElement[Any]) -> ColumnElement[bool]:
    return owner == whose.owner if whose.owner else source == whose.source_instance_id


def _chosen(tenant_id: int, whose: Whose, *columns: Any) -> Select[Any]:
    is_theirs = _is_of(whose, copies.c.owner, copies.c.source)
    return select(*columns).where(copies.c.tenant_id == tenant_id, is_theirs, _HAS_REMAINS)


async def _require_known(tx: Tx, tenant_id: int, whose: Whose) -> None:
    """A slip in the name must not yield a receipt."""
    table, column = (people, people.c.email) if whose.owner else (sources, sources.c.name)
    name = whose.owner or whose.source_instance_id
    if not await tx.scalar(select(exists().where(table.c.tenant_id == tenant_id, column == name))):
        raise NotFound(f"the tenant knows no {'person' if whose.owner else 'source'} as {name}")


async def _others(tx: Tx, *found: Select[Any]) -> tuple[list[OtherCopy], int]:
    rows = union_all(*found).subquery().c
    named = rows["harness", "session_id", "source", "owner"]
    listed = select(*named, func.bool_or(rows.same_session), func.count().over()).group_by(*named)
    page = (await tx.execute(listed.order_by(*named).limit(_SHOWN_OTHERS))).all()
    return [OtherCopy(*row[:-1]) for row in page], page[0][-1] if page else 0


def _copies_where(tenant_id: int, *conditions: ColumnElement[bool], same_session: bool) -> Select[Any]:
    kind = (true() if same_session else false()).label("same_session")
    named = copies.c["harness", "session_id", "source", "owner"]
    return select(*named, kind).where(copies.c.tenant_id == tenant_id, _KEPT_COUNT > 0, *conditions)


async def preview_bulk_erasure(hub: Hub, caller: Caller, whose: Whose) -> BulkErasurePreview:
    caller.require_scope("admin")
    tenant_id, view = caller.tenant_id, View(hub, caller)
    await hub.activity.flush()  # A source that has only just sent is not in `sources` before.
    await view.refresh_charges()
    theirs = _chosen(
        tenant_id, whose, *copies.c["key", "session_key", "harness", "source"], _KEPT_COUNT.label("kept")
    ).cte()
    session = theirs.c["session_key", "harness"]
    shares: Select[*tuple[Any, ...]] = select(
        theirs.c.source, func.count(tuple_(*session).distinct()), func.sum(theirs.c.kept).cast(Integer)
    )
    stays = _is_of(whose, copies.c.owner, copies.c.source).is_not(True)
    is_same = tuple_(*copies.c["session_key", "harness"]).in_(select(*session))
    rivals = select(func.unnest(copy_totals.c.rivals)).where(copy_totals.c.copy_key == theirs.c.key)
    their_runs = select(func.count()).where(_is_of(whose, view.runs.c.owner, view.runs.c.source_instance_id))
    async with hub.db.snapshot() as tx:
        await tx.execute(PLAN_AFRESH)
        await _require_known(tx, tenant_id, whose)
        return BulkErasurePreview(
            whose.owner,
            whose.source_instance_id,
            await fetch(tx, SourceShare, shares.group_by(theirs.c.source).order_by(theirs.c.source)),
            (await tx.execute(their_runs)).scalar_one(),
            *await _others(
                tx,
                _copies_where(tenant_id, stays, is_same, same_session=True),
                _copies_where(tenant_id, stays, copies.c.session_key.in_(rivals), same_session=False),
            ),
        )


async def erase_in_bulk(hub: Hub, caller: Caller, whose: Whose) -> BulkErasureReceipt:
    """Works for a limited time. The next call goes on under the same receipt."""
    caller.require_scope("admin")
    tenant_id, deadline = caller.tenant_id, monotonic() + _SECONDS_PER_REQUEST
    remaining = _chosen(tenant_id, whose, *copies.c["source", "harness", "session_id"]).limit(
        _COPIES_PER_ROUND
    )
    async with hub.db.transaction() as tx:
        await _require_known(tx, tenant_id, whose)
        number = await _begin(tx, caller, whose, await tx.scalar(select(remaining.exists())))
    receipt = update(bulk_erasures).where(
        bulk_erasures.c.tenant_id == tenant_id, bulk_erasures.c.number == number
    )
    while True:
        async with hub.db.transaction() as tx:
            if not (addresses := await fetch(tx, Address, remaining)):
                await tx.execute(receipt.values(complete=True))
        for address in addresses:
            async with hub.db.transaction() as tx:
                erased = await erase_copy(tx, caller, address, number)
                await tx.execute(receipt.values(versions=bulk_erasures.c.versions + erased))
        await hub.ledger.copy()
        await catch_up(hub, tenant_id, ERASE)
        if not addresses or monotonic() > deadline:
            [found] = await list_bulk_erasures(hub, caller, bulk_erasures.c.number == number)
            return found


async def _begin(tx: Tx, caller: Caller, whose: Whose, has_remains: bool | None) -> int:
    """The number of the receipt: the last one for them, unless more has arrived since it was complete."""
    tenant_id, earlier = caller.tenant_id, bulk_erasures.c
    await lock(tx, scoped_key(tenant_id, "bulk erasures"))
    newest = (
        select(earlier.number, earlier.complete)
        .where(earlier.tenant_id == tenant_id)
        .order_by(earlier.number.desc())
    )
    last = (await tx.execute(newest.where(_is_of(whose, earlier.owner, earlier.source)).limit(1))).first()
    if last and not (last.complete and has_remains):
        return int(last.number)
    number: int = (await tx.scalar(newest.limit(1)) or 0) + 1
    named = {"owner": whose.owner, "source": whose.source_instance_id}
    await tx.execute(
        insert(bulk_erasures).values(
            named | {"tenant_id": tenant_id, "number": number, "requested_by": caller.actor}
        )
    )
    subject = {"owner": whose.owner, "source_instance_id": whose.source_instance_id, "receipt": number}
    await audit.record(tx, tenant_id, caller.actor, "bulk_erasure_requested", subject)
    return number


async def erase_copy(tx: Tx, caller: Caller, address: Address, number: int) -> int:
    """Erase a session as one source holds it, and refuse it from that source. Counts the versions."""
    tenant_id, session = caller.tenant_id, session_key(caller.tenant_id, address.session_id)
    await lock_named(tx, session, contents=True)
    theirs = TOMBSTONES.where(
        tombstones.c.session_key == session,
        tombstones.c.source == address.source_instance_id,
        tombstones.c.harness == address.harness,
    )
    for earlier in await fetch(tx, Tombstone, theirs.where(IS_OF_COPY)):
        return await hide_covered(tx, earlier)
    tombstone = await add_tombstone(tx, tenant_id, *address, bulk_erasure=number)
    erased = await hide_covered(tx, tombstone)
    for deletion in await fetch(tx, Tombstone, theirs.where(tombstones.c.recoverable_until.is_not(None))):
        await purge(tx, caller.actor, deletion)
    subject = address._asdict() | {"tombstone": tombstone.number}
    await audit.record(tx, tenant_id, caller.actor, "copy_erased", subject, session_key=session)
    return erased


async def list_bulk_erasures(
    hub: Hub, caller: Caller, *conditions: ColumnElement[bool]
) -> list[BulkErasureReceipt]:
    """Newest first."""
    caller.require_scope("audit")
    listed = (
        select(bulk_erasures, name_of_actor(bulk_erasures.c.requested_by).label("requested_by_name"))
        .where(bulk_erasures.c.tenant_id == caller.tenant_id, *conditions)
        .order_by(bulk_erasures.c.number.desc())
    )
    async with hub.db.snapshot() as tx:
        return [await _receipt(tx, row) for row in await tx.execute(listed)]


def of_session(tenant_id: int, harness: str | None, session_id: str | None) -> list[ColumnElement[bool]]:
    """Conditions for `list_bulk_erasures`: it erased a copy with this harness and id, if given."""
    named = tombstones_naming(tenant_id, harness, session_id)
    its = tombstones.c.tenant_id == tenant_id, tombstones.c.bulk_erasure == bulk_erasures.c.number
    return [exists().where(*its, *named)] if named else []


async def _receipt(tx: Tx, row: Row[Any]) -> BulkErasureReceipt:
    stone = tombstones.c
    is_its = stone.tenant_id == row.tenant_id, stone.bulk_erasure == row.number
    confirmed_at = case((sources.c.acknowledged_number >= func.max(stone.number), sources.c.acknowledged_at))
    by_source: Select[*tuple[Any, ...]] = (
        select(stone.bulk_erasure, sources.c.name, confirmed_at, sources.c.retired_at, IN_REACH)
        .where(*is_its, sources.c.tenant_id == stone.tenant_id, sources.c.name == stone.source)
        .group_by(stone.bulk_erasure, sources.c.tenant_id, sources.c.name)
        .order_by(sources.c.name)
    )
    holders = await fetch(tx, Holder, by_source)
    archives = list(map(archive_of, holders))
    erased = select(*stone["session_key", "harness"]).where(*is_its)
    has_bytes = exists().where(
        OF_COPY, tuple_(*copies.c["session_key", "harness", "source"]).in_(erased.add_columns(stone.source))
    )
    has_objects = exists().where(
        jobs.c.tenant_id == row.tenant_id,
        jobs.c.kind == Kind.REMOVE_OBJECT,
        jobs.c.queued_at >= row.requested_at,
    )
    is_pending = await tx.scalar(select(has_bytes | has_objects)) or any(
        each.state == "pending" for each in archives
    )
    is_same = tuple_(*copies.c["session_key", "harness"]).in_(erased)
    others, other_count = await _others(tx, _copies_where(row.tenant_id, is_same, same_session=True))
    files = [
        UnreachableCopy("harness_file", f"the agents' own files on {holder.source}", "delete them there")
        for holder in holders
    ]
    return BulkErasureReceipt(
        number=row.number,
        owner=row.owner,
        source_instance_id=row.source,
        state="incomplete" if not row.complete else "pending" if is_pending else "finished",
        requested_by=row.requested_by,
        requested_by_name=row.requested_by_name,
        requested_at=row.requested_at,
        sessions=(
            await tx.execute(select(func.count()).select_from(erased.distinct().subquery()))
        ).scalar_one(),
        versions=row.versions,
        archives=archives,
        others=others,
        other_count=other_count,
        unreachable=[*unreachable_archives(holders), *files, BACKUPS],
    )


@routes.get("/v1/bulk-erasures/preview", "admin")
async def preview_bulk_erasure_route(call: Call, query: Whose) -> BulkErasurePreview:
    """What erasing one person's or one source's copies would remove, and the copies that others hold."""
    return await preview_bulk_erasure(call.hub, call.caller, query)


@routes.post("/v1/bulk-erasures", "admin", takes=Whose)
async def erase_in_bulk_route(call: Call) -> BulkErasureReceipt:
    """Erase one person's or one source's copies. Repeat it while the receipt is `incomplete`."""
    return await erase_in_bulk(call.hub, call.caller, await call.json(Whose))


class OfSession(Query, kw_only=True):
    harness: Id | None = None
    session_id: Id | None = None


@routes.get("/v1/bulk-erasures", "audit")
async def list_bulk_erasures_route(call: Call, query: OfSession) -> Page[BulkErasureReceipt]:
    """The current receipt of each, newest first."""
    conditions = of_session(call.caller.tenant_id, query.harness, query.session_id)
    return Page(await list_bulk_erasures(call.hub, call.caller, *conditions))
