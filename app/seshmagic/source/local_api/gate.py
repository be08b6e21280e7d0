"""What every request passes first: Basic authentication, and refusal of other sites' pages."""

import base64
import hmac
import os
import secrets
from pathlib import Path
from typing import NamedTuple, cast

import msgspec
from litestar.types import ASGIApp, Receive, Scope, Send

from seshmagic.client.private_files import write_private
from seshmagic.protocol.errors import Problem

_CHALLENGE = (b"www-authenticate", b'Basic realm="seshmagic", charset="UTF-8"')


class Credentials(NamedTuple):
    user: str
    password: str
    kept_in: Path | None = None
    """The file of a generated password."""


def find_credentials(home: Path) -> Credentials:
    """The environment's, else a password that is generated once for this state directory."""
    user = os.environ.get("SYN_API_USER") or "admin"
    if password := os.environ.get("SYN_API_PASSWORD"):
        return Credentials(user, password)
    path = home / "api-password"
    write_private(path, secrets.token_hex(24).encode() + b"\n", replace=False)
    if password := path.read_text("utf-8-sig").strip():
        return Credentials(user, password, path)
    raise Problem(f"{path} is empty; delete it to get a new password")


class Gate:
    def __init__(self, app: ASGIApp, credentials: Credentials) -> None:
        self._app = app
        self._expected = base64.b64encode(os.fsencode(f"{credentials.user}:{credentials.password}"))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if cast(str, scope["type"]) == "lifespan":
            await self._app(scope, receive, send)
            return
        headers = dict(scope["headers"])
        scheme, _, offered = headers.get(b"authorization", b"").partition(b" ")
        if scheme.lower() != b"basic" or not hmac.compare_digest(offered.strip(), self._expected):
            await _refuse(send, 401, "Basic authentication is required", _CHALLENGE)
        elif _from_another_site(headers):
            # A browser that has been given the password would add it to any page's form.
            await _refuse(send, 403, "requests from other sites are refused")
        else:
            # Ids may hold `/`, so routing sees the path as sent, and handlers decode its parts.
            scope["path"] = scope["raw_path"].decode("latin-1")
            await self._app(scope, receive, send)


def _from_another_site(headers: dict[bytes, bytes]) -> bool:
    origin = headers.get(b"origin")
    return origin is not None and origin.partition(b"://")[2] != headers.get(b"host")


async def _refuse(send: Send, status: int, detail: str, *headers: tuple[bytes, bytes]) -> None:
    sent = [(b"content-type", b"application/json"), (b"cache-control", b"no-store"), *headers]
    await send({"type": "http.response.start", "status": status, "headers": sent})
    await send(
        {"type": "http.response.body", "body": msgspec.json.encode({"detail": detail}), "more_body": False}
    )
