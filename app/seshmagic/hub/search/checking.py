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
from seshmagic.hub.indexing.passages import Run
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
class Quest:
    """One term in one version. Unless `is_complete`, `blocks` is only the first that might have it."""

    version: Row[Any]
    term: Term
    clause: str
    blocks: list[int]
    is_complete: bool
    match: Match | None = None


class _Attempt(NamedTuple):
    run: Run
    quests: list[Quest]


async def pursue(hub: Hub, tx: Tx, key: Key, quests: list[Quest]) -> None:
    """Give each quest its match, unless it or another of its version has none."""
    blocks_each = 1
    while quests:
        await _try_blocks(hub, tx, key, quests, blocks_each)
        quests = [quest for quest in quests if quest.match is None]
        if partial := [quest for quest in quests if not quest.is_complete]:
            asked = [(quest.version.reading_id, quest.clause) for quest in partial]
            for quest, numbers in zip(partial, await store.blocks_having(tx, asked), strict=True):
                quest.blocks, quest.is_complete = numbers[1:], True
        failed = {quest.version.reading_id for quest in quests if not quest.blocks}
        quests = [quest for quest in quests if quest.version.reading_id not in failed]
        blocks_each *= 2


async def _try_blocks(hub: Hub, tx: Tx, key: Key, quests: list[Quest], blocks_each: int) -> None:
    by_place: defaultdict[tuple[int, int], list[Quest]] = defaultdict(list)
    for quest in quests:
        for number in quest.blocks[:blocks_each]:
            by_place[quest.version.reading_id, number].append(quest)
        quest.blocks = quest.blocks[blocks_each:]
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
                Run(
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
            for quest, match in zip(attempt.quests, matches, strict=True):
                quest.match = quest.match or match


async def _find(hub: Hub, attempts: list[_Attempt]) -> list[list[Match | None]]:
    work = [(attempt.run, [quest.term for quest in attempt.quests]) for attempt in attempts]
    effort_bytes = sum(
        # A single word is sure to be in its block, and most of the block is never parsed.
        attempt.run.size_bytes // (1 if len(quest.term.words) > 1 else _WORD_SPEED_UP)
        for attempt in attempts
        for quest in attempt.quests
    )
    return await hub.offload(effort_bytes, find_all, work)
