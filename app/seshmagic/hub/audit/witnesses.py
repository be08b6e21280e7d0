"""What witnesses say they have checked. This only informs: their evidence stays with them."""

from sqlalchemy import BigInteger, Column, DateTime, Integer, Table, Text, func, select
from sqlalchemy.dialects.postgresql import insert

from seshmagic.hub.access.caller import Caller
from seshmagic.hub.context import Hub
from seshmagic.hub.db.database import Tx, metadata
from seshmagic.protocol.audit import Witness, WitnessReport

audit_witnesses = Table(
    "audit_witnesses",
    metadata,
    Column("tenant_id", Integer, primary_key=True),
    Column("name", Text, primary_key=True),
    Column("token_id", Text),
    Column("epoch", Integer),
    Column("size", BigInteger),
    Column("fault", Text),
    Column("checked_at", DateTime(timezone=True)),
)

_report = insert(audit_witnesses).values(checked_at=func.now())
_REPORT = _report.on_conflict_do_update(
    index_elements=["tenant_id", "name"],
    set_={name: _report.excluded[name] for name in ("token_id", "epoch", "size", "fault", "checked_at")},
)


async def receive_report(hub: Hub, caller: Caller, report: WitnessReport) -> None:
    # A token that is bound to a source cannot speak for another witness.
    name = report.name if caller.may(report.name) or not caller.sources else caller.sources[0]
    row = {"tenant_id": caller.tenant_id, "name": name, "token_id": caller.actor}
    async with hub.db.transaction() as tx:
        await tx.execute(_REPORT, row | {"epoch": report.epoch, "size": report.size, "fault": report.fault})


async def witnesses_of(tx: Tx, tenant_id: int) -> list[Witness]:
    """Most recently heard first. A producer's name is its source id."""
    columns = (audit_witnesses.c[name] for name in Witness.__struct_fields__)
    listed = select(*columns).where(audit_witnesses.c.tenant_id == tenant_id)
    return [Witness(*row) for row in await tx.execute(listed.order_by(audit_witnesses.c.checked_at.desc()))]
