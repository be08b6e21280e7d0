"""Replaces what the rules find, by offset."""

from operator import itemgetter

from msgspec import Struct

from seshmagic.redaction import custom, scanner
from seshmagic.redaction.custom import CustomRule
from seshmagic.redaction.spans import Span

# Raise this with any change to what is found: the hub then re-sanitises what it has stored.
RULES_VERSION = 3

_NEARBY_BYTES = 256
_MAX_PASSES = 4
_KEY_LINE = b"MIIE" * 16 + b"\n"


class Redacted(Struct, frozen=True):
    data: bytes
    counts: dict[str, int]
    """Secrets replaced, by kind."""


def redact(data: bytes, extra: tuple[CustomRule, ...] = ()) -> Redacted:
    """Replaces each secret in UTF-8 text. JSON stays valid at every depth, and lines stay lines.

    Returns `data` itself when it holds no secret. No error is caught here: a caller that gets an
    exception has nothing to store.
    """
    return _replace(data, scanner.find(data, [(0, len(data))]), extra)


def last_record_end(data: bytes) -> int:
    """The end of the last whole line of JSON Lines, or 0. Only a private key or a literal goes past one."""
    end = data.rfind(b"}\n")
    end = max(end, data.rfind(b"}\r\n", max(end, 0)))
    if end < 0 or not data.startswith((b"{", b",{"), data.rfind(b"\n", 0, end) + 1):
        return 0
    return data.index(b"\n", end) + 1


def redact_records(data: bytes, extra: tuple[CustomRule, ...] = ()) -> Redacted | None:
    """`redact`, for text that ends at `last_record_end`. None if what follows could continue a secret."""
    if custom.may_go_on(data, extra):
        return None
    spans = scanner.find(data + _KEY_LINE, [(0, len(data))])
    return None if any(span.end > len(data) for span in spans) else _replace(data, spans, extra)


def _replace(data: bytes, spans: list[Span], extra: tuple[CustomRule, ...]) -> Redacted:
    counts: dict[str, int] = {}
    if extra:
        spans += custom.find(data, extra)
    for _ in range(_MAX_PASSES):
        if not spans:
            break
        data, changed = _splice(data, spans, counts)
        # A replacement can uncover a neighbour, such as a key that was glued to another.
        spans = scanner.find(data, changed)
    return Redacted(data, counts)


def _splice(data: bytes, spans: list[Span], counts: dict[str, int]) -> tuple[bytes, list[tuple[int, int]]]:
    """The new text, and the regions of it that are near a change. Overlapping spans count once."""
    source = memoryview(data)
    parts: list[bytes | memoryview] = []
    changed: list[tuple[int, int]] = []
    copied = written = 0
    for start, end, kind, replacement in sorted(spans, key=itemgetter(0)):
        if start >= copied:
            parts += source[copied:start], replacement
            written += start - copied + len(replacement)
            # No rule reads from one record of JSON Lines into another.
            record_start = data.rfind(scanner.NEXT_RECORD, max(0, start - _NEARBY_BYTES), start)
            record_end = data.find(scanner.NEXT_RECORD, end, end + _NEARBY_BYTES)
            before = _NEARBY_BYTES if record_start < 0 else start - record_start + len(replacement)
            after = _NEARBY_BYTES if record_end < 0 else record_end - end + 1
            near = max(0, written - before)
            if changed and near <= changed[-1][1]:
                near = changed.pop()[0]
            changed.append((near, written + after))
            if kind:
                counts[kind] = counts.get(kind, 0) + 1
        copied = max(copied, end)
    parts.append(source[copied:])
    return b"".join(parts), changed
