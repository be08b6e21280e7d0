"""What runs in place of `claude`, `codex` or another agent found on PATH."""

import os
import signal
import sys

from . import events
from .arguments import plan
from .launch import HANDOVER_VARIABLE, NOT_FOUND, fingerprint, intend, launch
from .process import Child, executables

_JOURNAL_UNAVAILABLE = 70


def main(spool: str, harness: str) -> None:
    exit_code = _run(spool, harness, sys.argv[1:], dict(os.environ))
    if exit_code < 0:
        # Die as the agent did: a shell stops its script only if a command died of the Ctrl-C.
        if -exit_code != signal.SIGKILL:
            signal.signal(-exit_code, signal.SIG_DFL)
        os.kill(os.getpid(), -exit_code)
    sys.stderr.flush()
    os._exit(exit_code)


def _run(spool: str, harness: str, arguments: list[str], environment: dict[str, str]) -> int:
    paths = executables(harness, environment)
    handed, *tried = environment.get(HANDOVER_VARIABLE, "").split(os.pathsep)
    if handed == fingerprint(arguments) and (untried := [path for path in paths if path not in tried]):
        # What we started is itself a wrapper, and took us for the real program.
        environment[HANDOVER_VARIABLE] += os.pathsep + untried[0]
        return _pass_through(harness, untried, arguments, environment)
    launch_id = events.new_id()
    planned = plan(harness, arguments, spool, launch_id)
    if planned is None:
        return _pass_through(harness, paths, arguments, environment)
    try:
        intend(spool, launch_id, harness, planned.facts, environment)
    except OSError as error:
        print(
            f"seshmagic: {harness} was not started, because it cannot be recorded in {spool} "
            f"({error.strerror or error}); let the sandbox write there\n"
            f"{events.DENIAL} {os.path.basename(spool)} {harness} {launch_id}",
            file=sys.stderr,
        )
        return _JOURNAL_UNAVAILABLE
    child = Child(
        on_killed=lambda: events.append(spool, "exited", launch=launch_id, exit_code=-signal.SIGKILL)
    )
    return launch(spool, launch_id, harness, paths[0] if paths else None, planned, environment, child)


def _pass_through(name: str, paths: list[str], arguments: list[str], environment: dict[str, str]) -> int:
    if not paths:
        print(f"seshmagic: {name!r}: command not found", file=sys.stderr)
        return NOT_FOUND
    with Child(on_killed=lambda: None) as child:
        child.start(paths[0], [name, *arguments], environment)
        return child.wait()
