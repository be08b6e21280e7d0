import asyncio
import os
import runpy
import time
from importlib.util import find_spec
from itertools import product

import psutil
import pytest
from anyio import to_process

from seshmagic.hub.core.budgets import current_tenant
from seshmagic.hub.core.offload import INLINE_BYTES, Offloader
from seshmagic.protocol.errors import Unavailable
from seshmagic.serving.requests import Request, current_request
from tests.support.installation import wait_for, wait_for_file

# The processes belong to a loop, and end with the task that runs it.
pytestmark = pytest.mark.asyncio(loop_scope="function")


async def test_a_flood_leaves_a_process_for_other_tenants(tmp_path):
    offload, signal = Offloader(), tmp_path / "go"

    async def as_tenant(tenant_id, *work):
        current_tenant.set(tenant_id)
        return await offload(INLINE_BYTES + 1, *work)

    flood = [asyncio.create_task(as_tenant(1, wait_for_file, signal)) for _ in range(20)]
    try:
        async with asyncio.timeout(60):
            assert await asyncio.create_task(as_tenant(2, abs, -1)) == 1
        assert not any(task.done() for task in flood)
    finally:
        signal.touch()
        await asyncio.gather(*flood)


@pytest.mark.parametrize(
    ("cores", "workers", "lanes", "tenants", "expected"),
    [
        *((2, workers, ["write"], 1, 2) for workers in (1, 2, 4)),
        (2, 2, ["write", "read"], 1, 4),
        (2, 2, ["write", "read", "admin"], 3, 8),
        (4, 4, ["write"], 1, 2),
        (16, 4, ["write"], 1, 5),
        (16, 4, ["write", "read"], 1, 7),
        (16, 4, ["write", "read"], 3, 9),
        (64, 4, ["write"], 1, 8),
    ],
)
async def test_a_worker_starts_processes_for_its_share_of_the_cores(
    monkeypatch, cores, workers, lanes, tenants, expected
):
    started = []

    async def work_for_ever(*_, **__):
        started.append(asyncio.get_running_loop().create_future())
        await started[-1]

    async def ask(tenant_id, lane):
        current_tenant.set(tenant_id)
        current_request.set(Request({"state": {}}, None, lane, is_read=lane == "read"))
        await offload(INLINE_BYTES + 1, abs, -1)

    monkeypatch.setattr(os, "cpu_count", lambda: cores)
    monkeypatch.setattr(to_process, "run_sync", work_for_ever)
    offload = Offloader(workers)
    flood = [asyncio.create_task(ask(*each)) for each in [*product(range(tenants), lanes)] * 20]
    await asyncio.sleep(0.05)

    for each in (*flood, *started):
        each.cancel()
    await asyncio.wait(flood)
    assert len(started) == expected


async def test_a_process_that_dies_fails_only_its_own_work(tmp_path):
    offload, signal = Offloader(), tmp_path / "go"
    neighbour = asyncio.create_task(offload(INLINE_BYTES + 1, wait_for_file, signal))

    current_tenant.set(1)
    with pytest.raises(Unavailable):
        await offload(INLINE_BYTES + 1, os._exit, 1)

    signal.touch()
    assert await neighbour is None
    assert await offload(INLINE_BYTES + 1, abs, -1) == 1


async def test_a_process_imports_nothing_from_the_working_directory(tmp_path, monkeypatch):
    (tmp_path / "anyio.py").write_text("raise SystemExit")
    monkeypatch.chdir(tmp_path)

    assert await Offloader()(INLINE_BYTES + 1, abs, -1) == 1


async def test_an_idle_process_ends_and_later_work_gets_a_new_one():
    offload = Offloader()
    first = await offload(INLINE_BYTES + 1, os.getpid)
    retiring = asyncio.create_task(offload.retire_idle_forever(idle_seconds=0.02))
    await asyncio.to_thread(wait_for, lambda: not psutil.pid_exists(first))
    retiring.cancel()

    assert await offload(INLINE_BYTES + 1, os.getpid) != first


@pytest.mark.parametrize("package", ["seshmagic", "seshmagic_workers"])
async def test_a_process_can_load_the_main_module_without_running_the_program(package):
    assert "main" in runpy.run_path(find_spec(f"{package}.__main__").origin, run_name="__mp_main__")


async def test_reads_leave_processes_for_writes(tmp_path):
    offload, signal = Offloader(), tmp_path / "go"

    async def read():
        current_request.set(Request({"state": {}}, None, "read", is_read=True))
        await offload(INLINE_BYTES + 1, wait_for_file, signal)

    flood = [asyncio.create_task(read()) for _ in range(20)]
    try:
        await asyncio.sleep(0)
        assert await offload(INLINE_BYTES + 1, abs, -1) == 1
        assert not any(task.done() for task in flood)
    finally:
        signal.touch()
        await asyncio.gather(*flood)


async def test_work_that_is_no_longer_wanted_ends_with_its_process():
    offload = Offloader()
    process = await offload(INLINE_BYTES + 1, os.getpid)
    working = asyncio.create_task(offload(INLINE_BYTES + 1, time.sleep, 3600))
    await asyncio.sleep(0)

    working.cancel()

    await asyncio.to_thread(wait_for, lambda: not psutil.pid_exists(process))
    assert await offload(INLINE_BYTES + 1, abs, -1) == 1
