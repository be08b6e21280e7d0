"""MCP over streamable HTTP, inside the hub."""

from collections.abc import Mapping
from typing import Any

import msgspec
from litestar.types import ASGIApp, Message, Receive, Scope, Send
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from mcp.server.transport_security import TransportSecuritySettings

from seshmagic.client.connection import query_string
from seshmagic.client.errors import refusal_of
from seshmagic.mcp.server import build_server
from seshmagic.mcp.tool import Json
from seshmagic.protocol.limits import KIB

_REQUEST_BYTES = 256 * KIB
# A rebound DNS name gains a page nothing here: only a bearer token opens this route, never a cookie.
_ANY_HOST = TransportSecuritySettings(enable_dns_rebinding_protection=False)


class _OwnHub:
    """Calls the hub's routes in this process with the caller's token, so their checks are the only ones."""

    def __init__(self, app: ASGIApp, secret: bytes) -> None:
        self._app = app
        self._headers = [(b"authorization", b"Bearer " + secret)]

    async def __call__(self, path: str, query: Mapping[str, object], method: str = "GET") -> Json:
        sent: list[Any] = []

        async def receive() -> Any:
            return {"type": "http.request", "body": b"", "more_body": False}

        async def send(message: Message) -> None:
            sent.append(message)

        request: Any = {"type": "http", "method": method, "path": path, "headers": self._headers}
        await self._app(request | {"query_string": query_string(query)[1:].encode()}, receive, send)
        status, body = sent[0]["status"], b"".join(message["body"] for message in sent[1:])
        if status != 200:
            raise refusal_of(status, body, "the hub")
        return msgspec.json.decode(body, type=Json)


async def serve_request(app: ASGIApp, secret: bytes, scope: Scope, receive: Receive, send: Send) -> None:
    """Nothing outlives the request, so any node can answer the next."""
    manager = StreamableHTTPSessionManager(
        build_server(_OwnHub(app, secret)),
        stateless=True,
        json_response=True,
        security_settings=_ANY_HOST,
        max_request_body_size=_REQUEST_BYTES,
    )
    async with manager.run():
        await manager.handle_request(scope, receive, send)  # type: ignore[arg-type]
