"""One request for a page, and the answers that it can get."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date, timedelta
from typing import Any, NamedTuple, TypeVar
from urllib.parse import parse_qsl, urlencode

import litestar
from litestar.datastructures import MultiDict
from litestar.types import Scope
from msgspec.structs import asdict

from seshmagic.filters import Window
from seshmagic.periods import zone_of
from seshmagic.protocol.errors import Malformed, Refusal
from seshmagic.protocol.queries import parse
from seshmagic.serving.requests import Request
from seshmagic.web.prose import spelled_directions
from seshmagic.web.reads import Address, Reads
from seshmagic.web.templating import STATIC_VERSION, TEMPLATES

T = TypeVar("T")

_PARAMETERS = {
    "source": "source_instance_id",
    "workflow": "workflow_id",
    "tag": "tags",
    "host": "origin_host",
    "session": "session_id",
    "run": "execution_id",
    "by": "group_by",
    "prefix": "execution_prefix",
}
"""An address names filters as commands do."""


@dataclass
class Answer:
    body: bytes | AsyncIterable[bytes] = b""
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)


class Section(NamedTuple):
    """An entry of the navigation bar."""

    name: str
    path: str
    scope: str


class Visit(ABC):
    """Templates know it as `visit`. Ids travel in the query, since they may hold `/` or be `..`."""

    sections: tuple[Section, ...] = ()
    is_hub = False
    reads: Reads

    def __init__(self, scope: Scope, path: str, root: str = "") -> None:
        self.scope, self.path, self.root = scope, path, root
        self.headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
        self.query: MultiDict[str] = MultiDict()
        self.form: MultiDict[str] = MultiDict()
        self.refusal: Refusal | None = None
        """What was wrong with the form that this page shows again."""
        self.cookie_values: dict[str, str] = litestar.Request(scope).cookies

    @abstractmethod
    async def admit(self, request: Request, scope: str) -> None:
        """Raises `Unauthenticated` or `Forbidden` unless the visitor has the scope."""

    @abstractmethod
    def may(self, scope: str) -> bool: ...

    @property
    @abstractmethod
    def place(self) -> str | None:
        """The tenant or source whose data is shown."""

    @property
    def timezone(self) -> str:
        """Where days begin: the address's zone, or else the one that the script noted of the browser."""
        for name in (self.query.get("timezone"), self.cookie_values.get("seshmagic_zone")):
            with suppress(Malformed):
                if name and zone_of(name):
                    return name
        return "UTC"

    @property
    def entered(self) -> MultiDict[str]:
        """What the page's controls hold."""
        return self.form if self.refusal and self.form else self.query

    def typed(self, fields: MultiDict[str], shape: type[T]) -> T:
        pairs = list(fields.multi_items())
        if issubclass(shape, Window):
            pairs = [
                *map(_as_parameter, pairs),
                *([] if "timezone" in fields else [("timezone", self.timezone)]),
            ]
        return parse(pairs, shape)

    def url(self, path: str, /, **parameters: object) -> str:
        return self.root + _target(path, parameters)

    def amended(self, path: str | None = None, /, **changes: object) -> str:
        """This page's address, with other parameters. It starts again from the first page."""
        return self.url(path or self.path, **self.query.dict() | {"cursor": None} | changes)

    @property
    def target(self) -> str:
        """This page's address without the root."""
        return _target(self.path, self.query.dict())

    def session_url(self, address: Address) -> str:
        return self.url("/session", **asdict(address))

    def static(self, name: str) -> str:
        return self.url(f"/static/{name}", v=STATIC_VERSION)

    def render(self, template: str, /, status: int = 200, **values: Any) -> Answer:
        page = TEMPLATES.get_template(template).render(values, visit=self)
        return Answer(spelled_directions(page).encode(errors="replace"), status)

    def redirect(self, url: str) -> Answer:
        return Answer(status=303, headers={"location": url})

    def refuse(self, refusal: Refusal, status: int) -> Answer:
        return self.render("refusal.html", status, refusal=refusal, code=status)


def parse_fields(encoded: bytes) -> MultiDict[str]:
    """A query or a form. A field that was left empty is absent."""
    try:
        return MultiDict(parse_qsl(encoded.decode(), errors="strict"))
    except UnicodeDecodeError:
        raise Malformed("the request is not valid UTF-8") from None


def _as_parameter(pair: tuple[str, str]) -> tuple[str, str]:
    """A form's field as a route has it. The day that is picked as the last is a part of the window."""
    name, value = pair
    if name == "until":
        with suppress(ValueError, OverflowError):
            return name, str(date.fromisoformat(value) + timedelta(days=1))
    return _PARAMETERS.get(name, name), value


def _target(path: str, parameters: Mapping[str, object]) -> str:
    given = {name: value for name, value in parameters.items() if value is not None}
    query = urlencode(given, doseq=True, safe=":")
    return f"{path}?{query}" if query else path
