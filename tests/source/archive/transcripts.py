"""Made-up Claude transcripts."""

import json
import random

_WORDS = [f"{random.Random(n).getrandbits(24):x}" for n in range(2000)]


def record(session, number, **fields):
    text = " ".join(random.Random(f"{session}{number}").choices(_WORDS, k=60))
    known = {
        "type": "user",
        "sessionId": session,
        "uuid": f"{session}-{number}",
        "timestamp": f"2026-03-01T{10 + number // 3600}:{number // 60 % 60:02}:{number % 60:02}Z",
        "message": {"role": "user", "content": text},
    }
    return json.dumps(known | fields).encode() + b"\n"


def transcript(session, lines):
    """A longer one starts with every shorter one."""
    return b"".join(record(session, number) for number in range(lines))


class Clock:
    def __init__(self):
        self.now = 1_800_000_000.0

    def __call__(self):
        return self.now
