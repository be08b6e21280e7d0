from uuid import UUID

from seshmagic.hub.db.keys import lock
from seshmagic.hub.jobs.queue import enqueue
from seshmagic.hub.jobs.runner import MAX_ATTEMPTS, Job, run_round

POISON, *SOUND = (UUID(int=number) for number in range(4))


def test_a_job_that_keeps_failing_is_parked_and_holds_up_no_other(hub):
    done = []

    async def run(_, tx, tenant_id, subjects):
        if POISON in subjects:
            raise RuntimeError
        done.extend(subjects)

    async def queue():
        async with hub.server.hub.db.transaction() as tx:
            for subject in (POISON, *SOUND):
                await enqueue(tx, hub.id, subject, ["trial"])

    hub.server.call(queue())
    for _ in range(MAX_ATTEMPTS + len(SOUND) + 2):
        hub.server.call(run_round(hub.server.hub, [Job("trial", run, batch_size=10)]))
        hub.sql(
            "UPDATE jobs SET due_at = due_at - interval '1 hour' WHERE tenant_id = :id AND due_at > now()",
            id=hub.id,
        )

    assert sorted(done) == SOUND
    left = hub.sql(
        "SELECT subject, attempts, last_error FROM jobs WHERE tenant_id = :id AND kind = 'trial'", id=hub.id
    )
    assert left == [(POISON, MAX_ATTEMPTS, "RuntimeError")]


def test_a_job_whose_subject_is_busy_comes_back_later_without_a_failure(hub):
    async def run(_, tx, tenant_id, subjects):
        await lock(tx, POISON)

    async def run_while_busy():
        async with hub.server.hub.db.transaction() as tx:
            await enqueue(tx, hub.id, POISON, ["busy"])
        async with hub.server.hub.db.transaction() as tx:
            await lock(tx, POISON)
            await run_round(hub.server.hub, [Job("busy", run)])

    hub.server.call(run_while_busy())

    left = hub.sql("SELECT attempts, due_at > queued_at FROM jobs WHERE tenant_id = :id", id=hub.id)
    assert left == [(0, True)]
