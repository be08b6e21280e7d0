"""MCP over standard input and output, reading a hub through the client.

The SDK wants a handshake first, and drops calls in progress at the end of input. Scripts pipe in one bare
`tools/call`, so a relay on each side makes up for both.
"""

import asyncio
import sys
from collections.abc import Callable, Mapping
from functools import cache

import anyio
from mcp import types
from mcp.server.stdio import stdio_server
from mcp.shared.message import ServerMessageMetadata, SessionMessage

from seshmagic.client.hub import HubClient
from seshmagic.mcp import local_tools
from seshmagic.mcp.server import HUB_TOOLS, build_server
from seshmagic.mcp.tool import Json

_READY = types.JSONRPCNotification(jsonrpc="2.0", method="notifications/initialized")


class _RemoteHub:
    """Connects at the first call, so that the local tool works where no hub is set."""

    def __init__(self, connect: Callable[[], HubClient]) -> None:
        self._client = cache(connect)

    async def __call__(self, path: str, query: Mapping[str, object], method: str = "GET") -> Json:
        return await asyncio.to_thread(lambda: self._client().connection.call(method, path, Json, query))


async def serve_stdio(connect: Callable[[], HubClient]) -> None:
    """Return at the end of input, once every request has been answered or cancelled."""
    server = build_server(_RemoteHub(connect), (*HUB_TOOLS, *local_tools.tools))
    to_server, requests = anyio.create_memory_object_stream[SessionMessage | Exception]()
    replies, from_server = anyio.create_memory_object_stream[SessionMessage]()
    settled = asyncio.Semaphore(0)

    async def settle() -> None:
        settled.release()

    lines = await anyio.open_file(sys.stdin.fileno(), encoding="utf-8-sig", errors="replace", closefd=False)
    async with lines, stdio_server(lines) as (stdin, stdout), anyio.create_task_group() as relays:

        async def relay_requests() -> None:
            asked = 0
            async with stdin, to_server:
                await to_server.send(SessionMessage(_READY))
                async for item in stdin:
                    if isinstance(item, Exception):
                        print(
                            "seshmagic: skipped a line that is not a JSON-RPC message in UTF-8",
                            file=sys.stderr,
                        )
                    elif isinstance(item.message, types.JSONRPCRequest):
                        asked += 1
                        item.metadata = ServerMessageMetadata(on_request_unanswered=settle)
                    await to_server.send(item)
                for _ in range(asked):
                    await settled.acquire()

        async def relay_replies() -> None:
            async with from_server, stdout:
                async for item in from_server:
                    await stdout.send(item)
                    if isinstance(item.message, types.JSONRPCResponse | types.JSONRPCError):
                        await settle()

        relays.start_soon(relay_requests)
        relays.start_soon(relay_replies)
        await server.run(requests, replies, server.create_initialization_options())
