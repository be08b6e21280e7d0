"""HTTP to one hub: kept alive, retried while that can help, and never redirected."""

import math
import os
import random
import ssl
import sys
import time
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any, Protocol, TypeVar
from urllib.parse import quote, unquote, urlencode, urlsplit

import msgspec
import urllib3
import zstandard

from seshmagic import __version__
from seshmagic.client.errors import BadReply, Unreachable, refusal_of, status_of
from seshmagic.client.login import Login, is_loopback
from seshmagic.protocol.decoding import DECODE_ERRORS, malformed
from seshmagic.protocol.errors import Refusal
from seshmagic.protocol.limits import KIB, MAX_PAGE_ITEMS
from seshmagic.protocol.replies import Page

T = TypeVar("T")
Query = Mapping[str, object]
"""A parameter that is None is left out."""
Reply = urllib3.BaseHTTPResponse

_PASSING_STATUSES = frozenset({429, 502, 503, 504})
_FIRST_PAUSE_SECONDS = 0.25
_LONGEST_PAUSE_SECONDS = 30
_CONNECT_SECONDS = 10
_KEPT_CONNECTIONS = 16
_COMPRESS_FROM_BYTES = KIB
_PIECE_BYTES = 256 * KIB
_UNREADABLE_STATUSES = frozenset({400, 415, 422})


class _Paged(Protocol):
    items: list[Any]
    next_cursor: str | None


P = TypeVar("P", bound=_Paged)


def segment(value: str) -> str:
    """An id as one path segment. Dots are escaped so that `..` stays an id."""
    return quote(value, safe="") if value.strip(".") else "%2E" * len(value)


class Connection:
    """Safe to share between threads. Every operation of the hub may be repeated, so all are retried."""

    def __init__(self, login: Login, *, attempts: int, timeout_seconds: float) -> None:
        login = login.checked()
        self.url = login.url
        self.deadline = math.inf
        """No wait lasts past this `time.monotonic()`."""
        self._attempts = attempts
        self._timeout_seconds = timeout_seconds
        self._compresses = not is_loopback(login.url)
        self._headers = {"Authorization": f"Bearer {login.token}", "User-Agent": f"seshmagic/{__version__}"}
        try:
            self._prefix = urllib3.util.parse_url(login.url).path or ""
        except urllib3.exceptions.LocationParseError:
            raise Unreachable(f"{login.url} is not a valid URL") from None
        self._pool = _pool_manager(login.url).connection_from_url(login.url)
        if login.url.startswith("https:") and not os.environ.get("SSL_CERT_FILE"):
            self._pool.ConnectionCls = _SystemTrustConnection

    def close(self) -> None:
        self._pool.close()

    def call(
        self, method: str, path: str, shape: type[T], query: Query | None = None, body: object = None
    ) -> T:
        return decode_reply(self.request(method, path, query, body), shape)

    def get(self, path: str, shape: type[T], query: Query | None = None) -> T:
        return self.call("GET", path, shape, query)

    def post(self, path: str, body: object, shape: type[T], query: Query | None = None) -> T:
        return self.call("POST", path, shape, query, body)

    def items(
        self,
        path: str,
        item: type[T],
        query: Query | None = None,
        limit: int | None = None,
        page_items: int = MAX_PAGE_ITEMS,
    ) -> Iterator[T]:
        """The items of a paged list, up to `limit`, fetched as they are needed."""
        shape: Any = Page[item]  # type: ignore[valid-type]
        for page in self._pages(path, shape, query or {}, limit, page_items) if limit != 0 else ():
            yield from page.items

    def collect(self, path: str, shape: type[P], query: Query, limit: int | None = None) -> P:
        """A list's first page, extended with the items of later pages up to `limit`."""
        first, *later = self._pages(path, shape, query, limit, MAX_PAGE_ITEMS)
        for page in later:
            first.items += page.items
            first.next_cursor = page.next_cursor
        return first

    def _pages(
        self, path: str, shape: type[P], query: Query, limit: int | None, page_items: int
    ) -> Iterator[P]:
        left = sys.maxsize if limit is None else limit
        while True:
            page = self.get(path, shape, {**query, "limit": min(left, page_items)})
            del page.items[left:]
            yield page
            left -= len(page.items)
            if page.next_cursor is None or not left:
                return
            query = {**query, "cursor": page.next_cursor}

    def post_bytes(self, path: str, body: bytes, shape: type[T], query: Query) -> T:
        """For routes of our own. Even on one machine, the hub handles a compressed body more cheaply."""
        headers = self._headers | {"Content-Type": "application/octet-stream", "Content-Encoding": "zstd"}
        packed = zstandard.ZstdCompressor(1, write_checksum=True).compress(body)
        return decode_reply(
            self._send("POST", self._prefix + path + query_string(query), packed, headers), shape
        )

    def request(
        self,
        method: str,
        path: str,
        query: Query | None = None,
        body: object = None,
        headers: dict[str, str] | None = None,
    ) -> Reply:
        """Send one request and return its successful reply. `body` is sent as JSON, unless it is bytes."""
        target = self._prefix + path + query_string(query or {})
        headers = self._headers | (headers or {})
        if body is not None:
            body = body if isinstance(body, bytes) else msgspec.json.encode(body)
            headers["Content-Type"] = "application/json"
            if self._compresses and len(body) >= _COMPRESS_FROM_BYTES:
                try:
                    encoded = headers | {"Content-Encoding": "zstd"}
                    return self._send(method, target, zstandard.compress(body, 1), encoded)
                except Refusal as refusal:
                    if status_of(refusal) not in _UNREADABLE_STATUSES:
                        raise
                # The standard does not oblige a store to read compressed requests.
                reply = self._send(method, target, body, headers)
                self._compresses = False
                return reply
        return self._send(method, target, body, headers)

    def _seconds_left(self) -> float:
        return max(self.deadline - time.monotonic(), 0.001)

    def _send(self, method: str, target: str, body: bytes | None, headers: dict[str, str]) -> Reply:
        # urllib3 gives each write the connect timeout. A long body goes in pieces, so that a slow link
        # passes, and gets more patience, since a busy hub makes it wait.
        pieces: Any = body
        connect_seconds: float = _CONNECT_SECONDS
        if body and len(body) > _PIECE_BYTES:
            pieces = [memoryview(body)[at : at + _PIECE_BYTES] for at in range(0, len(body), _PIECE_BYTES)]
            headers = headers | {"Content-Length": str(len(body))}
            connect_seconds = self._timeout_seconds
        attempt = 1
        while True:
            left = self._seconds_left()
            timeout = urllib3.Timeout(
                connect=min(connect_seconds, left), read=min(self._timeout_seconds, left)
            )
            pause_seconds = _FIRST_PAUSE_SECONDS * 2 ** (attempt - 1) * random.uniform(0.5, 1)
            try:
                reply = self._pool.urlopen(
                    method, target, pieces, headers, retries=False, redirect=False, timeout=timeout
                )
            except urllib3.exceptions.HTTPError as error:
                if attempt >= self._attempts or isinstance(error, urllib3.exceptions.SSLError):
                    raise Unreachable(f"cannot reach the hub at {self.url}: {_root_cause(error)}") from None
            else:
                if 200 <= reply.status < 300:
                    return reply
                if attempt >= self._attempts or reply.status not in _PASSING_STATUSES:
                    raise refusal_of(reply.status, reply.data, self.url)
                if (asked := reply.headers.get("Retry-After", "")).isdecimal():
                    pause_seconds = max(pause_seconds, float(asked))
            time.sleep(min(pause_seconds, _LONGEST_PAUSE_SECONDS, self._seconds_left()))
            attempt += 1


class Feature:
    """The calls of one of the hub's features."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection


def _pool_manager(url: str) -> urllib3.PoolManager:
    if not (proxy := _proxy_for(url)):
        return urllib3.PoolManager(maxsize=_KEPT_CONNECTIONS)
    try:
        auth = urllib3.util.parse_url(proxy).auth
        headers = urllib3.make_headers(proxy_basic_auth=auth and unquote(auth))
        return urllib3.ProxyManager(proxy, proxy_headers=headers, maxsize=_KEPT_CONNECTIONS)
    except ValueError:
        raise Unreachable("HTTPS_PROXY must be an http:// or https:// URL") from None


class _SystemTrustConnection(urllib3.connection.HTTPSConnection):
    """Trusts what the operating system does, which includes a company's proxy."""

    def connect(self) -> None:
        from truststore import SSLContext

        # Threads cannot share a context: on Windows and macOS, truststore changes it during a handshake.
        self.ssl_context = SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        if self.proxy_config:
            self.proxy_config = self.proxy_config._replace(ssl_context=SSLContext(ssl.PROTOCOL_TLS_CLIENT))
        super().connect()


def _proxy_for(url: str) -> str | None:
    """A proxy only ever gets a TLS tunnel, since it could read the token in plain HTTP."""
    if not url.startswith("https:") or is_loopback(url):
        return None
    from urllib.request import getproxies, proxy_bypass  # Slow to import, and seldom needed.

    if not (proxy := getproxies().get("https")) or proxy_bypass(urlsplit(url).netloc):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def decode_reply(reply: Reply, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(reply.data, type=shape)
    except DECODE_ERRORS as error:
        raise BadReply(f"the reply is not a SeshMagic hub's ({malformed(error)}); check the URL") from None


def query_string(query: Query) -> str:
    lists = {name: value if isinstance(value, list | tuple) else [value] for name, value in query.items()}
    pairs = [(name, _query_value(each)) for name in lists for each in lists[name] if each is not None]
    return "?" + urlencode(pairs, quote_via=quote) if pairs else ""


def _query_value(value: object) -> str:
    match value:
        case bool():
            return str(value).lower()
        case datetime():
            return value.isoformat()
    return str(value)


def _root_cause(error: BaseException) -> str:
    while cause := error.__cause__ or error.__context__:
        error = cause
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
