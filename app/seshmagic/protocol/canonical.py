"""RFC 8785 canonical JSON, with every integer rounded to a double as stock clients do.

msgspec already writes strings as the RFC demands, so only key order and numbers are put right here.
"""

import math
from decimal import Decimal

import msgspec

from seshmagic.protocol.errors import Malformed
from seshmagic.protocol.limits import MAX_JSON_DEPTH

_EXACT_INTEGERS = 2**53


def canonical_json(value: object, depth: int = 0) -> bytes:
    """`depth` is how many arrays or objects are around `value`."""
    return msgspec.json.encode(_normalise(value, MAX_JSON_DEPTH - depth))


def _normalise(value: object, depth_left: int) -> object:
    if type(value) is dict or type(value) is list:
        if not depth_left:
            raise Malformed(f"JSON is nested deeper than {MAX_JSON_DEPTH} levels")
        if type(value) is list:
            return [_normalise(item, depth_left - 1) for item in value]
        keys = sorted(value) if "".join(value).isascii() else sorted(value, key=_utf16)
        return {key: _normalise(value[key], depth_left - 1) for key in keys}
    if type(value) is float or (type(value) is int and abs(value) > _EXACT_INTEGERS):
        return msgspec.Raw(_ecmascript_number(value))
    return value


def _utf16(key: str) -> bytes:
    return key.encode("utf-16-be")


def _ecmascript_number(number: float) -> str:
    double = float(Decimal(number)) if type(number) is int else number
    if not math.isfinite(double):
        raise Malformed("a JSON number does not fit a double")
    if double == 0:
        return "0"
    shortest = Decimal(repr(double)).normalize()
    return format(shortest, "f" if 1e-6 <= abs(double) < 1e21 else "e")
