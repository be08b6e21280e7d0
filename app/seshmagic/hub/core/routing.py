"""The routes of the API, which take a bearer token and give JSON.

    @routes.get("/v1/things/{name}", "read")
    async def get_thing(view: View, name: Id, query: ThingQuery) -> Thing: ...

A read takes a `View`, so that pages can call it too. A route that has a body takes the `Call` instead.
"""

from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, TypeVar

import msgspec

from seshmagic.hub.core.access import PRODUCER_SCOPES, READING_SCOPES, Caller, Token
from seshmagic.hub.core.bodies import Shorten, read_body
from seshmagic.hub.core.context import Hub
from seshmagic.hub.core.helper_process import Packed
from seshmagic.hub.core.queries import parse_query
from seshmagic.protocol.decoding import decode
from seshmagic.protocol.errors import NotFound, Refusal, Unauthenticated, Unavailable
from seshmagic.protocol.limits import MIB
from seshmagic.protocol.statuses import status_of
from seshmagic.serving.replies import NO_CONTENT, Reply
from seshmagic.serving.requests import Request
from seshmagic.serving.routing import Route, RouteTable

T = TypeVar("T")


class TokenPermit:
    """Holds a request to its token and to its tenant's shares, until its last byte is sent."""

    __slots__ = ("_hub", "_request", "_token")

    def __init__(self, hub: Hub, request: Request, token: Token) -> None:
        self._hub, self._request, self._token = hub, request, token
        request.scope["state"]["tenant_id"] = token.tenant_id
        hub.admission.enter(token.tenant_id, request.lane)

    async def check(self) -> None:
        # Another process may have just revoked it, and one late admin call could mint a lasting token.
        afresh = self._request.lane == "admin"
        present = await self._hub.authenticator.token_by_hash(self._token.secret_hash, afresh=afresh)
        present.require_live()
        if present is not self._token and not set(self._token.grants) <= set(present.grants):
            raise Unauthenticated(f"token {present.info.id} was narrowed during the request; send it again")
        # It was begun under the earlier rules, and may hold a secret that a new one hides.
        if self._request.is_read and present.rules_generation > self._token.rules_generation:
            raise Unavailable("the redaction rules changed during the request; send it again")

    def serve(self, read: Callable[[], Awaitable[Reply]]) -> Awaitable[Reply]:
        if not self._token.awaits_scrub:
            return read()
        without_secrets: Callable[..., Awaitable[Reply]] = self._request.scope["app"].state.without_secrets
        return without_secrets(self._hub, self._token.tenant_id, self._request, read)

    def hold_reply(self, size_bytes: int) -> None:
        self._hub.reply_budget.hold_now(self._request, size_bytes)

    def release(self) -> None:
        self._hub.admission.leave(self._token.tenant_id, self._request.lane)
        self._hub.body_budget.release(self._request)
        self._hub.reply_budget.release(self._request)


class Call:
    """One authenticated request."""

    __slots__ = ("_body", "caller", "headers", "hub", "request", "route", "source", "subject", "token")
    caller: Caller

    def __init__(self, route: Route, request: Request) -> None:
        self.hub: Hub = request.scope["app"].state.hub
        self.route = route
        self.request = request
        self.headers = dict(request.scope["headers"])
        self._body: bytes | None = None
        self.token: Token | None = None
        self.source: str | None = None
        """The source that the request speaks for, once known; its health shows the outcome."""
        self.subject: str | None = None
        """The run or session that the request is about, to show beside a refusal."""

    @property
    def is_from_first_client(self) -> bool:
        """The client of 0.1.0 gives no version, and rejects some replies with what it does not know."""
        return self.headers.get(b"user-agent") == b"seshmagic"

    async def body(self, limit_bytes: int) -> bytes:
        body = self._body
        if body is None:
            body = (await self.packed_body(limit_bytes, for_worker=False)).data
            self._body = body if self.route.is_read else None  # A read may begin again.
        return body

    async def packed_body(
        self, limit_bytes: int, *, for_worker: bool = True, shorten: Shorten | None = None
    ) -> Packed:
        hold = partial(self.hub.body_budget.hold, self.request)
        return await read_body(
            self.request, self.headers, limit_bytes, hold, for_worker=for_worker, shorten=shorten
        )

    async def json(self, shape: type[T], limit_bytes: int = MIB) -> T:
        return decode(await self.body(limit_bytes), shape)

    def report(self, refusal: Refusal, source: str | None = None, subject: str | None = None) -> None:
        """Keep a refusal for the source's operator: stock clients discard the reply."""
        self.hub.activity.refused(
            self.caller.token, source, self.route.name, status_of(refusal), refusal, subject
        )


class ApiRoute(Route):
    def __post_init__(self) -> None:
        super().__post_init__()
        self.is_read = self.is_read or READING_SCOPES.issuperset(self.scopes)
        self._takes_view = self.context_name == "view"
        # A witness need not be a source, so its report does not count as a source's contact.
        sends_data = self.method != "GET" and "audit" not in self.scopes
        self._from_producer = sends_data and not PRODUCER_SCOPES.isdisjoint(self.scopes)

    async def answer(self, request: Request) -> Reply:
        call = Call(self, request)
        try:
            return await request.work(self._call_endpoint(call))
        except Refusal as refusal:
            token = call.token
            if token and (self._from_producer or (token.only_source and not isinstance(refusal, NotFound))):
                status = status_of(refusal)
                call.hub.activity.refused(token, call.source, self.name, status, refusal, call.subject)
            raise
        finally:
            if call.token and self._from_producer:
                call.hub.activity.contacted(call.token, call.source)

    async def _call_endpoint(self, call: Call) -> Reply:
        hub, request = call.hub, call.request
        token = await hub.authenticator.token_of(bearer_secret(call.headers))
        request.permit = permit = TokenPermit(hub, request, token)
        call.token = token
        call.caller = token.acting_as(self.scopes)
        arguments = self.path_arguments(request.scope)
        if self.query_shape:
            arguments["query"] = parse_query(request.scope["query_string"], self.query_shape)
        context = self.context_type(hub, call.caller) if self._takes_view else call
        reply = partial(self._reply, context, arguments)
        return await (permit.serve(reply) if self.is_read else reply())

    async def _reply(self, context: object, arguments: dict[str, Any]) -> Reply:
        result = await self.endpoint(context, **arguments)
        if result is None:
            return NO_CONTENT
        return result if isinstance(result, Reply) else Reply(msgspec.json.encode(result))


Routes = partial(RouteTable, ApiRoute)


def bearer_secret(headers: dict[bytes, bytes]) -> bytes:
    scheme, _, secret = headers.get(b"authorization", b"").partition(b" ")
    if scheme.lower() != b"bearer" or not secret:
        raise Unauthenticated("send a token as `Authorization: Bearer TOKEN`")
    return secret.strip()
