"""Strict JSON decoding whose errors name the field and the cause, and quote nothing that was sent."""

import json
import re
from functools import cache
from typing import Any, TypeVar

import msgspec

from seshmagic.protocol.errors import Malformed
from seshmagic.protocol.ids import ID_PATTERN, TEXT_PATTERN

T = TypeVar("T")

DECODE_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)

_REWRITES = (
    (
        re.compile(r"\AInvalid (?:enum )?value .*?(?=(?: - at `\$[\w.\[\]]*`)?\Z)", re.S),
        "Not an allowed value",
    ),
    (
        re.compile(
            r"unknown field `(?![a-z_]{1,24}`(?: - at `\$[\w.\[\]]*`)?\Z).*?`(?=(?: - at `\$[\w.\[\]]*`)?\Z)",
            re.S,
        ),
        "an unknown field",
    ),
    (re.compile(re.escape(f"matching regex {ID_PATTERN!r}")), "that is not blank and has no NUL"),
    (re.compile(re.escape(f"matching regex {TEXT_PATTERN!r}")), "that has no NUL"),
)


def decode(data: bytes, shape: type[T]) -> T:
    """Decode one JSON document as `shape`, or raise `Malformed`."""
    try:
        value: T = _decoder(shape).decode(data)  # type: ignore[arg-type]
        if (encoded := msgspec.json.encode(value)) != data:
            # Where typed decoding filled in or dropped fields, only an untyped one is comparable.
            comparable = (
                encoded if isinstance(value, dict | list) else msgspec.json.encode(msgspec.json.decode(data))
            )
            _refuse_duplicate_keys(data, comparable)
    except DECODE_ERRORS as error:
        raise malformed(error) from None
    return value


def convert(value: object, shape: type[T], *, strict: bool = True) -> T:
    """Check already decoded data against `shape`, or raise `Malformed`."""
    try:
        return msgspec.convert(value, shape, strict=strict)
    except DECODE_ERRORS as error:
        raise malformed(error) from None


def malformed(error: Exception) -> Malformed:
    if isinstance(error, UnicodeDecodeError):
        return Malformed("JSON is not valid UTF-8")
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
    # A repeated key loses its colon on the way through msgspec. Counting colons is many times
    # faster than parsing again, and is exact unless one of them was written as an escape.
    if b"\\u003a" in data or b"\\u003A" in data:
        json.loads(data, object_pairs_hook=_refuse_repeats, parse_int=str)
    elif data.count(b":") != reencoded.count(b":"):
        raise Malformed("a JSON object has a duplicate key")


def _refuse_repeats(pairs: list[tuple[str, object]]) -> None:
    if len(dict(pairs)) != len(pairs):
        raise Malformed("a JSON object has a duplicate key")
