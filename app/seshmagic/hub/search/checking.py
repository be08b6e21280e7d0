"""Checks candidates against their text: the index knows neither word order nor one hash's two words."""

import asyncio
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Row

from seshmagic.harnesses.reading import is_incremental
from seshmagic.hub.access.keys import Key
from seshmagic.hub.context import Hub
from seshmagic.hub.db.database import Tx
from seshmagic.hub.indexing.passages import Run
from seshmagic.hub.indexing.sealing import unseal
from seshmagic.hub.search import store
from seshmagic.hub.search.matching import find_terms
from seshmagic.hub.search.terms import Term
from seshmagic.hub.transcripts.contents import read_ranges
from seshmagic.protocol.limits import MIB
from seshmagic.protocol.search import Match

_BLOCKS_PER_FETCH = 32


@dataclass
class Quest:
    """One term in one version. Unless `is_complete`, `blocks` is only the first that might have it."""

    version: Row[Any]
    term: Term
    clause: str
    blocks: list[int]
    is_complete: bool
    match: Match | None = None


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
        for place, block, (version, start, stop), content in zip(batch, found, ranges, contents, strict=True):
            if open_quests := [quest for quest in by_place[place] if quest.match is None]:
                run = Run(unseal(key, version.copy_key, "block", block.sealed), content if stop else None, [])
                await _try_block(hub, run, stop - start + len(run.saved), open_quests)


async def _try_block(hub: Hub, run: Run, size_bytes: int, quests: list[Quest]) -> None:
    terms = [quest.term for quest in quests]
    # An ordinary block takes less time than it would spend waiting for a worker process.
    matches = await hub.offload(size_bytes if size_bytes * len(terms) > MIB else 0, find_terms, run, terms)
    for quest, match in zip(quests, matches, strict=True):
        quest.match = match
    await asyncio.sleep(0)
