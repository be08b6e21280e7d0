"""Finds the text and usage that decoding a record into its declared shape would drop.

Walking every record in Python would triple the time of indexing. So each walk also notes the fields
that it met, and from those a strict decoder is built, which accepts a record only if a walk would find
nothing in it. What has been noted changes the speed, never the result.
"""

from collections.abc import Iterator
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, NamedTuple, Union, get_args, get_origin

import msgspec
from msgspec import Meta, Raw

from seshmagic.harnesses.base.content import (
    Meaning,
    bookkeeping_types,
    is_content,
    meaning_of,
    stem_of,
    type_name,
)
from seshmagic.harnesses.base.parsing import ABSENT, NativeRecord, fields_of, flatten, is_whole, parse_any

_UNDECLARED: Any = object()
_NOTHING: Any = Annotated[str, Meta(pattern="(?!)")]
"""No value has this type. `None` would not do, since it hands a reader a null that its shape forbids."""
_MAX_DEPTH = 16
_MAX_MEMBERS = 200
_MAX_NAME_CHARACTERS = 80
_MAX_FIELDS = 3000
_BYTES_BETWEEN_BUILDS = 100_000


class Unread(NamedTuple):
    """`name` is the type of the object that has the field, a dot, and the field."""

    name: str
    text: str


class _Field:
    """One place in a record: what the shape declares there, and what has been met beneath it."""

    def __init__(self, name: str, declared: Any, parent: "_Field | None") -> None:
        self.name, self.declared = name, declared
        self.meaning: Meaning = meaning_of(name[:_MAX_NAME_CHARACTERS])
        if parent and parent.meaning == "arguments" and parent.declared is _UNDECLARED:
            self.meaning = "arguments"  # Whatever a tool was given is text, even a path.
        self.respells: str | None = None
        """The declared field whose name this undeclared one has, but for its spelling."""
        self.depth: int = parent.depth + 1 if parent else 0
        self.in_usage: bool = bool(parent and (parent.in_usage or parent.is_usage))
        self.options = get_args(declared) if get_origin(declared) in (Union, UnionType) else (declared,)
        self.record = next((each for each in self.options if _is_record(each)), None)
        self.is_usage: bool = self.meaning == "usage" or bool(
            self.record and _has_mostly_counters(self.record)
        )
        self.containers = {get_origin(each): get_args(each)[-1] for each in self.options if get_args(each)}
        self.is_opaque = declared in (Raw, Any) or not all(map(_is_checkable, self.options))
        self.members: dict[str, _Field] = {}
        self.items: dict[type, _Field] = {}

    def accepts(self, scalar: Any) -> bool:
        if type(scalar) in self.options:
            return True
        return float in self.options if type(scalar) is int else is_whole(scalar) and int in self.options

    def strict_type(self) -> Any:
        if self.is_opaque:
            return self.declared
        if self.respells:
            return None
        if self.declared is _UNDECLARED:
            options = bookkeeping_types(self.meaning, in_usage=self.in_usage)
        else:
            options = [each for each in self.options if not get_args(each) and not _is_record(each)]
        for container, item in list(self.items.items()):
            if self.declared is _UNDECLARED or container in self.containers:
                inner = item.strict_type()
                options.append(list[inner] if container is list else dict[str, inner])  # type: ignore[valid-type]
        if list not in self.items and (self.declared is _UNDECLARED or list in self.containers):
            options.append(list[_NOTHING])
        if self.record or self.declared is _UNDECLARED:
            options.append(self._strict_record(self.record or NativeRecord))
        return Union[tuple(options or [_NOTHING])]  # noqa: UP007

    def _strict_record(self, record: type[NativeRecord]) -> type:
        members, declared = dict(self.members), fields_of(record)
        if not members and record is NativeRecord:
            return _Empty
        fields: list[tuple[str, Any, Any]] = []
        for name, field in declared.items():
            # A field that was never met accepts at most null, so that the first record with it is walked.
            unmet = None if NoneType in get_args(field.type) else _NOTHING
            strict = members[name].strict_type() if name in members else unmet
            default = msgspec.field(default=field.default, default_factory=field.default_factory, name=name)  # type: ignore[call-overload]
            fields.append((field.name, strict, default))
        for number, name in enumerate(members.keys() - declared.keys()):
            fields.append((f"_{number}", members[name].strict_type(), msgspec.field(default=None, name=name)))
        return msgspec.defstruct(record.__name__, fields, bases=(record,), forbid_unknown_fields=True)


class _Empty(NativeRecord, forbid_unknown_fields=True):
    pass


def _is_record(option: Any) -> bool:
    return isinstance(option, type) and issubclass(option, NativeRecord)


def _is_checkable(option: Any) -> bool:
    scalars = (_UNDECLARED, NoneType, str, int, float, bool)
    return option in scalars or _is_record(option) or get_origin(option) in (list, dict)


class Checker:
    """Checks the records of one shape. Fields named in `ignored` are passed over, at any depth."""

    def __init__(self, shape: Any, ignored: frozenset[str]) -> None:
        self._root, self._ignored = _Field("", shape, None), ignored
        self._fields = 0
        self._build()

    def _build(self) -> None:
        self._fields_built, self._bytes_walked = self._fields, 0
        self.decode = msgspec.json.Decoder(self._root.strict_type()).decode
        """Raises unless the record has nothing unread. It may raise even then."""

    def unread(self, data: bytes | Raw, *, lacks_text: bool = False) -> list[Unread]:
        """With `lacks_text`, even one word counts, if it is in an object that has none of its text fields."""
        found = list(self._walk(self._root, parse_any(data), "record", lacks_text))
        self._bytes_walked += len(data)
        if self._fields > self._fields_built and self._bytes_walked > _BYTES_BETWEEN_BUILDS:
            self._build()
        return found

    def carries_content(self, value: Any) -> bool:
        """Whether a JSON value of no known shape holds any text or usage."""
        return self._carries(_Field("", _UNDECLARED, None), value, keep=False)

    def _walk(self, field: _Field, value: Any, owner: str, lacks_text: bool) -> Iterator[Unread]:
        kind = type(value)
        if field.is_opaque or value is None or field.accepts(value):
            return
        if kind is dict and field.record:
            owner = type_name(value["type"]) if type(value.get("type")) is str else field.name or owner
            texts = _text_fields(field.record)
            is_bare = lacks_text and texts and texts.isdisjoint(value)
            for name, item in value.items():
                member = self._member(field, name)
                is_renamed = member.respells and member.respells not in value and item is not None
                may_be_text = is_bare and member.declared is _UNDECLARED and member.meaning != "label"
                if is_renamed or (may_be_text and _could_be_text(item)):
                    yield Unread(f"{owner}.{type_name(name)}", flatten(item))
                else:
                    yield from self._walk(member, item, owner, lacks_text)
        elif kind in field.containers:
            for item in value.values() if kind is dict else value:
                yield from self._walk(self._item(field, kind), item, owner, lacks_text)
        elif self._carries(field, value, keep=field.declared is _UNDECLARED):
            yield Unread(f"{owner}.{type_name(field.name)}", flatten(value))

    def _carries(self, field: _Field, value: Any, *, keep: bool) -> bool:
        if field.is_opaque:
            return False
        if field.depth > _MAX_DEPTH and isinstance(value, dict | list):
            return bool(value)
        if isinstance(value, dict):
            members = ((self._member(field, name, keep=keep), item) for name, item in value.items())
        elif isinstance(value, list):
            each = self._item(field, list) if keep else _Field(field.name, _UNDECLARED, field)
            members = ((each, item) for item in value)
        else:
            return is_content(value, field.meaning, in_usage=field.in_usage)
        return any(self._carries(member, item, keep=keep) for member, item in members)

    def _member(self, parent: _Field, name: str, *, keep: bool = True) -> _Field:
        if keep and (known := parent.members.get(name)):
            return known
        declared = fields_of(parent.record).get(name) if keep and parent.record else None
        member = _Field(
            name, declared.type if declared else Raw if name in self._ignored else _UNDECLARED, parent
        )
        if keep and parent.record and member.declared is _UNDECLARED:
            member.respells = _stems(parent.record).get(stem_of(name[:_MAX_NAME_CHARACTERS]))
        # Keys may be data, such as paths. The decoder cannot name one that needs an escape.
        has_room = self._fields < _MAX_FIELDS and len(parent.members) < _MAX_MEMBERS
        is_name = len(name) < _MAX_NAME_CHARACTERS and name.replace("-", "_").lstrip("$").isidentifier()
        if keep and member.depth <= _MAX_DEPTH and (declared or (has_room and is_name)):
            parent.members[name] = member
            self._fields += 1
        return member

    def _item(self, parent: _Field, container: type) -> _Field:
        if container not in parent.items:
            parent.items[container] = _Field(
                parent.name, parent.containers.get(container, _UNDECLARED), parent
            )
            self._fields += 1
        return parent.items[container]


@cache
def _text_fields(record: type[NativeRecord]) -> frozenset[str]:
    return frozenset(name for name in fields_of(record) if meaning_of(name) in ("text", "arguments"))


@cache
def _stems(record: type[NativeRecord]) -> dict[str, str]:
    return {stem_of(name): name for name in fields_of(record)}


@cache
def _has_mostly_counters(record: type[NativeRecord]) -> bool:
    return sum(meaning_of(name) == "usage" for name in fields_of(record)) * 2 > len(fields_of(record))


def _could_be_text(value: Any) -> bool:
    """A long run without a space is an image or a signature."""
    return isinstance(value, str | dict) and 0 < len(value) < 1000


@cache
def checker(shape: Any, ignored: frozenset[str]) -> Checker:
    return Checker(shape, ignored)


def as_json(part: Any) -> Any:
    """A decoded record, or a piece of one, as plain values again. Only its declared fields are given."""
    if isinstance(part, Raw):
        return None if part is ABSENT else parse_any(part)
    if isinstance(part, list):
        return [as_json(item) for item in part]
    if isinstance(part, msgspec.Struct):
        names = zip(part.__struct_fields__, part.__struct_encode_fields__, strict=True)
        members = {key: as_json(getattr(part, name)) for name, key in names if not name.startswith("_")}
        return {key: value for key, value in members.items() if value is not None}
    return part
