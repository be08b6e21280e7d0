import asyncio
import os
import pickle
import subprocess
import time
from base64 import b64encode
from uuid import uuid4

import pytest

from seshmagic.hub.jobs.queue import enqueue
from seshmagic.hub.jobs.runner import Job
from seshmagic_workers import process
from tests.support import wire
from tests.support.engines import Valkey
from tests.support.hub import running_server
from tests.support.indexed import prompts, store
from tests.support.installation import WORKER, scratch_installation, wait_for
from tests.support.postgres import create_database


@pytest.fixture(scope="module")
def valkey():
    with Valkey.running() as engine:
        yield engine


@pytest.fixture(scope="module")
def server(postgres_url):
    with running_server(create_database(postgres_url), run_jobs=False) as running:
        yield running


@pytest.fixture
def machine(server, valkey):
    with scratch_installation() as installation:
        installation.environment |= valkey.environment | {
            "SESHMAGIC_DATABASE_URL": server.settings.database_url,
            "SESHMAGIC_MASTER_KEY": b64encode(server.settings.master_key).decode(),
        }
        yield installation


def pending(hub):
    return hub.sql("SELECT count(*) FROM jobs WHERE tenant_id = :id", id=hub.id)[0][0]


class MakesDirectory:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


def test_a_worker_does_all_the_work_and_outlasts_the_loss_of_redis(hub, machine, valkey, tmp_path):
    store(hub, "before", prompts("hello"))
    wire.Installation().publish(hub.admin, "run", 3)
    queue = f"seshmagic:{hub.server.hub.id.hex}"
    valkey.client.set("arq:job:pickled", pickle.dumps(MakesDirectory(str(tmp_path / "unpickled"))))
    valkey.client.zadd(queue, {"pickled": time.time() * 1000})

    worker = machine.worker()
    wait_for(lambda: not pending(hub) and not valkey.client.exists("arq:job:pickled"))
    assert not (tmp_path / "unpickled").exists()
    for periodic in process.PERIODIC:
        wait_for(lambda name=periodic.name: valkey.client.exists(f"{queue}:ran:{name}"))

    with valkey.down():
        wait_for(lambda: "redis unavailable" in worker.output)
        wire.delete(hub.admin, store(hub, "during", prompts("hello"))).raise_for_status()
        assert pending(hub)
    wait_for(lambda: not pending(hub))

    assert hub.sql("SELECT session_id FROM copies WHERE tenant_id = :id", id=hub.id) == [("before",)]
    worker.process.terminate()
    assert worker.process.wait(60) == 0
    assert "ss/word" not in worker.output
    assert " failed" not in worker.output.replace("deserializing job %s failed", "")


def test_the_job_of_a_killed_worker_is_done_by_another(hub, machine):
    store(hub, "s1", prompts("hello"))
    stuck = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'relation' AND datname = current_database()"

    async def kill_a_worker_at_work():
        async with hub.server.hub.db.transaction() as tx:
            await tx.exec_driver_sql("LOCK readings IN SHARE MODE")
            doomed = await asyncio.to_thread(machine.worker)
            await asyncio.to_thread(wait_for, lambda: hub.sql(stuck))
            doomed.process.kill()

    hub.server.call(kill_a_worker_at_work())
    assert pending(hub)
    machine.worker()

    wait_for(lambda: not pending(hub))


def test_one_tenant_s_backlog_does_not_starve_another(hub, valkey, monkeypatch):
    neighbour, done = hub.neighbour(), []

    async def slow(_, tx, tenant_id, subjects):
        await asyncio.sleep(0.1)
        done.append(tenant_id)

    async def add(tenant, count):
        async with hub.server.hub.db.transaction() as tx:
            await enqueue(tx, tenant.id, uuid4(), ["slow"] * count)

    async def work():
        stopping = asyncio.Event()
        async with process._connect(valkey.url) as redis:
            await add(hub, 2000)
            working = asyncio.create_task(process._work_while_redis_lasts(hub.server.hub, redis, 1, stopping))
            await asyncio.to_thread(wait_for, lambda: done)
            await add(neighbour, 1)
            await asyncio.to_thread(wait_for, lambda: neighbour.id in done)
            stopping.set()
            await working

    monkeypatch.setattr(process, "JOBS", [Job("slow", slow)])
    hub.server.call(work())

    assert done.index(neighbour.id) < 40


@pytest.mark.parametrize("url", ["", "redis://:hunter2/x@127.0.0.1"])
def test_a_worker_without_a_usable_redis_url_says_so(machine, url):
    environment = machine.environment | {"SESHMAGIC_REDIS_URL": url}
    done = subprocess.run(WORKER, env=environment, capture_output=True, text=True)

    assert done.returncode == 1
    assert "SESHMAGIC_REDIS_URL" in done.stderr
    assert "hunter2" not in done.stderr
