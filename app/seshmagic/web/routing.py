"""Declares pages as typed functions, and serves them through Litestar.

    @pages.get("/thing", "read")
    async def show_thing(visit: Visit, query: ThingQuery) -> Answer: ...

A page cannot be declared without a scope, and every answer carries the content-security policy.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from mimetypes import guess_type
from typing import Any, Literal, TypeVar, get_type_hints

from litestar import Request, Response
from litestar.handlers import HTTPRouteHandler
from litestar.types import ASGIApp, Receive, Scope, Send

from seshmagic.protocol import errors
from seshmagic.protocol.statuses import status_of
from seshmagic.web.templating import STATIC_FILES
from seshmagic.web.visit import Answer, Visit, parse_fields, typed

View = TypeVar("View", bound=Callable[..., Awaitable[Answer]])
Method = Literal["GET", "POST"]
FailureHandler = Callable[[Request[Any, Any, Any], Any], Response[Any]]

ANYONE = "anyone"
"""In place of a scope, for a page that shows no tenant's data."""

_API_PATHS = ("/v1/", "/api/", "/mcp")
_MAX_FORM_BYTES = 65_536
_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "cache-control": "no-store",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
    "x-dns-prefetch-control": "off",
}
_FAILURES = {
    404: "there is no page at this address",
    405: "this address only takes a form; go back to the page that has it",
    503: "the data cannot be reached just now; try again in a moment",
}


@dataclass
class Page:
    method: Method
    path: str
    scope: str
    view: Callable[..., Awaitable[Answer]]

    def __post_init__(self) -> None:
        self.name = f"{self.method} {self.path}"
        self._shapes = {
            name: shape for name, shape in get_type_hints(self.view).items() if name in ("query", "form")
        }

    async def answer(self, visit: Visit, receive: Receive) -> Answer:
        try:
            visit.query = parse_fields(visit.scope["query_string"])
            if self.method == "POST":
                _refuse_other_sites(visit.headers)
                visit.form = parse_fields(await _read_form(receive))
            async with nullcontext() if self.scope == ANYONE else visit.admitted(self.scope):
                arguments = {name: typed(getattr(visit, name), shape) for name, shape in self._shapes.items()}
                return await self.view(visit, **arguments)
        except errors.Refusal as refusal:
            return visit.refuse(refusal, status_of(refusal))


class Pages(list[Page]):
    def __init__(self) -> None:
        self.get, self.post = partial(self._declare, "GET"), partial(self._declare, "POST")

    def _declare(self, method: Method, path: str, scope: str) -> Callable[[View], View]:
        def register(view: View) -> View:
            self.append(Page(method, path, scope, view))
            return view

        return register


def handlers(pages: Iterable[Page], begin: Callable[[Scope, str], Visit]) -> list[HTTPRouteHandler]:
    """For the pages and the static files. `begin` makes the visit of a request for a path."""
    return [_handler(page, begin) for page in (*pages, *map(_static_page, STATIC_FILES))]


def as_page_for_browsers(
    answer_failure: FailureHandler, begin: Callable[[Scope, str], Visit]
) -> FailureHandler:
    """The API's handler still logs the failure and chooses the status, and answers for the API's paths."""

    def answer(request: Request[Any, Any, Any], error: Exception) -> Response[Any]:
        reply = answer_failure(request, error)
        status, path = reply.status_code or 500, request.scope["path"]
        if "text/html" not in request.headers.get("accept", "") or path.startswith(_API_PATHS):
            return reply
        cause = errors.Unavailable(
            _FAILURES.get(status, "something failed; the server's log has the details")
        )
        page = begin(request.scope, "/").refuse(cause, status)
        return Response(page.body, status_code=status, media_type="text/html", headers=_HEADERS)

    return answer


def _static_page(name: str) -> Page:
    headers = {
        "content-type": guess_type(name)[0] or "",
        "cache-control": "public, max-age=31536000, immutable",
    }

    async def show(visit: Visit) -> Answer:
        return Answer(STATIC_FILES[name], headers=headers)

    return Page("GET", f"/static/{name}", ANYONE, show)


def _handler(page: Page, begin: Callable[[Scope, str], Visit]) -> HTTPRouteHandler:
    async def respond(scope: Scope, receive: Receive, send: Send) -> None:
        answer = await page.answer(begin(scope, page.path), receive)
        named = {"content-type": "text/html; charset=utf-8"} | _HEADERS | answer.headers
        headers = [(name.encode(), value.encode()) for name, value in named.items()]
        await send({"type": "http.response.start", "status": answer.status, "headers": headers})
        for piece in (answer.body,) if isinstance(answer.body, bytes) else answer.body:
            await send({"type": "http.response.body", "body": piece, "more_body": True})
            await asyncio.sleep(0)
        await send({"type": "http.response.body", "body": b"", "more_body": False})

    async def handle() -> ASGIApp:
        return respond

    return HTTPRouteHandler(page.path, http_method=page.method, status_code=200, include_in_schema=False)(
        handle
    )


def _refuse_other_sites(headers: dict[str, str]) -> None:
    """Browsers say where a form came from. This also covers signing in, which has no cookie yet."""
    if site := headers.get("sec-fetch-site"):
        foreign = site not in ("same-origin", "none")
    else:
        foreign = "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host")
    if foreign:
        raise errors.Forbidden("forms from other sites are refused")


async def _read_form(receive: Receive) -> bytes:
    body = bytearray()
    while True:
        message: Any = await receive()
        body += message.get("body", b"")
        if len(body) > _MAX_FORM_BYTES:
            raise errors.TooLarge("the form is too large")
        if message["type"] != "http.request":
            raise errors.Malformed("the form was cut off")
        if not message.get("more_body"):
            return bytes(body)
