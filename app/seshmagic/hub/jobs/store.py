"""The SQL of claiming jobs, and of putting back those that did not finish."""

from collections.abc import Sequence
from datetime import timedelta
from typing import Any, NamedTuple

from sqlalchemy import Row, TextClause, case, func, text, update

from seshmagic.hub.db.database import Tx, is_any
from seshmagic.hub.jobs.queue import MAX_ATTEMPTS, jobs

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
_LAST_UNFAILED = text(
    "SELECT max(id + 0) FROM jobs WHERE tenant_id = :tenant_id AND kind = ANY (:kinds) AND attempts = 0"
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


_CLAIM_DUE = _claiming("due_at <= now()", patient=False)
_CLAIM_UP_TO = _claiming("id <= :last_id AND attempts = 0", patient=True)


class Wanted(NamedTuple):
    """Without `last_id`: jobs that are due and free, and whose transaction then waits for no lock for long.

    With it: all up to that one that have not failed, after waiting for whoever has them.
    """

    tenant_id: int
    kind: str
    size: int
    last_id: int | None = None


async def due_queues(tx: Tx) -> list[tuple[int, str]]:
    """Each tenant and kind that has a job due."""
    return [(tenant_id, kind) for tenant_id, kind in await tx.execute(_DUE_QUEUES)]


async def last_unfailed(tx: Tx, tenant_id: int, kinds: list[str]) -> int | None:
    last_id: int | None = await tx.scalar(_LAST_UNFAILED, {"tenant_id": tenant_id, "kinds": kinds})
    return last_id


async def claim(tx: Tx, wanted: Wanted) -> Sequence[Row[Any]]:
    """Rows of `id`, `subject` and `interrupted`, which stay locked until `tx` ends."""
    return (await tx.execute(_CLAIM_DUE if wanted.last_id is None else _CLAIM_UP_TO, wanted._asdict())).all()


async def finish(tx: Tx, ids: list[int]) -> None:
    await tx.execute(_FINISH, {"ids": ids})


async def put_back(tx: Tx, ids: list[int], delay: timedelta | None = None) -> None:
    """The attempt does not count."""
    due_at = jobs.c.due_at if delay is None else func.now() + delay
    await tx.execute(update(jobs).where(is_any(jobs.c.id, ids)).values(due_at=due_at))


async def count_failure(tx: Tx, ids: list[int], cause: str) -> None:
    attempts = jobs.c.attempts + 1
    retry_at = func.now() + timedelta(seconds=1) * func.power(2, jobs.c.attempts)
    due_at = case((attempts < MAX_ATTEMPTS, retry_at), else_=text("'infinity'"))
    failed = update(jobs).where(is_any(jobs.c.id, ids))
    await tx.execute(failed.values(attempts=attempts, last_error=cause, due_at=due_at))


async def count_interruption(tx: Tx, ids: list[int]) -> None:
    counted = update(jobs).where(is_any(jobs.c.id, ids)).values(interruptions=jobs.c.interruptions + 1)
    counts = await tx.execute(counted.returning(jobs.c.id, jobs.c.interruptions))
    if repeated := [job_id for job_id, count in counts if count > _EXCUSED_INTERRUPTIONS]:
        await count_failure(tx, repeated, _INTERRUPTED)
