"""Thin routes over `Source`. Each runs in a thread, since SQLite and the archive block."""

import io
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any, TypeVar
from urllib.parse import unquote
from uuid import UUID

import msgspec
from litestar import Request, Router, get, post
from litestar.di import NamedDependency, Provide
from litestar.params import FromPath, RawBody
from msgspec import Meta, Struct

from seshmagic.protocol.decoding import DECODE_ERRORS, convert, decode
from seshmagic.protocol.errors import Malformed
from seshmagic.protocol.ids import Id
from seshmagic.protocol.inventory import Closed, FactKind
from seshmagic.protocol.limits import MAX_PAGE_ITEMS, MIB
from seshmagic.source.api import MAX_KEY_CHARACTERS, QueuedBackfill, Source
from seshmagic.source.archive.model import DeletionReply, OwnerReason, Revocation
from seshmagic.source.capture.backfill import Backfilled
from seshmagic.source.jobs import Job
from seshmagic.source.journal import Appended
from seshmagic.source.local_api.errors import HANDLERS, REPLY_HEADERS
from seshmagic.source.reads.inventory import DEFAULT_PAGE_ITEMS
from seshmagic.source.reads.model import Execution, Executions, Filters, NodeLookup, Page, Status
from seshmagic.source.reads.transcripts import (
    TranscriptReply,
    checked_digest,
    read_transcript,
    transcript_reply,
)

MAX_BODY_BYTES = 64 * MIB

_EXECUTION = "/executions/{execution:str}"
_INVENTORY = _EXECUTION + "/session-inventory"
_TRANSCRIPT = _EXECUTION + "/session-transcripts/{sha:str}"

TheSource = NamedDependency[Source]
AnyRequest = Request[Any, Any, Any]
Shape = TypeVar("Shape", bound=Struct)


class PageQuery(Struct):
    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE_ITEMS)] = DEFAULT_PAGE_ITEMS
    cursor: Annotated[str, Meta(max_length=8192)] | None = None
    phase_id: Id | None = None
    attempt_id: Id | None = None


class Identity(Closed, frozen=True):
    harness: Id
    native_id: Id


class DeletionRequest(Identity, frozen=True):
    reason: OwnerReason = "deletion"


class Keyed(Closed, frozen=True):
    idempotency_key: Annotated[str, Meta(min_length=1, max_length=MAX_KEY_CHARACTERS)]


class ReconcileRequest(Keyed, frozen=True):
    include_history: bool = False


class EndRequest(Closed, frozen=True):
    grace_seconds: int | None = None


class Scheduled(Struct):
    job_id: str
    history: Backfilled | None


@get("/executions", sync_to_thread=True)
def list_executions(source: TheSource, request: AnyRequest) -> Executions:
    query = _query(request, PageQuery)
    return source.inventory.executions(limit=query.limit, cursor=query.cursor)


@get(_EXECUTION, sync_to_thread=True)
def get_execution(source: TheSource, execution: FromPath[str]) -> Execution:
    return source.inventory.execution(unquote(execution))


@post(_EXECUTION + "/end", status_code=202, sync_to_thread=True)
def end_execution(source: TheSource, execution: FromPath[str], body: RawBody) -> Execution:
    source.end(unquote(execution), grace_seconds=decode(body or b"{}", EndRequest).grace_seconds)
    return source.inventory.execution(unquote(execution))


@post("/evidence", status_code=200, sync_to_thread=True)
def append_evidence(source: TheSource, body: RawBody) -> dict[str, list[Appended]]:
    """Takes one JSON batch a line, or a single batch laid out in any way."""
    lines: bytes = body
    with suppress(*DECODE_ERRORS):
        lines = msgspec.json.format(lines, indent=-1)
    return {"results": source.append_lines(io.BytesIO(lines))}


@get(_INVENTORY, sync_to_thread=True)
def get_inventory(source: TheSource, execution: FromPath[str]) -> Status:
    return source.inventory.status(unquote(execution))


@get(_INVENTORY + "/{snapshot:str}/{kind:str}", sync_to_thread=True)
def get_page(
    source: TheSource,
    execution: FromPath[str],
    snapshot: FromPath[str],
    kind: FromPath[FactKind],
    request: AnyRequest,
) -> Page:
    query = _query(request, PageQuery)
    filters = Filters(query.phase_id, query.attempt_id)
    return source.inventory.page(
        unquote(execution),
        _snapshot_id(snapshot),
        kind,
        limit=query.limit,
        cursor=query.cursor,
        filters=filters,
    )


@get(_INVENTORY + "/{snapshot:str}/nodes/{key:str}", sync_to_thread=True)
def get_node(
    source: TheSource, execution: FromPath[str], snapshot: FromPath[str], key: FromPath[str]
) -> NodeLookup:
    return source.inventory.node(unquote(execution), _snapshot_id(snapshot), checked_digest(key))


@post(_INVENTORY + "/reconcile", status_code=202, sync_to_thread=True)
def reconcile(source: TheSource, execution: FromPath[str], body: RawBody) -> Scheduled:
    asked, run = decode(body, ReconcileRequest), source.journal.find(unquote(execution))
    if asked.include_history and source.jobs.over_quota(run):
        raise Malformed("the run already has more evidence than its quota allows")
    history = source.backfill(run.execution_id) if asked.include_history else None
    return Scheduled(source.refresh(run.execution_id, asked.idempotency_key).job_id, history)


@post("/session-inventory/backfill", status_code=202, sync_to_thread=True)
def queue_backfill(source: TheSource, body: RawBody) -> QueuedBackfill:
    return source.queue_backfill(decode(body, Keyed).idempotency_key)


@get("/session-inventory-jobs/{job:str}", sync_to_thread=True)
def get_job(source: TheSource, job: FromPath[str]) -> Job:
    return source.jobs.find(job)


@get(_TRANSCRIPT, sync_to_thread=True)
def get_transcript(
    source: TheSource, execution: FromPath[str], sha: FromPath[str], request: AnyRequest
) -> TranscriptReply:
    named = _query(request, Identity)
    body = read_transcript(source, unquote(execution), named.harness, named.native_id, sha)
    return transcript_reply(body, named.harness)


@post(_TRANSCRIPT + "/revocation", status_code=200, sync_to_thread=True)
def revoke(source: TheSource, execution: FromPath[str], sha: FromPath[str], body: RawBody) -> Revocation:
    return source.archive.revoke(*_version(source, execution, decode(body, Identity), sha))


@post(_TRANSCRIPT + "/deletion", status_code=202, sync_to_thread=True)
def delete(source: TheSource, execution: FromPath[str], sha: FromPath[str], body: RawBody) -> DeletionReply:
    asked = decode(body, DeletionRequest)
    return source.archive.delete(*_version(source, execution, asked, sha), asked.reason)


@get(_TRANSCRIPT + "/deletion", sync_to_thread=True)
def get_deletion(
    source: TheSource, execution: FromPath[str], sha: FromPath[str], request: AnyRequest
) -> DeletionReply:
    return source.archive.deletion(*_version(source, execution, _query(request, Identity), sha))


def _query(request: AnyRequest, shape: type[Shape]) -> Shape:
    known = {name: value for name, value in request.query_params.items() if name in shape.__struct_fields__}
    return convert(known, shape, strict=False)


def _snapshot_id(text: str) -> str:
    try:
        return str(UUID(text))
    except ValueError:
        raise Malformed("`snapshot_id` must be a UUID") from None


def _version(source: Source, execution: str, named: Identity, sha: str) -> tuple[str, str, str, str]:
    digest = checked_digest(sha)
    return source.journal.find(unquote(execution)).execution_id, named.harness, named.native_id, digest


def api_router(source: Source, after_write: Callable[[], None]) -> Router:
    """Mount it behind a `Gate`. `after_write` tells background work not to wait for its next tick."""

    async def wake(request: AnyRequest) -> None:
        if request.method == "POST":
            after_write()

    return Router(
        "/api/v1",
        route_handlers=[
            *(list_executions, get_execution, end_execution, append_evidence),
            *(get_inventory, get_page, get_node, reconcile, queue_backfill, get_job),
            *(get_transcript, revoke, delete, get_deletion),
        ],
        dependencies={"source": Provide(lambda: source, sync_to_thread=False)},
        exception_handlers=HANDLERS,
        response_headers=REPLY_HEADERS,
        request_max_body_size=MAX_BODY_BYTES,
        after_response=wake,
    )
