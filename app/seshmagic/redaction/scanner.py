"""Runs the built-in rules: one Hyperscan pass for all triggers, then each rule where its trigger fired."""

import threading
from collections.abc import Iterable, Iterator
from functools import cache

import hyperscan

from seshmagic.redaction import assignments, logins, private_keys, tokens
from seshmagic.redaction.escapes import OPTIONAL_ESCAPE, respellings, source_range
from seshmagic.redaction.spans import Span

# Where two rules find the same bytes, the earlier names the kind.
_RULES = (*private_keys.rules(), *tokens.rules(), *logins.rules(), *assignments.rules())
_RESPELL = len(_RULES)
# Scanning by windows bounds the memory for hits. Each reaches back far enough to hold any trigger.
_WINDOW_BYTES = 1 << 20
_TRIGGER_BYTES = 1024

_thread = threading.local()


class _OptionalEscapeError(Exception):
    """The text must be respelled before the rules can read it."""


def find(data: bytes, regions: Iterable[tuple[int, int]]) -> list[Span]:
    """The secrets whose triggers end in the given regions, or anywhere if escapes are in the way."""
    try:
        return _find(data, regions, respelled=False)
    except _OptionalEscapeError:
        steps = respellings(data)
    text = steps[-1].text if steps else data
    return [
        Span(*source_range(steps, span.start, span.end), span.kind, span.replacement)
        for span in _find(text, [(0, len(text))], respelled=True)
    ]


def _find(text: bytes, regions: Iterable[tuple[int, int]], *, respelled: bool) -> list[Span]:
    spans: list[Span] = []
    # How far each rule has reported: it need not look again inside its own finds.
    reached = [0] * len(_RULES)
    for start, end in regions:
        for at, rule in _hits(text, start, end, respelled=respelled):
            if at >= reached[rule]:
                found = _RULES[rule].find(text, at)
                spans += found
                reached[rule] = found[-1].end if found else at + 1
    return spans


def _hits(text: bytes, start: int, end: int, *, respelled: bool) -> Iterator[tuple[int, int]]:
    database = _database()
    if not hasattr(_thread, "scratch"):
        _thread.scratch = hyperscan.Scratch(database)
    hits: set[tuple[int, int]] = set()

    def on_hit(rule: int, hit_start: int, hit_end: int, _flags: int, _context: object) -> bool:
        if rule == _RESPELL:
            return not respelled
        if base + hit_end > window:
            hits.add((base + hit_start, rule))
        return False

    for window in range(start, end, _WINDOW_BYTES):
        base = max(0, window - _TRIGGER_BYTES)
        try:
            database.scan(text[base : min(end, window + _WINDOW_BYTES)], on_hit, scratch=_thread.scratch)
        except hyperscan.ScanTerminated:
            raise _OptionalEscapeError from None
        yield from sorted(hits)
        hits.clear()


@cache
def _database() -> hyperscan.Database:
    database = hyperscan.Database()
    database.compile(
        expressions=[*(rule.trigger for rule in _RULES), rb"\\" + OPTIONAL_ESCAPE],
        ids=list(range(_RESPELL + 1)),
        flags=[*[hyperscan.HS_FLAG_SOM_LEFTMOST] * _RESPELL, hyperscan.HS_FLAG_SINGLEMATCH],
    )
    return database
