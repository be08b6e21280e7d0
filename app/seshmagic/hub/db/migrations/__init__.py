"""Brings a database to this release's schema."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import asyncpg
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, NullPool, exc, text

from seshmagic.hub.db.database import Tx, make_engine
from seshmagic.protocol.errors import Problem

_OLDEST_POSTGRESQL = 15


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
    await tx.run_sync(_upgrade, revision)


async def holds_data(url: str) -> bool:
    """Whether anything was written that only the present master key can read."""
    async with _transaction(url) as tx:
        migrated = await tx.scalar(text("SELECT to_regclass('tenants') IS NOT NULL"))
        return bool(migrated and await tx.scalar(text("SELECT EXISTS (SELECT FROM tenants)")))


def _upgrade(connection: Connection, revision: str) -> None:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
    current = MigrationContext.configure(connection).get_current_revision()
    if current is not None and current not in known:
        raise Problem(
            f"The database has schema {current}, which is newer than this release: upgrade seshmagic."
        )
    if revision not in {*known, "head"}:
        raise Problem(
            f"The backup has schema {revision}, which is newer than this release: upgrade seshmagic."
        )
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
