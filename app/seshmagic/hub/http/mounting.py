"""The paths under which the hub answers."""

import re

from litestar.types import ASGIApp, Receive, Scope, Send

# Stock installations remember what they delivered by base URL, so a new one makes them send it all again.
_REPLAY_ALIAS = "(?:/replay/[A-Za-z0-9_-]+)?"


def mounted_at(prefix: str, app: ASGIApp) -> ASGIApp:
    """Answer with or without `prefix`, since some proxies strip it and others do not."""
    base = re.compile(f"(?:{re.escape(prefix)})?{_REPLAY_ALIAS}(?=/|$)")

    async def mounted(scope: Scope, receive: Receive, send: Send) -> None:
        if (found := base.match(scope.get("path", ""))) and found.end():
            scope["path"] = scope["path"][found.end() :] or "/"
        await app(scope, receive, send)

    return mounted
