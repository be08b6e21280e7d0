"""One request from its first byte to its last, and the rules for ending it early.

A read can be stopped at any moment: by its time limit, a hang-up, or the loss of its token. A write can be
stopped while its body arrives and just before a commit, and never once it has called `must_finish`.

A request is stopped by cancelling its task, which also cancels its SQL. Its client gets a refusal, or a
dropped connection if the reply has begun. Quick requests pay for no timer: a `Watchdog` finds the slow ones.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Collection
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from contextvars import Context, ContextVar
from time import monotonic
from typing import Any, Literal, Protocol, TypeVar
from uuid import UUID

from litestar.types import Receive, Scope, Send

from seshmagic.protocol.errors import Malformed, Refusal, Unavailable
from seshmagic.protocol.limits import KIB
from seshmagic.serving.replies import SMALL_BYTES, Reply

T = TypeVar("T")
Lane = Literal["read", "write", "admin"]
"""Each kind of request has its own share of the hub, so that one kind cannot starve another."""

READ_SECONDS = 120.0
"""How long a read may work before its reply begins."""
STALL_SECONDS = 60.0
"""How long a client may take over its headers, over `_LEAST_BYTES` of its body, or to go on reading."""
_LEAST_BYTES = 256 * KIB
_WATCH_SECONDS = 0.25

current_request: ContextVar["Request | None"] = ContextVar("current_request", default=None)


class Connection(Protocol):
    """The HTTP server puts one in the ASGI scope's state, as `connection`."""

    def is_closed(self) -> bool: ...

    def drop(self) -> None: ...


class Permit(Protocol):
    """What the hub grants a request once it knows the token."""

    async def check(self) -> None:
        """Raises a `Refusal` if the token has lost any of its rights."""

    def serve(self, read: Callable[[], Awaitable[Reply]]) -> Awaitable[Reply]:
        """The reply of `read`, which may be called more than once."""

    def hold_reply(self, size_bytes: int) -> None:
        """Raises a `Refusal` if there is no memory for it."""

    def release(self) -> None: ...


class Request:
    permit: Permit | None = None
    before_text: Callable[[Collection[UUID]], Awaitable[None]] | None = None
    """Is given the keys of the sessions whose text the reply is to hold, and may raise."""
    _checking: asyncio.Task[None] | None = None
    _refusal: Refusal | None = None
    """Why it is being stopped."""
    _is_running = _is_receiving = _must_finish = False
    _open_transactions = 0
    _body_deadline: float | None = None
    _first_piece = b""
    _more_pieces: AsyncIterator[bytes] | None = None

    def __init__(self, scope: Scope, receive: Receive, lane: Lane, *, is_read: bool) -> None:
        self.scope, self.lane = scope, lane
        self._receive, self.is_read = receive, is_read
        self._connection: Connection | None = scope["state"].get("connection")
        self._task: asyncio.Task[Any] = asyncio.current_task()  # type: ignore[assignment]
        self._checks: list[Callable[[], Awaitable[None]]] = []
        self._started_at = monotonic()
        self._work_deadline = self._started_at + READ_SECONDS if is_read else None

    async def body(self) -> AsyncIterator[bytes]:
        """The body's pieces. Only the time spent waiting for the client counts against it."""
        self._is_receiving = True
        seconds_left, bytes_due = STALL_SECONDS, _LEAST_BYTES
        while True:
            self._body_deadline = monotonic() + seconds_left
            message = await self._receive()
            seconds_left, self._body_deadline = self._body_deadline - monotonic(), None
            if message["type"] != "http.request":
                raise Malformed("the request body ended early")
            if (bytes_due := bytes_due - len(message["body"])) <= 0:
                seconds_left, bytes_due = STALL_SECONDS, _LEAST_BYTES
            yield message["body"]
            if not message.get("more_body"):
                break
        self._is_receiving = False
        await self._check_token()

    async def work(self, answering: Awaitable[Reply]) -> Reply:
        """Await the reply. If the request is stopped meanwhile, raise the `Refusal` that says why."""
        with self:
            reply = await answering
            if self.is_read:
                await self._check_token()
            if reply.memory_bytes > SMALL_BYTES or not isinstance(reply.body, bytes):
                if self.permit and self.is_read:
                    self.permit.hold_reply(reply.memory_bytes)
                # Up to its first piece, a reply that fails can still have an error's status.
                pieces = reply.pieces()
                self._first_piece, self._more_pieces = await anext(pieces, b""), pieces
        return reply

    async def send(self, reply: Reply, send: Send) -> None:
        await send({"type": "http.response.start", "status": reply.status, "headers": reply.headers})
        if self._more_pieces is None:
            assert isinstance(reply.body, bytes)
            return await send({"type": "http.response.body", "body": reply.body, "more_body": False})
        try:
            with self:
                await self._stream(self._more_pieces, send)
        except Exception as error:
            # The reply lacks its last chunk, or falls short of its length, so no client takes it for whole.
            if self._connection:
                self._connection.drop()
            if not (self._connection and isinstance(error, Refusal)):
                raise
        else:
            await send({"type": "http.response.body", "body": b"", "more_body": False})

    async def _stream(self, pieces: AsyncIterator[bytes], send: Send) -> None:
        piece, self._first_piece = self._first_piece, b""
        while piece:
            await send({"type": "http.response.body", "body": piece, "more_body": True})
            await asyncio.sleep(0)
            self._refuse_if_late_or_gone()
            piece = await anext(pieces, b"")
            if self.is_read:
                await self._check_token()

    def __enter__(self) -> None:
        """Only inside can the request be stopped, and its cancellation then becomes its refusal."""
        self._is_running = True

    def __exit__(self, *_: object) -> None:
        refusal, self._refusal = self._refusal, None
        self._is_running = False
        self._work_deadline = self._body_deadline = None
        if refusal:
            self._task.uncancel()
            raise refusal from None

    def close(self) -> None:
        """Give back all that it holds. Tasks that it started may refer to it for longer."""
        if self.permit:
            self.permit.release()
        self.permit, self.before_text, self._checks, self._more_pieces = None, None, [], None

    def inspect(self) -> None:
        """Stop the request if it has passed a limit."""
        if not self._is_running or monotonic() - self._started_at < _WATCH_SECONDS:
            return
        try:
            self._refuse_if_late_or_gone()
        except Refusal as refusal:
            self._stop(refusal)
        if self._can_be_stopped and (self._checking is None or self._checking.done()):
            self._checking = asyncio.create_task(self._check_rights())

    @property
    def _can_be_stopped(self) -> bool:
        return self._is_running and (self.is_read or self._is_receiving) and self._refusal is None

    def _refuse_if_late_or_gone(self) -> None:
        if self._connection and self._connection.is_closed():
            raise Malformed("the client hung up")
        if self._body_deadline and self._body_deadline < monotonic():
            raise Unavailable("the request body arrived too slowly; try again")
        if self._work_deadline and self._work_deadline < monotonic():
            raise Unavailable(f"the answer took over {READ_SECONDS:g} seconds; ask for less, or try again")

    async def _check_rights(self) -> None:
        current_request.set(self)
        # Any other failure is the database's, which the request's own work will meet and report.
        with suppress(Exception):
            try:
                await self._check_token()
                for check in self._checks:
                    await check()
            except Refusal as refusal:
                self._stop(refusal)

    async def _check_token(self) -> None:
        if self.permit:
            await self.permit.check()

    def _stop(self, refusal: Refusal) -> None:
        if self._can_be_stopped:
            self._refusal = refusal.with_traceback(None)
            if not self._open_transactions:
                self._task.cancel()

    @asynccontextmanager
    async def _writing(self, transaction: AbstractAsyncContextManager[T]) -> AsyncIterator[T]:
        self._open_transactions += 1
        try:
            async with transaction as tx:
                yield tx
                if not (self.is_read or self._must_finish):
                    try:
                        await self._check_token()
                    except Refusal as refusal:
                        # Not raised as it is, since a batch would take it for the fault of one item.
                        self._refusal = refusal
                        raise asyncio.CancelledError from None
        finally:
            self._open_transactions -= 1
            if self._refusal and not self._open_transactions:
                raise asyncio.CancelledError


def writing(transaction: AbstractAsyncContextManager[T]) -> AbstractAsyncContextManager[T]:
    """Wrap a transaction that changes something. A write's token is checked just before it commits.

    A read that is stopped finishes it first: it holds a job, which would count as having crashed.
    """
    request = _own_request()
    return request._writing(transaction) if request else transaction


def must_finish() -> None:
    """The current write has taken effect, so the rest of it is done whatever happens to its token."""
    if request := _own_request():
        request._must_finish = True


def keep_checking(check: Callable[[], Awaitable[None]]) -> None:
    """Stop the current read once `check` raises a `Refusal`, even while its client is not reading."""
    if request := current_request.get():
        request._checks.append(check)


def _own_request() -> Request | None:
    """A task that a request starts inherits its context, but may serve others and outlive it."""
    request = current_request.get()
    return request if request and request._task is asyncio.current_task() else None


class Watchdog:
    """Inspects the requests in progress a few times a second, for as long as there are any."""

    def __init__(self) -> None:
        self._requests: set[Request] = set()
        self._task: asyncio.Task[None] | None = None

    def watch(self, request: Request) -> None:
        self._requests.add(request)
        if self._task is None or self._task.done():
            self._task = asyncio.create_task(self._run(), context=Context())

    def forget(self, request: Request) -> None:
        self._requests.discard(request)

    async def _run(self) -> None:
        while self._requests:
            await asyncio.sleep(_WATCH_SECONDS)
            self._inspect_all()

    def _inspect_all(self) -> None:
        for request in self._requests:
            request.inspect()
