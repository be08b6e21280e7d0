"""Where a tenant's rules match, and how fast. No I/O, so a helper process starts quickly."""

import html
import random
import string
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from time import process_time
from typing import NamedTuple

import msgspec

from seshmagic.hub.catalog.chunks import Excerpt
from seshmagic.hub.ingest.sanitising import apply_rules_to_header
from seshmagic.protocol.errors import Malformed
from seshmagic.protocol.limits import KIB
from seshmagic.redaction import CustomRule, Redacted, custom, redact
from seshmagic.redaction.redactor import last_record_end

_EXCERPT_BYTES = 40
OVERLAP_BYTES = 8 * KIB
"""More than the longest literal, which may begin in a stream and end in a version's tail."""


class Ending(NamedTuple):
    length: int
    tail: bytes
    header: bytes


class Stream(NamedTuple):
    window: Excerpt
    endings: list[Ending]
    tags: list[str]


class _Found(NamedTuple):
    """`excerpt` is the redacted text around offset `first`."""

    matches: int
    first: int
    excerpt: str | None


class Matches(NamedTuple):
    """Of one window of a stream. `reach_later`: every longer version has one of them."""

    versions: int
    in_text: int
    in_headers: int
    excerpt: str | None
    reach_later: bool


_CLEAN = Matches(0, 0, 0, None, False)


def have_matches(work: list[list[Stream]], rules: tuple[CustomRule, ...]) -> list[bool]:
    earlier, clean = [False] * len(rules), [_CLEAN] * len(rules)
    return [
        any(
            match_rules(each.window, True, each.endings, each.tags, rules, earlier)[1] != clean
            for each in of_copy
        )
        for of_copy in work
    ]


def match_rules(
    window: Iterable[bytes],
    is_last: bool,
    members: list[Ending],
    tags: list[str],
    rules: Sequence[CustomRule],
    earlier: list[bool],
) -> tuple[int, list[Matches]]:
    """How much of the window was searched, and each rule's matches there; none if it must be longer."""
    text = b"".join(window)
    if not is_last:
        text = text[: last_record_end(text)]
        if not text or custom.may_go_on(text, tuple(rules)):
            return 0, []
    members = [each for each in members if each.length <= len(text)]
    longest = max(members, key=lambda each: (each.length, len(each.tail))) if is_last else None
    # Nearly every copy is clean, and one pass with all the rules shows that.
    together = _match_window(text, members, longest, tags, tuple(rules), any(earlier))
    if len(rules) == 1 or not (together.versions or together.reach_later):
        return len(text), [together] * len(rules)
    return len(text), [
        _match_window(text, members, longest, tags, (rule,), before)
        for rule, before in zip(rules, earlier, strict=True)
    ]


def _match_window(
    text: bytes,
    members: list[Ending],
    longest: Ending | None,
    tags: list[str],
    rules: tuple[CustomRule, ...],
    matched_earlier: bool,
) -> Matches:
    shown = whole = _search(text + longest.tail if longest else text, rules)
    matched = in_headers = 0
    for member in members:
        # A version's own end is searched apart: its tail is in no stream, and may cut a match short.
        start = text.rfind(b"\n", 0, max(member.length - OVERLAP_BYTES, 0)) + 1
        found = whole
        if member is not longest and whole.first >= start:
            found = _search(text[start : member.length] + member.tail, rules)
            shown = shown if shown.matches else found
        header = msgspec.json.decode(member.header)
        header["metadata"] = (header.get("metadata") or {}) | {"tags": tags}
        in_header = apply_rules_to_header(header, rules)[1]
        in_headers = max(in_headers, in_header)
        matched += bool(matched_earlier or found.matches or in_header)
    return Matches(matched, shown.matches, in_headers, shown.excerpt, matched_earlier or bool(whole.matches))


def _search(text: bytes, rules: tuple[CustomRule, ...]) -> _Found:
    # The built-in rules are spared, since nearly all text has no match.
    redacted = redact(text, rules) if custom.find(text, rules) else Redacted(text, {})
    if not (count := redacted.counts.get("custom", 0)):
        return _Found(0, len(text), None)
    before = memoryview(text)
    first = bisect_left(range(len(text)), True, key=lambda at: not redacted.data.startswith(before[: at + 1]))
    around = redacted.data[max(first - _EXCERPT_BYTES, 0) : first + _EXCERPT_BYTES]
    return _Found(count, first, around.decode(errors="ignore"))


def shows_match(body: bytes, rules: tuple[CustomRule, ...]) -> bool:
    """As it is, or as a browser or a spreadsheet shows it."""
    spellings = {body, html.unescape(body.decode(errors="replace")).encode(), body.replace(b'""', b'"')}
    return any(custom.find(each, rules) for each in spellings)


_SLOWEST_BYTES_PER_SECOND = 3_000_000
"""Patterns for real secrets are ten to fifty times faster."""
_LINES = 64
_TRIES = 3


def refuse_if_slow(rule: CustomRule) -> None:
    # Each try has new text, so that what the matcher remembers of the last cannot flatter it.
    for seed in range(_TRIES):
        sample = _sample(random.Random(seed))
        began = process_time()
        redact(sample, (rule,))
        if process_time() - began < len(sample) / _SLOWEST_BYTES_PER_SECOND:
            return
    raise Malformed(
        "rule: the pattern is too slow, or matches too much of ordinary text; begin it with fixed characters"
    )


def _sample(chance: random.Random) -> bytes:
    characters = string.ascii_lowercase * 4 + string.ascii_uppercase + string.digits + " " * 24 + ".,-_/=:"
    lines = [{"text": "".join(chance.choices(characters, k=1000))} for _ in range(_LINES)]
    return msgspec.json.Encoder().encode_lines(lines)
