"""Keeps heavy work on large inputs off the event loop."""

import asyncio
import os
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Generic, NamedTuple, ParamSpec, TypeVar

from anyio import BrokenWorkerProcess, CapacityLimiter, to_process

from seshmagic.hub.core.budgets import Limit, Share
from seshmagic.hub.core.helper_process import work_once
from seshmagic.protocol.errors import Unavailable
from seshmagic.protocol.limits import KIB

P = ParamSpec("P")
T = TypeVar("T")

INLINE_BYTES = 128 * KIB
"""Up to this size the work takes about a millisecond, which others can wait."""
_MOST_PROCESSES = 8
"""One event loop cannot keep more than this busy."""
_GRACE_SECONDS = 1
"""Work that is no longer wanted may go on for as long as a new process would take to start."""


class Task(NamedTuple, Generic[T]):
    size_bytes: int
    work: Callable[[], T]


def in_groups(items: Iterable[T], size_of: Callable[[T], int], most_bytes: int) -> Iterator[list[T]]:
    """An item that is larger than `most_bytes` comes alone."""
    group: list[T] = []
    held_bytes = 0
    for item in items:
        if group and held_bytes + size_of(item) > most_bytes:
            yield group
            group, held_bytes = [], 0
        group.append(item)
        held_bytes += size_of(item)
    if group:
        yield group


def lane_processes(cores: int, worker_count: int) -> int:
    """How many one worker gives to a tenant's reads, or to its other work.

    It has its share of the cores and one more, since connections do not spread evenly over the workers.
    """
    return min(max(cores // worker_count, 1) + 1, cores, _MOST_PROCESSES)


class Offloader:
    """Processes, not threads: parsing JSON holds the interpreter lock for as long as it takes."""

    def __init__(self, worker_count: int = 1) -> None:
        # Otherwise the processes would import from whatever directory the hub was started in.
        os.environ["PYTHONSAFEPATH"] = "1"
        self._lane_processes = most = lane_processes(os.cpu_count() or 1, worker_count)
        # Each wider limit leaves processes for the tenant's other lane, or for other tenants.
        of_tenant, of_all = Limit(most + 2), Limit(most + 4, per_tenant=False)
        reads, others = (
            (Limit(most), of_tenant, Limit(most + 1, per_tenant=False), of_all) for _ in range(2)
        )
        admin = Limit(1), Limit(2, per_tenant=False)
        self._share = Share({"read": reads, "write": others, "admin": admin})
        self._busy_count = 0
        self._process_count = 0
        self._used_at = 0.0

    async def __call__(self, size_bytes: int, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        if size_bytes <= INLINE_BYTES:
            return work(*args, **kwargs)
        pending: list[Callable[[], T]] = [partial(work, *args, **kwargs)]
        async with self._share.turn():
            self._busy_count += 1
            self._process_count = max(self._process_count, self._busy_count)
            running = asyncio.create_task(
                to_process.run_sync(work_once, pending, cancellable=True, limiter=CapacityLimiter(1))
            )
            try:
                return await asyncio.shield(running)
            except BrokenWorkerProcess:
                raise Unavailable("a worker process died; try again") from None
            except asyncio.CancelledError:
                await asyncio.wait([running], timeout=_GRACE_SECONDS)
                raise
            finally:
                running.cancel()  # This kills the process, if it is still working.
                self._busy_count -= 1
                self._used_at = monotonic()

    async def in_order(self, tasks: AsyncIterable[Task[T]]) -> AsyncGenerator[T, None]:
        """The results. Each process has a task while the next is made, so that fetching overlaps the work."""
        running: deque[asyncio.Task[T]] = deque()
        try:
            async for task in tasks:
                running.append(asyncio.create_task(self(*task)))
                while running and (running[0].done() or len(running) > self._lane_processes + 1):
                    yield await running.popleft()
            while running:
                yield await running.popleft()
        finally:
            for each in running:
                each.cancel()

    async def retire_idle_forever(self, idle_seconds: float = 120) -> None:
        """Give the processes' memory back after a burst of work."""
        while True:
            await asyncio.sleep(idle_seconds / 2)
            while self._process_count and not self._busy_count:
                if monotonic() - self._used_at < idle_seconds:
                    break
                self._process_count -= 1
                # Unlike a signal, this cannot reach a process that has just been given work.
                with suppress(BrokenWorkerProcess):
                    await to_process.run_sync(os._exit, 0)
