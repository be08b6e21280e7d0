"""Reads of one run. Each sees a single revision, so none can mix two."""

from collections.abc import AsyncIterator

import msgspec

from seshmagic.hub.access.caller import Caller
from seshmagic.hub.context import Hub
from seshmagic.hub.http.queries import Paged, read_cursor, write_cursor
from seshmagic.hub.runs.keys import run_key
from seshmagic.hub.runs.revisions import facts_of, find, in_proportion, select_published, view_of
from seshmagic.hub.runs.summaries import summarise
from seshmagic.hub.runs.tables import revisions
from seshmagic.inventory.diff import diff_facts
from seshmagic.protocol.errors import Malformed
from seshmagic.protocol.ids import Count
from seshmagic.protocol.inventory import Run
from seshmagic.protocol.replies import Page
from seshmagic.protocol.runs import RevisionInfo, RunDiff, RunSummary, RunTree


async def page(
    hub: Hub, caller: Caller, run: Run, revision_id: str | None, after: int | None, limit: int
) -> bytes | AsyncIterator[bytes]:
    """A `RunPage` as JSON."""
    caller.require(run.source_instance_id)
    if after is not None and revision_id is None:
        raise Malformed("`after` needs `revision_id`, or pages could come from different revisions")
    return await hub.pages.page(caller.tenant_id, run, revision_id, after, limit)


async def summary(hub: Hub, caller: Caller, run: Run, revision_id: str | None) -> RunSummary:
    caller.require(run.source_instance_id)
    async with hub.db.snapshot() as tx:
        published = await find(tx, caller.tenant_id, run, revision_id)
        return await summarise(tx, published, with_batch=caller.sources is None)


async def tree(hub: Hub, caller: Caller, run: Run, revision_id: str | None) -> RunTree:
    caller.require(run.source_instance_id)
    async with hub.db.read() as tx:
        published = await find(tx, caller.tenant_id, run, revision_id)
        view = await view_of(tx, published)
    shape = msgspec.structs.asdict(await in_proportion(len(view.nodes), view.shape))
    return RunTree(
        **shape, run=run, revision_id=published.header.revision_id, coverage=published.header.coverage
    )


async def history(hub: Hub, caller: Caller, run: Run, up_to: str | None, paging: Paged) -> Page[RevisionInfo]:
    """Published revisions, newest first, from `up_to` or the head."""
    caller.require(run.source_instance_id)
    async with hub.db.read() as tx:
        highest = (await find(tx, caller.tenant_id, run, up_to)).header.revision_sequence
        if paging.cursor is not None:
            highest = read_cursor(paging.cursor, Count)
        of_run = revisions.c.run_key == run_key(caller.tenant_id, run)
        found = await select_published(tx, of_run, revisions.c.sequence <= highest, limit=paging.limit + 1)
    items = [
        RevisionInfo(
            **msgspec.structs.asdict(each.header), published_at=each.published_at, is_head=each.is_head
        )
        for each in found
    ]
    return Page(
        items[: paging.limit],
        write_cursor(items[-1].revision_sequence) if len(items) > paging.limit else None,
    )


async def diff(hub: Hub, caller: Caller, run: Run, from_id: str | None, to_id: str | None) -> RunDiff:
    """By default, what the head changed."""
    caller.require(run.source_instance_id)
    async with hub.db.read() as tx:
        after = await find(tx, caller.tenant_id, run, to_id)
        from_id = from_id or after.header.parent_revision_id
        before = await find(tx, caller.tenant_id, run, from_id) if from_id else None
        old, new = await facts_of(tx, before) if before else [], await facts_of(tx, after)
    added, removed = await in_proportion(len(old) + len(new), diff_facts, old, new)
    return RunDiff(run, before.header if before else None, after.header, added, removed)
