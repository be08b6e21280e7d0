"""Pending work as rows. A job and the removal of its row are one transaction, so a crash loses nothing.

Asking twice for the same work is harmless: every job is idempotent.
"""

import asyncio
import os
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum
from typing import NamedTuple
from uuid import UUID

from cachetools import TTLCache
from sqlalchemy import (
    ARRAY,
    DateTime,
    String,
    TextClause,
    Uuid,
    any_,
    bindparam,
    case,
    func,
    insert,
    literal,
    literal_column,
    select,
    text,
    update,
)

from seshmagic.hub.core.bucket import BucketDown
from seshmagic.hub.core.budgets import working_for
from seshmagic.hub.core.context import Hub
from seshmagic.hub.core.database import (
    LOCK_NOT_AVAILABLE,
    Inserts,
    Tx,
    insert_rows,
    is_any,
    is_transient,
    sqlstate_of,
)
from seshmagic.hub.core.log import describe_failure, log_failure
from seshmagic.hub.core.schema import jobs

MAX_ATTEMPTS = 10
"""After this many failures a job is parked: it stays in the table, and is not run again."""
IS_PARKED = jobs.c.attempts >= MAX_ATTEMPTS


class Kind(StrEnum):
    """Each comment says what the job's subject is the key of."""

    SETTLE_REVISION = "settle_revision"  # a revision
    SUMMARISE_RUN = "summarise_run"  # a run
    RESUMMARISE_RUN = "resummarise_run"  # a run
    FIND_CAUSE = "find_cause"  # a run
    RETIME_RUNS = "retime_runs"  # a session
    DESCRIBE = "describe"  # a session
    MATCH_UNOWNED = "match_unowned"  # a session
    INDEX = "index"  # a session
    REREAD = "reread"  # a session
    SUBTOTAL = "subtotal"  # a session
    EXTRACT = "extract"  # a session
    COUNT_CALLS = "count_calls"  # a session
    COMPARE = "compare"  # a session
    ERASE = "erase"  # a session
    REMOVE_OBJECT = "remove_object"  # an object in the bucket
    RESANITISE = "resanitise"  # a session
    SCRUB = "scrub"  # a session
    EXPIRE = "expire"  # a session


# These wait for a burst of changes to end; the reads that need them do not wait.
_DELAYS = dict.fromkeys(
    [Kind.SUMMARISE_RUN, Kind.RETIME_RUNS, Kind.COMPARE, Kind.SUBTOTAL, Kind.COUNT_CALLS],
    timedelta(seconds=2),
)


async def enqueue(into: Tx | Inserts, tenant_id: int, subject: UUID, kinds: Iterable[Kind]) -> None:
    job = {"tenant_id": tenant_id, "subject": subject}
    await insert_rows(
        into, jobs, [job | {"kind": kind, "due_at": _DELAYS.get(kind, timedelta())} for kind in kinds]
    )


async def enqueue_each(
    tx: Tx, tenant_id: int, subjects: Iterable[UUID], kind: Kind, *, every: timedelta | None = None
) -> None:
    """With `every`, all the jobs of one such interval come due at its end, and so run as one."""
    subject = func.unnest(literal(list(subjects), ARRAY(Uuid)))
    start = (
        func.now()
        if every is None
        else func.date_bin(every, func.now(), func.to_timestamp(0), type_=DateTime)
    )
    each = select(
        literal(tenant_id), literal(kind.value), subject, start + (every or _DELAYS.get(kind, timedelta()))
    )
    await tx.execute(insert(jobs).from_select(["tenant_id", "kind", "subject", "due_at"], each))


_EXCUSED_INTERRUPTIONS = 2
"""A restart, or another job's crash, cuts off a sound job too."""
_INTERRUPTED = "a crash, a deadlock or a time limit"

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
# A bare `max(id)` would walk the primary key backwards, through the backlog of every other kind.
_LAST_AWAITED = select(func.max(jobs.c.id + literal_column("0"))).where(
    jobs.c.tenant_id == bindparam("tenant_id"),
    jobs.c.kind == any_(bindparam("kinds", type_=ARRAY(String))),
    jobs.c.attempts <= 1,
)
# A row that changed while we waited for it is read again once we have locked it.
_OWN_TRANSACTION = "coalesce(pg_current_xact_id_if_assigned()::xid::text, '0')"
_FINISH = text("DELETE FROM jobs WHERE id = ANY (:ids)")


def _claiming(wanted: str, *, patient: bool) -> TextClause:
    """A job that has been tried before comes alone, so that it cannot fail its neighbours again.

    PostgreSQL leaves the last transaction that locked a row in its `xmax`. Every attempt that ends in order
    deletes or updates its rows, so another's `xmax` shows one that was cut off, at no cost to the others.
    """
    chosen = f"""
        SELECT id, subject, xmax::text NOT IN ('0', xmin::text, {_OWN_TRANSACTION}) AS interrupted
        FROM jobs WHERE tenant_id = :tenant_id AND kind = :kind AND {wanted}
    """
    locked = "FOR UPDATE" if patient else "FOR UPDATE SKIP LOCKED"
    lock_timeout = "" if patient else ", set_config('lock_timeout', '1s', true)"
    return text(f"""
        WITH tried AS (
            {chosen} AND (attempts > 0 OR interruptions > 0) ORDER BY due_at, id LIMIT 1 {locked}
        ), untried AS (
            {chosen} AND attempts = 0 AND interruptions = 0 AND NOT EXISTS (SELECT FROM tried)
            ORDER BY due_at, id LIMIT :size {locked}
        )
        SELECT * {lock_timeout} FROM (TABLE tried UNION ALL TABLE untried) AS claimed
    """)


# Those that are nearly due come along, or a steady trickle of delayed jobs would run in batches of one.
_CLAIM_DUE = _claiming(
    "due_at <= now() + interval '1 second' AND (attempts = 0 OR due_at <= now())", patient=False
)
_CLAIM_UP_TO = _claiming("id <= :last_id AND attempts <= 1", patient=True)
_CLAIM_OF = _claiming("id <= :last_id AND attempts <= 1 AND subject = ANY (:subjects)", patient=True)


class _Claim(NamedTuple):
    """Without `last_id`: jobs that are due and free, and whose transaction then waits for no lock for long.

    With it: all up to that one that have not failed twice, after waiting for whoever has them.
    """

    tenant_id: int
    kind: str
    size: int
    last_id: int | None = None
    subjects: list[UUID] | None = None


async def _due_queues(tx: Tx) -> list[tuple[int, str]]:
    """Each tenant and kind that has a job due."""
    return [(tenant_id, kind) for tenant_id, kind in await tx.execute(_DUE_QUEUES)]


class _Claimed(NamedTuple):
    id: int
    subject: UUID
    interrupted: bool


async def _claim(tx: Tx, wanted: _Claim) -> list[_Claimed]:
    """The rows stay locked until `tx` ends."""
    claiming = _CLAIM_DUE if wanted.last_id is None else _CLAIM_OF if wanted.subjects else _CLAIM_UP_TO
    claimed = await tx.execute(claiming, wanted._asdict())
    return [_Claimed(*row[:3]) for row in claimed]


async def _finish(tx: Tx, ids: list[int]) -> None:
    await tx.execute(_FINISH, {"ids": ids})


async def _put_back(tx: Tx, ids: list[int], delay: timedelta | None = None) -> None:
    """The attempt does not count."""
    due_at = jobs.c.due_at if delay is None else func.now() + delay
    await tx.execute(update(jobs).where(is_any(jobs.c.id, ids)).values(due_at=due_at))


async def _count_failure(tx: Tx, ids: list[int], cause: str) -> None:
    attempts = jobs.c.attempts + 1
    retry_at = func.now() + timedelta(seconds=1) * func.power(2, jobs.c.attempts)
    due_at = case((attempts < MAX_ATTEMPTS, retry_at), else_=text("'infinity'"))
    failed = update(jobs).where(is_any(jobs.c.id, ids))
    await tx.execute(failed.values(attempts=attempts, last_error=cause, due_at=due_at))


async def _count_interruption(tx: Tx, ids: list[int]) -> None:
    counted = update(jobs).where(is_any(jobs.c.id, ids)).values(interruptions=jobs.c.interruptions + 1)
    counts = await tx.execute(counted.returning(jobs.c.id, jobs.c.interruptions))
    if repeated := [job_id for job_id, count in counts if count > _EXCUSED_INTERRUPTIONS]:
        await _count_failure(tx, repeated, _INTERRUPTED)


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
    run: Callable[[Hub, Tx, int, list[UUID]], Awaitable[object]]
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
                return [queue for queue in await _due_queues(tx) if queue[1] in self._jobs]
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
                return await _attempt(self._hub, job, _Claim(tenant_id, kind, job.batch_size))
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


async def catch_up(hub: Hub, tenant_id: int, *needed: Job, subjects: Iterable[UUID] = ()) -> bool:
    """Finish the work that is pending now, or only that on `subjects`, and say whether there was any."""
    pending = {"tenant_id": tenant_id, "kinds": [str(job.kind) for job in needed]}
    [(last_id,)] = await hub.db.single.execute(_LAST_AWAITED, pending)
    if last_id is not None:
        for job in needed:
            wanted = _Claim(tenant_id, job.kind, job.batch_size, last_id, list(subjects))
            while await _attempt(hub, job, wanted):
                pass
    return last_id is not None


async def _attempt(hub: Hub, job: Job, wanted: _Claim) -> bool:
    """Claim a batch and run it. False if there is none."""
    async with hub.db.transaction() as tx:
        if not (claimed := await _claim(tx, wanted)):
            return False
        ids = [row.id for row in claimed]
        if interrupted := [row.id for row in claimed if row.interrupted]:
            await _put_back(tx, ids)
            await _count_interruption(tx, interrupted)
            return True
        error = await _run(
            hub, tx, job, wanted.tenant_id, list(dict.fromkeys(row.subject for row in claimed))
        )
        # The outcome is noted while the rows are still held, or the next claim would take it for a crash.
        if error is None:
            await _finish(tx, ids)
        elif _is_busy(error):
            # A job whose subject is busy gives up its lane, and comes back later.
            await _put_back(tx, ids, _BUSY_DELAY)
        elif _is_outage(error):
            await _put_back(tx, ids)
        else:
            log_failure("job failed", error, kind=str(wanted.kind), tenant_id=wanted.tenant_id)
            await _count_failure(tx, ids, describe_failure(error))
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


@dataclass(frozen=True)
class Periodic:
    """`run(hub)` is called at start, and then about every `every_seconds`.

    It may be cut off at any moment, and several processes may call it at once.
    """

    name: str
    run: Callable[[Hub], Awaitable[object]]
    every_seconds: float


async def run_once(hub: Hub, periodic: Periodic) -> None:
    try:
        await periodic.run(hub)
    except Exception as error:
        log_failure("periodic work failed", error, name=periodic.name)


async def repeat_forever(hub: Hub, periodic: Periodic) -> None:
    while True:
        await run_once(hub, periodic)
        await asyncio.sleep(periodic.every_seconds)
