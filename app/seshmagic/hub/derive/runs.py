"""Keeps the `runs` table, which the run list filters, in step with heads and transcripts."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, NamedTuple
from uuid import UUID

import msgspec
from sqlalchemy import delete, insert, select

from seshmagic.hub.catalog.holdings import (
    Captures,
    Holding,
    Holdings,
    complete,
    each_capture,
    holdings_of,
    in_parts,
    sees_all,
    sees_only,
)
from seshmagic.hub.catalog.model import Session, believable
from seshmagic.hub.catalog.revisions import (
    Published,
    in_thread_if_many,
    run_view_of,
    select_published,
)
from seshmagic.hub.catalog.tombstones import notify_runs
from seshmagic.hub.core.context import Hub
from seshmagic.hub.core.database import Tx, driver_of, is_any
from seshmagic.hub.core.jobs import Job, Kind, catch_up, enqueue_each
from seshmagic.hub.core.keys import lock, scoped_key
from seshmagic.hub.core.schema import heads, revisions, run_sessions, runs, sources
from seshmagic.hub.derive.shares import captured_in, decode_periods, store_shares
from seshmagic.inventory.view import RunView
from seshmagic.protocol.runs import RunListItem
from seshmagic.protocol.units import EPOCH

_decode_item = msgspec.json.Decoder(RunListItem).decode
_MEMBER = "run_key", "session_key", "harness", *Captures._fields, "captured"
_MEMBERS_PER_COPY = 10_000

SeenBy = Literal["all", "bound", "unbound"]


class _Head(NamedTuple):
    """What a run's inventory says."""

    run_key: UUID
    owner: str | None
    first_published_at: datetime
    claimed: RunListItem
    named: Iterable[tuple[Session, Captures]]


@dataclass
class _Held:
    """What a row of `runs` needs of its sessions. One of which nothing has arrived is only counted."""

    known: list[Holding] = field(default_factory=list)
    absent_count: int = 0

    def add(self, holdings: Holdings) -> None:
        self.known += (each for each in holdings.sessions.values() if each.dated or each.batches)
        self.absent_count += holdings.count_absent()


class _Members:
    """Replaces runs' rows in `run_sessions`. `to_divide` are the sessions whose shares may have changed."""

    def __init__(self, tx: Tx, only: set[UUID] | None) -> None:
        self._tx, self._only = tx, only
        self._rows: list[tuple[Any, ...]] = []
        self.to_divide = set(only or ())

    async def drop(self, run_keys: list[UUID]) -> None:
        dropped = delete(run_sessions).where(is_any(run_sessions.c.run_key, run_keys))
        if self._only is not None:
            dropped = dropped.where(is_any(run_sessions.c.session_key, self._only))
        self.to_divide.update(await self._tx.scalars(dropped.returning(run_sessions.c.session_key)))

    async def add(self, head: _Head, named: Mapping[Session, Captures], holdings: Holdings) -> None:
        for session, (hashes, archived_hash, withheld, periods) in named.items():
            if self._only is None or session.key in self._only:
                holding = holdings.sessions[session]
                encoded = map(msgspec.json.encode, (periods, captured_in(holding)))
                self._rows.append((head.run_key, *session, list(hashes), archived_hash, withheld, *encoded))
                if holding.state != "not_received":
                    self.to_divide.add(session.key)
        if len(self._rows) >= _MEMBERS_PER_COPY:
            await self.write()

    async def write(self) -> None:
        if rows := self._rows:
            self._rows, driver = [], await driver_of(self._tx)
            await driver.copy_records_to_table(run_sessions.name, records=rows, columns=_MEMBER)


async def claimed_item(published: Published, inventory: RunView) -> RunListItem:
    """The run as its inventory alone describes it. `complete` adds the rest."""
    header = published.header

    def describe() -> RunListItem:
        period = inventory.period()
        started_at, ended_at = published.first_published_at, published.published_at
        if period:
            # A clock that runs ahead still measures a duration.
            ended_at = believable(period[1], published.published_at)
            started_at = ended_at - min(period[1] - period[0], ended_at - EPOCH)
        return RunListItem(
            source_instance_id=header.run.source_instance_id,
            execution_id=header.run.execution_id,
            revision_id=header.revision_id,
            revision_sequence=header.revision_sequence,
            published_at=published.published_at,
            coverage=header.coverage,
            workflow_id=inventory.workflow_id(),
            started_at=started_at,
            ended_at=ended_at,
            times_from="activity" if period else "arrival",
            session_count=len(inventory.nodes),
            failed_count=len(inventory.failed_agents()),
            gap_reasons=inventory.gap_reasons(),
            failure_reasons=inventory.failure_reasons(),
            outcome=inventory.outcome(header.coverage),
            agent_count=inventory.agent_count(),
            labels=inventory.labels(),
        )

    return await in_thread_if_many(len(inventory.nodes), describe)


async def _summarise(_: Hub, tx: Tx, tenant_id: int, run_keys: list[UUID]) -> None:
    await lock_run_list(tx, tenant_id)
    at_head = is_any(heads.c.run_key, run_keys), heads.c.revision_key == revisions.c.key
    found = []
    for published in await select_published(tx, *at_head):
        inventory = await run_view_of(tx, published)
        claimed = await claimed_item(published, inventory)
        named = await in_thread_if_many(len(inventory.nodes), each_capture, published, inventory)
        found.append(_Head(published.run_key, published.owner, published.first_published_at, claimed, named))
        del inventory  # The next step can reuse its memory.
    await _save(tx, tenant_id, found)
    if any(head.claimed.session_count for head in found):
        await notify_runs(tx, run_keys)


async def _retime(hub: Hub, tx: Tx, tenant_id: int, session_keys: list[UUID]) -> None:
    await lock_run_list(tx, tenant_id)
    affected = select(run_sessions.c.run_key).where(is_any(run_sessions.c.session_key, session_keys))
    stored = (
        select(*runs.c["key", "owner", "first_published_at", "claimed"])
        .where(runs.c.key.in_(affected))
        .distinct()
    )
    members = select(*run_sessions.c["session_key", "harness", *Captures._fields])
    found, outdated = [], []
    for run_key, owner, first_published_at, claimed in await tx.execute(stored):
        if claimed is None:
            outdated.append(run_key)
            continue
        rows = await tx.execute(members.where(run_sessions.c.run_key == run_key))
        named = (
            (Session(key, harness), Captures(hashes, archived_hash, withheld, decode_periods(periods)))
            for key, harness, hashes, archived_hash, withheld, periods in rows
        )
        found.append(_Head(run_key, owner, first_published_at, _decode_item(claimed), named))
    if outdated:
        await _summarise(hub, tx, tenant_id, outdated)
    await _save(tx, tenant_id, found, set(session_keys))


async def _save(tx: Tx, tenant_id: int, found: list[_Head], only: set[UUID] | None = None) -> None:
    """With `only`, the other sessions' rows stay as they are."""
    if not found:
        return
    run_keys = [head.run_key for head in found]
    members = _Members(tx, only)
    await members.drop(run_keys)
    names = {head.claimed.source_instance_id for head in found}
    of_runs = select(sources.c.name).where(sources.c.tenant_id == tenant_id, is_any(sources.c.name, names))
    handed_down = set(await tx.scalars(of_runs.where(sources.c.handed_down)))
    rows = []
    for head in found:
        variants = await _find_held(tx, head, members, head.claimed.source_instance_id in handed_down)
        rows += [await _row(tenant_id, head, seen_by, held) for seen_by, held in variants.items()]
    await members.write()
    await tx.execute(delete(runs).where(is_any(runs.c.key, run_keys)))
    await tx.execute(insert(runs), rows)
    # Another run's share decides which errors are its own.
    changed = {*run_keys, *await store_shares(tx, tenant_id, members.to_divide)}
    failed = select(runs.c.key).distinct().where(is_any(runs.c.key, changed), runs.c.outcome == "failed")
    if failed_keys := list(await tx.scalars(failed)):
        await enqueue_each(tx, tenant_id, failed_keys, Kind.FIND_CAUSE)


async def _find_held(tx: Tx, head: _Head, members: _Members, is_handed_down: bool) -> dict[SeenBy, _Held]:
    """For each row that the run needs. Also adds its sessions to `members`, a part at a time."""
    source, whole, bound = head.claimed.source_instance_id, _Held(), _Held()
    may_differ = is_handed_down
    for part in map(dict, in_parts(head.named)):
        whole.add(holdings := await holdings_of(tx, source, part, sees_all))
        await members.add(head, part, holdings)
        if holdings.has_unowned or is_handed_down:
            holdings, may_differ = await holdings_of(tx, source, part, sees_only(head.owner)), True
        bound.add(holdings)
    return {"unbound": whole, "bound": bound} if may_differ else {"all": whole}


async def _row(tenant_id: int, head: _Head, seen_by: SeenBy, held: _Held) -> dict[str, Any]:
    item = await in_thread_if_many(len(held.known), complete, head.claimed, held.known)
    return msgspec.structs.asdict(item) | {
        "key": head.run_key,
        "tenant_id": tenant_id,
        "seen_by": seen_by,
        "owner": head.owner,
        "first_published_at": head.first_published_at,
        "claimed": msgspec.json.encode(head.claimed),
        "absent_count": held.absent_count,
    }


async def lock_run_list(tx: Tx, tenant_id: int) -> None:
    # Otherwise a summary could miss an upload whose own job misses that summary.
    await lock(tx, scoped_key(tenant_id, "run list"))


_SUMMARISE = Job(Kind.SUMMARISE_RUN, _summarise, batch_size=100)
RESUMMARISE = Job(Kind.RESUMMARISE_RUN, _summarise, batch_size=20)
"""After an upgrade. The old row serves meanwhile."""
_RETIME = Job(Kind.RETIME_RUNS, _retime, batch_size=500)
JOBS = (_SUMMARISE, RESUMMARISE, _RETIME)


async def refresh_run_list(hub: Hub, tenant_id: int) -> None:
    """Call before reading `runs` or `run_sessions`, to see every change that was acknowledged."""
    await catch_up(hub, tenant_id, _SUMMARISE, _RETIME)
