"""Keeps the hub's worker processes running."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing import Pipe
from tempfile import TemporaryDirectory
from typing import NamedTuple

from seshmagic.hub.log import log
from seshmagic.hub.monitoring.requests import SHARED_DIRECTORY_VARIABLE
from seshmagic.hub.settings import HubSettings
from seshmagic.protocol.errors import Problem
from seshmagic.servers import serve_worker
from seshmagic.servers.serve_tls import Tls


class Orders(NamedTuple):
    """What every worker is started with."""

    listener: socket.socket
    settings: HubSettings
    tls: Tls | None
    environment: dict[str, str]


class Worker:
    """Leads a process group of its own: Ctrl-C does not reach it, and its children can be ended with it."""

    def __init__(self, orders: Orders) -> None:
        self._channel, theirs = Pipe()
        with theirs:
            descriptors = [orders.listener.fileno(), theirs.fileno()]
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", serve_worker.__name__, *map(str, descriptors)],
                stdin=subprocess.DEVNULL,
                env=orders.environment,
                pass_fds=descriptors,
                start_new_session=True,
            )
            # Not by argument or environment, where other processes could read the key.
            self._channel.send((orders.settings, orders.tls))

    def wait_until_ready(self) -> None:
        try:
            self._channel.recv()
        except (EOFError, OSError):
            raise Problem("the hub could not start: the log above says why") from None

    def drain(self) -> None:
        with suppress(OSError):
            self._channel.send("drain")

    def kill(self) -> None:
        # macOS answers EPERM for a group that holds only zombies.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self._channel.close()


class WorkerPool:
    def __init__(self, orders: Orders) -> None:
        self._orders = orders
        self._workers: list[Worker] = []

    def start(self, count: int) -> None:
        for _ in range(count):
            self._workers.append(Worker(self._orders))
        for worker in self._workers:
            worker.wait_until_ready()

    def replace_dead(self) -> None:
        for index, worker in enumerate(self._workers):
            if (status := worker.process.poll()) is not None:
                log.warning("worker_replaced", pid=worker.process.pid, status=status)
                worker.kill()
                self._workers[index] = Worker(self._orders)

    def stop(self, drain_seconds: float) -> None:
        """Let requests in progress finish. A second Ctrl-C cuts that short."""
        deadline = time.monotonic() + drain_seconds + serve_worker.GRACE_SECONDS + 5
        try:
            # A load balancer needs time to see /readyz fail, before the port closes.
            for worker in self._workers:
                worker.drain()
            time.sleep(drain_seconds)
            self._orders.listener.close()
            for worker in self._workers:
                worker.process.terminate()
            for worker in self._workers:
                with suppress(subprocess.TimeoutExpired):
                    worker.process.wait(deadline - time.monotonic())
        finally:
            for worker in self._workers:
                worker.kill()


@contextmanager
def running_workers(
    listener: socket.socket, settings: HubSettings, count: int, tls: Tls | None, drain_seconds: float
) -> Iterator[WorkerPool]:
    with ExitStack() as stack:
        environment = dict(os.environ)
        if count > 1:
            shared = stack.enter_context(TemporaryDirectory(prefix="seshmagic-metrics-"))
            environment[SHARED_DIRECTORY_VARIABLE] = shared
        pool = WorkerPool(Orders(listener, settings, tls, environment))
        stack.callback(pool.stop, drain_seconds)
        pool.start(count)
        yield pool
