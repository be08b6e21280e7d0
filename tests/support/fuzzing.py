"""Seeded fuzzing that is quick by default. `FUZZ_EFFORT=50` makes it try fifty times as much."""

import os

from hypothesis import settings

EFFORT = int(os.environ.get("FUZZ_EFFORT", "1"))

_TOKENS = [
    *rb'" \ \\ { } [ ] , : - 0 1e999 null true "" [] {} \u0000 \u003a \ud800 \ud83d\ude00 \n'.split(),
    *[b" ", b"\n", b"\r\n", b"\0", b"\xff", "雪".encode(), b"9" * 30],
]


def seeded(examples, **options):
    return settings(derandomize=True, max_examples=examples * EFFORT, deadline=None, **options)


def damaged(data, chance):
    """`data` after a few insertions, cuts, repeats or changed bytes."""
    for _ in range(chance.randrange(1, 4)):
        at = chance.randrange(len(data) + 1)
        end = at + chance.choice([0, 1, 1, 4, 30])
        change = chance.choice([chance.choice(_TOKENS), b"", data[at:end] * 2, chance.randbytes(1)])
        data = data[:at] + change + data[end:]
    return data
