"""Keeps the hub's worker processes running."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing import Pipe

from seshmagic.hub.log import log
from seshmagic.hub.settings import HubSettings
from seshmagic.protocol.errors import Problem
from seshmagic.servers import serve_worker


class Worker:
    """Leads a process group of its own: Ctrl-C does not reach it, and its children can be ended with it."""

    def __init__(self, listener: socket.socket, settings: HubSettings) -> None:
        self._channel, theirs = Pipe()
        with theirs:
            descriptors = [listener.fileno(), theirs.fileno()]
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", serve_worker.__name__, *map(str, descriptors)],
                stdin=subprocess.DEVNULL,
                pass_fds=descriptors,
                start_new_session=True,
            )
            # Not by argument or environment, where other processes could read the key.
            self._channel.send(settings)

    def wait_until_ready(self) -> None:
        try:
            self._channel.recv()
        except (EOFError, OSError):
            raise Problem("the hub could not start: the log above says why") from None

    def kill(self) -> None:
        # macOS answers EPERM for a group that holds only zombies.
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()
        self._channel.close()


class WorkerPool:
    def __init__(self, listener: socket.socket, settings: HubSettings) -> None:
        self._listener = listener
        self._settings = settings
        self._workers: list[Worker] = []

    def start(self, count: int) -> None:
        for _ in range(count):
            self._workers.append(Worker(self._listener, self._settings))
        for worker in self._workers:
            worker.wait_until_ready()

    def replace_dead(self) -> None:
        for index, worker in enumerate(self._workers):
            if (status := worker.process.poll()) is not None:
                log.warning("worker_replaced", pid=worker.process.pid, status=status)
                worker.kill()
                self._workers[index] = Worker(self._listener, self._settings)

    def stop(self) -> None:
        """Let requests in progress finish. A second Ctrl-C cuts that short."""
        deadline = time.monotonic() + serve_worker.GRACE_SECONDS + 5
        try:
            self._listener.close()
            for worker in self._workers:
                worker.process.terminate()
            for worker in self._workers:
                with suppress(subprocess.TimeoutExpired):
                    worker.process.wait(deadline - time.monotonic())
        finally:
            for worker in self._workers:
                worker.kill()


@contextmanager
def running_workers(listener: socket.socket, settings: HubSettings, count: int) -> Iterator[WorkerPool]:
    pool = WorkerPool(listener, settings)
    try:
        pool.start(count)
        yield pool
    finally:
        pool.stop()
