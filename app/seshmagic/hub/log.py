"""Exception messages quote bound values, so only an exception's class and frames are logged."""

import traceback

import structlog

log = structlog.get_logger("seshmagic")


def log_failure(event: str, error: BaseException, **context: object) -> None:
    frames = [f"{frame.filename}:{frame.lineno}" for frame in traceback.extract_tb(error.__traceback__)]
    log.error(event, error=describe_failure(error), frames=frames, **context)


def describe_failure(error: BaseException) -> str:
    sqlstate = getattr(getattr(error, "orig", error), "sqlstate", None)
    return type(error).__name__ + (f" (SQLSTATE {sqlstate})" if sqlstate else "")
