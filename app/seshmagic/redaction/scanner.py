"""Runs the built-in rules: one pass for all triggers, then each rule where its trigger fired."""

from collections.abc import Iterable

from seshmagic.redaction import assignments, hints, logins, private_keys, tokens
from seshmagic.redaction.escapes import OPTIONAL_ESCAPES, respellings, source_range
from seshmagic.redaction.prefilter import Prefilter
from seshmagic.redaction.spans import Span

RULES = (*private_keys.rules(), *tokens.rules(), *logins.rules(), *assignments.rules(), *hints.rules())
_RESPELL = len(RULES)
_TRIGGERS = Prefilter([*((rule.trigger, not rule.from_end) for rule in RULES), *OPTIONAL_ESCAPES])
# Scanning by windows bounds the memory for hits. Each reaches back as far as a rule does.
_WINDOW_BYTES = 1 << 20
_TRIGGER_BYTES = 1024


def find(data: bytes, regions: Iterable[tuple[int, int]]) -> list[Span]:
    """The secrets whose triggers end in the given regions; or anywhere, if the text needs respelling."""
    spans = _find(data, regions, respelled=False)
    if spans is not None:
        return spans
    steps = respellings(data)
    text = steps[-1].text if steps else data
    return [
        Span(*source_range(steps, span.start, span.end), span.kind, span.replacement)
        for span in _find(text, [(0, len(text))], respelled=True) or ()
    ]


def _find(text: bytes, regions: Iterable[tuple[int, int]], *, respelled: bool) -> list[Span] | None:
    """None if the rules cannot read the text as it is spelled."""
    spans: list[Span] = []
    hits: set[tuple[int, int]] = set()
    # How far each rule has reported: it need not look again inside its own finds.
    reached: dict[int, int] = {}

    def on_hit(rule: int, hit_start: int, hit_end: int, _flags: int, _context: object) -> bool:
        if rule >= _RESPELL:
            return not respelled
        if base + hit_end > window:
            hits.add((base + (hit_end if RULES[rule].from_end else hit_start), rule))
        return False

    for start, end in regions:
        for window in range(start, end, _WINDOW_BYTES):
            base = max(0, window - _TRIGGER_BYTES)
            if _TRIGGERS.scan(memoryview(text)[base : min(end, window + _WINDOW_BYTES)], on_hit):
                return None
            for at, rule in sorted(hits):
                if at >= reached.get(rule, 0) and (found := RULES[rule].find(text, at)):
                    spans += found
                    reached[rule] = found[-1].end
            hits.clear()
    return spans
