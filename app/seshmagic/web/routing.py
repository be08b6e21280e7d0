"""The routes of pages, which take a cookie and a form, and give HTML.

    @pages.get("/thing", "read")
    async def show_thing(visit: Visit, query: ThingQuery) -> Answer: ...

Every answer carries the content-security policy.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from mimetypes import guess_type
from typing import Any

import litestar
from litestar import Response
from litestar.handlers import HTTPRouteHandler
from litestar.types import Scope

from seshmagic.protocol import errors
from seshmagic.protocol.limits import MIB
from seshmagic.protocol.statuses import status_of
from seshmagic.serving.replies import Reply
from seshmagic.serving.requests import Request
from seshmagic.serving.routing import Route, RouteTable
from seshmagic.web.templating import STATIC_FILES
from seshmagic.web.visit import Answer, Visit, parse_fields

FailureHandler = Callable[[litestar.Request[Any, Any, Any], Any], Response[Any]]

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


class PageRoute(Route):
    @property
    def scope(self) -> str:
        return self.scopes[0]

    async def answer(
        self, begin: Callable[[Scope, str], Visit], shown: Mapping[str, "PageRoute"], request: Request
    ) -> Reply:
        """`shown` has the pages that can hold a form, by their paths."""
        visit = begin(request.scope, self.path)
        try:
            return await request.work(self._show(visit, shown, request))
        except errors.Refusal as refusal:
            return _reply(visit.refuse(refusal, status_of(refusal)))

    async def _show(self, visit: Visit, shown: Mapping[str, "PageRoute"], request: Request) -> Reply:
        visit.query = parse_fields(request.scope["query_string"])
        if self.method == "POST":
            _refuse_other_sites(visit.headers)
            visit.form = parse_fields(await _read_form(request))
        if self.scope != ANYONE:
            await visit.admit(request, self.scope)
        try:
            return await self._serve(visit, request)
        except (errors.Malformed, errors.NotFound, errors.Conflict) as refusal:
            path, _, query = visit.form.get("page", "").partition("?")
            if self.scope == ANYONE or not (origin := shown.get(path)):
                raise
            # The form is shown again on its page, with what was typed.
            await visit.admit(request, origin.scope)
            visit.refusal, visit.path, visit.query = refusal, path, parse_fields(query.encode())
            return await origin._serve(visit, request, status_of(refusal))

    async def _serve(self, visit: Visit, request: Request, status: int | None = None) -> Reply:
        shapes = {"query": self.query_shape, "form": self.form_shape}
        arguments = {
            name: visit.typed(getattr(visit, name), shape) for name, shape in shapes.items() if shape
        }

        async def show() -> Reply:
            answer = await self.endpoint(visit, **arguments)
            return _reply(replace(answer, status=status or answer.status))

        return await (request.permit.serve(show) if request.permit and self.is_read else show())


Pages = partial(RouteTable, PageRoute)


def handlers(pages: Iterable[PageRoute], begin: Callable[[Scope, str], Visit]) -> list[HTTPRouteHandler]:
    """For the pages and the static files. `begin` makes the visit of a request for a path."""
    every = (*pages, *map(_static_page, STATIC_FILES))
    shown = {page.path: page for page in every if page.method == "GET" and page.scope != ANYONE}
    return [page.bind(partial(page.answer, begin, shown)) for page in every]


def as_page_for_browsers(
    answer_failure: FailureHandler, begin: Callable[[Scope, str], Visit]
) -> FailureHandler:
    """The API's handler still logs the failure and chooses the status, and answers for the API's paths."""

    def answer(request: litestar.Request[Any, Any, Any], error: Exception) -> Response[Any]:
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


def _static_page(name: str) -> PageRoute:
    headers = {
        "content-type": guess_type(name)[0] or "",
        "cache-control": "public, max-age=31536000, immutable",
    }

    async def show(visit: Visit) -> Answer:
        return Answer(STATIC_FILES[name], headers=headers)

    return PageRoute("GET", f"/static/{name}", (ANYONE,), show)


def _reply(answer: Answer) -> Reply:
    headers = {"content-type": "text/html; charset=utf-8"} | _HEADERS | answer.headers
    return Reply(answer.body, headers, answer.status, buffer_bytes=3 * MIB)


def _refuse_other_sites(headers: dict[str, str]) -> None:
    """Browsers say where a form came from. This also covers signing in, which has no cookie yet."""
    if site := headers.get("sec-fetch-site"):
        foreign = site not in ("same-origin", "none")
    else:
        foreign = "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host")
    if foreign:
        raise errors.Forbidden("forms from other sites are refused")


async def _read_form(request: Request) -> bytes:
    body = bytearray()
    async for piece in request.body():
        body += piece
        if len(body) > _MAX_FORM_BYTES:
            raise errors.TooLarge("the form is too large")
    return bytes(body)
