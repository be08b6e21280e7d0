"""Divides a sequence of operations into transactions, and overlaps reading it with storing its records."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from typing import NamedTuple

from seshmagic.hub.db.database import Database
from seshmagic.hub.db.keys import lock_all
from seshmagic.hub.runs.keys import source_key
from seshmagic.hub.runs.publisher import Publisher, Result, Step
from seshmagic.hub.runs.records import RecordRow, copy_if_new
from seshmagic.protocol.inventory import Publish

STEPS_PER_GROUP = 100
"""Fewer records than this do not repay the set-up of a `COPY`."""


class Group(NamedTuple):
    """Consecutive steps, and the sources that they write to. A publish is always the last of its group."""

    sources: set[str]
    steps: list[Step]


async def apply(db: Database, tenant_id: int, actor: str, groups: Iterator[Group]) -> list[Result]:
    """One result per step, as if each had been sent alone and in order. A refused step changes nothing."""
    results: list[Result] = []
    group = next(groups, None)

    async def read_round(locked: set[str], steps: list[Step]) -> AsyncIterator[list[RecordRow]]:
        """Moves groups into `steps`, up to the next publish, and gives the records of each."""
        nonlocal group
        publishes = False
        while group and group.sources <= locked and not publishes:
            steps += group.steps
            yield [step for step in group.steps if type(step) is RecordRow]
            publishes, group = isinstance(steps[-1], Publish), next(groups, None)
            if group:
                await asyncio.sleep(0)

    while group:
        # Locks are taken all at once and in order, so a group with a new source starts a new transaction.
        locked = group.sources
        async with db.transaction() as tx:
            await lock_all(tx, (source_key(tenant_id, source) for source in locked))
            publisher = Publisher(tx, tenant_id)
            while group and group.sources <= locked:
                steps: list[Step] = []
                records = read_round(locked, steps)
                is_copied = len(group.steps) == STEPS_PER_GROUP and await copy_if_new(tx, records)
                async for _ in records:
                    pass
                results += await publisher.apply(actor, steps, locked if is_copied else None)
            await publisher.save()
    return results
