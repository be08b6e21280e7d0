"""Turns a reader's steps into rows of `facts`. No I/O, so a helper process can do it.

The facts of a last block that is not final, and of calls that await their result, come last among a
reading's, and are made afresh after each append.
"""

from collections.abc import Iterable
from functools import lru_cache
from hashlib import blake2b
from typing import Any, NamedTuple
from uuid import UUID

import msgspec
import re2  # type: ignore[import-untyped]

from seshmagic.actions.extraction import Extractor, Fact
from seshmagic.actions.git import SHORTEST_SHA, pull_request_name
from seshmagic.actions.tools import server_of
from seshmagic.harnesses import reading as reader
from seshmagic.harnesses.steps import Step
from seshmagic.protocol.limits import KIB

FINAL_BLOCK_BYTES = range(16 * KIB, 512 * KIB)
"""A last block of whole lines is final at these sizes. An append reads any other again, and replaces it.

So short appends share a block, and finding the reader's state after a final one takes a few milliseconds.
"""

COLUMNS = (
    *("reading_id", "number", "tenant_id", "at_ms", "start", "key", "tool", "name", "cause"),
    *("duration_ms", "is_parsed", "kind", "outcome", "permission", "claimed_ms", "sealed"),
)


class Payload(msgspec.Struct, array_like=True, omit_defaults=True, gc=False):
    """The fields of a `Fact` that are sealed."""

    event_id: int
    tool: str
    text: str | None = None
    program: str | None = None
    error: str | None = None
    rule: str | None = None
    reference: str | None = None
    branch: str | None = None
    is_elsewhere: bool = False


class Progress(msgspec.Struct, frozen=True, array_like=True):
    """The bytes before `start` gave `count` facts that are final, and left the extractor as `saved`."""

    start: int = 0
    count: int = 0
    saved: bytes = b""


class Extraction(NamedTuple):
    """A call with no time gets `earliest_ms`. One from the future gets `latest_ms`, when it arrived."""

    secret: bytes
    sealed_for: UUID
    tenant_id: int
    reading_id: int
    harness: str
    session_id: str
    earliest_ms: int
    latest_ms: int
    patterns: dict[str, str]
    progress: Progress


class Extracted(NamedTuple):
    """`rows` have the `COLUMNS`, but their payload is not sealed yet."""

    rows: list[tuple[Any, ...]]
    progress: Progress


class Names:
    """The keyed hashes by which a tenant's facts are found."""

    def __init__(self, secret: bytes) -> None:
        self._keyed = blake2b(key=secret, digest_size=8)

    def of(self, text: str) -> int:
        digest = self._keyed.copy()
        digest.update(text.encode())
        return int.from_bytes(digest.digest(), signed=True)

    def of_commit(self, sha: str) -> int:
        return self.of(sha[:SHORTEST_SHA])

    def of_fact(self, fact: Fact) -> int | None:
        if fact.kind == "commit":
            return self.of_commit(fact.reference or "")
        if fact.kind == "pull_request":
            return self.of(pull_request_name(fact.reference or "") or "")
        name = fact.rule or fact.program or server_of(fact.tool)
        return None if name is None else self.of(name)


_encode = msgspec.msgpack.Encoder().encode


@lru_cache(maxsize=256)
def compile_pattern(pattern: str) -> Any:
    options = re2.Options()
    options.log_errors = False
    return re2.compile(pattern, options)


class FactMaker:
    """Takes the blocks of one stretch in order."""

    def __init__(self, extraction: Extraction) -> None:
        self._extraction, self._names = extraction, Names(extraction.secret)
        patterns = {name: compile_pattern(each).search for name, each in extraction.patterns.items()}
        self._extractor = Extractor(extraction.session_id, patterns, extraction.progress.saved)
        self._facts: list[Fact] = []
        self._start = extraction.progress.start
        self._unfinished: list[Step] | None = None

    def take(self, steps: list[Step], block: bytes) -> None:
        self._facts += self._extractor.feed(steps)
        self._start += len(block)

    def take_last(self, steps: list[Step], block: bytes) -> None:
        """The last block of a reading."""
        if block.endswith(b"\n") and len(block) in FINAL_BLOCK_BYTES:
            self.take(steps, block)
            steps = []
        self._unfinished = steps

    def finish(self) -> Extracted:
        earlier, extractor, facts = self._extraction.progress.count, self._extractor, self._facts
        progress = Progress(self._start, earlier + len(facts), extractor.save())
        if self._unfinished is not None:
            facts += extractor.feed(self._unfinished) + extractor.unfinished()
        return Extracted(
            [self._row(number, fact) for number, fact in enumerate(facts, earlier + 1)], progress
        )

    def _row(self, number: int, fact: Fact) -> tuple[Any, ...]:
        of, names = self._extraction, self._names
        payload = Payload(
            fact.event_id,
            fact.tool,
            fact.text,
            fact.program,
            fact.error,
            fact.rule,
            fact.reference,
            fact.branch,
            fact.is_elsewhere,
        )
        is_call = fact.kind in ("command", "tool_call")
        return (
            of.reading_id,
            number,
            of.tenant_id,
            max(min(fact.ts_ms or of.earliest_ms, of.latest_ms), 0),
            fact.offset,
            names.of(f"{of.harness}\0{fact.identity}"),
            names.of(fact.tool),
            names.of_fact(fact),
            names.of(fact.error) if fact.error and is_call else None,
            fact.duration_ms,
            fact.is_parsed or not is_call,
            fact.kind,
            fact.outcome,
            fact.permission,
            fact.ts_ms if (fact.ts_ms or 0) > of.latest_ms else None,
            _encode(payload),
        )


class Window(NamedTuple):
    """Bytes from `extraction.progress.start`, and the reader's state there.

    If it goes on to the end of the text, `last_block` is where in the window the last block begins.
    """

    extraction: Extraction
    state: bytes
    content: Iterable[bytes]
    last_block: int | None


def extract_windows(windows: list[Window]) -> list[tuple[Extracted, bytes]]:
    """Reads for facts alone. Also gives the reader's state after what it read of each."""
    results = []
    for extraction, state, content, last_block in windows:
        data, maker = b"".join(content), FactMaker(extraction)
        block = data[: data.rfind(b"\n") + 1 if last_block is None else last_block]
        steps, state = reader.read_steps(state, block)
        maker.take(steps, block)
        if last_block is not None:
            steps, state = reader.read_steps(state, block := data[last_block:])
            maker.take_last(steps, block)
        results.append((maker.finish(), state))
    return results
