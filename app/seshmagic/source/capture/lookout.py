"""Watching, while a command runs, for agents that its shims would miss."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from threading import Event, Thread

from seshmagic.source.capture.inside.events import SHIMS
from seshmagic.source.capture.inside.launch import note_sign
from seshmagic.source.capture.inside.signs import sign_of_agent
from seshmagic.source.capture.shims import cover_installed_agents
from seshmagic.source.capture.spool import Spool

INSTALL_POLL_SECONDS = 0.05
PROCESS_POLL_SECONDS = 1.0
"""An agent waits for a model, and so lives longer than this."""


def start(spool: Spool, environment: Mapping[str, str], ended: Event) -> None:
    Thread(
        target=_await_installs, args=(spool, environment, ended), name="seshmagic-shims", daemon=True
    ).start()
    Thread(target=_watch_processes, args=(spool, ended), name="seshmagic-processes", daemon=True).start()


def _await_installs(spool: Spool, environment: Mapping[str, str], ended: Event) -> None:
    """The command may install an agent and then start it."""
    while not (cover_installed_agents(spool.path, environment) or ended.wait(INSTALL_POLL_SECONDS)):
        pass


def _watch_processes(spool: Spool, ended: Event) -> None:
    noted = set()
    while not ended.wait(PROCESS_POLL_SECONDS):
        for pid, sign, environment in _signs_below_us():
            if (pid, sign) not in noted:
                noted.add((pid, sign))
                note_sign(str(spool.path), sign, environment)


def _signs_below_us() -> Iterator[tuple[int, str, Mapping[str, str]]]:
    import psutil  # A short command need not pay for it.

    descendants = []
    with suppress(psutil.Error, OSError):  # A sandbox may hide the process table.
        descendants = psutil.Process().children(recursive=True)
    for process in descendants:
        with suppress(psutil.Error, OSError):
            command = process.cmdline()
            is_shim = any(f"/{SHIMS}/" in word for word in command[:3])
            if not is_shim and (sign := sign_of_agent(command)):
                # That of another user's process, as under sudo, cannot be read.
                yield process.pid, sign, process.as_dict(["environ"])["environ"] or {}
