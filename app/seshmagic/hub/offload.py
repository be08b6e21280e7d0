"""Keeps heavy work on large inputs off the event loop."""

import asyncio
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from functools import partial
from typing import ParamSpec, TypeVar

from seshmagic.hub.limits import Share
from seshmagic.protocol.errors import Unavailable
from seshmagic.protocol.limits import KIB

P = ParamSpec("P")
T = TypeVar("T")

INLINE_BYTES = 128 * KIB
"""Up to this size the work takes under a millisecond, which is less than handing it over."""
_TENANT_PROCESSES = min(os.cpu_count() or 1, 8)
"""The pool has one more, which starts only when two tenants compete."""


class Offloader:
    """Processes, not threads: parsing JSON holds the interpreter lock for as long as it takes."""

    def __init__(self) -> None:
        self._pool: ProcessPoolExecutor | None = None
        self._share = Share(_TENANT_PROCESSES)

    async def __call__(self, size_bytes: int, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        if size_bytes <= INLINE_BYTES:
            return work(*args, **kwargs)
        async with self._share.turn():
            return await self._in_process(partial(work, *args, **kwargs))

    async def _in_process(self, work: Callable[[], T]) -> T:
        pool = self._pool = self._pool or ProcessPoolExecutor(
            _TENANT_PROCESSES + 1, multiprocessing.get_context("spawn"), _become_worker
        )
        try:
            return await asyncio.wrap_future(pool.submit(work))
        except BrokenProcessPool:
            if self._pool is pool:
                self._pool = None
            raise Unavailable("a worker process died; try again") from None

    def close(self) -> None:
        if self._pool:
            self._pool.shutdown(cancel_futures=True)


def _become_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.nice(5)  # Small requests come first.
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
