"""Sanitises many beginnings of one stream in two passes, where one by one would take a pass each. No I/O."""

from collections import Counter
from collections.abc import Iterable
from hashlib import sha256

from seshmagic.hub.transcripts.chunking import Body, cut
from seshmagic.redaction import CustomRule, redact

Prefix = tuple[int, bytes, dict[str, int]]
"""Its length and hash once sanitised, and its redactions."""


def sanitise_prefixes(
    stream: Iterable[bytes], lengths: Iterable[int], rules: tuple[CustomRule, ...]
) -> tuple[Body, dict[int, Prefix]] | None:
    """The longest body, and by its old length each prefix that ends a line. None if a match spans two."""
    text = b"".join(stream)
    pieces, prefixes, digest, counts = [], {}, sha256(), Counter[str]()
    start = size = 0
    for stop in sorted({length for length in lengths if text.endswith(b"\n", 0, length)}):
        piece = redact(text[start:stop], rules)
        pieces.append(piece.data)
        digest.update(piece.data)
        counts.update(piece.counts)
        start, size = stop, size + len(piece.data)
        prefixes[stop] = size, digest.digest(), dict(counts)
    whole = redact(text[:start], rules).data
    return (cut(whole), prefixes) if prefixes and whole == b"".join(pieces) else None
