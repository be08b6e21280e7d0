"""Acknowledging a finding, which takes it out of the default report until it changes."""

from sqlalchemy import delete, func
from sqlalchemy.dialects.postgresql import insert

from seshmagic.hub.core import audit
from seshmagic.hub.core.routing import Call, Routes
from seshmagic.hub.core.schema import acknowledgements
from seshmagic.hub.read.report.service import find_finding
from seshmagic.hub.read.view import View
from seshmagic.protocol.errors import NotFound
from seshmagic.protocol.ids import ShortId
from seshmagic.protocol.report import Acknowledgement, Finding, Note

routes = Routes()


@routes.post("/v1/audit/findings/{finding_id}/acknowledgement", "admin", takes=Note)
async def acknowledge_finding(call: Call, finding_id: ShortId) -> Finding:
    """Leave a finding out of the default report until it changes."""
    return await acknowledge(View(call.hub, call.caller), finding_id, await call.json(Note))


async def acknowledge(view: View, finding_id: str, given: Note) -> Finding:
    finding, actor = await find_finding(view, finding_id), view.caller.actor
    columns = {"kind": finding.kind, "actor": actor, "note": given.note, "acknowledged_at": func.now()}
    noted = insert(acknowledgements).values(tenant_id=view.tenant_id, finding_id=finding_id, **columns)
    noted = noted.on_conflict_do_update(index_elements=["tenant_id", "finding_id"], set_=columns)
    about = ("kind", "source_instance_id", "execution_id", "harness", "session_id")
    subject = {name: value for name in about if (value := getattr(finding, name))}
    async with view.hub.db.transaction() as tx:
        at = (await tx.execute(noted.returning(acknowledgements.c.acknowledged_at))).scalar_one()
        subject |= {"finding_id": finding_id, "note": given.note}
        await audit.record(tx, view.tenant_id, actor, "finding_acknowledged", subject)
    finding.acknowledgement = Acknowledgement(at, actor, given.note)
    return finding


@routes.delete("/v1/audit/findings/{finding_id}/acknowledgement", "admin")
async def reopen_finding(view: View, finding_id: ShortId) -> None:
    """Put an acknowledged finding back in the report."""
    named = acknowledgements.c.tenant_id == view.tenant_id, acknowledgements.c.finding_id == finding_id
    async with view.hub.db.transaction() as tx:
        if not (await tx.execute(delete(acknowledgements).where(*named))).rowcount:
            raise NotFound("no acknowledged finding has that id")
        await audit.record(
            tx, view.tenant_id, view.caller.actor, "finding_reopened", {"finding_id": finding_id}
        )
    await view.hub.ledger.copy()
