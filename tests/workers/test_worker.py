import asyncio
import os
import pickle
import subprocess
import time
from base64 import b64decode, b64encode
from contextlib import suppress
from unittest.mock import patch
from uuid import uuid4

import pytest

from seshmagic.hub.core.jobs import Job, Kind, enqueue
from seshmagic_workers import process
from tests.support import wire
from tests.support.audit import findings
from tests.support.engines import Valkey
from tests.support.hub import Tenant, running_server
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
    hub.end_recovery_window()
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


def test_every_kind_of_job_has_one_function_and_periodic_work_one_name():
    assert sorted(job.kind for job in process.JOBS) == sorted(Kind)
    assert len({periodic.name for periodic in process.PERIODIC}) == len(process.PERIODIC)


@pytest.mark.long
def test_workers_index_scrub_expire_and_erase_bodies_that_are_in_s3(postgres_url, machine, s3):
    url, key = create_database(postgres_url), b64decode(machine.environment["SESHMAGIC_MASTER_KEY"])
    machine.environment |= s3.environment | {"SESHMAGIC_DATABASE_URL": url}
    options = {"master_key": key, "run_jobs": False, "blob_url": s3.environment["SESHMAGIC_BLOB_URL"]}
    with patch.dict(os.environ, s3.environment), running_server(url, **options) as server:
        hub = Tenant(server)
        for name in ("expired", "erased", "rewritten"):
            store(hub, name, prompts("hello"))
        store(hub, "rewritten", prompts("medlar-quince"), at=1)
        hub.sql(
            "UPDATE versions SET received_at = now() - interval '9 days' "
            "WHERE copy_key IN (SELECT key FROM copies WHERE session_id = 'expired')"
        )
        hub.admin.put("/v1/policy", json={"retention_days": 7}).raise_for_status()
        hub.admin.post("/v1/redaction/rules", json={"text": "medlar-quince"}).raise_for_status()
        hub.admin.delete("/v1/sessions/erased?harness=claude").raise_for_status()

        worker = machine.worker()
        held = "SELECT DISTINCT session_id FROM copies JOIN versions ON copy_key = key"
        wait_for(lambda: not pending(hub) and hub.sql(held) == [("rewritten",)])
        wait_for(lambda: not pending(hub))
        worker.press_ctrl_c()

        named = {row.object.hex for row in hub.sql("SELECT object FROM chunks")}
        assert {path[-32:] for path in s3.objects_of(server.hub.id)} == named
        assert hub.sql("SELECT count(*) FROM readings WHERE is_latest") == [(1,)]
        assert hub.sql("SELECT count(*) FROM comparisons") == [(1,)]
        assert "medlar" not in wire.read_raw(hub.admin, "rewritten").raise_for_status().text
        assert findings(hub) == []
        assert "failed" not in worker.output


async def test_stopping_ends_a_task_that_swallows_its_first_cancellation():
    async def stubborn():
        with suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        await asyncio.Event().wait()

    task = asyncio.create_task(stubborn())
    await asyncio.sleep(0)

    await process._cancel([task])

    assert task.cancelled()
