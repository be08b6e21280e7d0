"""Runs pending jobs. A job and the removal of its row are one transaction, so a crash loses nothing."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from uuid import UUID

from sqlalchemy import ColumnElement, delete, func, select, text, update

from seshmagic.hub.bucket.errors import BucketDown
from seshmagic.hub.context import Hub
from seshmagic.hub.db.database import LOCK_NOT_AVAILABLE, Tx, is_any, is_transient, sqlstate_of
from seshmagic.hub.jobs.queue import Kind, jobs
from seshmagic.hub.log import describe_failure, log_failure

MAX_ATTEMPTS = 10
"""After this many failures a job is parked: it stays in the table, and is not run again."""
_POLL_SECONDS = 0.05
"""The least rest after finding nothing, in which a burst of uploads becomes one batch."""
_IDLE_POLL_SECONDS = 0.5
_IMPATIENT = text("SET LOCAL lock_timeout = '1s'")
"""A job whose subject is busy gives up its lane, and comes back later."""
_BUSY_DELAY = timedelta(seconds=3)
_LANES = min(max(os.cpu_count() or 1, 2), 4)

# Hops along the index from one (tenant, kind) to the next, so a long backlog costs no more than a short one.
_DUE_QUEUES = text("""
    WITH RECURSIVE queues AS (
        (SELECT tenant_id, kind, due_at FROM jobs ORDER BY tenant_id, kind, due_at LIMIT 1)
        UNION ALL
        SELECT following.* FROM queues, LATERAL (
            SELECT tenant_id, kind, due_at FROM jobs WHERE (tenant_id, kind) > (queues.tenant_id, queues.kind)
            ORDER BY tenant_id, kind, due_at LIMIT 1
        ) AS following
    )
    SELECT tenant_id, kind FROM queues WHERE due_at <= now()
""")
_LAST_UNTRIED = text(
    "SELECT max(id) FROM jobs WHERE tenant_id = :tenant_id AND kind = ANY (:kinds) AND attempts = 0"
)


@dataclass(frozen=True)
class Job:
    """`run(hub, tx, tenant_id, subjects)` is given up to `batch_size` subjects of one tenant."""

    kind: Kind
    run: Callable[[Hub, Tx, int, list[UUID]], Awaitable[None]]
    batch_size: int = 1


async def run_forever(hub: Hub, known: Sequence[Job]) -> None:
    """In several lanes, so that one batch computes while another writes."""
    async with asyncio.TaskGroup() as lanes:
        for _ in range(_LANES):
            lanes.create_task(_run_lane(hub, known))


async def _run_lane(hub: Hub, known: Sequence[Job]) -> None:
    pause_seconds = _POLL_SECONDS
    while True:
        try:
            if await run_round(hub, known):
                pause_seconds = _POLL_SECONDS
                continue
        except Exception as error:
            log_failure("jobs cannot be read", error)
            await asyncio.sleep(2)
        await asyncio.sleep(_POLL_SECONDS)
        with suppress(TimeoutError):
            async with asyncio.timeout(pause_seconds):
                await hub.jobs_added.wait()
        hub.jobs_added.clear()
        pause_seconds = min(pause_seconds * 1.1, _IDLE_POLL_SECONDS)


async def run_round(hub: Hub, known: Sequence[Job]) -> bool:
    """One batch from each tenant's queue of each kind, so that no backlog starves another."""
    by_kind: dict[str, Job] = {job.kind: job for job in known}
    worked = False
    for tenant_id, kind in await due_queues(hub):
        if job := by_kind.get(kind):
            worked |= await run_due_batch(hub, job, tenant_id)
    return worked


async def due_queues(hub: Hub) -> list[tuple[int, str]]:
    """Each tenant and kind that has a job due."""
    async with hub.db.read() as tx:
        return [(tenant_id, kind) for tenant_id, kind in await tx.execute(_DUE_QUEUES)]


async def run_due_batch(hub: Hub, job: Job, tenant_id: int) -> bool:
    """Whether there was one. While the bucket is down, only the jobs that need it wait."""
    if job.kind in hub.kinds_awaiting_bucket:
        return False
    try:
        return await _run_batch(hub, job, tenant_id, jobs.c.due_at <= func.now(), skip_locked=True)
    except BucketDown:
        hub.kinds_awaiting_bucket[job.kind] = None
        return False


async def catch_up(hub: Hub, tenant_id: int, *needed: Job) -> None:
    """Finish the work that is pending now, for a read that must not be stale."""
    async with hub.db.read() as tx:
        last_id = await tx.scalar(
            _LAST_UNTRIED, {"tenant_id": tenant_id, "kinds": [job.kind for job in needed]}
        )
    if last_id is not None:
        pending = (jobs.c.id <= last_id) & (jobs.c.attempts == 0)
        for job in needed:
            while await _run_batch(hub, job, tenant_id, pending, skip_locked=False):
                pass


async def _run_batch(
    hub: Hub, job: Job, tenant_id: int, wanted: ColumnElement[bool], *, skip_locked: bool
) -> bool:
    claim = (
        select(jobs.c.id, jobs.c.subject, jobs.c.attempts)
        .where(jobs.c.tenant_id == tenant_id, jobs.c.kind == job.kind, wanted)
        .order_by(jobs.c.due_at, jobs.c.id)
        .limit(job.batch_size)
        .with_for_update(skip_locked=skip_locked)
    )
    ids: list[int] = []
    try:
        async with hub.db.transaction() as tx:
            claimed = (await tx.execute(claim)).all()
            if not claimed:
                return False
            # A job that has failed runs alone, so that it cannot fail its neighbours again.
            batch = claimed[:1] if claimed[0].attempts else [row for row in claimed if not row.attempts]
            ids = [row.id for row in batch]
            if skip_locked:
                await tx.execute(_IMPATIENT)
            await job.run(hub, tx, tenant_id, list(dict.fromkeys(row.subject for row in batch)))
            await tx.execute(delete(jobs).where(is_any(jobs.c.id, ids)))
    except Exception as error:
        if ids and sqlstate_of(error) == LOCK_NOT_AVAILABLE:
            async with hub.db.transaction() as tx:
                await tx.execute(
                    update(jobs).where(is_any(jobs.c.id, ids)).values(due_at=func.now() + _BUSY_DELAY)
                )
            return True
        if not ids or is_transient(error):
            raise
        log_failure("job failed", error, kind=str(job.kind), tenant_id=tenant_id)
        await _postpone(hub, ids, describe_failure(error))
    return True


async def _postpone(hub: Hub, ids: list[int], cause: str) -> None:
    failed = update(jobs).where(is_any(jobs.c.id, ids))
    retry_at = func.now() + timedelta(seconds=1) * func.power(2, jobs.c.attempts)
    async with hub.db.transaction() as tx:
        await tx.execute(failed.values(attempts=jobs.c.attempts + 1, last_error=cause, due_at=retry_at))
        await tx.execute(failed.where(jobs.c.attempts >= MAX_ATTEMPTS).values(due_at=text("'infinity'")))
