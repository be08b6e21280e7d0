"""`seshmagic mcp`: tools for an agent, over standard input and output."""

import os
import sys

from seshmagic.cli.options import AllowHttp, Token, Url, connect, new_app
from seshmagic.cli.output import remark

app = new_app()


@app.command()
def mcp(url: Url = None, token: Token = None, allow_http: AllowHttp = False) -> None:
    """Serve read-only MCP tools over standard input and output.

    Connect it with: claude mcp add seshmagic -- seshmagic mcp

    SESSION_STORE_URL and SESSIONS_READ_TOKEN also name the hub and the token.
    """
    import asyncio

    from seshmagic.mcp.stdio import serve_stdio

    if sys.stdin.isatty():
        remark("Waiting for an MCP client on standard input; Ctrl-D ends. See --help for how to connect one.")
    store_url = None if url or os.environ.get("SESHMAGIC_URL") else os.environ.get("SESSION_STORE_URL")
    # Where both sets of variables are set, each token stays with its own URL.
    if store_url or not (os.environ.get("SESHMAGIC_READ_TOKEN") or os.environ.get("SESHMAGIC_TOKEN")):
        token = token or os.environ.get("SESSIONS_READ_TOKEN")
    asyncio.run(serve_stdio(lambda: connect(url or store_url, token, allow_http)))
