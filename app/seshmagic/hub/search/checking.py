"""Checks candidates against their text: the index knows neither word order nor one hash's two words."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple

from sqlalchemy import Row

from seshmagic.harnesses.reading import is_incremental
from seshmagic.hub.access.keys import Key
from seshmagic.hub.context import Hub
from seshmagic.hub.db.database import Tx
from seshmagic.hub.indexing.passages import Section
from seshmagic.hub.indexing.sealing import unseal
from seshmagic.hub.search import store
from seshmagic.hub.search.matching import find_all
from seshmagic.hub.search.terms import Term
from seshmagic.hub.transcripts.contents import read_ranges
from seshmagic.protocol.search import Match

_BLOCKS_PER_FETCH = 64
_BLOCKS_PER_TASK = 8
_WORD_SPEED_UP = 32


@dataclass
class TermCheck:
    """One term in one version. Unless `is_complete`, `blocks` is only the first that might have it."""

    version: Row[Any]
    term: Term
    clause: str
    blocks: list[int]
    is_complete: bool
    match: Match | None = None


class _Attempt(NamedTuple):
    section: Section
    checks: list[TermCheck]


async def find_matches(hub: Hub, tx: Tx, key: Key, checks: list[TermCheck]) -> None:
    """Give each check its match, unless it or another of its version has none."""
    blocks_each = 1
    while checks:
        await _try_blocks(hub, tx, key, checks, blocks_each)
        checks = [check for check in checks if check.match is None]
        if partial := [check for check in checks if not check.is_complete]:
            asked = [(check.version.reading_id, check.clause) for check in partial]
            for check, numbers in zip(partial, await store.blocks_having(tx, asked), strict=True):
                check.blocks, check.is_complete = numbers[1:], True
        failed = {check.version.reading_id for check in checks if not check.blocks}
        checks = [check for check in checks if check.version.reading_id not in failed]
        blocks_each *= 2


async def _try_blocks(hub: Hub, tx: Tx, key: Key, checks: list[TermCheck], blocks_each: int) -> None:
    by_place: defaultdict[tuple[int, int], list[TermCheck]] = defaultdict(list)
    for check in checks:
        for number in check.blocks[:blocks_each]:
            by_place[check.version.reading_id, number].append(check)
        check.blocks = check.blocks[blocks_each:]
    places = sorted(by_place)
    for low in range(0, len(places), _BLOCKS_PER_FETCH):
        batch = places[low : low + _BLOCKS_PER_FETCH]
        found = await store.fetch_blocks(tx, batch)
        versions = [by_place[place][0].version for place in batch]
        ranges = [
            (version, block.start, block.stop if is_incremental(version.source_format) else 0)
            for version, block in zip(versions, found, strict=True)
        ]
        contents = await read_ranges(tx, key, ranges)
        work = [
            _Attempt(
                Section(
                    unseal(key, version.copy_key, "block", block.sealed),
                    content if stop else None,
                    [],
                    stop - start or len(block.sealed),
                ),
                by_place[place],
            )
            for place, block, (version, start, stop), content in zip(
                batch, found, ranges, contents, strict=True
            )
        ]
        groups = [work[index : index + _BLOCKS_PER_TASK] for index in range(0, len(work), _BLOCKS_PER_TASK)]
        results = await asyncio.gather(*(_find(hub, group) for group in groups))
        for attempt, matches in zip(work, chain.from_iterable(results), strict=True):
            for check, match in zip(attempt.checks, matches, strict=True):
                check.match = check.match or match


async def _find(hub: Hub, attempts: list[_Attempt]) -> list[list[Match | None]]:
    work = [(attempt.section, [check.term for check in attempt.checks]) for attempt in attempts]
    effort_bytes = sum(
        # A single word is sure to be in its block, and most of the block is never parsed.
        attempt.section.size_bytes // (1 if len(check.term.words) > 1 else _WORD_SPEED_UP)
        for attempt in attempts
        for check in attempt.checks
    )
    return await hub.offload(effort_bytes, find_all, work)
