"""The routes that producers send inventories to."""

import asyncio
from contextlib import suppress
from typing import TypeVar

import msgspec

from seshmagic.hub.http.errors import body_of, status_of
from seshmagic.hub.http.replies import Reply
from seshmagic.hub.http.routing import Call, Routes
from seshmagic.hub.runs import publisher
from seshmagic.hub.runs.publisher import Result, Step
from seshmagic.hub.runs.records import DUPLICATE, NEW, record_row
from seshmagic.protocol.decoding import DECODE_ERRORS, decode, split_batch
from seshmagic.protocol.errors import Malformed, Refusal
from seshmagic.protocol.inventory import (
    Acknowledgement,
    Manifest,
    Operation,
    Publish,
    PublishOutcome,
    PutManifest,
    PutRecord,
    Record,
    Revision,
    Run,
    Stage,
)
from seshmagic.protocol.limits import (
    MAX_INVENTORY_BATCH_BYTES,
    MAX_INVENTORY_BATCH_OPERATIONS,
    MAX_OPERATION_BYTES,
)
from seshmagic.protocol.replies import OperationResult, OperationResults

T = TypeVar("T")

routes = Routes()

_OPERATIONS_PER_TURN = 200
_NEW_REPLY, _DUPLICATE_REPLY = (Reply(msgspec.json.encode(answer)) for answer in (NEW, DUPLICATE))


class Operations(msgspec.Struct):
    operations: list[Operation]


class _Addressed(msgspec.Struct):
    """Just enough of an invalid operation to tell whose it is."""

    run: Run | None = None
    revision: "_Addressed | None" = None
    body: "_Addressed | None" = None


@routes.post("/v1/inventory/records", "inventory", takes=Record, gives=Acknowledgement)
async def put_record(call: Call) -> Reply:
    """Store one fact. Records exist apart from revisions, which may share them."""
    record = await _read(call, Record)
    _authorise(call, record)
    stored = await call.hub.record_writer.put(record_row(call.caller.tenant_id, record))
    return _DUPLICATE_REPLY if stored.duplicate else _NEW_REPLY


@routes.post("/v1/inventory/revisions", "inventory", takes=Revision, gives=Acknowledgement)
async def stage_revision(call: Call) -> Result:
    """Announce a revision. It stays invisible until it is published."""
    revision = await _read(call, Revision)
    return await _apply_one(call, revision, Stage(revision))


@routes.post("/v1/inventory/manifests", "inventory", takes=Manifest)
async def put_manifest(call: Call) -> None:
    """Assign records to ordinals of a revision."""
    manifest = await _read(call, Manifest)
    await _apply_one(call, manifest.revision, PutManifest(manifest))


@routes.post("/v1/inventory/publish", "inventory", takes=Revision, gives=PublishOutcome)
async def publish_revision(call: Call) -> Result:
    """Make a revision the head of its run: now, or as soon as its last piece arrives."""
    revision = await _read(call, Revision)
    return await _apply_one(call, revision, Publish(revision))


@routes.post("/v1/inventory/batch", "inventory", takes=Operations)
async def apply_batch(call: Call) -> OperationResults:
    """Apply many operations in one commit. Each result is what its own route would have answered."""
    items = split_batch(
        await call.body(MAX_INVENTORY_BATCH_BYTES), "operations", MAX_INVENTORY_BATCH_OPERATIONS
    )
    results: list[Result] = [None] * len(items)
    steps: dict[int, Step] = {}
    sources: set[str] = set()
    for index, item in enumerate(items):
        try:
            steps[index] = _step(call, decode(bytes(item), Operation), sources)  # type: ignore[arg-type]
        except Refusal as refusal:
            results[index] = refusal
        if index % _OPERATIONS_PER_TURN == _OPERATIONS_PER_TURN - 1:
            await asyncio.sleep(0)
    for index, result in zip(steps, await _apply(call, sources, list(steps.values())), strict=True):
        results[index] = result
    for source in sources:
        call.hub.activity.contacted(call.caller.token, source)
    return OperationResults(
        [_answer(call, item, result) for item, result in zip(items, results, strict=True)]
    )


def _step(call: Call, operation: Operation, sources: set[str]) -> Step:
    header = operation.body.revision if isinstance(operation, PutManifest) else operation.body
    _authorise(call, header)
    sources.add(header.run.source_instance_id)
    return (
        record_row(call.caller.tenant_id, operation.body) if isinstance(operation, PutRecord) else operation
    )


def _answer(call: Call, item: msgspec.Raw, result: Result) -> OperationResult:
    if not isinstance(result, Refusal):
        return OperationResult(204 if result is None else 200, result)
    call.report(result, *_addressee(item))
    return OperationResult(status_of(result), body_of(result))


async def _read(call: Call, shape: type[T]) -> T:
    body = await call.body(MAX_OPERATION_BYTES)
    try:
        return decode(body, shape)
    except Malformed:
        call.source, call.subject = _addressee(body)
        raise


def _addressee(operation: bytes | msgspec.Raw) -> tuple[str | None, str | None]:
    with suppress(*DECODE_ERRORS):
        found: _Addressed | None = msgspec.json.decode(operation, type=_Addressed)
        while found:
            if found.run:
                return found.run.source_instance_id, found.run.execution_id
            found = found.body or found.revision
    return None, None


def _authorise(call: Call, header: Record | Revision) -> None:
    call.source, call.subject = header.run.source_instance_id, header.run.execution_id
    call.caller.require(call.source, producer=header.producer_id)


async def _apply_one(call: Call, header: Revision, step: Step) -> Result:
    _authorise(call, header)
    [result] = await _apply(call, {header.run.source_instance_id}, [step])
    if isinstance(result, Refusal):
        raise result
    return result


async def _apply(call: Call, sources: set[str], steps: list[Step]) -> list[Result]:
    async with call.hub.db.transaction() as tx:
        return await publisher.apply(tx, call.caller.tenant_id, call.caller.actor, sources, steps)
