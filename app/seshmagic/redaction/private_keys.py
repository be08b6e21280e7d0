"""Private keys, which span lines and often reach a transcript numbered, quoted, diffed or cut short."""

import re
from collections.abc import Iterator, Sequence

from seshmagic.redaction.escapes import BETWEEN_STRINGS
from seshmagic.redaction.spans import Rule, Span

_LABEL = rb"(?:[A-Z0-9]{1,12} ){0,3}PRIVATE KEY(?: BLOCK)?"
_HEADER = re.compile(rb"-{4,5} ?BEGIN " + _LABEL + rb" ?-{4,5}|Private-Lines: [0-9]{1,3}")
_PART = re.compile(
    rb"(?P<footer>-{4,5} ?END "
    + _LABEL
    + rb" ?-{4,5})|(?P<next>-{4} ?(?:BEGIN|END) |\[REDACTED\]|Private-MAC)"
    rb"|\\++(?:u[0-9a-fA-F]{4}|[a-z])?|(?P<word>[A-Za-z0-9+/=]++)"
)
_WORD = re.compile(rb"[A-Za-z0-9+/=]*+")
_LINE_END = re.compile(rb"""\\{1,16}[nr]|[\r\n]|\\{0,16}\Z| ?-{4}|\\{0,15}["'](?!:)""")
_NO_WORDS = re.compile(rb"(?>\\++(?:u[0-9a-fA-F]{4}|[a-z])?|[^A-Za-z\\])*+")
_BREAK = re.compile(rb'["\r\n]')
_FULL_LINE_BYTES = 40
_SHORT_LINES = 3
# Room for `Proc-Type` and `Comment` headers, or for a file name and a line number.
_GAP_BYTES = 200


def rules() -> Iterator[Rule]:
    yield Rule(rb"----[- ]BEGIN [A-Z0-9 ]{0,40}PRIVATE KEY|Private-Lines: ", _find)


def _find(text: bytes, at: int) -> Sequence[Span]:
    header = _HEADER.match(text, at)
    if header is None:
        return ()
    pieces = list(_body(text, header.end()))
    # Code that only names the header keeps it. The header's own line decides, since the next
    # may not be written yet.
    ends_line = text[header.end() : header.end() + 1] in (b"\r", b"\n")
    if ends_line or (pieces and text.find(b"\n", header.end(), pieces[0][0]) < 0):
        pieces.insert(0, header.span())
    spans: list[Span] = []
    for start, end in pieces:
        if spans and not _BREAK.search(text, spans[-1].end, start):
            spans[-1] = Span(spans[-1].start, end, spans[-1].kind)
        else:
            spans.append(Span(start, end, None if spans else "private_key"))
    return spans


def _body(text: bytes, last: int) -> Iterator[tuple[int, int]]:
    """The lines of base64 after a header, and the footer if there were any."""
    at, full_lines, short_lines = last, 0, 0
    while (part := _PART.search(text, at, last + _GAP_BYTES + _FULL_LINE_BYTES)) and not part["next"]:
        start, at = part.span()
        if start > last + _GAP_BYTES:
            return
        if part["footer"]:
            if full_lines or short_lines:
                yield start, at
            return
        if not part["word"]:
            continue
        if at - start >= _FULL_LINE_BYTES and not BETWEEN_STRINGS.fullmatch(part[0]):
            rest = _WORD.match(text, at)
            at = rest.end() if rest else at
            full_lines += 1
        elif short_lines < _SHORT_LINES and _is_short_line(text, last, part, after_full=full_lines > 0):
            short_lines += at - start < 16
        else:
            continue
        yield start, at
        last = at


def _is_short_line(text: bytes, last: int, word: re.Match[bytes], *, after_full: bool) -> bool:
    gap = text[last : word.start()]
    if not _NO_WORDS.fullmatch(gap) or not _LINE_END.match(text, word.end()):
        return False
    if b'"' not in gap:
        return after_full or len(word[0]) >= 8 or word.end() == len(text)
    # In a string of its own it could be any other field, unless it has the length of base64.
    padded = len(word[0]) % 4 == 0 or (word[0].startswith(b"+") and len(word[0]) % 4 == 1)
    return after_full and padded and len(word[0]) > 1 and not BETWEEN_STRINGS.fullmatch(word[0])
