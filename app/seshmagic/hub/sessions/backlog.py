"""Indexes what a read of many sessions would otherwise miss."""

from collections.abc import Iterable

from seshmagic.hub.access.caller import Caller
from seshmagic.hub.context import Hub
from seshmagic.hub.indexing.service import INDEX, count_unindexed, freshen
from seshmagic.hub.jobs.runner import catch_up
from seshmagic.hub.transcripts.keys import session_key

AWAITED_SESSIONS = 200
"""A read waits for a backlog of up to this many sessions, and reports a longer one."""


async def index_backlog(hub: Hub, caller: Caller) -> int:
    """How many of the caller's sessions are still unindexed, after a short backlog has been cleared."""
    unindexed = await unindexed_count(hub, caller)
    if 0 < unindexed <= AWAITED_SESSIONS:
        await catch_up(hub, caller.tenant_id, INDEX)
        return await unindexed_count(hub, caller)
    return unindexed


async def index_sessions(hub: Hub, tenant_id: int, session_ids: Iterable[str]) -> None:
    await freshen(hub, tenant_id, [session_key(tenant_id, session_id) for session_id in session_ids])


async def unindexed_count(hub: Hub, caller: Caller) -> int:
    async with hub.db.read() as tx:
        return (await tx.execute(count_unindexed(caller))).scalar_one()
