"""The HTTP status of each refusal, for the hub, its pages and its client."""

from seshmagic.protocol import errors

REFUSAL_OF_STATUS: dict[int, type[errors.Refusal]] = {
    400: errors.Malformed,
    401: errors.Unauthenticated,
    403: errors.Forbidden,
    404: errors.NotFound,
    409: errors.Conflict,
    410: errors.Tombstoned,
    413: errors.TooLarge,
    415: errors.UnsupportedEncoding,
    429: errors.Throttled,
    503: errors.Unavailable,
}
_STATUS: dict[type, int] = {errors.Refusal: 400} | {
    kind: status for status, kind in REFUSAL_OF_STATUS.items()
}


def status_of(refusal: errors.Refusal) -> int:
    return next(_STATUS[kind] for kind in type(refusal).__mro__ if kind in _STATUS)
