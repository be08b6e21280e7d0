"""What one hub process is started with, read from the environment and checked before anything starts."""

import os
import re
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

from seshmagic.protocol.errors import Problem
from seshmagic.protocol.limits import MIB


@dataclass(frozen=True)
class HubSettings:
    database_url: str = field(repr=False)
    master_key: bytes = field(repr=False)
    body_budget_bytes: int = 256 * MIB
    """Large request bodies wait while this many bytes are in flight in one process."""
    run_jobs: bool = True
    """False when arq workers do the background work."""
    worker_count: int = 1
    """How many processes like this one share the machine's cores."""
    blob_url: str | None = None
    ledger_directory: Path | None = None
    """Where the ledger's copy is kept; else in the bucket."""
    tenant_requests: int = 1024
    """The most requests that one tenant may have in progress in one process."""
    tenant_connections: int = 10
    """The most database connections that one tenant's requests may hold in one process."""
    path_prefix: str = ""
    """Where a proxy shows the hub, such as `/seshmagic`. Links begin with it."""
    alert_allow_private: bool = False
    """Whether alerts may go to addresses that are not public."""
    metrics_token: str | None = field(default=None, repr=False)
    previous_master_key: bytes | None = field(default=None, repr=False)
    """Opens the tenants' keys that a rotation has not reached yet."""


DATABASE = "SESHMAGIC_DATABASE_URL"
REDIS = "SESHMAGIC_REDIS_URL"
BLOB = "SESHMAGIC_BLOB_URL"

CONTAINER_URL = "AWS_CONTAINER_CREDENTIALS_FULL_URI"

_CREDENTIALS = (
    ("AWS_ACCESS_KEY_ID",),
    ("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"),
    ("AWS_CONTAINER_CREDENTIALS_RELATIVE_URI",),
    (CONTAINER_URL,),
    ("AWS_METADATA_ENDPOINT",),
)
"""The variables that each kind of credentials needs, in the order in which Amazon's SDKs try them."""
_CONTAINER_URLS = (
    r"https://\S+|http://(localhost|127(\.\d+){3}|169\.254\.170\.23?|\[(::1|fd00:ec2::23)\])(:\d+)?(/\S*)?"
)
"""As in those SDKs, plain HTTP may lead only to this machine, or to the agent of ECS or EKS."""


def optional_settings() -> dict[str, Any]:
    """Fields of `HubSettings`."""
    given = {
        "run_jobs": not redis_url(),
        "blob_url": _blob_url(),
        "tenant_requests": _count("SESHMAGIC_TENANT_REQUESTS"),
        "tenant_connections": _count("SESHMAGIC_TENANT_CONNECTIONS"),
        "alert_allow_private": _matching("SESHMAGIC_ALERT_ALLOW_PRIVATE", "[01]", "1 or 0") == "1" or None,
        "path_prefix": _path_prefix(),
        "metrics_token": _matching("SESHMAGIC_METRICS_TOKEN", r"[!-~]{16,}", "16 or more ASCII characters"),
    }
    return {name: value for name, value in given.items() if value is not None}


def database_url() -> str | None:
    """None means the embedded database."""
    if not (url := os.environ.get(DATABASE, "").strip()):
        return None
    # The driver's own complaint about a malformed URL can quote part of the password.
    with suppress(ValueError):
        parts = urlsplit(url)
        parse_qs(parts.query, strict_parsing=True)
        ports = [urlsplit(f"//{host}").port for host in parts.netloc.rpartition("@")[2].split(",")]
        password_is_whole = parts.netloc.count("@") <= 1 and "@" not in parts.path + parts.fragment
        if parts.scheme in ("postgresql", "postgres") and 0 not in ports and password_is_whole:
            return url
    raise Problem(
        f"{DATABASE} must look like postgresql://USER:PASSWORD@HOST:PORT/NAME, "
        "with any / ? # or @ in the password percent-encoded"
    )


def redis_url() -> str | None:
    return _matching(REDIS, r"(rediss?|unix)://\S+", "like redis://:PASSWORD@HOST:PORT/0, or rediss://...")


def credentials_variable() -> str | None:
    """The variable that gives the bucket's credentials."""
    return next((names[0] for names in _CREDENTIALS if all(map(os.environ.get, names))), None)


def _blob_url() -> str | None:
    url = _matching(BLOB, r"s3://[\w.-]+(/[\w.-]+)*/?", "like s3://BUCKET or s3://BUCKET/PREFIX")
    if url:
        _matching("AWS_ENDPOINT_URL", r"https?://[\w.:\[\]-]+(/[\w./-]*)?", "like https://HOST:PORT")
    if url and credentials_variable() == CONTAINER_URL:
        _matching(CONTAINER_URL, _CONTAINER_URLS, "an https URL, or an http URL on this machine")
    # Left to itself, the client would ask the cloud's metadata address, and hang where there is none.
    if url and not credentials_variable():
        raise Problem(
            f"{BLOB} needs credentials: set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "
            "AWS_WEB_IDENTITY_TOKEN_FILE and AWS_ROLE_ARN, or AWS_METADATA_ENDPOINT to use an instance's role"
        )
    return url


def _path_prefix() -> str | None:
    prefix = _matching("SESHMAGIC_PATH_PREFIX", r"(/[\w-][\w.-]*)*/?", "a path, like /seshmagic")
    return prefix and prefix.rstrip("/")


def _count(name: str) -> int | None:
    text = _matching(name, r"[1-9]\d{0,8}", "a whole number above 0")
    return int(text) if text else None


def _matching(name: str, pattern: str, expected: str) -> str | None:
    """The message leaves the value out, since it may hold a password."""
    if not (text := os.environ.get(name, "").strip()):
        return None
    if not re.fullmatch(pattern, text, re.ASCII):
        raise Problem(f"{name} must be {expected}")
    return text
