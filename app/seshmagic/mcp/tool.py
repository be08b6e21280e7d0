"""Declares tools as typed functions: the docstring and the arguments' struct are what a model is shown."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from functools import cached_property
from typing import Annotated, Any, NamedTuple, Protocol, TypeVar, get_type_hints

import msgspec
from msgspec import Meta

from seshmagic.filters import Window
from seshmagic.harnesses.formats import HARNESSES
from seshmagic.protocol.limits import MAX_PAGE_ITEMS
from seshmagic.protocol.queries import Query, parse

Json = dict[str, Any]

Name = Annotated[str, Meta(min_length=1)]
Limit = Annotated[int, Meta(ge=1, le=MAX_PAGE_ITEMS)]
Cursor = Annotated[str, Meta(description="`next_cursor` of the page before.")]
Offset = Annotated[
    int, Meta(ge=0, description="Where to go on after a cut reply. Pin its revision or version too.")
]
Harness = Annotated[str, Meta(min_length=1, description=f"Such as {', '.join(HARNESSES)}.")]
SourceId = Annotated[str, Meta(min_length=1, description="The installation, if several have this id.")]

DEFAULT_ITEMS = 20
_UNSHOWN = ("pattern", "maxLength", "format")


class HubRoutes(Protocol):
    """All that a tool needs: the hub's routes, as one token may call them. A refusal is raised."""

    async def __call__(self, path: str, query: Mapping[str, object], method: str = "GET") -> Json: ...


class Arguments(Query, kw_only=True):
    def given(self, *without: str) -> Json:
        return {name: value for name, value in msgspec.structs.asdict(self).items() if name not in without}


class Answer(NamedTuple):
    """`notes` tell the model what `value` leaves out, and how to get it."""

    value: Json
    notes: tuple[str, ...] = ()

    def noting(self, *notes: str) -> "Answer":
        return Answer(self.value, self.notes + notes)


Function = TypeVar("Function", bound=Callable[..., Awaitable[Answer]])


class Tool:
    def __init__(self, function: Callable[..., Awaitable[Answer]]) -> None:
        self.name = function.__name__
        self.description = " ".join((inspect.getdoc(function) or "").split())
        self.answer = function
        self._shape = get_type_hints(function)["arguments"]

    def parse(self, arguments: Json) -> Any:
        if issubclass(self._shape, Window) and arguments.get("limit") is None:
            arguments = arguments | {"limit": DEFAULT_ITEMS}
        return parse(arguments.items(), self._shape)

    @cached_property
    def schema(self) -> Json:
        """Flat and without nullable unions: every client can read that, and it costs the fewest tokens."""
        described = msgspec.json.schema_components([self._shape])[1][self._shape.__name__]
        properties = {name: _plain(each) for name, each in described["properties"].items()}
        if issubclass(self._shape, Window):
            properties["limit"]["default"] = DEFAULT_ITEMS
        return {
            "type": "object",
            "properties": properties,
            "required": described["required"],
            "additionalProperties": False,
        }


class Tools(list[Tool]):
    def add(self, function: Function) -> Function:
        self.append(Tool(function))
        return function


def _plain(schema: Json) -> Json:
    """Without the constraints on text, which tell a model nothing."""
    schema = schema["anyOf"][0] if "anyOf" in schema else schema
    kept = {name: _plain(value) if name == "items" else value for name, value in schema.items()}
    return {name: value for name, value in kept.items() if name not in _UNSHOWN and value not in ((), [])}
