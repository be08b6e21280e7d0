import asyncio
from uuid import UUID

import pytest
from sqlalchemy import text

from seshmagic.hub.core import jobs as runner
from seshmagic.hub.core.bucket import BucketDown
from seshmagic.hub.core.jobs import MAX_ATTEMPTS, Job, Runner, catch_up, enqueue
from seshmagic.hub.core.keys import lock
from seshmagic.hub.core.offload import INLINE_BYTES
from tests.support.installation import wait_for, wait_for_file

POISON, *SOUND = (UUID(int=number) for number in range(4))


@pytest.fixture
def hub(hub, monkeypatch):
    monkeypatch.setattr(runner, "_OUTAGE_SECONDS", 0)
    yield hub
    hub.sql("DELETE FROM jobs WHERE kind = 'trial'")


def queue(hub, subjects):
    async def add():
        async with hub.server.hub.db.transaction() as tx:
            for subject in subjects:
                await enqueue(tx, hub.id, subject, ["trial"])

    hub.server.call(add())


def run_rounds(hub, run, rounds):
    for _ in range(rounds):
        hub.server.call(Runner(hub.server.hub, [Job("trial", run, batch_size=10)]).run_round())
        hub.sql(
            "UPDATE jobs SET due_at = due_at - interval '1 hour' WHERE tenant_id = :id AND due_at > now()",
            id=hub.id,
        )


def left(hub, columns):
    return hub.sql(f"SELECT {columns} FROM jobs WHERE tenant_id = :id", id=hub.id)


@pytest.mark.parametrize(
    ("statement", "cause"),
    [
        ("SELECT 1 / 0", "SQLSTATE 22012"),
        ("SELECT pg_terminate_backend(pg_backend_pid())", "a crash"),
        ("DO $$ BEGIN RAISE deadlock_detected; END $$", "a deadlock"),
        ("SELECT pg_cancel_backend(pg_backend_pid()), pg_sleep(60)", "a time limit"),
    ],
)
def test_a_job_that_never_finishes_is_parked_and_holds_up_no_other(hub, statement, cause):
    done = []

    async def run(_, tx, tenant_id, subjects):
        if POISON in subjects:
            await tx.execute(text(statement))
        done.extend(subjects)

    queue(hub, [POISON, *SOUND])
    run_rounds(hub, run, 3 * MAX_ATTEMPTS + len(SOUND))

    assert sorted(done) == SOUND
    [(subject, attempts, last_error)] = left(hub, "subject, attempts, last_error")
    assert (subject, attempts, cause in last_error) == (POISON, MAX_ATTEMPTS, True)


def test_a_job_that_hangs_is_cut_off_and_a_read_still_waits_for_it(hub, monkeypatch):
    monkeypatch.setattr(runner, "LONGEST_BATCH_SECONDS", 0.5)
    done = []

    async def hang(*_):
        await asyncio.Event().wait()

    async def finish(_, tx, tenant_id, subjects):
        done.extend(subjects)

    queue(hub, SOUND)
    run_rounds(hub, hang, 2)
    assert left(hub, "interruptions, attempts") == [(1, 0)] * len(SOUND)

    hub.server.call(catch_up(hub.server.hub, hub.id, Job("trial", finish)))
    assert sorted(done) == SOUND


def test_a_batch_takes_along_what_is_nearly_due(hub):
    batches = []

    async def run(_, tx, tenant_id, subjects):
        batches.append(subjects)

    queue(hub, SOUND)
    for subject, delay in zip(SOUND[1:], ("1 second", "1 hour"), strict=True):
        delayed = f"UPDATE jobs SET due_at = now() + '{delay}' WHERE tenant_id = :id AND subject = :subject"
        hub.sql(delayed, id=hub.id, subject=subject)
    run_rounds(hub, run, 1)

    assert batches == [SOUND[:2]]


def test_an_outage_of_the_bucket_never_counts_against_a_job(hub):
    async def run(*_):
        raise BucketDown

    queue(hub, SOUND)
    run_rounds(hub, run, 4)

    assert left(hub, "interruptions, attempts") == [(0, 0)] * len(SOUND)


def test_a_job_that_is_put_back_is_no_crash_to_the_read_that_waited_for_it(hub):
    own, waiting = hub.server.hub, []

    async def fail(*_):
        raise BucketDown

    async def fail_once_awaited(*_):
        waiting.append(asyncio.create_task(catch_up(own, hub.id, Job("trial", fail))))
        await asyncio.to_thread(wait_for, lambda: hub.sql("SELECT 1 FROM pg_locks WHERE NOT granted"))
        raise BucketDown

    async def both():
        await Runner(own, [Job("trial", fail_once_awaited)]).run_round()
        await asyncio.gather(*waiting, return_exceptions=True)

    queue(hub, [POISON])
    hub.server.call(both())

    assert left(hub, "interruptions, attempts") == [(0, 0)]


def test_a_job_whose_subject_is_busy_comes_back_later_without_a_failure(hub):
    async def run(_, tx, tenant_id, subjects):
        await lock(tx, POISON)

    async def run_while_busy():
        async with hub.server.hub.db.transaction() as tx:
            await lock(tx, POISON)
            await Runner(hub.server.hub, [Job("trial", run)]).run_round()

    queue(hub, [POISON])
    hub.server.call(run_while_busy())

    assert left(hub, "attempts, due_at > queued_at") == [(0, True)]


def test_a_tenant_whose_jobs_never_end_leaves_a_lane_and_a_process_to_another(hub, tmp_path):
    neighbour, own, released = hub.neighbour(), hub.server.hub, tmp_path / "released"
    stuck, done = asyncio.Event(), asyncio.Event()

    async def run(_, tx, tenant_id, subjects):
        if tenant_id == hub.id:
            stuck.set()
            await own.offload(INLINE_BYTES + 1, wait_for_file, released)
        else:
            await own.offload(INLINE_BYTES + 1, abs, 1)
            done.set()

    async def work():
        running = asyncio.create_task(Runner(own, [Job("trial", run)]).run_forever())
        try:
            await stuck.wait()
            await asyncio.to_thread(queue, neighbour, SOUND)
            await asyncio.wait_for(done.wait(), 60)
        finally:
            released.touch()
            running.cancel()
            await asyncio.wait([running])

    queue(hub, [POISON] * 20)
    hub.server.call(work())
