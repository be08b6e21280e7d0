from uuid import UUID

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
