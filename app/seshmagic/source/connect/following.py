"""What a watch does between its passes: it keeps its health, sends heartbeats, and delivers runs."""

import math
import sqlite3
import sys
import time
from collections.abc import Iterator

from seshmagic.protocol.errors import Problem, Refusal
from seshmagic.source import Source
from seshmagic.source.connect.health import HealthRecorder
from seshmagic.source.heartbeat import HEARTBEAT_SECONDS, send_heartbeat
from seshmagic.source.push.pusher import Pusher
from seshmagic.source.push.report import Report
from seshmagic.source.push.watching import watch
from seshmagic.source.token_source import open_as_token_source

_SYNC_SECONDS = 20


def follow(pusher: Pusher, *, with_runs: bool) -> Iterator[Report]:
    with HealthRecorder(pusher.home, pusher.login.url).noting_errors() as health:
        yield from _follow(pusher, health, with_runs)


def _follow(pusher: Pusher, health: HealthRecorder, with_runs: bool) -> Iterator[Report]:
    due_at = -math.inf
    trouble: str | None = None
    for report in watch(pusher):
        if not report.stopped and time.monotonic() >= due_at:
            due_at = time.monotonic() + HEARTBEAT_SECONDS
            try:
                send_heartbeat(pusher.login, pusher.source_id)
                health.contacted()
                if with_runs and sys.platform != "win32":
                    _sync_runs(pusher, health)
                trouble = None
            except (Refusal, Problem, OSError, sqlite3.OperationalError) as error:
                health.failed(trouble := str(error))
        health.note(report)
        if report.counts["sent"]:
            trouble = None
        report.stopped = report.stopped or trouble
        yield report


def _sync_runs(pusher: Pusher, health: HealthRecorder) -> None:
    """`seshmagic run` delivers its own run, but nothing else would retry, or settle it later."""
    with Source(pusher.home) as source:
        if not source.journal.runs():
            return
    with open_as_token_source(pusher.home) as source:
        for line in source.sync(seconds=_SYNC_SECONDS, retry_now=False).backlog.lines()[-1:]:
            health.failed(line)
