"""Just enough of the shell's grammar to tell which programs a text names."""

import re
from itertools import pairwise

SHELLS = ("sh", "bash", "dash", "ksh", "zsh")

_TOKEN = re.compile(
    r"""
    \#.*                                    # a comment
    | \d*[<>]+&?[ \t]*[^\s;&|()`]+          # a redirection
    | (?P<separator>[;&|()`\n])
    | (?P<word>(?:'[^']*' | "(?:[^"\\]|\\.)*" | \\. | [^\s;&|()`<>'"\\])+)
    """,
    re.VERBOSE,
)
_QUOTED = re.compile(r"""(['"])(.*?)\1""", re.DOTALL)
_BEFORE_A_PROGRAM = re.compile(r"\w+=.*|[!{}]|do|elif|else|env|exec|if|then|time|until|while", re.DOTALL)


def quoted(word: str) -> str:
    """One word of a shell command."""
    return "'" + word.replace("'", "'\\''") + "'"


def simple_commands(text: str) -> list[list[str]]:
    """Each as its program and arguments, without quotes. Nothing is expanded."""
    commands: list[list[str]] = [[]]
    for separator, word in _TOKEN.findall(text.replace("\\\n", "")):
        if separator:
            commands.append([])
        elif word and (commands[-1] or not _BEFORE_A_PROGRAM.fullmatch(word)):
            commands[-1].append(_QUOTED.sub(r"\2", word))
    return [command for command in commands if command]


def inline_script(command: list[str]) -> str | None:
    """The TEXT of `sh -c TEXT`."""
    if command[0].rpartition("/")[2] in SHELLS:
        for option, text in pairwise(command):
            if re.fullmatch(r"-[a-z]*c[a-z]*", option):
                return text
    return None
