"""A tenant's totals."""

from sqlalchemy import ColumnElement, Select, func, select

from seshmagic.hub.access.caller import Caller
from seshmagic.hub.context import Hub
from seshmagic.hub.db.keys import key_range
from seshmagic.hub.indexing.service import count_unindexed
from seshmagic.hub.jobs.queue import jobs
from seshmagic.hub.runs.jobs import refresh_run_list
from seshmagic.hub.runs.listing import RunFilter, run_conditions
from seshmagic.hub.sources.health import known_to
from seshmagic.hub.sources.tables import NO_SOURCE, sources
from seshmagic.hub.transcripts.lookup import visible_to
from seshmagic.hub.transcripts.tables import copies, versions
from seshmagic.protocol.replies import HostStatus, HubStatus

_SHOWN_HOSTS = 1000


async def hub_status(hub: Hub, caller: Caller) -> HubStatus:
    await hub.activity.flush()
    await refresh_run_list(hub, caller.tenant_id)
    live = visible_to(caller), copies.c.latest_version.is_not(None)
    named = known_to(caller).where(sources.c.name != NO_SOURCE).subquery()
    newest = func.max(copies.c.last_activity_at)
    counts = {
        "sources": select(func.count()).select_from(named),
        "runs": _count(*run_conditions(caller, RunFilter())),
        "sessions": select(func.count()).select_from(
            select(copies.c.session_key, copies.c.harness).where(*live).distinct().subquery()
        ),
        "versions": _count(_versions_visible_to(caller), ~versions.c.deleted),
        "unindexed": count_unindexed(caller),
        "pending_jobs": _count(jobs.c.tenant_id == caller.tenant_id),
    }
    hosts = select(copies.c.host, func.count(), newest).where(*live).group_by(copies.c.host)
    async with hub.db.snapshot() as tx:
        totals = await tx.execute(
            select(*(count.scalar_subquery().label(name) for name, count in counts.items()))
        )
        by_host = await tx.execute(hosts.order_by(newest.desc()).limit(_SHOWN_HOSTS))
    return HubStatus(
        tenant=caller.token.info.tenant, hosts=[HostStatus(*row) for row in by_host], **totals.one()._asdict()
    )


def _versions_visible_to(caller: Caller) -> ColumnElement[bool]:
    # For most callers the key alone decides, which saves joining every version to its copy.
    if any(grant.source_instance_id is None and grant.harness is None for grant in caller.grants):
        return versions.c.copy_key.between(*key_range(caller.tenant_id))
    return (versions.c.copy_key == copies.c.key) & visible_to(caller)


def _count(*conditions: ColumnElement[bool]) -> Select[int]:
    return select(func.count()).where(*conditions)
