"""Why a request is refused. Messages name a field and a cause, and never quote content."""

from typing import ClassVar


class Refusal(Exception):
    """The request was understood, and the answer is no."""

    code: ClassVar[str]


class Malformed(Refusal):
    code = "invalid"


class Unauthenticated(Refusal):
    """No usable token, or one without the scope that the route needs."""

    code = "unauthorized"


class Forbidden(Refusal):
    """The scope is right, but the token is bound to another source, producer or harness."""

    code = "forbidden"


class NotFound(Refusal):
    code = "not_found"


class Conflict(Refusal):
    code = "conflict"


class Ambiguous(Conflict):
    """An id names several things."""

    code = "ambiguous"

    def __init__(self, message: str, candidates: list[dict[str, str | None]]) -> None:
        super().__init__(message)
        self.candidates = candidates


class Corrupt(Conflict):
    """Stored bytes no longer match their hash."""

    code = "corrupt"


class Tombstoned(Refusal):
    code = "tombstoned"


class TooLarge(Refusal):
    code = "too_large"


class UnsupportedEncoding(Refusal):
    code = "unsupported_encoding"


class Unavailable(Refusal):
    """The same request may succeed later."""

    code = "unavailable"


class Throttled(Unavailable):
    """The tenant has reached its share of the hub."""

    code = "throttled"


class Problem(Exception):
    """Something that a person must put right; the CLI prints the message as one line and exits 1."""


def safe_message(error: Exception) -> str:
    """An unforeseen error's own message may quote a token or a transcript."""
    is_foreseen = isinstance(error, Problem | Refusal | OSError)
    return str(error) if is_foreseen else f"internal error ({type(error).__name__})"
