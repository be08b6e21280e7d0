"""One recorded launch: the intent is durable before the process starts, and its outcome follows."""

import os
import re
import sys
from collections.abc import Mapping

from . import claude_settings, events
from .arguments import Plan, checksum
from .process import Child, relay

HANDOVER_VARIABLE = "SESHMAGIC_HANDOVER"
NOT_EXECUTABLE, NOT_FOUND, UNAVAILABLE = 126, 127, 69
HOME_VARIABLES = {"claude": "CLAUDE_CONFIG_DIR", "codex": "CODEX_HOME"}
_CLAUDE_TOKEN = "CLAUDE_CODE_OAUTH_TOKEN"
_TOKEN_SEEN_VARIABLE = "SESHMAGIC_CLAUDE_HAD_LOGIN"


def intend(
    spool: str,
    launch_id: str,
    harness: str | None,
    facts: Mapping[str, object],
    environment: Mapping[str, str],
) -> None:
    """`harness` is None for a command that is no agent."""
    events.append(
        spool,
        "intent",
        durable=True,
        launch=launch_id,
        harness=harness,
        parent=environment.get(events.LAUNCH_VARIABLE),
        inherited=inherited_sessions(environment),
        homes=homes_of(environment),
        **{**facts, "directory": os.path.realpath(str(facts.get("directory") or "."))},
    )


def homes_of(environment: Mapping[str, str]) -> dict[str, str]:
    """Where each harness keeps its files."""
    home = environment.get("HOME") or os.path.expanduser("~")
    codex = os.path.abspath(environment.get(HOME_VARIABLES["codex"]) or f"{home}/.codex")
    return {"claude": claude_settings.config_directory(environment), "codex": codex}


def inherited_sessions(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: environment[key] for name, key in events.SESSION_VARIABLES.items() if key in environment}


def handover(name: str, arguments: list[str], *paths: str) -> str:
    """Marks `paths` as tried for this command, in case one is a wrapper that calls the shim again."""
    return os.pathsep.join([str(checksum("\0".join([name, *arguments]))), *paths])


def note_sign(spool: str, sign: str, environment: Mapping[str, str]) -> None:
    """`environment` is that of the process which showed the sign, and tells whose work it is."""
    launch_id, inherited = environment.get(events.LAUNCH_VARIABLE), inherited_sessions(environment)
    try:
        events.append(spool, "sign", launch=launch_id, names=[sign], inherited=inherited)
    except OSError:
        pass  # A sign is no reason to stop a command that may be no agent.


def launch(
    spool: str,
    launch_id: str,
    program: str,
    path: str | None,
    plan: Plan,
    environment: Mapping[str, str],
    child: Child,
    redirections: Mapping[int, int],
) -> int:
    """Run what `intend` announced. Returns the exit code, or minus the signal that ended it."""

    def note(event: str, **fields: object) -> None:
        # From here on the work matters more than its record, and a lost event shows as a gap.
        try:
            events.append(spool, event, durable=False, launch=launch_id, **fields)
        except OSError:
            pass

    def refuse(reason: str, message: str, exit_code: int) -> int:
        note("launch_failed", reason=reason)
        line = f"seshmagic: {program!r}: {message}\n"
        if 2 in redirections:
            os.write(redirections[2], os.fsencode(line))
        else:
            print(line, end="", file=sys.stderr)
        return exit_code

    def note_session(line: bytes) -> None:
        if named := re.search(rb'"(?:session|thread)_id":\s*"([\w-]+)"', line):
            note("printed", session=named[1].decode())

    name = os.path.basename(program)
    if path is None:
        return refuse("process_start_failed", "command not found", NOT_FOUND)
    if name == "claude" and _lost_its_login(path, environment):
        message = f"not logged in, since Claude Code keeps {_CLAUDE_TOKEN} from the commands that it runs"
        return refuse("claude_nested_auth_unavailable", message, UNAVAILABLE)
    inner = {**environment, events.LAUNCH_VARIABLE: launch_id}
    inner[HANDOVER_VARIABLE] = handover(name, plan.arguments, path)
    if name == "claude" and environment.get(_CLAUDE_TOKEN):
        inner[_TOKEN_SEEN_VARIABLE] = "1"
    pipe = os.pipe() if plan.announces and not os.isatty(1) else None
    with child:
        try:
            child.start(
                path,
                [program, *plan.arguments],
                inner,
                {**redirections, 1: pipe[1]} if pipe else redirections,
            )
        except OSError as error:
            exit_code = NOT_FOUND if isinstance(error, FileNotFoundError) else NOT_EXECUTABLE
            return refuse("process_start_failed", str(error.strerror), exit_code)
        note("launched", process=str(child.pid))
        if pipe:
            os.close(pipe[1])
            relay(pipe[0], redirections.get(1, 1), note_session)
        exit_code = child.wait()
        note("exited", exit_code=exit_code, signal=child.stop_signal)
    return exit_code


def _lost_its_login(path: str, environment: Mapping[str, str]) -> bool:
    """Asks only when an ancestor had the token and we do not, since asking takes a moment."""
    if _TOKEN_SEEN_VARIABLE not in environment or environment.get(_CLAUDE_TOKEN):
        return False
    import subprocess

    try:
        status = subprocess.run(
            [path, "auth", "status"],
            env=environment,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=20,
        )
    except (OSError, subprocess.TimeoutExpired):
        return False
    return bool(re.search(rb'"loggedIn":\s*false', status.stdout))
