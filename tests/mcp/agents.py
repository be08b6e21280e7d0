"""The SDK's own client, connected by either transport."""

import json
from contextlib import asynccontextmanager

import httpx2
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client

from tests.support.installation import PROGRAM


class Agent:
    def __init__(self, client):
        self.client = client

    async def texts(self, tool_name, **arguments):
        """Whether the call failed, and the texts of its result."""
        result = await self.client.call_tool(tool_name, arguments)
        return result.is_error, [block.text for block in result.content]

    async def read(self, tool_name, **arguments):
        """The value of a call that must succeed, and its notes."""
        failed, (value, *notes) = await self.texts(tool_name, **arguments)
        assert not failed, value
        return json.loads(value), " ".join(notes)

    async def __call__(self, tool_name, **arguments):
        return (await self.read(tool_name, **arguments))[0]


@asynccontextmanager
async def over_http(url, token, mode="auto"):
    async with (
        httpx2.AsyncClient(
            headers={"Authorization": f"Bearer {token}"}, timeout=120, trust_env=False, verify=False
        ) as http,
        Client(streamable_http_client(f"{url}/mcp", http_client=http), mode=mode) as client,
    ):
        yield Agent(client)


@asynccontextmanager
async def over_stdio(home, mode="auto", **environment):
    program = StdioServerParameters(
        command=PROGRAM[0], args=[*PROGRAM[1:], "mcp"], env={"HOME": str(home), **environment}, cwd=home
    )
    async with Client(program, mode=mode) as client:
        yield Agent(client)
