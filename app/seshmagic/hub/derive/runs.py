"""Keeps the `runs` table, which the run list filters, in step with heads and transcripts."""

from collections.abc import Iterable, Iterator, Mapping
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
    own_from,
    run_view_of,
    select_published,
)
from seshmagic.hub.catalog.tombstones import notify_runs
from seshmagic.hub.core.context import Hub
from seshmagic.hub.core.database import Tx, driver_of, is_any
from seshmagic.hub.core.jobs import Job, Kind, catch_up, enqueue_each
from seshmagic.hub.core.keys import lock, scoped_key
from seshmagic.hub.core.schema import heads, revisions, run_sessions, runs, sources
from seshmagic.inventory.view import RunView
from seshmagic.protocol.runs import RunListItem
from seshmagic.protocol.units import EPOCH

_decode_item = msgspec.json.Decoder(RunListItem).decode
_MEMBER = "run_key", "session_key", "harness", *Captures._fields, "captured_until"
_MEMBERS_PER_COPY = 10_000

SeenBy = Literal["all", "bound", "unbound"]


class _Head(NamedTuple):
    """What a run's inventory says."""

    run_key: UUID
    owner: str | None
    first_published_at: datetime
    own_from: datetime | None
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
        named = await in_thread_if_many(len(inventory.nodes), each_capture, tenant_id, inventory)
        times = published.first_published_at, await own_from(tx, published, inventory)
        found.append(_Head(published.run_key, published.owner, *times, claimed, named))
        del inventory  # The next step can reuse its memory.
    await _save(tx, tenant_id, found)
    if any(head.claimed.session_count for head in found):
        await notify_runs(tx, run_keys)


async def _retime(hub: Hub, tx: Tx, tenant_id: int, session_keys: list[UUID]) -> None:
    await lock_run_list(tx, tenant_id)
    affected = select(run_sessions.c.run_key).where(is_any(run_sessions.c.session_key, session_keys))
    stored = (
        select(*runs.c["key", "owner", "first_published_at", "own_from", "claimed"])
        .where(runs.c.key.in_(affected))
        .distinct()
    )
    members = select(*run_sessions.c["session_key", "harness", *Captures._fields])
    found, outdated = [], []
    for run_key, owner, first_published_at, since, claimed in await tx.execute(stored):
        if claimed is None:
            outdated.append(run_key)
            continue
        rows = await tx.execute(members.where(run_sessions.c.run_key == run_key))
        named = ((Session(key, harness), Captures(*captures)) for key, harness, *captures in rows)
        found.append(_Head(run_key, owner, first_published_at, since, _decode_item(claimed), named))
    if outdated:
        await _summarise(hub, tx, tenant_id, outdated)
    await _save(tx, tenant_id, found, set(session_keys))


async def _save(tx: Tx, tenant_id: int, found: list[_Head], only: set[UUID] | None = None) -> None:
    """With `only`, the other sessions' rows stay as they are."""
    if not found:
        return
    run_keys = [head.run_key for head in found]
    dropped = delete(run_sessions).where(is_any(run_sessions.c.run_key, run_keys))
    dropped = dropped if only is None else dropped.where(is_any(run_sessions.c.session_key, only))
    # Subtotals say which run spent them, and go by both ends of its share.
    since_before = select(runs.c.own_from).where(runs.c.key == run_sessions.c.run_key).limit(1)
    share = run_sessions.c.captured_until, since_before.correlate(run_sessions).scalar_subquery()
    returning = dropped.returning(*run_sessions.c["run_key", "session_key"], *share)
    gone = set(map(tuple, await tx.execute(returning)))
    since_now = {head.run_key: head.own_from for head in found}
    members: list[tuple[Any, ...]] = []

    async def save_members() -> None:
        present = {(run_key, key, until, since_now[run_key]) for run_key, key, *_, until in members}
        await enqueue_each(tx, tenant_id, {key for _, key, *_ in present - gone}, Kind.SUBTOTAL)
        gone.difference_update(present)
        await (await driver_of(tx)).copy_records_to_table(run_sessions.name, records=members, columns=_MEMBER)
        members.clear()

    rows = []
    names = {head.claimed.source_instance_id for head in found}
    of_runs = select(sources.c.name).where(sources.c.tenant_id == tenant_id, is_any(sources.c.name, names))
    handed_down = set(await tx.scalars(of_runs.where(sources.c.handed_down)))
    for run_key, owner, first_published_at, since, claimed, named in found:
        source, whole, bound = claimed.source_instance_id, _Held(), _Held()
        may_differ = source in handed_down
        for part in map(dict, in_parts(named)):
            whole.add(holdings := await holdings_of(tx, source, part, sees_all))
            if holdings.has_unowned or source in handed_down:
                holdings, may_differ = await holdings_of(tx, source, part, sees_only(owner)), True
            bound.add(holdings)
            members += _members(run_key, part, holdings, only)
            if len(members) >= _MEMBERS_PER_COPY:
                await save_members()
        variants: dict[SeenBy, _Held] = {"unbound": whole, "bound": bound} if may_differ else {"all": whole}
        for seen_by, held in variants.items():
            item = await in_thread_if_many(len(held.known), complete, claimed, held.known)
            rows.append(
                msgspec.structs.asdict(item)
                | {"key": run_key, "tenant_id": tenant_id, "seen_by": seen_by, "owner": owner}
                | {"first_published_at": first_published_at, "claimed": msgspec.json.encode(claimed)}
                | {"own_from": since, "absent_count": held.absent_count}
            )
    if members:
        await save_members()
    await tx.execute(delete(runs).where(is_any(runs.c.key, run_keys)))
    await tx.execute(insert(runs), rows)
    if failed := [head.run_key for head in found if head.claimed.outcome == "failed"]:
        await enqueue_each(tx, tenant_id, failed, Kind.FIND_CAUSE)
    for keys in in_parts({key for _, key, *_ in gone}):
        await enqueue_each(tx, tenant_id, keys, Kind.SUBTOTAL)


def _members(
    run_key: UUID, named: Mapping[Session, Captures], holdings: Holdings, only: set[UUID] | None
) -> Iterator[tuple[Any, ...]]:
    """Rows of `run_sessions`."""
    for session, (content_hashes, *captures) in named.items():
        if only is None or session.key in only:
            held = holdings.sessions[session]
            until = held.dated.last_activity_at if held.dated and held.is_captured else None
            yield run_key, *session, list(content_hashes), *captures, until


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
