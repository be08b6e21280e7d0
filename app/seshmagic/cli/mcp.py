"""`seshmagic mcp`: tools for an agent, over standard input and output."""

import os
import sys

import click

from seshmagic.cli.hub import connect, hub_flags, hub_options
from seshmagic.cli.output import remark
from seshmagic.client.login import resolve_login


@click.command()
@hub_options
def mcp() -> None:
    """Serve read-only MCP tools over standard input and output.

    Connect it with: claude mcp add seshmagic -- seshmagic mcp

    SESSION_STORE_URL and SESSIONS_READ_TOKEN also name the hub and the token.
    """
    import asyncio

    from seshmagic.mcp.stdio import serve_stdio

    if sys.stdin.isatty():
        remark("Waiting for an MCP client on standard input; Ctrl-D ends. See --help for how to connect one.")
    flags = hub_flags()
    names_hub = flags["url"] or os.environ.get("SESHMAGIC_URL")
    store_url = None if names_hub else os.environ.get("SESSION_STORE_URL")
    flags["url"] = flags["url"] or store_url
    # Where both sets of variables are set, each token stays with its own URL.
    if store_url or not (os.environ.get("SESHMAGIC_READ_TOKEN") or os.environ.get("SESHMAGIC_TOKEN")):
        flags["token"] = flags["token"] or os.environ.get("SESSIONS_READ_TOKEN")
    asyncio.run(serve_stdio(lambda: connect(resolve_login(**flags, reading=True))))
