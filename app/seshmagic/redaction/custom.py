"""Rules that a tenant adds for a secret that the built-in rules missed.

Such a rule can match anything, JSON's own syntax included, so each match is cut down to the parts
that can be replaced safely.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate
from typing import Any
from unicodedata import normalize

from msgspec import Struct

from seshmagic.protocol.errors import Malformed
from seshmagic.redaction import terminal
from seshmagic.redaction.escapes import (
    BETWEEN_STRINGS,
    Decoded,
    escape_start,
    has_optional,
    percent_decodings,
    respellings,
    source_range,
    unescapings,
)
from seshmagic.redaction.prefilter import Prefilter
from seshmagic.redaction.spans import MARK, Span

_MIN_LITERAL_CHARACTERS = 4
_MAX_BYTES = 4096
_MAX_INSTRUCTIONS = 1000
# One search is linear, but `a.*b|a` makes each of many searches read to the end. Windows bound that.
_WINDOW_BYTES = 2 * _MAX_BYTES
_CONTEXT_BYTES = 256

# A stretch without a line break, or a quote that could open or close a string.
_PIECE = re.compile(
    rb'(?>[^"\\\r\n]++|\\++[^"\\\r\n]|(?<=[^\s,:\[{\\"])(?<!\\[nrt])\\*+"(?=[^\s,:\]}\\"]))++'
)
_BOUNDARY = re.compile(rb'["\r\n]|\Z')
_ESCAPE_REST = re.compile(rb"\\++(?:u[0-9a-fA-F]{4}|[bfnrt])?")
_NUMBER = re.compile(rb"-?[0-9][0-9.eE+-]*")
_AFTER_STRING = re.compile(rb"(?>\s|\\++[nrt])*+[,:\[\]{}]")
_LINE_OF_JSON = re.compile(rb"\s|.*[,\[\]{}]")
# With the optional escapes gone, these characters are spelled the same at every level of nesting.
_NEVER_ESCAPED = re.compile(rb"[ !#-.0-\[\]-~]+")
_NEVER_PERCENT_ENCODED = re.compile(rb"[A-Za-z0-9]+")
_QUOTED_OR_ESCAPE = re.compile(r"\\Q.*?(?:\\E|\Z)|\\.", re.DOTALL)
_MOST_CLUE_BYTES = 64
# Where a record could end inside a literal.
_RECORD_END = re.compile(rb"(?:\}\r?|\A\r?)\n(?!\Z)")
_MOST_SPELLED_BYTES = 16 * _MAX_BYTES


class CustomRule(Struct, frozen=True, forbid_unknown_fields=True):
    """A literal, or with `is_pattern` an RE2 pattern. Construction raises `Malformed` for an unsafe one."""

    text: str
    is_pattern: bool = False

    def __post_init__(self) -> None:
        try:
            size = len(self.text.encode())
        except UnicodeEncodeError:
            raise Malformed("rule: must be valid Unicode") from None
        if size > _MAX_BYTES:
            raise Malformed(f"rule: must be at most {_MAX_BYTES} bytes")
        if not self.is_pattern:
            if len(self.text.strip()) < _MIN_LITERAL_CHARACTERS:
                raise Malformed(f"rule: a literal must have at least {_MIN_LITERAL_CHARACTERS} characters")
            return
        import re2  # type: ignore[import-untyped]

        try:
            pattern = _compiled(self)
        except re2.error:
            # RE2's own message quotes the pattern, which may hold the secret.
            raise Malformed("rule: not a valid RE2 pattern (no lookaround or backreferences)") from None
        if pattern.programsize > _MAX_INSTRUCTIONS:
            raise Malformed("rule: the pattern is too large to run quickly; use smaller repeat counts")
        # An empty match can depend on a word boundary, so try places with and without one.
        if any(pattern.fullmatch(probe, at, at) for probe in (b"", b"a", b"aa") for at in (0, 1)):
            raise Malformed("rule: the pattern must not match the empty string")

    def __repr__(self) -> str:
        return f"CustomRule({MARK.decode()}, is_pattern={self.is_pattern})"


def find(data: bytes, rules: tuple[CustomRule, ...]) -> list[Span]:
    """Matches the text as sent, and as a terminal shows it."""
    steps = respellings(data)
    text = steps[-1].text if steps else data
    matches = set(_matches_at_each_level(text, rules))
    if terminal.has_escape(text):
        plain = terminal.as_shown(text)
        matches.update(plain.source_range(*match) for match in _matches_at_each_level(plain.text, rules))
    return [
        Span(*source_range(steps, start, end), None if index else "custom", replacement)
        for match in _joined(sorted(matches))
        for index, (start, end, replacement) in enumerate(_replaceable(text, *match))
    ]


def may_go_on(records: bytes, rules: tuple[CustomRule, ...]) -> bool:
    """Whether the text ends with the first records of a literal, which the next ones could complete."""
    literals = (each for rule in rules if not rule.is_pattern and "\n" in rule.text for each in _forms(rule))
    beginnings = tuple(each[: end.end()] for each in literals for end in _RECORD_END.finditer(each))
    if not beginnings:
        return False
    text = records[-_MOST_SPELLED_BYTES:]
    text = steps[-1].text if (steps := respellings(text)) else text
    shown = [text, terminal.as_shown(text).text] if terminal.has_escape(text) else [text]
    return any(level.endswith(beginnings) for each in shown for _, level, _ in _levels(each, rules))


def _matches_at_each_level(text: bytes, rules: tuple[CustomRule, ...]) -> Iterator[tuple[int, int]]:
    if not (rules := _possible(text, rules)):
        return
    for steps, level, applying in _levels(text, rules):
        yield from (source_range(steps, *match) for match in _matches(level, applying))


def _levels(
    text: bytes, rules: tuple[CustomRule, ...]
) -> Iterator[tuple[list[Decoded], bytes, tuple[CustomRule, ...]]]:
    """Each decoding of the text, with the steps that led to it and the rules that apply to it."""
    literals = tuple(rule for rule in rules if not rule.is_pattern)
    for steps in accumulate(([step] for step in unescapings(text)), initial=list[Decoded]()):
        level = steps[-1].text if steps else text
        yield steps, level, rules
        for step in percent_decodings(level) if literals else ():
            steps = [*steps, step]
            yield steps, step.text, literals


def _possible(text: bytes, rules: tuple[CustomRule, ...]) -> tuple[CustomRule, ...]:
    """The rules that may match. Undoing escapes is far slower than looking for their clues."""
    with_clues, clues = _clues(rules)
    absent = set(with_clues)

    def on_hit(index: int, *_: object) -> bool:
        absent.discard(with_clues[index])
        return not absent

    if with_clues:
        clues.scan(text, on_hit)
    return rules if not absent or has_optional(text) else tuple(rule for rule in rules if rule not in absent)


@lru_cache(maxsize=256)
def _clues(rules: tuple[CustomRule, ...]) -> tuple[list[CustomRule], Prefilter]:
    clues = {rule: clue for rule in rules if (clue := _clue(rule))}
    spelled = [b"".join(b"\\x%02x" % byte for byte in clue) for clue in clues.values()]
    return list(clues), Prefilter([(each, False) for each in spelled])


@lru_cache(maxsize=1024)
def _clue(rule: CustomRule) -> bytes:
    """Bytes that every text with a match has, however deeply it is nested. Empty if none are known."""
    fixed = (_fixed_start(rule.text),) if rule.is_pattern else _forms(rule)
    unchanging = _NEVER_ESCAPED if rule.is_pattern else _NEVER_PERCENT_ENCODED
    runs = (run for each in fixed for run in unchanging.findall(each))
    shared = (run for run in runs if all(run in each for each in fixed))
    return max(shared, key=len, default=b"")[:_MOST_CLUE_BYTES]


def _fixed_start(pattern: str) -> bytes:
    import re2

    # RE2 gives the range for the start of a text, where a word boundary may not be what it is later.
    anywhere = _QUOTED_OR_ESCAPE.sub(
        lambda found: "(?:)" if found[0] in (r"\b", r"\B") else found[0], pattern
    )
    try:
        least, most = _compile(anywhere).possiblematchrange(_MOST_CLUE_BYTES)
    except re2.error:
        return b""
    return next(bytes(least[:end]) for end in range(len(least), -1, -1) if most.startswith(least[:end]))


@lru_cache(maxsize=1024)
def _forms(literal: CustomRule) -> tuple[bytes, ...]:
    """A literal as given, and as other systems write the same text: composed or not, with LF or CRLF."""
    texts = (literal.text, normalize("NFC", literal.text), normalize("NFD", literal.text))
    with_line_ends = (end.join(re.split(r"\r?\n", text)) for text in texts for end in ("\n", "\r\n"))
    forms = (*texts, *with_line_ends)
    # In a URL's query, a space is often a plus sign.
    in_query = (text.replace(" ", "+") for text in forms)
    return tuple(text.encode() for text in dict.fromkeys((*forms, *in_query)))


@lru_cache(maxsize=1024)
def _compiled(rule: CustomRule) -> Any:
    return _compile(rule.text)


def _compile(text: str) -> Any:
    import re2  # Only a hub has such rules, and the small install has no RE2.

    options = re2.Options()
    options.log_errors = False
    options.never_capture = True
    return re2.compile(text.encode(), options)


def _matches(text: bytes, rules: tuple[CustomRule, ...]) -> Iterator[tuple[int, int]]:
    # Placeholders are never searched, so that a second pass changes nothing.
    start = 0
    while start < len(text):
        end = text.find(MARK, start)
        end = len(text) if end < 0 else end
        for rule in rules:
            if rule.is_pattern:
                yield from _search(_compiled(rule), text, start, end)
            else:
                for form in _forms(rule):
                    yield from _occurrences(form, text, start, end)
        start = end + len(MARK)


def _occurrences(literal: bytes, text: bytes, at: int, end: int) -> Iterator[tuple[int, int]]:
    while (found := text.find(literal, at, end)) >= 0:
        at = found + len(literal)
        yield found, at


def _search(pattern: Any, text: bytes, at: int, end: int) -> Iterator[tuple[int, int]]:
    window = _WINDOW_BYTES
    while at < end:
        limit = min(end, at + window)
        match = pattern.search(text, at, limit)
        if match is None:
            at = end if limit == end else limit - _MAX_BYTES
        elif limit < end and match.end() > limit - _MAX_BYTES // 2:
            at, window = match.start(), window * 2
        else:
            yield match.span()
            at, window = max(match.end(), at + 1), _WINDOW_BYTES


def _joined(matches: list[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    start = end = 0
    for next_start, next_end in matches:
        if next_start >= end:
            if end:
                yield start, end
            start = next_start
        end = max(end, next_end)
    if end:
        yield start, end


def _replaceable(text: bytes, start: int, end: int) -> Iterator[tuple[int, int, bytes]]:
    start = escape_start(text, start)
    if (last := escape_start(text, end)) < end and (escape := _ESCAPE_REST.match(text, last)):
        end = escape.end()
    # `\C` matches a single byte, even half a character.
    while start and text[start] & 0xC0 == 0x80:
        start -= 1
    while end < len(text) and text[end] & 0xC0 == 0x80:
        end += 1
    for piece in _PIECE.finditer(text, start, end):
        gap = _gap_around(text, *piece.span())
        if gap is None:
            yield piece.start(), piece.end(), MARK
            continue
        # Outside strings only a number can be a secret, and `null` is valid wherever it stood.
        for number in _NUMBER.finditer(text, *gap):
            if number.start() < piece.end() and number.end() > piece.start():
                yield number.start(), number.end(), b"null"


def _gap_around(text: bytes, start: int, end: int) -> tuple[int, int] | None:
    """The stretch between two JSON strings that these bytes seem to be in."""
    floor, ceiling = max(0, start - _CONTEXT_BYTES), end + _CONTEXT_BYTES
    left = max(floor, *(text.rfind(mark, floor, start) + 1 for mark in (b'"', b"\n")))
    boundary = _BOUNDARY.search(text, end, ceiling)
    right = boundary.start() if boundary else ceiling
    gap = text[left:right]
    if left == floor > 0:
        gap = gap.lstrip(b"truefalsnE.+-")
    if right == ceiling:
        gap = gap.rstrip(b"truefalsn-")
    opening = _AFTER_STRING if text[left - 1 : left] == b'"' else _LINE_OF_JSON
    return (left, right) if BETWEEN_STRINGS.fullmatch(gap) and opening.match(gap) else None
