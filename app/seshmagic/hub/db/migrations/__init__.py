"""Brings a database to this release's schema."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import asyncpg
from sqlalchemy import Connection, NullPool, exc, text

from seshmagic.hub.db.database import Tx, make_engine
from seshmagic.protocol.errors import Problem

_OLDEST_POSTGRESQL = 15
_SCRIPTS = Path(__file__).parent


async def migrate(url: str, revision: str = "head") -> None:
    async with migrating(url) as tx:
        await upgrade(tx, revision)


@asynccontextmanager
async def migrating(url: str) -> AsyncIterator[Tx]:
    """A transaction in which the schema may be changed."""
    async with _transaction(url) as tx:
        if int(await tx.scalar(text("SHOW server_version_num"))) // 10_000 < _OLDEST_POSTGRESQL:
            raise Problem(f"The hub needs PostgreSQL {_OLDEST_POSTGRESQL} or later.")
        if await tx.scalar(text("SHOW server_encoding")) != "UTF8":
            raise Problem("The database must use the UTF8 encoding: create it with ENCODING 'UTF8'.")
        # Nodes that start together take turns; the later ones find nothing to do.
        await tx.execute(text("SELECT pg_advisory_xact_lock(hashtext('seshmagic'), hashtext('migrate'))"))
        await tx.execute(text("SET LOCAL lock_timeout = '30s'"))
        yield tx


async def upgrade(tx: Tx, revision: str = "head") -> None:
    known = sorted(path.name.partition("_")[0] for path in (_SCRIPTS / "versions").glob("*.sql"))
    is_new = await tx.scalar(text("SELECT to_regclass('alembic_version') IS NULL"))
    current = None if is_new else await tx.scalar(text("SELECT version_num FROM alembic_version"))
    for holder, schema in ("database", current), ("backup", revision):
        if schema not in (*known, "head", None):
            raise Problem(
                f"The {holder} has schema {schema}, which is newer than this release: upgrade seshmagic."
            )
    if current != known[-1]:
        await tx.run_sync(_run_alembic, revision)


async def holds_data(url: str) -> bool:
    """Whether anything was written that only the present master key can read."""
    async with _transaction(url) as tx:
        migrated = await tx.scalar(text("SELECT to_regclass('tenants') IS NOT NULL"))
        return bool(migrated and await tx.scalar(text("SELECT EXISTS (SELECT FROM tenants)")))


def _run_alembic(connection: Connection, revision: str) -> None:
    # Most starts have nothing to migrate, and Alembic is slow to import.
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(_SCRIPTS).replace("%", "%%"))
    command.upgrade(config, revision)


@asynccontextmanager
async def _transaction(url: str) -> AsyncIterator[Tx]:
    engine = make_engine(url, poolclass=NullPool)
    try:
        tx = await engine.connect()
    except (OSError, ValueError, asyncpg.PostgresError, asyncpg.InterfaceError, exc.DBAPIError) as error:
        cause = str(getattr(error, "orig", error)).partition("\n")[0] or type(error).__name__
        raise Problem(f"Cannot reach the database ({cause}). Check SESHMAGIC_DATABASE_URL.") from None
    try:
        yield tx
        await tx.commit()
    except exc.DBAPIError as error:
        cause = str(error.orig).partition("\n")[0]
        raise Problem(f"Cannot prepare the database ({cause}).") from None
    finally:
        await tx.close()
