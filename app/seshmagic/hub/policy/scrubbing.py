"""Applies a tenant's rules to what was stored before them, one session a job."""

from uuid import UUID

import msgspec
from sqlalchemy import func, select
from sqlalchemy.dialects.postgresql import insert

from seshmagic.hub.context import Hub
from seshmagic.hub.db.database import Tx
from seshmagic.hub.jobs.queue import Kind, jobs
from seshmagic.hub.jobs.runner import Job
from seshmagic.hub.policy.matching import match_copy
from seshmagic.hub.policy.tables import scrubbed_copies
from seshmagic.hub.transcripts import copies as copy_rows
from seshmagic.hub.transcripts.locks import lock_for_rewriting
from seshmagic.hub.transcripts.resanitising import rewrite_copy
from seshmagic.hub.transcripts.tables import copies
from seshmagic.protocol.administration import ScrubProgress


async def schedule(tx: Tx, tenant_id: int) -> None:
    # A job that is queued already may be running with the older rules, so it does not count.
    await copy_rows.queue_sessions(tx, Kind.SCRUB, copies.c.tenant_id == tenant_id)


async def progress(tx: Tx, tenant_id: int) -> ScrubProgress:
    sessions = func.count(jobs.c.subject.distinct())
    counted = select(sessions, sessions.filter(jobs.c.attempts > 0)).where(
        jobs.c.tenant_id == tenant_id, jobs.c.kind == Kind.SCRUB
    )
    return ScrubProgress(*(await tx.execute(counted)).one())


async def _scrub(hub: Hub, tx: Tx, tenant_id: int, session_keys: list[UUID]) -> None:
    [session] = session_keys
    await lock_for_rewriting(tx, session)
    if not (rules := await hub.rulebook.current(tx, tenant_id)).by_id:
        return
    changed = False
    for copy in await copy_rows.copies_of(tx, session):
        matches = await match_copy(hub, tx, copy, rules.all)
        identity = {"copy_key": copy.key, "session_key": session, "source": copy.source}
        rows = [
            identity | {"rule_id": rule_id} | msgspec.structs.asdict(match)
            for rule_id, match in zip(rules.by_id, matches, strict=True)
            if match
        ]
        if rows:
            await rewrite_copy(hub, tx, copy, rules.all)
            await tx.execute(insert(scrubbed_copies).on_conflict_do_nothing(), rows)
            changed = True
    if changed:
        await copy_rows.announce_change(tx, tenant_id, session)


JOBS = (Job(Kind.SCRUB, _scrub),)
