"""What commands print. Data goes to stdout and remarks to stderr; no value is read as markup or escapes."""

import re
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import accumulate
from typing import TextIO, TypeVar

from seshmagic.cli.text import ABSENT, cell, one_line, safe, shorten
from seshmagic.protocol.errors import Problem

T = TypeVar("T")

_GUTTER, _INDENT = "  ", "    "
_LINE_CHARACTERS = 240
_FIRST_LINES, _LAST_LINES = 8, 4
# JSON escapes only C0 controls, but terminals obey DEL, C1 and direction marks too.
_OBEYED_IN_JSON = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def print_json(value: object, *, is_line: bool = False) -> None:
    """Print one JSON document: indented on a terminal, unless it `is_line`."""
    import msgspec

    encoded = msgspec.json.encode(value)
    if not is_line and sys.stdout.isatty():
        encoded = msgspec.json.format(encoded)
    print(_OBEYED_IN_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", encoded.decode()))


def print_reply(reply: T, as_json: bool, print_for_people: Callable[[T], None]) -> None:
    if as_json:
        print_json(reply)
    else:
        print_for_people(reply)


def print_all(items: Sequence[T], as_json: bool, print_items: Callable[[Sequence[T]], None]) -> None:
    """A list that has no further page."""
    print_reply({"items": items, "next_cursor": None}, as_json, lambda _: print_items(items))


def print_outcome(outcome: object, as_json: bool, text: str) -> None:
    """What a change has done: as JSON, or else as a remark."""
    print_reply(outcome, as_json, lambda _: remark(text))


def print_text(text: str = "") -> None:
    print(safe(text))


def print_bytes(data: bytes) -> None:
    """Write exact bytes to a file or pipe, and their safe text to a terminal."""
    if sys.stdout.isatty():
        sys.stdout.write(safe(data.decode(errors="replace")))
    else:
        sys.stdout.flush()
        sys.stdout.buffer.write(data)


def remark(text: str) -> None:
    """One line of progress or advice, on stderr."""
    sys.stdout.flush()  # Where both go to one log, a remark follows what it is about.
    print(one_line(text), file=sys.stderr)


def confirm(question: str, answers: TextIO | None = None) -> None:
    """Ask on stderr, and raise `Problem` unless the answer is yes."""
    if not (agreed := agrees(question, answers)):
        raise Problem("no answer; pass --yes to agree in advance" if agreed is None else "cancelled")


def agrees(question: str, answers: TextIO | None = None) -> bool | None:
    """Ask on stderr, and read `answers` or else stdin. None means that no answer came."""
    answers = answers or sys.stdin
    print(f"{one_line(question)} [y/N] ", end="", file=sys.stderr, flush=True)
    answer = answers.readline()
    if not (answer and answers.isatty()):
        print(file=sys.stderr)
    return answer.strip().lower() in ("y", "yes") if answer else None


def print_quoted(quoted: str, *, full: bool = False) -> None:
    """Each line is marked, so that none can pass for our own. The end stays: that is where errors are."""
    lines = safe(quoted).strip("\n").splitlines()
    if not full:
        if (hidden := len(lines) - _FIRST_LINES - _LAST_LINES) > 1:
            lines[_FIRST_LINES:-_LAST_LINES] = [f"… {hidden:,} more lines …"]
        lines = [shorten(line, _LINE_CHARACTERS) for line in lines]
    for line in lines:
        print(f"  │ {line}".rstrip())


def print_heading(text: str) -> None:
    print("\n" + bold(one_line(text)))


def print_fields(fields: Mapping[str, object]) -> None:
    """Print `label  value` lines."""
    for line in _aligned([[*map(one_line, fields)], [*map(cell, fields.values())]]):
        print(line)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """One line a row. In a narrow terminal, empty columns go, and what still overflows goes below its row.

    Nothing is cut, so that ids can be copied.
    """
    room = _room()
    columns = _columns_for(room, headers, rows)
    ends = accumulate(max(map(_width, column)) + len(_GUTTER) for column in columns)
    fitting = max(1, sum(end - len(_GUTTER) <= room for end in ends))
    header, *lines = _aligned(columns[:fitting])
    print(bold(header))
    for row, line in enumerate(lines, 1):
        overflow = [f"{each[0].lower()}: {each[row]}" for each in columns[fitting:] if each[row] != ABSENT]
        print(line, *_packed(overflow, room), sep="\n")


def print_figures(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Named numbers, aligned right. In a narrow terminal they go on below, with the names again."""
    room = _room()
    names, *figures = _columns_for(room, headers, rows)
    margin = _padded(names)
    parts = [margin]
    for column in (_padded(each, right=True) for each in figures):
        if parts[-1] is not margin and _width(parts[-1][0] + _GUTTER + column[0]) > room:
            parts.append(margin)
        parts[-1] = [line + _GUTTER + text for line, text in zip(parts[-1], column, strict=True)]
    print("\n\n".join("\n".join([bold(header), *lines]) for header, *lines in parts))


def print_listing(
    noun: str, found: Iterable[T], limit: int, as_json: bool, print_items: Callable[[list[T]], None]
) -> None:
    """Print up to `limit` items, and say so if `found` has more."""
    items = list(found)
    if as_json:
        print_json({"items": items[:limit], "more": len(items) > limit})
    elif not items:
        remark(f"No {noun} found.")
    else:
        print_items(items[:limit])
        if len(items) > limit:
            remark(f"There are more {noun}; raise --limit to see them.")


def table_lines(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    return _aligned(_columns_for(sys.maxsize, headers, rows))


def print_tree(nodes: Iterable[tuple[int, str]]) -> None:
    """Draw (depth, label) pairs that are given in pre-order, roots at depth 0."""
    lines = []
    continues: list[bool] = []  # Read from the bottom: whether each depth has a later sibling.
    for depth, label in reversed(list(nodes)):
        continues = continues[: depth + 1] + [False] * (depth + 1 - len(continues))
        stem = "".join("│  " if more else "   " for more in continues[1:depth])
        branch = ("├─ " if continues[depth] else "└─ ") if depth else ""
        lines.append(stem + branch + one_line(label))
        continues[depth] = True
    for line in reversed(lines):
        print(line)


def bold(text: str) -> str:
    return f"\x1b[1m{text}\x1b[0m" if sys.stdout.isatty() else text


def _room() -> int:
    """A pipe has no edge."""
    if not sys.stdout.isatty():
        return sys.maxsize
    from shutil import get_terminal_size

    return get_terminal_size().columns


def _columns_for(room: int, headers: Sequence[str], rows: Iterable[Sequence[object]]) -> list[Sequence[str]]:
    """Each has its header first. Empty ones are left out, unless all fit."""
    table = [[header.upper() for header in headers], *([*map(cell, row)] for row in rows)]
    first, *others = zip(*table, strict=True)
    if (
        len(table) > 1
        and sum(max(map(_width, each)) + len(_GUTTER) for each in (first, *others)) - len(_GUTTER) > room
    ):
        others = [column for column in others if {*column[1:]} != {ABSENT}]
    return [first, *others]


def _aligned(columns: Sequence[Sequence[str]]) -> list[str]:
    return [_GUTTER.join(row).rstrip() for row in zip(*map(_padded, columns), strict=True)]


def _padded(column: Sequence[str], *, right: bool = False) -> list[str]:
    width = max(map(_width, column))
    gaps = [" " * (width - _width(text)) for text in column]
    return [gap + text if right else text + gap for text, gap in zip(column, gaps, strict=True)]


def _packed(pieces: Iterable[str], room: int) -> list[str]:
    """Indented lines, each with as many whole pieces as fit."""
    lines: list[str] = []
    for piece in pieces:
        if lines and _width(longer := lines[-1] + _GUTTER + piece) <= room:
            lines[-1] = longer
        else:
            lines.append(_INDENT + piece)
    return lines


def _width(text: str) -> int:
    if text.isascii():  # Saves most commands the import.
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)
