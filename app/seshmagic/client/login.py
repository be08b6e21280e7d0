"""Which hub to talk to, with which token. Flags beat the environment, which beats the saved login."""

import json
import os
from ipaddress import ip_address
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from seshmagic.client.private_files import user_directory, write_private
from seshmagic.protocol.errors import Problem
from seshmagic.protocol.limits import MAX_TOKEN_BYTES


class Login(NamedTuple):
    url: str
    token: str
    allow_http: bool = False

    def __repr__(self) -> str:
        return f"Login({self.url!r})"

    def checked(self) -> "Login":
        """This login in normal form, if it is usable and safe."""
        url, token = checked_url(self.url, self.allow_http), self.token.strip()
        if not 0 < len(token) <= MAX_TOKEN_BYTES or not all("!" <= character <= "~" for character in token):
            raise Problem("the token is not valid: it must be printable ASCII without spaces")
        return Login(url, token, self.allow_http)


def checked_url(url: str, allow_http: bool) -> str:
    url = normal_url(url)
    if url.startswith("http:") and not allow_http and not is_loopback(url):
        raise Problem(
            f"{url} is plain HTTP to another machine, so the token and transcripts could be read on the "
            "way; use https, or pass --allow-http (or set SESHMAGIC_ALLOW_HTTP=1)"
        )
    return url


def normal_url(url: str) -> str:
    # The URL is never echoed here: a wrong one may hold a password, or be a misplaced token.
    try:
        parts = urlsplit(url.strip())
        usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        usable = False
    if not usable or "@" in parts.netloc or parts.query or parts.fragment:
        raise Problem("the hub's URL must look like https://HOST[:PORT][/PATH], with no user name or query")
    return f"{parts.scheme}://{parts.netloc.lower()}{parts.path.rstrip('/')}"


def is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def login_path() -> Path:
    home = os.environ.get("SESHMAGIC_HOME")
    return (Path(home).expanduser() if home else user_directory("XDG_CONFIG_HOME", ".config")) / "login.json"


def saved_login() -> Login | None:
    path = login_path()
    try:
        saved = json.loads(path.read_bytes())
        return Login(str(saved["url"]), str(saved["token"]), saved.get("allow_http") is True)
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError):
        raise Problem(f"{path} is damaged; run 'seshmagic login URL' again") from None


def save_login(login: Login) -> Path:
    path = login_path()
    write_private(path, json.dumps(login.checked()._asdict(), indent=2).encode() + b"\n")
    return path


def http_allowed_by_environment() -> bool:
    return os.environ.get("SESHMAGIC_ALLOW_HTTP", "").lower() in ("1", "true", "yes")


def find_login(
    url: str | None = None, token: str | None = None, *, allow_http: bool = False, reading: bool = False
) -> Login | None:
    """The login in force, or None when no hub is named anywhere."""
    url = url or os.environ.get("SESHMAGIC_URL")
    read_token = os.environ.get("SESHMAGIC_READ_TOKEN") if reading else None
    token = token or read_token or os.environ.get("SESHMAGIC_TOKEN")
    allow_http = allow_http or http_allowed_by_environment()
    try:
        saved = saved_login()
    except (Problem, OSError):
        if not (url and token):
            raise
        saved = None
    # The saved token goes only to the hub that it was saved for.
    if saved and (not url or normal_url(url) == saved.url):
        url, token, allow_http = saved.url, token or saved.token, allow_http or saved.allow_http
    if not url:
        return None
    if not token:
        raise Problem(f"no token for {normal_url(url)}; run 'seshmagic login URL' or set SESHMAGIC_TOKEN")
    return Login(url, token, allow_http).checked()


def resolve_login(
    url: str | None = None, token: str | None = None, *, allow_http: bool = False, reading: bool = False
) -> Login:
    if login := find_login(url, token, allow_http=allow_http, reading=reading):
        return login
    raise Problem("no hub is set; run 'seshmagic login URL', or set SESHMAGIC_URL and SESHMAGIC_TOKEN")
