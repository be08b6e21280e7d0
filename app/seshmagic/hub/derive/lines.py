"""Whether one transcript continues another, allowing for what redaction and encoding change. No I/O."""

import codecs
import io
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

import msgspec

from seshmagic.harnesses.reading import read_block, start, texts_of
from seshmagic.hub.catalog.model import BesideUnowned
from seshmagic.protocol.decoding import DECODE_ERRORS
from seshmagic.redaction import PLACEHOLDER, CustomRule, redact

_UNPARSEABLE = object()
_MOST_STREAMING = 100


class Outcome(NamedTuple):
    """`line` is the first line of the older text that the newer one changes or lacks, from 1."""

    verdict: Literal["extended", "shortened", "rewritten"]
    line: int | None = None


def compare(older: bytes, newer: bytes, rules: tuple[CustomRule, ...]) -> Outcome:
    if newer.startswith(older):
        return Outcome("extended")
    # Both are redacted afresh, so a rule that came between them makes no difference. Text that was
    # replaced by a typed placeholder still does.
    following = _lines(redact(newer, rules).data)
    for number, line in _lines(redact(older, rules).data):
        if not line.endswith(b"\n") and _parsed(line) is _UNPARSEABLE:
            break  # It was still being written.
        _, counterpart = next(following, (0, None))
        if counterpart is None or _is_beginning(counterpart, line):
            return Outcome("shortened", number)
        if not _says_the_same(line, counterpart):
            return Outcome("rewritten", number)
    return Outcome("extended")


class Agreed(NamedTuple):
    """How many bytes of each window say the same, and how many lines of the older those are."""

    older_bytes: int
    newer_bytes: int
    lines: int


def compare_windows(
    windows: Sequence[Iterable[bytes]], are_last: Sequence[bool], rules: tuple[CustomRule, ...]
) -> Outcome | Agreed:
    """`compare`, for a window of each text. Both begin at a line, and only a last one may end inside one."""
    older, newer = (b"".join(window) for window in windows)
    older_ends, newer_ends = (
        [end for line, end in _line_ends(text) if not line.isspace() and (is_last or line.endswith(b"\n"))]
        for text, is_last in zip((older, newer), are_last, strict=True)
    )
    older_is_last, newer_is_last = are_last
    if (older_is_last and (newer_is_last or len(newer_ends) >= len(older_ends))) or (
        newer_is_last and len(older_ends) > len(newer_ends)
    ):
        return compare(older, newer, rules)
    # The last line of a text may be unfinished, so it waits for the final comparison.
    if (shared := min(len(older_ends) - older_is_last, len(newer_ends) - newer_is_last)) <= 0:
        return Agreed(0, 0, 0)
    older, newer = older[: older_ends[shared - 1]], newer[: newer_ends[shared - 1]]
    outcome = compare(older, newer, rules)
    return Agreed(len(older), len(newer), older.count(b"\n")) if outcome.verdict == "extended" else outcome


def _line_ends(text: bytes) -> Iterator[tuple[bytes, int]]:
    file = io.BytesIO(text)
    return ((line, file.tell()) for line in file)


def keeps_texts(source_format: str, older: Iterable[bytes], newer: Iterable[bytes]) -> bool:
    """A message that was still streaming is a part of its later self."""
    before, after = (texts_of(source_format, b"".join(each)) for each in (older, newer))
    gone, new = before - after, "\0".join(after - before)
    return len(gone) <= _MOST_STREAMING and all(text in new for text in gone)


def set_beside(texts: Sequence[tuple[str, Iterable[bytes]]], rules: tuple[CustomRule, ...]) -> BesideUnowned:
    """Whether two transcripts, each with its format, agree as far as both go, and how far the first goes."""
    (own_format, own), (other_format, other) = ((name, b"".join(pieces)) for name, pieces in texts)
    # Senders encode one session in different ways, so what was said decides before the lines do.
    own_events, other_events = _events(own_format, own), _events(other_format, other)
    if own_events and other_events:
        if any(mine != theirs for mine, theirs in zip(own_events, other_events, strict=False)):
            return "differs"
        return "ahead" if len(own_events) >= len(other_events) else "behind"
    if own.startswith(other):
        return "ahead"
    if other.startswith(own):
        return "behind"
    # A line that does not parse would pass for one that is still being written.
    verdict = compare(other.rstrip() + b"\n", own.rstrip() + b"\n", rules).verdict
    return "ahead" if verdict == "extended" else "behind" if verdict == "shortened" else "differs"


def _events(source_format: str, text: bytes) -> list[tuple[str, str, str]]:
    return [(event.role, event.kind, event.text) for event in read_block(start(source_format), text).events]


def _lines(text: bytes) -> Iterator[tuple[int, bytes]]:
    numbered = enumerate(io.BytesIO(text.removeprefix(codecs.BOM_UTF8)), 1)
    return ((number, line) for number, line in numbered if not line.isspace())


def _is_beginning(part: bytes, line: bytes) -> bool:
    return not part.endswith(b"\n") and part.strip() != line.strip() and line.startswith(part)


def _says_the_same(older: bytes, newer: bytes) -> bool:
    if older == newer or _unmasks(older.strip(), newer.strip()):
        return True
    # A file sent as a string, and again as an array, differs in white space, escapes and the order of keys.
    parsed = _parsed(older)
    return parsed is not _UNPARSEABLE and parsed == _parsed(newer)


def _unmasks(older: bytes, newer: bytes) -> bool:
    """Whether `newer` differs only where `older` has placeholders, as it does once a rule is removed."""
    first, *pieces = older.split(PLACEHOLDER.encode())
    if not pieces:
        return older == newer
    at = len(first)
    for piece in pieces[:-1]:
        if (found := newer.find(piece, at)) < 0:
            return False
        at = found + len(piece)
    return newer.startswith(first) and newer.endswith(pieces[-1], at)


def _parsed(line: bytes) -> object:
    """In a form in which `1`, `1.0` and `true` stay apart."""
    try:
        return msgspec.json.encode(msgspec.json.decode(line), order="sorted")
    except DECODE_ERRORS:
        return _UNPARSEABLE
