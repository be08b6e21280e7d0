"""Strict JSON decoding whose errors name the field and the cause, and quote nothing that was sent."""

import json
import re
from functools import cache
from typing import Any, TypeVar

import msgspec

from seshmagic.protocol.errors import Malformed, TooLarge
from seshmagic.protocol.ids import ID_PATTERN, TEXT_PATTERN

T = TypeVar("T")

DECODE_ERRORS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)

_END = r"(?=(?: - at `\$[\w.\[\]]*`)?\Z)"
_REWRITES = (
    (re.compile(rf"\AInvalid (?:enum )?value .*?{_END}", re.S), "Not an allowed value"),
    # A key is named only if it is too short and plain to be anything but a key.
    (re.compile(rf"unknown field `(?![a-z_]{{1,24}}`{_END}).*?`{_END}", re.S), "an unknown field"),
    (re.compile(re.escape(f"matching regex {ID_PATTERN!r}")), "that is not blank and has no NUL"),
    (re.compile(re.escape(f"matching regex {TEXT_PATTERN!r}")), "that has no NUL"),
)
_SURROGATES = re.compile(rb"(\\\\|\\ud[89ab]..\\ud[c-f]..)|\\ud[89a-f]..", re.I)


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


def split_batch(data: bytes, key: str, limit: int) -> list[msgspec.Raw]:
    """The undecoded items of `{key: [...]}`, so that a bad item can fail alone."""
    try:
        fields = decode(data, dict[str, msgspec.Raw])
    except Malformed:
        # A lone surrogate fails a whole document; a byte that is not UTF-8 fails only its own item.
        fields = decode(_SURROGATES.sub(lambda found: found[1] or b"\xff", data), dict[str, msgspec.Raw])
    try:
        items = msgspec.json.decode(fields[key], type=list[msgspec.Raw])
    except (KeyError, *DECODE_ERRORS):
        raise Malformed(f"`{key}` must be an array") from None
    if len(items) > limit:
        raise TooLarge(f"`{key}` has more than {limit} items")
    return items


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
    # A repeated key loses its colon on the way through msgspec. Counting colons is many times
    # faster than parsing again, and is exact unless one of them was written as an escape.
    if b"\\u003a" in data or b"\\u003A" in data:
        json.loads(data, object_pairs_hook=_refuse_repeats, parse_int=str)
    elif data.count(b":") != reencoded.count(b":"):
        raise Malformed("a JSON object has a duplicate key")


def _refuse_repeats(pairs: list[tuple[str, object]]) -> None:
    if len(dict(pairs)) != len(pairs):
        raise Malformed("a JSON object has a duplicate key")
