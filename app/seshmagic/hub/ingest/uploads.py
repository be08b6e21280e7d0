"""The standard's two routes for transcripts."""

import msgspec

from seshmagic.hub.catalog.model import Address, decode_header
from seshmagic.hub.core.routing import Call, Routes
from seshmagic.hub.ingest.long_texts import LongTexts
from seshmagic.hub.ingest.preparation import Prepared, Rejected, prepare, prepare_batch
from seshmagic.hub.ingest.rules import Rulebook
from seshmagic.hub.ingest.storing import Upload, receive
from seshmagic.protocol.envelope import (
    CURRENT_HEADER,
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
    rules = await call.hub.state(Rulebook).recent(call.caller.tenant_id)
    texts = LongTexts(call, rules.all, depth=1)
    prepared = texts.put_back(await texts.prepare(MAX_ENVELOPE_BYTES, prepare))
    header = decode_header(prepared.sanitised.header)
    if header.session_id != query.native_session_id:
        raise Malformed("`session_id` must equal `native_session_id`")
    identity = query.source_instance_id, query.harness, query.native_session_id
    is_current = CURRENT_HEADER.encode() in call.headers
    sent = Upload(Address(*identity), prepared, header, rules.generation, is_current)
    received = await receive(call.hub, call.caller, sent)
    return CaptureReceipt(
        storage_key(*identity),
        format_hash(prepared.content_hash),
        format_hash(received.stored_hash),
        received.duplicate,
    )


@routes.post("/v1/sessions/batch", "write", takes=Envelopes)
async def upload_batch(call: Call) -> BatchResults:
    """Store transcripts under the source to which the token is bound, if any. A bad envelope fails alone."""
    rules = await call.hub.state(Rulebook).recent(call.caller.tenant_id)
    texts = LongTexts(call, rules.all, depth=3)
    batch = await texts.prepare(MAX_ENVELOPE_BYTES + MIB, prepare_batch)
    batch = [texts.put_back(item) if isinstance(item, Prepared) else item for item in batch]
    return BatchResults([await _receive_from_batch(call, item, rules.generation) for item in batch])


async def _receive_from_batch(call: Call, item: Prepared | Rejected, rules_generation: int) -> BatchResult:
    if isinstance(item, Prepared):
        header = decode_header(item.sanitised.header)
        address = Address(None, harness_of(header.agent), header.session_id)
        try:
            received = await receive(call.hub, call.caller, Upload(address, item, header, rules_generation))
            return BatchResult("duplicate" if received.duplicate else "accepted", header.session_id)
        except Unavailable:
            raise
        except Refusal as refusal:
            item = Rejected(header.session_id, refusal)
    call.report(item.refusal, subject=item.session_id or None)
    return BatchResult("rejected", item.session_id, str(item.refusal))
