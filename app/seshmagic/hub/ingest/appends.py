"""The append route, which takes a transcript's new bytes as they are."""

from collections.abc import Sequence

import msgspec

from seshmagic.hub.catalog.model import Address, decode_header
from seshmagic.hub.core.helper_process import Packed
from seshmagic.hub.core.keys import copy_key, session_key
from seshmagic.hub.core.routing import Call, Routes
from seshmagic.hub.ingest.append_preparation import BaseGone, PreparedAppend, Progress, prepare_appends
from seshmagic.hub.ingest.bases import Base, drop_pieces, usable_bases
from seshmagic.hub.ingest.rules import Rulebook, Rules, effort
from seshmagic.hub.ingest.storing import Received, RulesChanged, Upload, store_all
from seshmagic.protocol.appends import PATH, Append, AppendReceipt, decode_appends
from seshmagic.protocol.errors import Refusal, Tombstoned, TooLarge
from seshmagic.protocol.hashes import format_hash, parse_hash
from seshmagic.protocol.ids import ShortId
from seshmagic.protocol.limits import (
    MAX_ENVELOPE_BYTES,
    MAX_ENVELOPE_HEADER_BYTES,
    MAX_ID_CHARACTERS,
    MAX_TRANSCRIPT_BYTES,
    MIB,
)
from seshmagic.protocol.replies import ErrorBody, OperationResult, OperationResults
from seshmagic.protocol.statuses import status_of

routes = Routes()


class Sender(msgspec.Struct, forbid_unknown_fields=True):
    source_instance_id: ShortId


@routes.post(PATH, "capture", takes=bytes)
async def append(call: Call, query: Sender) -> OperationResults:
    """Store new bytes of a source's transcripts. Each append has its own result, which follows the commit."""
    call.source = query.source_instance_id
    call.caller.require(query.source_instance_id)
    body = await call.packed_body(MAX_ENVELOPE_BYTES + MIB)
    appends = decode_appends(body.first_line(MAX_ENVELOPE_HEADER_BYTES))
    generation = 0
    while True:
        rules = await call.hub.state(Rulebook).recent(call.caller.tenant_id, generation)
        try:
            answers = await _receive(call, query.source_instance_id, body, appends, rules)
            break
        except RulesChanged as changed:
            generation = changed.generation
    results = []
    for each, answer in zip(appends, answers, strict=True):
        if isinstance(answer, AppendReceipt):
            results.append(OperationResult(200, answer))
            continue
        if not isinstance(answer, BaseGone):
            call.report(answer, query.source_instance_id, _session_id(each) or None)
        results.append(OperationResult(status_of(answer), ErrorBody(answer.code, str(answer))))
    return OperationResults(results)


async def _receive(
    call: Call, source: str, body: Packed, appends: list[Append], rules: Rules
) -> list[AppendReceipt | Refusal]:
    hub, tenant_id = call.hub, call.caller.tenant_id
    bases, starts = await _find_starts(call, source, appends, rules)
    size = effort(body.size_bytes, rules.all)
    readied = await hub.offload(size, body.give_to, prepare_appends, appends, starts, rules.all)
    uploads = []
    for each, base, ready in zip(appends, bases, readied, strict=True):
        if isinstance(ready, PreparedAppend):
            header = decode_header(ready.prepared.sanitised.header)
            address = Address(source, each.harness, header.session_id)
            described = address, ready.prepared, header, rules.generation, each.current
            uploads.append(Upload(*described, base, ready.progress, is_piece=each.more))
    stored = iter(await store_all(hub, call.caller, uploads) if uploads else ())
    answers: list[AppendReceipt | Refusal] = []
    for each, base, ready in zip(appends, bases, readied, strict=True):
        answer = next(stored) if isinstance(ready, PreparedAppend) else ready
        if isinstance(answer, Tombstoned) and base:
            await drop_pieces(hub, tenant_id, session_key(tenant_id, _session_id(each)))
        answers.append(answer if isinstance(answer, Refusal) else _receipt(ready, answer))
    return answers


async def _find_starts(
    call: Call, source: str, appends: Sequence[Append], rules: Rules
) -> tuple[list[Base | None], list[Progress | Refusal | None]]:
    """Each append's base, and what its preparation starts from."""
    hub, tenant_id = call.hub, call.caller.tenant_id
    names = [
        (
            copy_key(tenant_id, source, each.harness, _session_id(each), is_batch=False),
            parse_hash(each.base or ""),
        )
        for each in appends
    ]
    found: dict[tuple[object, ...], tuple[Base, Progress]] = {}
    if named := [name for name in names if name[1]]:
        async with hub.db.read() as tx:
            key = await hub.keyring.of(tx, tenant_id)
            found = {
                base[:3]: (base, base.progress(key))
                for base in await usable_bases(tx, named, rules.generation)
            }
    bases: list[Base | None] = []
    starts: list[Progress | Refusal | None] = []
    for each, name in zip(appends, names, strict=True):
        base, progress = found.get((*name, each.offset), (None, None))
        bases.append(base)
        try:
            call.caller.require(source, harness=each.harness)
            if each.offset + each.size_bytes > MAX_TRANSCRIPT_BYTES:
                raise TooLarge(f"a transcript is larger than {MAX_TRANSCRIPT_BYTES // MIB:,} MiB")
            starts.append(BaseGone() if each.base and not base else progress)
        except Refusal as refusal:
            starts.append(refusal)
    return bases, starts


def _receipt(ready: PreparedAppend | Refusal, received: Received) -> AppendReceipt:
    assert isinstance(ready, PreparedAppend)
    hashes = format_hash(ready.prepared.content_hash), format_hash(received.stored_hash)
    return AppendReceipt(*hashes, received.duplicate, received.resume_offset, ready.repaired)


def _session_id(append: Append) -> str:
    """Before the envelope has been checked."""
    session_id = append.envelope.get("session_id")
    return session_id[:MAX_ID_CHARACTERS] if isinstance(session_id, str) and "\0" not in session_id else ""
