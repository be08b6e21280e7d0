"""Values as text for a terminal."""

import re
import shlex
import sys
from collections.abc import Iterable, Sequence
from datetime import datetime
from os import PathLike

from seshmagic.protocol.units import SPELLED_CONTROLS
from seshmagic.protocol.units import count as count
from seshmagic.protocol.units import size as size
from seshmagic.protocol.units import span as span

_BLOCK = SPELLED_CONTROLS | {ord("\n"): "\n", ord("\t"): "\t"}
_LINE = SPELLED_CONTROLS | dict.fromkeys(b"\n\r\t", " ")

ABSENT = "-"


def safe(text: str) -> str:
    """Keep lines and tabs; spell out whatever else a terminal would obey."""
    return _encodable(text.replace("\r\n", "\n").translate(_BLOCK))


def actor(token_id: str, name: str | None) -> str:
    return f"{name} ({token_id})" if name else token_id


def one_line(text: str) -> str:
    return _encodable(text.translate(_LINE))


def shorten(line: str, characters: int) -> str:
    return line if len(line) <= characters else line[: characters - 1] + "…"


def noted(label: str, notes: Iterable[object]) -> str:
    """`label  (note, note)`, leaving out the notes that are empty."""
    said = ", ".join(str(note) for note in notes if note)
    return f"{label}  ({said})" if said else label


def command_line(words: Sequence[str], directory: PathLike[str] | None = None) -> str:
    """A command to paste into a shell, which on Windows is PowerShell."""
    if sys.platform != "win32":
        return (f"cd {shlex.quote(str(directory))} && " if directory else "") + shlex.join(words)
    start = f"cd -LiteralPath {_for_powershell(str(directory))}; " if directory else ""
    return f"{start}& {' '.join(map(_for_powershell, words))}"


def _for_powershell(word: str) -> str:
    """It takes typographic quotes for plain ones."""
    return (
        word if re.fullmatch(r"[\w-]+", word) else "'" + re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", word) + "'"
    )


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def cell(value: object) -> str:
    """Any value on one safe line: times in local time, None as a dash, a list joined by commas."""
    match value:
        case None | [] | "":
            return ABSENT
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value:,}"
        case datetime():
            return _local_time(value)
        case list() | tuple():
            return ", ".join(map(cell, value))
    return one_line(str(value))


def _local_time(moment: datetime) -> str:
    try:
        moment = moment.astimezone()
    except (OverflowError, ValueError):  # The first and last days of the calendar have no local time.
        return moment.isoformat()
    return f"{moment:%Y-%m-%d %H:%M}"
