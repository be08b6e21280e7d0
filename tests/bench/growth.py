"""Bytes stored for a transcript uploaded 200 times as it grows, beside its final version uploaded once."""

import json
import random
from bisect import bisect_left
from itertools import accumulate
from urllib.parse import urlencode

import msgspec

from seshmagic.protocol.hashes import content_hash
from tests.bench.harness import Bench, default_hub
from tests.support import make_corpus
from tests.support.installation import wait_for

_FORMAT = "claude-code-jsonl"


def run(bench: Bench):
    size_bytes, uploads = bench.size((10_000_000, 200), (1_000_000, 20))
    session_id, lines = transcript(size_bytes)
    ends = list(accumulate(map(len, lines)))
    line_counts = [bisect_left(ends, ends[-1] * step // uploads) + 1 for step in range(1, uploads + 1)]
    growing = bytes_stored(session_id, lines, line_counts)
    once = bytes_stored(session_id, lines, [len(lines)])
    work = f"{ends[-1] / 1e6:.0f} MB in {uploads} uploads"
    bench.report(work, growing / 1e6, once / 1e6, "MB", at_most=1.5)


def transcript(size_bytes):
    rng = random.Random(1)
    text = make_corpus.Text(make_corpus.Lexicon(rng), rng)
    session = make_corpus.Claude(text, "/home/dev/project", make_corpus.EPOCH_MS)
    session.run(2 * size_bytes)  # Its subagents, which have files of their own, take part of the budget.
    count = bisect_left(list(accumulate(map(len, session.lines))), size_bytes) + 1
    return session.id, session.lines[:count]


def bytes_stored(session_id, lines, line_counts):
    """How much a new hub grows by. Each upload is indexed before the next, as a live session's would be."""
    identity = urlencode(
        {"source_instance_id": "bench", "harness": "claude", "native_session_id": session_id}
    )
    with default_hub() as hub:
        empty = hub.stored_bytes()
        hashes = {}
        for count in line_counts:
            raw = "".join(lines[:count])
            receipt = json.loads(
                hub.request("POST", f"/v1/transcripts?{identity}", envelope(session_id, raw))
            )
            hashes[count] = receipt["content_hash"]
            assert hashes[count] == content_hash(raw, _FORMAT, session_id)
            wait_for(lambda: not json.loads(hub.request("GET", "/status"))["unindexed"])
        hub.settle()
        stored = hub.stored_bytes() - empty
        for count, digest in hashes.items():
            served = hub.request("GET", f"/v1/transcripts/raw?{identity}&content_hash={digest}")
            assert served == "".join(lines[:count]).encode(), f"the version of {count} lines has changed"
    return stored


def envelope(session_id, raw):
    return msgspec.json.encode(
        {
            "scs_version": "1.0",
            "origin": {"host": "bench", "environment": "local"},
            "agent": "ClaudeCode",
            "source_format": _FORMAT,
            "session_id": session_id,
            "started_at": "2026-06-01T00:00:00Z",
            "last_activity_at": "2026-06-01T00:00:00Z",
            "raw": raw,
        }
    )
