"""The two routes that transcripts arrive by."""

import msgspec

from seshmagic.hub.http.routing import Call, Routes
from seshmagic.hub.policy.rulebook import effort
from seshmagic.hub.transcripts.copies import decode_header
from seshmagic.hub.transcripts.preparation import Prepared, Rejected, prepare, prepare_batch
from seshmagic.hub.transcripts.uploads import Address, receive
from seshmagic.protocol.envelope import (
    BatchResult,
    BatchResults,
    CaptureReceipt,
    Envelope,
    TranscriptIdentity,
    harness_of,
)
from seshmagic.protocol.errors import Malformed, Refusal, Unavailable
from seshmagic.protocol.hashes import format_hash, storage_key
from seshmagic.protocol.limits import MAX_ENVELOPE_BYTES, MIB

routes = Routes()


class Envelopes(msgspec.Struct):
    envelopes: list[Envelope]


def authorise(call: Call, identity: TranscriptIdentity) -> None:
    call.source, call.subject = identity.source_instance_id, identity.native_session_id
    call.caller.require(identity.source_instance_id, harness=identity.harness)


@routes.post("/v1/transcripts", "capture", takes=Envelope)
async def upload(call: Call, query: TranscriptIdentity) -> CaptureReceipt:
    """Store one version of a source's transcript. The reply follows the commit."""
    authorise(call, query)
    body = await call.packed_body(MAX_ENVELOPE_BYTES)
    rules = await call.hub.rulebook.recent(call.caller.tenant_id)
    prepared = await call.hub.offload(effort(body.size_bytes, rules.all), body.give_to, prepare, rules.all)
    del body
    header = decode_header(prepared.sanitised.header)
    if header.session_id != query.native_session_id:
        raise Malformed("`session_id` must equal `native_session_id`")
    identity = query.source_instance_id, query.harness, query.native_session_id
    received = await receive(call.hub, call.caller, Address(*identity), header, prepared, rules.generation)
    return CaptureReceipt(
        storage_key(*identity),
        format_hash(prepared.content_hash),
        format_hash(received.stored_hash),
        received.duplicate,
    )


@routes.post("/v1/sessions/batch", "write", takes=Envelopes)
async def upload_batch(call: Call) -> BatchResults:
    """Store transcripts that name no source. A bad envelope fails alone."""
    body = await call.packed_body(MAX_ENVELOPE_BYTES + MIB)
    rules = await call.hub.rulebook.recent(call.caller.tenant_id)
    batch = await call.hub.offload(effort(body.size_bytes, rules.all), body.give_to, prepare_batch, rules.all)
    del body
    return BatchResults([await _receive_from_batch(call, item, rules.generation) for item in batch])


async def _receive_from_batch(call: Call, item: Prepared | Rejected, rules_generation: int) -> BatchResult:
    if isinstance(item, Prepared):
        header = decode_header(item.sanitised.header)
        address = Address(None, harness_of(header.agent), header.session_id)
        try:
            received = await receive(call.hub, call.caller, address, header, item, rules_generation)
            return BatchResult("duplicate" if received.duplicate else "accepted", header.session_id)
        except Unavailable:
            raise
        except Refusal as refusal:
            item = Rejected(header.session_id, refusal)
    call.report(item.refusal, subject=item.session_id or None)
    return BatchResult("rejected", item.session_id, str(item.refusal))
