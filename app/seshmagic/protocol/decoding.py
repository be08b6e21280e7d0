"""Strict JSON decoding whose errors name the field and the cause, and quote nothing that was sent."""

import re
from contextlib import suppress
from functools import cache
from typing import Any, TypeVar

import msgspec

from seshmagic.protocol.errors import Malformed, TooLarge
from seshmagic.protocol.ids import EMAIL_PATTERN, ID_PATTERN, RULE_NAME_PATTERN, TEXT_PATTERN
from seshmagic.protocol.limits import MAX_JSON_DEPTH, MAX_JSON_VALUES, MIB

T = TypeVar("T")

DECODE_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)

_END = r"(?=(?: - at `\$[\w.\[\]]*`)?\Z)"
_REWRITES = (
    (re.compile(rf"\AInvalid (?:enum )?value .*?{_END}", re.S), "Not an allowed value"),
    # A key is named only if it is too short and plain to be anything but a key.
    (re.compile(rf"unknown field `(?![a-z_]{{1,24}}`{_END}).*?`{_END}", re.S), "an unknown field"),
    (re.compile(re.escape(f"matching regex {ID_PATTERN!r}")), "that is not blank and has no NUL"),
    (re.compile(re.escape(f"matching regex {TEXT_PATTERN!r}")), "that has no NUL"),
    (re.compile(re.escape(f"matching regex {EMAIL_PATTERN!r}")), "that is an email address"),
    (
        re.compile(re.escape(f"matching regex {RULE_NAME_PATTERN!r}")),
        "of up to 64 lower-case ASCII letters, digits, _ and -, with a letter first",
    ),
)
_SURROGATES = re.compile(rb"(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f]..", re.I)
_STRING = rb'"(?:[^"\\]++|\\.)*+"'
_NEXT_BRACKET = re.compile(rb'(?:[^"\[\]{}]++|%b)*+(?:([\[{])|[\]}])' % _STRING)
_TOO_MANY_VALUES = re.compile(rb'(?:(?:[^",\[{]++|%b)*+[,\[{]){%d}+' % (_STRING, MAX_JSON_VALUES + 1))


def decode(data: bytes, shape: type[T]) -> T:
    """Decode one JSON document as `shape`, or raise `Malformed`."""
    try:
        value: T = _decoder(shape).decode(data)  # type: ignore[arg-type]
        if (encoded := msgspec.json.encode(value)) != data:
            if isinstance(value, msgspec.Struct):
                # A struct fills in and drops fields, so only an untyped decoding is comparable.
                encoded = msgspec.json.encode(msgspec.json.decode(data))
            _refuse_duplicate_keys(data, encoded)
    except DECODE_ERRORS as error:
        raise malformed(error) from None
    return value


def split_object(data: bytes | msgspec.Raw) -> dict[str, msgspec.Raw]:
    """The undecoded values of a JSON object. They are views of `data`, which can be very large."""
    try:
        fields: dict[str, msgspec.Raw] = _decoder(dict[str, msgspec.Raw]).decode(data)
        keys_bytes = len(msgspec.json.encode(dict.fromkeys(fields, 0))) - len(fields)
        # A repeated key would make it longer than its parts.
        if keys_bytes + sum(map(len, fields.values())) != len(data) and not _has_only_own_colons(
            data, fields
        ):
            _refuse_duplicate_keys(bytes(data), msgspec.json.encode(fields))
    except DECODE_ERRORS as error:
        raise malformed(error) from None
    return fields


def _has_only_own_colons(data: bytes | msgspec.Raw, fields: dict[str, msgspec.Raw]) -> bool:
    """Shows, without a copy of `data`, that what it has beyond its parts is white space."""

    def colons(part: bytes | msgspec.Raw) -> int:
        view = memoryview(part)
        return sum(bytes(view[at : at + MIB]).count(b":") for at in range(0, len(view), MIB))

    return colons(data) == len(fields) + sum(map(colons, fields.values()))


def split_batch(data: bytes, key: str, limit: int) -> list[msgspec.Raw]:
    """The undecoded items of `{key: [...]}`, so that a bad item can fail alone."""
    items = _items_of_lone_array(data, key) or _items_of(data, key)
    if len(items) > limit:
        raise TooLarge(f"`{key}` has more than {limit} items")
    return items


def _items_of_lone_array(data: bytes, key: str) -> list[msgspec.Raw] | None:
    """One pass serves the usual batch, which has no other key and no damage."""
    opening = b'{"%b":' % key.encode()
    if data.startswith(opening) and data.endswith(b"}") and len(data) <= MAX_JSON_VALUES:
        with suppress(*DECODE_ERRORS):
            return msgspec.json.decode(memoryview(data)[len(opening) : -1], type=list[msgspec.Raw])
    return None


def _items_of(data: bytes, key: str) -> list[msgspec.Raw]:
    try:
        fields = split_object(data)
    except Malformed:
        fields = split_object(_with_faults_confined(data))
    try:
        return msgspec.json.decode(fields[key], type=list[msgspec.Raw])
    except (KeyError, *DECODE_ERRORS):
        raise Malformed(f"`{key}` must be an array") from None


def refuse_too_many_values(data: bytes) -> None:
    """Decoded, a value of two bytes can take a hundred. Each follows a comma or an opening bracket."""
    could_be = len(data) > MAX_JSON_VALUES and sum(map(data.count, b",[{")) > MAX_JSON_VALUES
    if could_be and _TOO_MANY_VALUES.match(data):
        raise TooLarge(f"the JSON has more than {MAX_JSON_VALUES:,} values outside its strings")


def convert(value: object, shape: type[T], *, strict: bool = True) -> T:
    """Check already decoded data against `shape`, or raise `Malformed`."""
    try:
        return msgspec.convert(value, shape, strict=strict)
    except DECODE_ERRORS as error:
        raise malformed(error) from None


def malformed(error: Exception) -> Malformed:
    if isinstance(error, UnicodeDecodeError) or str(error).startswith("Invalid UTF-8"):
        return Malformed("JSON is not valid UTF-8, or has a lone surrogate")
    if isinstance(error, RecursionError):
        return Malformed("JSON is nested too deeply")
    message = str(error)
    for pattern, replacement in _REWRITES:
        message = pattern.sub(replacement, message)
    return Malformed(message)


@cache
def _decoder(shape: type) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(shape)


def _refuse_duplicate_keys(data: bytes, reencoded: bytes) -> None:
    # A repeated key loses its colon on the way through msgspec. Counting is many times faster than parsing.
    if _count_colons(data) != _count_colons(reencoded):
        raise Malformed("a JSON object has a duplicate key")


def _count_colons(data: bytes) -> int:
    if b"\\u003" not in data:
        return data.count(b":")
    return sum(map(data.replace(b"\\\\", b"").count, (b":", b"\\u003a", b"\\u003A")))


def _with_faults_confined(batch: bytes) -> bytes:
    """Swaps two faults that fail a whole document for ones that fail only their own item.

    A lone surrogate becomes a byte that is not UTF-8, and nesting is cut off a little past its limit.
    """
    batch = _SURROGATES.sub(lambda found: found[1] or b"\xff", batch)
    kept, deepest = [], MAX_JSON_DEPTH + 8
    depth = position = start = 0
    while bracket := _NEXT_BRACKET.match(batch, position):
        position = bracket.end()
        depth += 1 if bracket[1] else -1
        if bracket[1] and depth == deepest + 1:
            kept.append(batch[start : position - 1] + b"0")
        elif not bracket[1] and depth == deepest:
            start = position
    return b"".join([*kept, batch[start:]]) if depth == 0 else batch
