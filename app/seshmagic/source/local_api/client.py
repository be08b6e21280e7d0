"""Reads the runs of another source, through the `/api/v1` that `SYN_API_URL` names."""

import os
from hashlib import sha256
from typing import Any, TypeVar
from uuid import uuid4

import msgspec
import urllib3
from msgspec import Struct

from seshmagic.client.connection import query_string, segment
from seshmagic.client.login import http_allowed_by_environment, is_loopback, normal_url
from seshmagic.protocol.decoding import DECODE_ERRORS, malformed
from seshmagic.protocol.errors import Problem
from seshmagic.protocol.inventory import FactKind
from seshmagic.protocol.limits import MAX_PAGE_ITEMS
from seshmagic.source.archive.model import BodyOverride, Transcript
from seshmagic.source.jobs import Job
from seshmagic.source.reads.items import item_decoder
from seshmagic.source.reads.model import Execution, Executions, Filters, Page, Status
from seshmagic.source.reads.transcripts import TranscriptReply, checked_digest
from seshmagic.source.reads.traversal import Request, Traversal, traverse

T = TypeVar("T")

_TIMEOUT = urllib3.Timeout(connect=10, read=120)


class _SentOverride(BodyOverride, frozen=True):
    """Syntropic137 may not know this hash."""

    source_content_hash: str | None  # type: ignore[assignment]


class _SentPage(Page, frozen=True):
    """An item does not say what it is: its page does."""

    items: list[msgspec.Raw]  # type: ignore[assignment]
    body_overrides: list[_SentOverride]  # type: ignore[assignment]


class _Scheduled(Struct):
    job_id: str


class _Failure(Struct):
    detail: Any


class _NotServed(Problem):
    """The server has no such thing, or several that start so."""


class ServedRuns:
    """Execution ids may be given as a unique prefix. No redirect is followed."""

    def __init__(self, url: str, user: str, password: str) -> None:
        try:
            self.url = normal_url(url)
        except Problem:
            raise Problem(
                "SYN_API_URL must look like http://HOST[:PORT], with no user name or query"
            ) from None
        if self.url.startswith("http:") and not (is_loopback(self.url) or http_allowed_by_environment()):
            raise Problem(
                f"{self.url} is plain HTTP to another machine, so the password and transcripts could be "
                "read on the way; use https, or set SESHMAGIC_ALLOW_HTTP=1"
            )
        credentials = os.fsencode(f"{user}:{password}").decode("latin-1")
        self._pool = urllib3.PoolManager(
            headers=urllib3.make_headers(basic_auth=credentials), retries=False, timeout=_TIMEOUT
        )

    def close(self) -> None:
        self._pool.clear()

    def executions(self, limit: int, cursor: str | None) -> Executions:
        return self._ask("/executions", Executions, limit=min(limit, MAX_PAGE_ITEMS), cursor=cursor)

    def execution(self, execution_id: str) -> Execution:
        return self._ask(_path(execution_id), Execution)

    def has_exactly(self, execution_id: str) -> bool:
        try:
            return self.status(execution_id).run.execution_id == execution_id
        except _NotServed:
            return False

    def traverse(self, execution_id: str, request: Request, refresh: bool, key: str | None) -> Traversal:
        job = self._refresh(execution_id, key) if refresh else None
        read = traverse(self, execution_id, request)
        read.refresh = job
        return read

    def status(self, execution_id: str) -> Status:
        return self._ask(_path(execution_id, "session-inventory"), Status)

    def page(
        self,
        execution_id: str,
        snapshot_id: str,
        kind: FactKind,
        *,
        limit: int,
        cursor: str | None,
        filters: Filters,
    ) -> Page:
        path = _path(execution_id, "session-inventory", snapshot_id, kind)
        sent = self._ask(path, _SentPage, limit=limit, cursor=cursor, **msgspec.structs.asdict(filters))
        if (sent.snapshot.snapshot_id, sent.kind) != (snapshot_id, kind):
            raise Problem(f"{self.url} sent a page of another revision or section")
        try:
            items = [*map(item_decoder(kind), map(bytes, sent.items))]
        except DECODE_ERRORS as error:
            raise self._unreadable(error) from None
        fields: dict[str, Any] = msgspec.structs.asdict(sent) | {"items": items}
        return Page(**fields)

    def transcript(self, execution_id: str, harness: str, native_id: str, digest: str) -> Transcript:
        path = _path(execution_id, "session-transcripts", checked_digest(digest))
        sent = self._ask(path, TranscriptReply, harness=harness, native_id=native_id)
        if sent.content is not None and sha256(sent.content).hexdigest() != digest:
            raise Problem("the transcript that arrived does not match its hash")
        status: Any = sent.status  # Other servers know more reasons for an absence.
        return Transcript(status, digest, sent.content_format, sent.size, sent.content)

    def _refresh(self, execution_id: str, key: str | None) -> Job:
        path = _path(execution_id, "session-inventory", "reconcile")
        scheduled = self._ask(path, _Scheduled, {"idempotency_key": str(uuid4()) if key is None else key})
        return self._ask(f"/session-inventory-jobs/{segment(scheduled.job_id)}", Job)

    def _ask(self, path: str, shape: type[T], body: object = None, **query: object) -> T:
        url = f"{self.url}/api/v1{path}{query_string(query)}"
        try:
            reply = self._pool.request("GET" if body is None else "POST", url, json=body, redirect=False)
        except urllib3.exceptions.HTTPError as error:
            cause = getattr(error.__cause__, "strerror", None) or type(error).__name__
            raise Problem(f"cannot reach SYN_API_URL, {self.url}: {cause}") from None
        if reply.status == 401:
            raise Problem(f"{self.url} refused the login; check SYN_API_USER and SYN_API_PASSWORD")
        if not 200 <= reply.status < 300:
            problem = _NotServed if reply.status in (404, 409) else Problem
            raise problem(f"{self.url}: {_reason(reply.data)} (HTTP {reply.status})")
        try:
            return msgspec.json.decode(reply.data, type=shape)
        except DECODE_ERRORS as error:
            raise self._unreadable(error) from None

    def _unreadable(self, error: Exception) -> Problem:
        return Problem(f"the reply of {self.url} is not a source's ({malformed(error)}); check SYN_API_URL")


def _path(execution_id: str, *parts: str) -> str:
    return "/".join(["/executions", *map(segment, (execution_id, *parts))])


def _reason(body: bytes) -> object:
    try:
        detail = msgspec.json.decode(body, type=_Failure).detail
    except DECODE_ERRORS:
        return "no reason given; check SYN_API_URL"
    return detail.get("message", detail) if isinstance(detail, dict) else detail
