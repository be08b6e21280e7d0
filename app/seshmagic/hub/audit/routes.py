from msgspec import field

from seshmagic.hub.audit import service, witnesses
from seshmagic.hub.audit.sequencer import current_checkpoint
from seshmagic.hub.http.queries import Query
from seshmagic.hub.http.replies import Reply
from seshmagic.hub.http.routing import Call, Routes
from seshmagic.hub.runs.read_routes import RUN, Pinned
from seshmagic.hub.transcripts.lookup import Narrowing
from seshmagic.protocol.audit import Entry, Hashes, Proof, Witness, WitnessReport
from seshmagic.protocol.ids import Count, Id, ShortId
from seshmagic.protocol.inventory import Run
from seshmagic.protocol.replies import Page

routes = Routes()

_WITNESSES = ("audit", "inventory", "capture")
_TEXT = {"Content-Type": "text/plain; charset=utf-8"}


class InclusionQuery(Query, kw_only=True):
    index: Count
    size: Count


class ConsistencyQuery(Query, kw_only=True):
    old_size: Count = field(name="from")
    size: Count = field(name="to")


@routes.get("/v1/audit/checkpoint", *_WITNESSES, gives=bytes)
async def get_checkpoint(call: Call) -> Reply:
    """The log's size and root hash, as a C2SP signed note."""
    return Reply((await current_checkpoint(call.hub, call.caller.tenant_id)).note.encode(), _TEXT)


@routes.get("/v1/audit/key", *_WITNESSES, gives=bytes)
async def get_key(call: Call) -> Reply:
    """The C2SP verifier key of the checkpoints."""
    return Reply(f"{await service.verifier_key(call.hub, call.caller)}\n".encode(), _TEXT)


@routes.get("/v1/audit/entries", "audit")
async def list_entries(call: Call, query: service.EntryFilter) -> Page[Entry]:
    """Entries in the log's order, from index 0."""
    return await service.list_entries(call.hub, call.caller, query)


@routes.get("/v1/audit/inclusion", "audit")
async def get_inclusion(call: Call, query: InclusionQuery) -> Hashes:
    """The RFC 9162 proof that an entry is in the log as it was at any size."""
    return await service.inclusion(call.hub, call.caller, query.index, query.size)


@routes.get("/v1/audit/consistency", *_WITNESSES)
async def get_consistency(call: Call, query: ConsistencyQuery) -> Hashes:
    """The RFC 9162 proof that the log only grew between two sizes."""
    return await service.consistency(call.hub, call.caller, query.old_size, query.size)


@routes.post("/v1/audit/witnesses", *_WITNESSES, takes=WitnessReport)
async def report_as_witness(call: Call) -> None:
    """Say how far the log was checked, and what was wrong with it."""
    report = await call.json(WitnessReport)
    await witnesses.receive_report(call.hub, call.caller, report)


@routes.get("/v1/audit/witnesses", "audit")
async def list_witnesses(call: Call) -> Page[Witness]:
    """Who checks this log, most recently heard first."""
    async with call.hub.db.read() as tx:
        return Page(await witnesses.witnesses_of(tx, call.caller.tenant_id))


@routes.get(RUN + "/proof", "metadata")
async def get_revision_proof(call: Call, source: ShortId, execution: ShortId, query: Pinned) -> Proof:
    """The log's entry for a revision, with all that is needed to check it offline."""
    return await service.revision_proof(call.hub, call.caller, Run(source, execution), query.revision_id)


@routes.get("/v1/sessions/{session_id}/proof", "metadata")
async def get_version_proof(call: Call, session_id: Id, query: Narrowing) -> Proof:
    """The log's entry for a version's stored bytes, with all that is needed to check it offline."""
    return await service.version_proof(call.hub, call.caller, session_id, query)
