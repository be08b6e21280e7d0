"""Runs every check on every tenant, each in one snapshot, so a busy hub gives no false findings."""

from collections import Counter

from msgspec import Struct
from sqlalchemy import select, text

from seshmagic.hub.access.tables import tenants
from seshmagic.hub.check import inventories, log, transcripts
from seshmagic.hub.check.bodies import check_bodies
from seshmagic.hub.check.findings import Check, Finding, Inspection, Invariant
from seshmagic.hub.context import Hub
from seshmagic.hub.jobs.queue import MAX_ATTEMPTS
from seshmagic.protocol.errors import Corrupt, NotFound

_CHECKS: tuple[Check, ...] = (
    *log.CHECKS,
    *inventories.CHECKS,
    *transcripts.CHECKS,
    Invariant(
        "index_wrong",
        "words or events derived from a deleted version are still stored",
        f"""SELECT {transcripts.VERSION_NAME} {transcripts.VERSIONS} AND deleted
            AND EXISTS (SELECT FROM readings WHERE version_id = version.id)""",
    ),
    Invariant(
        "index_wrong",
        "search does not cover it, and no job is due to put that right",
        f"""SELECT {transcripts.COPY_NAME} FROM copies AS copy
        WHERE tenant_id = :tenant AND latest_version IS NOT NULL
            AND NOT EXISTS (SELECT FROM readings WHERE version_id = latest_version AND is_latest)
            AND NOT EXISTS (SELECT FROM jobs WHERE kind = 'index' AND subject = copy.session_key)""",
    ),
    Invariant(
        "job_parked",
        "it failed too often, and is not tried again",
        f"""SELECT format('job %s (%s: %s)', id, kind, last_error) FROM jobs
        WHERE tenant_id = :tenant AND attempts >= {MAX_ATTEMPTS}""",
    ),
)

# No foreign key ties these to a reading, and without one they have no tenant.
_ORPHANS = text(
    " UNION ALL ".join(
        f"""SELECT '{table}', count(*) FROM {table}
        WHERE NOT EXISTS (SELECT FROM readings WHERE id = reading_id) HAVING count(*) > 0"""
        for table in ("blocks", "requests", "links", "postings")
    )
)


class CheckReport(Struct):
    """`counts` has the findings of each kind; `findings` lists the first of each kind in each tenant."""

    ok: bool
    deep: bool
    checked: dict[str, int]
    counts: dict[str, int]
    findings: list[Finding]


async def check(hub: Hub, tenant: str | None = None, *, deep: bool = False) -> CheckReport:
    named = select(tenants.c.id, tenants.c.name).order_by(tenants.c.id)
    async with hub.db.read() as tx:
        chosen = (await tx.execute(named if tenant is None else named.where(tenants.c.name == tenant))).all()
    if tenant is not None and not chosen:
        raise NotFound(f"there is no tenant {tenant}")
    checked, counts, findings = Counter(tenants=len(chosen)), Counter[str](), []
    for tenant_id, name in chosen:
        async with hub.db.snapshot() as tx:
            await tx.execute(text("SET TRANSACTION READ ONLY"))
            # Every cursor is read to its end, so a plan that only starts quickly is the wrong one.
            await tx.execute(text("SET LOCAL cursor_tuple_fraction = 1"))
            if await tx.scalar(named.where(tenants.c.id == tenant_id)) is None:
                continue
            try:
                inspection = Inspection(tx, tenant_id, name, await hub.keyring.of(tx, tenant_id))
            except Corrupt:
                counts["key_damaged"] += 1
                findings.append(Finding(name, "key_damaged", "tenant key", "the master key does not open it"))
                continue
            for each in (*_CHECKS, check_bodies) if deep else _CHECKS:
                await each(inspection)
        checked.update(inspection.checked)
        counts.update(inspection.counts)
        findings += inspection.findings
    if tenant is None:
        async with hub.db.read() as tx:
            for table, rows in await tx.execute(_ORPHANS):
                counts["index_wrong"] += 1
                findings.append(
                    Finding("-", "index_wrong", table, f"{rows:,} rows have outlived their version")
                )
    return CheckReport(not counts, deep, dict(checked), dict(counts), findings)
