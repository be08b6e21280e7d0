"""Refusals as `{"detail": ...}` replies."""

import logging
import sqlite3
import traceback
from typing import Any

from litestar import Request, Response
from litestar.exceptions import HTTPException, ValidationException
from litestar.types import ExceptionHandlersMap

from seshmagic.protocol.errors import (
    Ambiguous,
    Conflict,
    Corrupt,
    Forbidden,
    Malformed,
    NotFound,
    Problem,
    Refusal,
    TooLarge,
    Unavailable,
)
from seshmagic.source.reads.cursors import CursorExpired, CursorRefusal

REPLY_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}

_STATUS: dict[type, int] = {
    CursorRefusal: 400,
    Forbidden: 403,
    NotFound: 404,
    Conflict: 409,
    CursorExpired: 410,
    TooLarge: 413,
    Malformed: 422,
    Corrupt: 503,
    Unavailable: 503,
}


def _reply(status: int, detail: object, **more: object) -> Response[dict[str, object]]:
    return Response({"detail": detail, **more}, status_code=status, headers=REPLY_HEADERS)


def _refused(_: Request[Any, Any, Any], error: Refusal) -> Response[dict[str, object]]:
    status = next(_STATUS[kind] for kind in type(error).__mro__ if kind in _STATUS)
    if isinstance(error, CursorRefusal):
        detail = {
            "code": error.code,
            "message": str(error),
            "mismatched": error.mismatched,
            "restart": error.restart,
            "restart_snapshot_id": error.restart_snapshot_id,
        }
        return _reply(status, detail)
    if isinstance(error, Ambiguous):
        return _reply(status, str(error), candidates=error.candidates)
    return _reply(status, str(error))


def _unrouted(_: Request[Any, Any, Any], error: HTTPException) -> Response[dict[str, object]]:
    if not isinstance(error, ValidationException):
        return _reply(error.status_code, error.detail)
    faults = error.extra if isinstance(error.extra, list) else []
    return _reply(
        422, "; ".join(f"`{fault.get('key')}`: {fault['message']}" for fault in faults) or error.detail
    )


def _storage_failed(_: Request[Any, Any, Any], error: Exception) -> Response[dict[str, object]]:
    return _reply(503, f"the source cannot do that now: {error}")


def _unforeseen(_: Request[Any, Any, Any], error: Exception) -> Response[dict[str, object]]:
    # The frames but not the message, which may quote a transcript.
    frames = "".join(traceback.format_tb(error.__traceback__))
    logging.getLogger(__name__).error("a request failed with %s\n%s", type(error).__name__, frames)
    return _reply(500, "internal error")


HANDLERS: ExceptionHandlersMap = {
    Exception: _unforeseen,
    Refusal: _refused,
    HTTPException: _unrouted,
    Problem: _storage_failed,
    OSError: _storage_failed,
    sqlite3.OperationalError: _storage_failed,
}
