"""Runs pending jobs. A job and the removal of its row are one transaction, so a crash loses nothing."""

import asyncio
import os
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from uuid import UUID

from cachetools import TTLCache

from seshmagic.hub.bucket.errors import BucketDown
from seshmagic.hub.context import Hub
from seshmagic.hub.db.database import LOCK_NOT_AVAILABLE, Tx, is_transient, sqlstate_of
from seshmagic.hub.jobs import store
from seshmagic.hub.jobs.queue import Kind
from seshmagic.hub.limits import working_for
from seshmagic.hub.log import describe_failure, log_failure

LONGEST_BATCH_SECONDS = 3600
_POLL_SECONDS = 0.05
"""The least rest after finding nothing, in which a burst of uploads becomes one batch."""
_IDLE_POLL_SECONDS = 0.5
_OUTAGE_SECONDS = 1
_BUSY_DELAY = timedelta(seconds=3)
_TENANT_LANES = min(max(os.cpu_count() or 1, 2), 4)
_FULL_OR_READ_ONLY = ("53100", "25006")


@dataclass(frozen=True)
class Job:
    """`run(hub, tx, tenant_id, subjects)` is given up to `batch_size` subjects of one tenant."""

    kind: Kind
    run: Callable[[Hub, Tx, int, list[UUID]], Awaitable[None]]
    batch_size: int = 1


class Runner:
    """One process's background work. It runs in lanes, so that one batch computes while another writes.

    There is one lane more than a tenant may hold, so however slow its jobs are, those of others go on.
    """

    def __init__(self, hub: Hub, known: Sequence[Job], tenant_lanes: int = _TENANT_LANES) -> None:
        self._hub = hub
        self._jobs: dict[str, Job] = {job.kind: job for job in known}
        self.lanes = tenant_lanes + 1
        self._lanes_held: Counter[int] = Counter()
        self._awaiting_bucket: TTLCache[str, None] = TTLCache(maxsize=100, ttl=5)
        """Kinds of job that met an outage just now, and rest so that other kinds get the time."""

    async def run_forever(self) -> None:
        async with asyncio.TaskGroup() as lanes:
            for _ in range(self.lanes):
                lanes.create_task(self._run_lane())

    async def run_round(self) -> bool:
        """One batch from each tenant's queue of each kind, so that no backlog starves another."""
        return any([await self.run_batch(tenant_id, kind) for tenant_id, kind in await self.due_queues()])

    async def due_queues(self) -> list[tuple[int, str]]:
        """Each tenant and kind that has a job due. While the database is away: none, after a pause."""
        try:
            async with self._hub.db.read() as tx:
                return [queue for queue in await store.due_queues(tx) if queue[1] in self._jobs]
        except Exception as error:
            log_failure("jobs cannot be read", error)
            await asyncio.sleep(_OUTAGE_SECONDS)
            return []

    async def run_batch(self, tenant_id: int, kind: str) -> bool:
        """Whether one was run."""
        job = self._jobs.get(kind)
        if not job or kind in self._awaiting_bucket or self._lanes_held[tenant_id] >= self.lanes - 1:
            return False
        self._lanes_held[tenant_id] += 1
        try:
            async with asyncio.timeout(LONGEST_BATCH_SECONDS):
                return await _attempt(self._hub, job, store.Wanted(tenant_id, kind, job.batch_size))
        except BucketDown:
            self._awaiting_bucket[kind] = None
        except Exception as error:
            log_failure("job cut off", error, kind=kind, tenant_id=tenant_id)
            await asyncio.sleep(_OUTAGE_SECONDS)
        finally:
            self._lanes_held[tenant_id] -= 1
        return False

    async def _run_lane(self) -> None:
        pause_seconds = _POLL_SECONDS
        while True:
            if await self.run_round():
                pause_seconds = _POLL_SECONDS
                continue
            await asyncio.sleep(_POLL_SECONDS)
            with suppress(TimeoutError):
                async with asyncio.timeout(pause_seconds):
                    await self._hub.jobs_added.wait()
            self._hub.jobs_added.clear()
            pause_seconds = min(pause_seconds * 1.1, _IDLE_POLL_SECONDS)


async def catch_up(hub: Hub, tenant_id: int, *needed: Job) -> None:
    """Finish the work that is pending now, for a read that must not be stale."""
    async with hub.db.read() as tx:
        last_id = await store.last_unfailed(tx, tenant_id, [job.kind for job in needed])
    if last_id is not None:
        for job in needed:
            while await _attempt(hub, job, store.Wanted(tenant_id, job.kind, job.batch_size, last_id)):
                pass


async def _attempt(hub: Hub, job: Job, wanted: store.Wanted) -> bool:
    """Claim a batch and run it. False if there is none."""
    async with hub.db.transaction() as tx:
        if not (claimed := await store.claim(tx, wanted)):
            return False
        ids = [row.id for row in claimed]
        if interrupted := [row.id for row in claimed if row.interrupted]:
            await store.put_back(tx, ids)
            await store.count_interruption(tx, interrupted)
            return True
        error = await _run(
            hub, tx, job, wanted.tenant_id, list(dict.fromkeys(row.subject for row in claimed))
        )
        # The outcome is noted while the rows are still held, or the next claim would take it for a crash.
        if error is None:
            await store.finish(tx, ids)
        elif _is_busy(error):
            # A job whose subject is busy gives up its lane, and comes back later.
            await store.put_back(tx, ids, _BUSY_DELAY)
        elif _is_outage(error):
            await store.put_back(tx, ids)
        else:
            log_failure("job failed", error, kind=str(wanted.kind), tenant_id=wanted.tenant_id)
            await store.count_failure(tx, ids, describe_failure(error))
    if error and _is_outage(error):
        raise error
    return True


async def _run(hub: Hub, tx: Tx, job: Job, tenant_id: int, subjects: list[UUID]) -> Exception | None:
    """Gives the job's failure, with all that it did undone."""
    failure = None
    # SQLAlchemy's savepoints are not released after a rollback, and the claim's rows would get a new `xmax`.
    await tx.exec_driver_sql("SAVEPOINT job")
    try:
        with working_for(tenant_id):
            await job.run(hub, tx, tenant_id, subjects)
    except Exception as error:
        if is_transient(error) and not (_is_busy(error) or _is_outage(error)):
            raise  # The job may be the cause. The next claim counts this, as it would a crash.
        failure = error
        await tx.exec_driver_sql("ROLLBACK TO job")
    await tx.exec_driver_sql("RELEASE job")
    return failure


def _is_busy(error: Exception) -> bool:
    return sqlstate_of(error) == LOCK_NOT_AVAILABLE


def _is_outage(error: Exception) -> bool:
    return isinstance(error, BucketDown) or sqlstate_of(error) in _FULL_OR_READ_ONLY
