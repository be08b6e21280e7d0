"""What commands print. Data goes to stdout and remarks to stderr; no value is read as markup or escapes."""

import re
import shutil
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TextIO, TypeVar

from seshmagic.cli.text import ABSENT, cell, one_line, safe, shorten
from seshmagic.protocol.errors import Problem

T = TypeVar("T")

_LINE_CHARACTERS = 240
_FIRST_LINES, _LAST_LINES = 8, 4
# JSON escapes only C0 controls, but terminals obey DEL, C1 and direction marks too.
_OBEYED_IN_JSON = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def print_json(value: object) -> None:
    """Print one JSON document: indented on a terminal, else on one line."""
    import msgspec

    encoded = msgspec.json.encode(value)
    if sys.stdout.isatty():
        encoded = msgspec.json.format(encoded)
    print(_OBEYED_IN_JSON.sub(lambda found: f"\\u{ord(found[0]):04x}", encoded.decode()))


def print_reply(reply: T, as_json: bool, print_for_people: Callable[[T], None]) -> None:
    if as_json:
        print_json(reply)
    else:
        print_for_people(reply)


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
    for line in _aligned([[one_line(label), cell(value)] for label, value in fields.items()]):
        print(line)


def print_table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print one line per row. Nothing is cut or wrapped, so that ids can be copied and piped."""
    header, *lines = table_lines(headers, rows)
    print(bold(header), *lines, sep="\n")


def print_figures(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """A table of named numbers, aligned right. In a narrow terminal, empty columns go and others fold."""
    from rich.cells import cell_len

    def padded(column: Sequence[str], form: str) -> list[str]:
        width = max(map(cell_len, column))
        return [form.format(text=text, gap=" " * (width - cell_len(text))) for text in column]

    table = [[header.upper() for header in headers], *([cell(value) for value in row] for row in rows)]
    names, *figures = zip(*table, strict=True)
    margin, columns = padded(names, "{text}{gap}"), [padded(each, "  {gap}{text}") for each in figures]
    room = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    if sum(cell_len(column[0]) for column in (margin, *columns)) > room:
        columns = [column for column in columns if any(text.strip() != ABSENT for text in column[1:])]
    parts = [margin]
    for column in columns:
        if parts[-1] is not margin and cell_len(parts[-1][0] + column[0]) > room:
            parts.append(margin)
        parts[-1] = [line + text for line, text in zip(parts[-1], column, strict=True)]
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
            remark(f"These are the first {limit:,} {noun}; raise --limit for more.")


def table_lines(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    return _aligned([[header.upper() for header in headers], *([cell(v) for v in row] for row in rows)])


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


def _aligned(rows: list[list[str]]) -> list[str]:
    from rich.cells import cell_len

    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            text + " " * (width - cell_len(text)) for text, width in zip(row, widths, strict=True)
        ).rstrip()
        for row in rows
    ]


def bold(text: str) -> str:
    return f"\x1b[1m{text}\x1b[0m" if sys.stdout.isatty() else text
