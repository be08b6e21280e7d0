"""The work that a running server does unasked."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from seshmagic.protocol.errors import safe_message
from seshmagic.source.api import Source

RESOLVE_POLL_SECONDS = 1.0
SYNC_PASS_SECONDS = 60

_log = logging.getLogger(__name__)


class Background:
    """Two threads, so that a slow hub never delays a local revision."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._stopping = False
        self._resolve_now, self._sync_now = threading.Event(), threading.Event()
        self._reported: list[str] = []

    def wake(self) -> None:
        self._resolve_now.set()
        self._sync_now.set()

    @contextmanager
    def running(self) -> Iterator[None]:
        loops = (
            (self._source.reconstruct, self._resolve_now, RESOLVE_POLL_SECONDS),
            (self._sync, self._sync_now, self._source.settings.sweep_interval_seconds),
        )
        # Every step is safe to cut off, so shutdown need not wait for a hub that does not answer.
        threads = [threading.Thread(target=self._repeat, args=loop, daemon=True) for loop in loops]
        for thread in threads:
            thread.start()
        try:
            yield
        finally:
            self._stopping = True
            self.wake()
            for thread in threads:
                thread.join(timeout=1)

    def _sync(self) -> None:
        waiting = self._source.sync(seconds=SYNC_PASS_SECONDS, retry_now=False).backlog.lines()
        for line in waiting:
            if line not in self._reported:
                _log.warning("%s", line)
        self._reported = waiting

    def _repeat(self, work: Callable[[], None], wanted: threading.Event, interval_seconds: float) -> None:
        while not self._stopping:
            pause = interval_seconds
            try:
                work()
            except Exception as error:
                _log.error("background work failed, and will be tried again: %s", safe_message(error))
                pause = self._source.settings.retry_seconds
            wanted.wait(pause)
            wanted.clear()
