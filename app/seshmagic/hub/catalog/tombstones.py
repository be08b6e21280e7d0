"""Tombstones: what they forbid, and the sources that an erasure concerns."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, NamedTuple
from uuid import UUID

from sqlalchemy import (
    ARRAY,
    Boolean,
    ColumnElement,
    LargeBinary,
    Text,
    Uuid,
    any_,
    bindparam,
    case,
    cast,
    exists,
    null,
    select,
    union,
    union_all,
    update,
)
from sqlalchemy.dialects.postgresql import insert

from seshmagic.hub.catalog.copies import OF_COPY, is_named
from seshmagic.hub.catalog.model import Address
from seshmagic.hub.core.database import Database, Tx, fetch, is_any, select_as
from seshmagic.hub.core.jobs import Kind
from seshmagic.hub.core.keys import session_key
from seshmagic.hub.core.schema import (
    copies,
    erasures,
    holders,
    jobs,
    run_sessions,
    runs,
    sources,
    tenants,
    tombstones,
    versions,
)
from seshmagic.protocol.errors import Tombstoned

IS_ERASURE = tombstones.c.source.is_(None) & tombstones.c.content_hash.is_(None)
"""The one tombstone that erases a whole session, on every source."""
IS_OF_COPY = tombstones.c.bulk_erasure.is_not(None)
"""A tombstone that erases a whole session, but only as its source holds it."""
OF_ERASURE = (holders.c.tenant_id == tombstones.c.tenant_id) & (holders.c.erasure == tombstones.c.number)
TOMBSTONE_OF_ERASURE = (erasures.c.tenant_id == tombstones.c.tenant_id) & (
    erasures.c.number == tombstones.c.number
)


OF_HOLDER = (sources.c.tenant_id == holders.c.tenant_id) & (sources.c.name == holders.c.source)
IN_REACH = sources.c.acknowledged_at.is_not(None) & sources.c.retired_at.is_(None)

# A trigger queues the removal of objects in the transaction that sets `erased_at`.
_OBJECTS_REMAIN = exists().where(
    jobs.c.tenant_id == erasures.c.tenant_id,
    jobs.c.kind == Kind.REMOVE_OBJECT,
    jobs.c.queued_at <= erasures.c.erased_at,
)
ERASED_AT = case((~_OBJECTS_REMAIN, erasures.c.erased_at))

IS_PENDING = ERASED_AT.is_(None) | exists().where(
    OF_ERASURE, holders.c.confirmed_at.is_(None), OF_HOLDER, IN_REACH
)
"""A condition for `find_receipts`."""

_pending = (
    select(*tombstones.c["tenant_id", "number", "deleted_at", "harness", "session_id"])
    .join_from(erasures, tombstones, TOMBSTONE_OF_ERASURE)
    .where(IS_PENDING)
)
_owing = holders.alias()
OWED_ERASURES = union_all(
    _pending.add_columns(cast(null(), Text).label("source")).where(erasures.c.erased_at.is_(None)),
    _pending.add_columns(_owing.c.source)
    .join(_owing, (_owing.c.tenant_id == erasures.c.tenant_id) & (_owing.c.erasure == erasures.c.number))
    .where(_owing.c.confirmed_at.is_(None)),
).subquery()


class Tombstone(NamedTuple):
    """Without `content_hash`, it is for the whole session."""

    tenant_id: int
    number: int
    session_key: UUID
    source: str | None
    harness: str
    session_id: str
    content_hash: bytes | None
    deleted_at: datetime
    expired: bool
    recoverable_until: datetime | None
    owner: str | None

    @property
    def address(self) -> Address:
        return Address(self.source, self.harness, self.session_id)

    @property
    def row(self) -> ColumnElement[bool]:
        return (tombstones.c.tenant_id == self.tenant_id) & (tombstones.c.number == self.number)


TOMBSTONES = select_as(Tombstone, tombstones)


def covers(source: Any, is_batch: Any, harness: Any, content_hash: Any) -> ColumnElement[bool]:
    """Whether a row of `tombstones` forbids a version of a session that it names. Pass columns or parameters.

    A source's deletion reaches its own copy, and a batch upload that is its own or nobody's. An expiry
    reaches one copy, since each has its own age.
    """
    tombstone = tombstones.c
    is_own = (tombstone.source == source) & (is_batch | (tombstone.harness == harness))
    has_expired = (tombstone.is_batch == is_batch) & (is_own | (is_batch & tombstone.source.is_(None)))
    return case(
        (
            tombstone.content_hash.is_(None),
            (tombstone.harness == harness) & (tombstone.source.is_(None) | is_own),
        ),
        else_=(tombstone.content_hash == content_hash)
        & case((tombstone.expired, has_expired), else_=is_own | source.is_(None)),
    )


COVERS_VERSION = (
    (tombstones.c.session_key == copies.c.session_key) | (tombstones.c.session_key == versions.c.sent_key)
) & covers(copies.c.source, copies.c.is_batch, copies.c.harness, versions.c.content_hash)

_COVERING = TOMBSTONES.where(
    tombstones.c.session_key == any_(bindparam("session_keys", type_=ARRAY(Uuid))),
    covers(
        cast(bindparam("source"), Text),
        bindparam("is_batch", type_=Boolean),
        bindparam("harness", type_=Text),
        bindparam("content_hash", type_=LargeBinary),
    ),
)


async def covering(
    tx: Tx, session_keys: list[UUID], source: str | None, harness: str, content_hash: bytes, *, is_batch: bool
) -> list[Tombstone]:
    """The tombstones that forbid a version. A fork that comes under its parent's id has both keys."""
    version = {"source": source, "is_batch": is_batch, "harness": harness, "content_hash": content_hash}
    return await fetch(tx, Tombstone, _COVERING, {"session_keys": session_keys, **version})


def refusal_for(tombstone: Tombstone) -> Tombstoned:
    if tombstone.content_hash is None:
        return Tombstoned("this session was erased, and is never accepted again")
    fate = "has expired" if tombstone.expired else "was deleted"
    return Tombstoned(f"this version {fate}, and is never accepted again")


async def is_erased(tx: Tx, session_key: UUID, harness: str) -> bool:
    named = tombstones.c.session_key == session_key, tombstones.c.harness == harness
    return bool(await tx.scalar(select(exists().where(*named, IS_ERASURE))))


async def next_number(tx: Tx, tenant_id: int) -> int:
    """The next number in the feed. Its row stays locked until the commit, so numbers appear in order."""
    counted = (
        update(tenants).where(tenants.c.id == tenant_id).values(tombstone_count=tenants.c.tombstone_count + 1)
    )
    return int((await tx.execute(counted.returning(tenants.c.tombstone_count))).scalar_one())


async def add_tombstone(
    tx: Tx,
    tenant_id: int,
    source: str | None,
    harness: str,
    session_id: str,
    content_hash: bytes | None = None,
    *,
    expired: bool = False,
    is_batch: bool = False,
    recoverable_until: datetime | None = None,
    bulk_erasure: int | None = None,
) -> Tombstone:
    new = insert(tombstones).values(
        tenant_id=tenant_id,
        number=await next_number(tx, tenant_id),
        recoverable_until=recoverable_until,
        session_key=session_key(tenant_id, session_id),
        source=source,
        harness=harness,
        session_id=session_id,
        content_hash=content_hash,
        expired=expired,
        is_batch=is_batch,
        bulk_erasure=bulk_erasure,
    )
    return Tombstone(*(await tx.execute(new.returning(*TOMBSTONES.selected_columns))).one())


# The sources that an erasure concerns, and their confirmations.
#
# A source is a holder if it sent, deleted or listed the session. One that turns out to hold it only later
# has already read past the session's tombstone, so it gets a tombstone of its own.

_LISTINGS = run_sessions.join(runs, runs.c.key == run_sessions.c.run_key)


async def sources_holding(tx: Tx, session_key: UUID, harness: str) -> list[str]:
    named = union(
        select(copies.c.source).where(OF_COPY, is_named(session_key), copies.c.harness == harness),
        select(tombstones.c.source).where(
            tombstones.c.session_key == session_key, tombstones.c.harness == harness
        ),
        select(runs.c.source_instance_id)
        .select_from(_LISTINGS)
        .where(run_sessions.c.session_key == session_key, run_sessions.c.harness == harness),
    )
    return sorted(filter(None, await tx.scalars(named)))


async def add_holders(tx: Tx, erasure: Tombstone, notice: int, names: Iterable[str]) -> None:
    identity = {"tenant_id": erasure.tenant_id, "erasure": erasure.number, "notice": notice}
    for name in names:
        await tx.execute(insert(holders).values(**identity, source=name).on_conflict_do_nothing())


async def notify_uploader(db: Database, session_key: UUID, source: str, harness: str) -> None:
    """A refused upload proves that its source has the session."""
    named = tombstones.c.session_key == session_key, tombstones.c.harness == harness
    async with db.transaction() as tx:
        for erasure in await fetch(tx, Tombstone, TOMBSTONES.where(*named, IS_ERASURE, ~_is_holder(source))):
            await _notify(tx, erasure, source)


async def notify_runs(tx: Tx, run_keys: Iterable[UUID]) -> None:
    """Tell the sources of runs that list a session which was erased before the run arrived."""
    same_session = (tombstones.c.session_key == run_sessions.c.session_key) & (
        tombstones.c.harness == run_sessions.c.harness
    )
    untold = (
        TOMBSTONES.add_columns(runs.c.source_instance_id)
        .select_from(_LISTINGS.join(tombstones, same_session))
        .where(is_any(run_sessions.c.run_key, run_keys), IS_ERASURE, ~_is_holder(runs.c.source_instance_id))
        .distinct()
    )
    for *erasure, source in await tx.execute(untold):
        await _notify(tx, Tombstone(*erasure), source)


def _is_holder(source: str | ColumnElement[str]) -> ColumnElement[bool]:
    return exists().where(OF_ERASURE, holders.c.source == source)


async def _notify(tx: Tx, erasure: Tombstone, source: str) -> None:
    notice = await add_tombstone(tx, erasure.tenant_id, source, erasure.harness, erasure.session_id)
    await add_holders(tx, erasure, notice.number, [source])
