"""The last delivery of a run, for the commands after which a CI runner's disk may be gone."""

import time

import click

from seshmagic.cli import options
from seshmagic.protocol.errors import Problem
from seshmagic.source import Source
from seshmagic.source.replication.backlog import Backlog

delivery_options = options.together(
    click.option("--require-delivery", is_flag=True, help="Fail unless the hub has received all of the run."),
    click.option(
        "--delivery-timeout",
        type=options.Number(min=0),
        default=60,
        metavar="SECONDS",
        help="How long to keep sending at the end.",
    ),
)

_RETRY_PAUSES_SECONDS = (0.5, 1, 2, 4)
_TRANSIENT_CODES = {"queued", "unavailable", "unreachable"}


def require_hub(source: Source) -> None:
    if not source.replication.enabled:
        reason = source.replication.problem or "replication is off; set SESHMAGIC_URL and SESHMAGIC_TOKEN"
        raise Problem(f"--require-delivery cannot be met: {reason}")


def deliver(source: Source, execution_id: str, seconds: float, *, persist: bool) -> Backlog:
    """With `persist`, waits out a short outage."""
    deadline = time.monotonic() + seconds
    backlog = source.replication.deliver(execution_id, seconds=seconds)
    for pause in _RETRY_PAUSES_SECONDS if persist else ():
        remaining = deadline - time.monotonic() - pause
        if remaining <= 0 or not _is_transient(backlog):
            break
        time.sleep(pause)
        backlog = source.replication.deliver(execution_id, seconds=remaining)
    return backlog


def undelivered_lines(backlog: Backlog) -> list[str]:
    return backlog.lines() + (
        ["'seshmagic sync' sends what is undelivered"] if _is_transient(backlog) else []
    )


def _is_transient(backlog: Backlog) -> bool:
    return any(item.code in _TRANSIENT_CODES for item in backlog.items)
