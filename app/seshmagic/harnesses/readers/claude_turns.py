"""Remembers a Claude session's turns in bounded space, to know them when they are written again."""

from hashlib import blake2b
from struct import unpack

from msgspec import Struct, field

_GENERATION_TURNS = 128
_FILTER_BITS = 2**16


class Turns(Struct, omit_defaults=True, gc=False):
    """Fingerprints of prompts and compactions: the latest in a list, the older in a Bloom filter.

    The filter may claim a turn that it never saw: one in 300 when it holds 5,000. So it is asked only about
    the times that its own turns can have, which a clock that is set back rarely reaches.
    """

    recent: list[int] = field(default_factory=list)
    older: bytearray = field(default_factory=bytearray)
    earliest_ms: int | None = None
    newest_ms: int = 0
    older_until_ms: int = 0
    next_older_until_ms: int = 0
    """`newest_ms` when the generation that will next move to the filter was complete."""

    def add(self, fingerprint: int, ts_ms: int) -> None:
        self.earliest_ms = ts_ms if self.earliest_ms is None else min(self.earliest_ms, ts_ms)
        self.newest_ms = max(self.newest_ms, ts_ms)
        self.recent.append(fingerprint)
        if len(self.recent) % _GENERATION_TURNS:
            return
        for each in self.recent[:-_GENERATION_TURNS]:
            self.older = self.older or bytearray(_FILTER_BITS // 8)
            for bit in _bits(each):
                self.older[bit // 8] |= 1 << bit % 8
        del self.recent[:-_GENERATION_TURNS]
        self.older_until_ms, self.next_older_until_ms = self.next_older_until_ms, self.newest_ms

    def has(self, fingerprint: int, ts_ms: int) -> bool:
        if fingerprint in self.recent:
            return True
        if not (self.older and (self.earliest_ms or 0) <= ts_ms <= self.older_until_ms):
            return False
        return all(self.older[bit // 8] >> bit % 8 & 1 for bit in _bits(fingerprint))


def _bits(fingerprint: int) -> tuple[int, ...]:
    return unpack("<5H", blake2b(fingerprint.to_bytes(4), digest_size=10).digest())
