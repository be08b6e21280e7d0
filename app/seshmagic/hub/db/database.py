from collections.abc import AsyncIterator, Iterable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from typing import Any

import asyncpg
from sqlalchemy import ARRAY, ColumnElement, MetaData, any_, exc, literal
from sqlalchemy.ext.asyncio import AsyncConnection, AsyncEngine, create_async_engine

Tx = AsyncConnection

metadata = MetaData()
"""Describes tables to the query builder. The migrations own the schema."""

CONNECT_TIMEOUT_SECONDS = 10
# Connection trouble, a rolled-back transaction, exhausted resources, a server shutting down, failed I/O.
_TRANSIENT_SQLSTATE_CLASSES = ("08", "40", "53", "57", "58")


def make_engine(url: str, **options: Any) -> AsyncEngine:
    # asyncpg reads the URL itself, so libpq options such as `sslmode` work.
    connect = partial(asyncpg.connect, url, timeout=CONNECT_TIMEOUT_SECONDS)
    return create_async_engine(
        "postgresql+asyncpg://", async_creator=connect, hide_parameters=True, **options
    )


class Database:
    def __init__(self, engine: AsyncEngine, direct: "asyncpg.Pool[asyncpg.Record]") -> None:
        self._engine = engine
        self._autocommit = engine.execution_options(isolation_level="AUTOCOMMIT")
        self._repeatable = engine.execution_options(isolation_level="REPEATABLE READ")
        self.direct = direct
        """For the few one-statement requests whose time SQLAlchemy would double."""

    def transaction(self) -> AbstractAsyncContextManager[Tx]:
        return self._engine.begin()

    def read(self) -> AbstractAsyncContextManager[Tx]:
        """Each statement sees the latest commit."""
        return self._autocommit.connect()

    def snapshot(self) -> AbstractAsyncContextManager[Tx]:
        """All statements see one moment."""
        return self._repeatable.begin()


@asynccontextmanager
async def open_database(url: str) -> AsyncIterator[Database]:
    engine = make_engine(url, pool_size=12, max_overflow=4, pool_timeout=20, pool_use_lifo=True)
    direct = await asyncpg.create_pool(
        url, min_size=0, max_size=6, reset=_keep_session, timeout=CONNECT_TIMEOUT_SECONDS
    )
    try:
        yield Database(engine, direct)
    finally:
        direct.terminate()
        await engine.dispose()


async def _keep_session(_: object) -> None:
    """No statement changes its session, so the pool's reset would be a wasted round trip."""


async def driver_of(tx: Tx) -> "asyncpg.Connection[asyncpg.Record]":
    """For `COPY`. It is inside the transaction once `tx` has run a statement."""
    return (await tx.get_raw_connection()).driver_connection  # type: ignore[return-value]


def is_transient(error: BaseException) -> bool:
    """Whether the database, and not the request, is at fault."""
    if isinstance(error, OSError | exc.TimeoutError | exc.InterfaceError | asyncpg.InterfaceError):
        return not isinstance(error, ValueError)
    sqlstate = getattr(getattr(error, "orig", error), "sqlstate", None) or ""
    return sqlstate.startswith(_TRANSIENT_SQLSTATE_CLASSES) or getattr(error, "connection_invalidated", False)


def is_any(column: ColumnElement[Any], values: Iterable[object]) -> ColumnElement[bool]:
    """`IN` as one array parameter: a statement takes at most 32,767, and this one is planned once."""
    return column == any_(literal(list(values), ARRAY(column.type)))
