"""Keeps the hub's worker processes running."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from multiprocessing import Pipe
from tempfile import TemporaryDirectory
from typing import Any

from seshmagic.hub.core.log import log
from seshmagic.hub.core.settings import HubSettings
from seshmagic.protocol.errors import Problem
from seshmagic.servers.listening import beside
from seshmagic.servers.serve.tls import Tls
from seshmagic.servers.serve.worker import GRACE_SECONDS


class Worker:
    """Leads a process group of its own: Ctrl-C does not reach it, and its children can be ended with it."""

    def __init__(self, listener: socket.socket, environment: dict[str, str]) -> None:
        self.listener = listener
        self._channel, theirs = Pipe()
        with theirs:
            descriptors = [listener.fileno(), theirs.fileno()]
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "seshmagic.servers.serve.worker", *map(str, descriptors)],
                stdin=subprocess.DEVNULL,
                env=environment,
                pass_fds=descriptors,
                start_new_session=True,
            )

    def send(self, *order: object) -> None:
        """Settings go this way, and not by argument or environment, where others could read the key."""
        with suppress(OSError):  # A dead worker is noticed by `reply`, or by the pool.
            self._channel.send(order)

    def reply(self) -> Any:
        try:
            reply = self._channel.recv()
        except (EOFError, OSError):
            raise Problem("the hub could not start: the log above says why") from None
        if isinstance(reply, Problem):
            raise reply
        return reply

    def kill(self) -> None:
        # macOS answers EPERM for a group that holds only zombies.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self._channel.close()


class WorkerPool:
    def __init__(self, tls: Tls | None, environment: dict[str, str]) -> None:
        self._tls, self._environment = tls, environment
        self._workers: list[Worker] = []
        self._settings: HubSettings | None = None

    def add_worker(self, listener: socket.socket) -> None:
        self._workers.append(Worker(listener, self._environment))

    def call(self, function: str, *arguments: object) -> Any:
        """Before `serve`, run `module:function` in one worker, which has the hub's code loaded anyway."""
        self._workers[0].send("call", function, arguments)
        return self._workers[0].reply()

    def serve(self, settings: HubSettings) -> None:
        """Return once every worker answers requests."""
        settings = replace(settings, worker_count=len(self._workers))
        for worker in self._workers:
            worker.send("serve", settings, self._tls)
        for worker in self._workers:
            worker.reply()
        self._settings = settings

    def replace_dead(self) -> None:
        for index, worker in enumerate(self._workers):
            if (status := worker.process.poll()) is not None:
                log.warning("worker_replaced", pid=worker.process.pid, status=status)
                worker.kill()
                self._workers[index] = Worker(worker.listener, self._environment)
                self._workers[index].send("serve", self._settings, self._tls)

    def stop(self, drain_seconds: float) -> None:
        """Let requests in progress finish. A second Ctrl-C cuts that short."""
        try:
            if self._settings:
                self._finish_requests(drain_seconds)
        finally:
            for worker in self._workers:
                worker.kill()

    def _finish_requests(self, drain_seconds: float) -> None:
        # A load balancer needs time to see /readyz fail, before the port closes.
        for worker in self._workers:
            worker.send("drain")
        time.sleep(drain_seconds)
        deadline = time.monotonic() + GRACE_SECONDS + 5
        for worker in self._workers:
            worker.listener.close()
            worker.process.terminate()
        for worker in self._workers:
            with suppress(subprocess.TimeoutExpired):
                worker.process.wait(deadline - time.monotonic())


@contextmanager
def worker_pool(
    listener: socket.socket, count: int = 1, tls: Tls | None = None, drain_seconds: float = 0
) -> Iterator[WorkerPool]:
    """Workers that start at once, and answer no request until `serve`."""
    with ExitStack() as stack:
        environment = dict(os.environ)
        if count > 1:
            metrics = stack.enter_context(TemporaryDirectory(prefix="seshmagic-metrics-"))
            environment["PROMETHEUS_MULTIPROC_DIR"] = metrics
        listeners = [listener, *(stack.enter_context(beside(listener)) for _ in range(count - 1))]
        pool = WorkerPool(tls, environment)
        stack.callback(pool.stop, drain_seconds)
        for each in listeners:
            pool.add_worker(each)
        yield pool
