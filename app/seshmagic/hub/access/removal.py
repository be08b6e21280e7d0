"""Removing a tenant: its key, and every row that it owns."""

from datetime import timedelta

from sqlalchemy import column, delete, func, insert, table, update

from seshmagic.hub.access.store import tenant_id_of
from seshmagic.hub.access.tables import removed_tenants, tenants, tokens
from seshmagic.hub.context import Hub
from seshmagic.hub.db.connections import NO_TIME_LIMITS
from seshmagic.hub.db.database import Tx
from seshmagic.hub.db.keys import key_range, lock
from seshmagic.hub.jobs.periodic import Periodic
from seshmagic.hub.jobs.queue import Kind, jobs
from seshmagic.hub.policy.rulebook import rules_key

OWNER_COLUMNS = {
    "records": "producer_key",
    "manifests": "revision_key",
    "listed_records": "revision_key",
    "spans": "revision_key",
    "run_sessions": "run_key",
    "revisions": "key",
    "runs": "key",
    "copies": "key",
    "audit_entries": "tenant_id",
}
"""The tables that no cascade reaches, each with `tenant_id` or a key that begins with the tenant's number."""

_IN_FLIGHT = timedelta(minutes=30)


async def remove_tenant(hub: Hub, name: str) -> None:
    """If this is cut off, the tenant is left whole but locked out, and a repeat finishes the job."""
    async with hub.db.transaction() as tx:
        tenant_id = await tenant_id_of(tx, name)
        live = tokens.c.tenant_id == tenant_id, tokens.c.revoked_at.is_(None)
        await tx.execute(update(tokens).where(*live).values(revoked_at=func.now()))
    hub.authenticator.forget()
    async with hub.db.transaction() as tx:
        await tx.execute(NO_TIME_LIMITS)
        # These wait for the jobs and the uploads in progress.
        await _drop_jobs(tx, tenant_id)
        await lock(tx, rules_key(tenant_id))
        await _delete_rows(tx, tenant_id)
        await tx.execute(insert(removed_tenants).values(id=tenant_id))
    await hub.ledger.copy()


async def sweep_removed_tenants(hub: Hub) -> None:
    """Small writes take no lock on their tenant, so a request that was under way may have left rows."""
    due = delete(removed_tenants).where(removed_tenants.c.removed_at < func.now() - _IN_FLIGHT)
    async with hub.db.transaction() as tx:
        for tenant_id in await tx.scalars(due.returning(removed_tenants.c.id)):
            await _delete_rows(tx, tenant_id)


async def _drop_jobs(tx: Tx, tenant_id: int) -> None:
    """Those that empty the bucket outlive the tenant."""
    await tx.execute(delete(jobs).where(jobs.c.tenant_id == tenant_id, jobs.c.kind != Kind.REMOVE_OBJECT))


async def _delete_rows(tx: Tx, tenant_id: int) -> None:
    for name, owner in OWNER_COLUMNS.items():
        first, last = (tenant_id, tenant_id) if owner == "tenant_id" else key_range(tenant_id)
        await tx.execute(delete(table(name)).where(column(owner).between(first, last)))
    await _drop_jobs(tx, tenant_id)
    await tx.execute(delete(tenants).where(tenants.c.id == tenant_id))


PERIODIC = (Periodic("sweep removed tenants", sweep_removed_tenants, every_seconds=900),)
