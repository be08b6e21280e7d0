"""Commands that are known to hide no agent. Any other program may itself be one that we do not know."""

import re
from contextlib import suppress
from pathlib import Path

from seshmagic.protocol.limits import KIB
from seshmagic.source.capture.inside.arguments import OBSERVED, UNOBSERVED
from seshmagic.source.capture.inside.shell import SHELLS, inline_script, simple_commands

_TOOLS = {
    ":", "[", "[[", "basename", "cat", "cd", "chmod", "cp", "cut", "date", "diff", "dirname", "done", "echo",
    "exit", "export", "false", "fi", "for", "git", "grep", "head", "jq", "kill", "ln", "ls", "mkdir",
    "mktemp", "mv", "printf", "pwd", "read", "rm", "sed", "seq", "set", "shift", "sleep", "sort", "tail",
    "tee", "test", "touch", "tr", "true", "uniq", "unset", "wait", "wc", "which",
}  # fmt: skip
_PLAIN = {*_TOOLS, *OBSERVED, *UNOBSERVED}
_LONGEST_SCRIPT_BYTES = 64 * KIB


def is_ordinary(command: list[str], path: str | None) -> bool:
    """Whether it is a plain tool, or a shell script of such tools and of agents that a shim will see."""
    if Path(command[0]).name in _PLAIN:
        return True
    text = _script(command, path)
    if text is None:
        return False
    # A substitution may stand inside quotes, where `simple_commands` does not look.
    substitutions = re.findall(r"(?:\$\(|`)([^()`]*)", text)
    commands = (each for part in (text, *substitutions) for each in simple_commands(part))
    return all(program in _PLAIN for program, *_ in commands)


def _script(command: list[str], path: str | None) -> str | None:
    if (text := inline_script(command)) is not None:
        return text
    if Path(command[0]).name in SHELLS:
        path = next((word for word in command[1:] if not word.startswith("-")), None)
    elif not command[0].endswith((".sh", ".bash", ".zsh")):
        return None
    with suppress(OSError, UnicodeDecodeError):
        # Never a pipe, whose content is the command's to read.
        if path and Path(path).is_file() and Path(path).stat().st_size <= _LONGEST_SCRIPT_BYTES:
            return Path(path).read_text("utf-8")
    return None
