"""Tries a pattern on made-up text. Linear time is not enough: some patterns need seconds a megabyte."""

import random
import string
from time import process_time

import msgspec

from seshmagic.protocol.errors import Malformed
from seshmagic.redaction import CustomRule, redact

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
