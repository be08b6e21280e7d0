"""Brings a database to this release's schema."""

import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import asyncpg
from sqlalchemy import NullPool, exc, text

from seshmagic.hub.core.database import Tx, driver_of, make_engine
from seshmagic.hub.core.schema import MIGRATIONS
from seshmagic.protocol.errors import Problem

_OLDEST_POSTGRESQL = 15

_OWN_NAMES = re.findall(
    r"^(?:CREATE (?:[A-Z]+ )*?(?:TABLE|VIEW|SEQUENCE|FUNCTION)|ALTER TABLE \w+ RENAME TO) (\w+)",
    "".join(path.read_text(encoding="utf-8") for path in MIGRATIONS.values()),
    re.MULTILINE,
)
"""Those of every schema so far, since a backup is loaded into the schema that it was taken from."""
_IS_OWN_NAME = "= ANY(ARRAY['" + "', '".join(_OWN_NAMES) + "'])"
_SCHEMA = "(SELECT relnamespace FROM pg_class WHERE oid = 'alembic_version'::regclass)"
OWN_RELATIONS = f"""
    WITH named AS (SELECT oid FROM pg_class WHERE relnamespace = {_SCHEMA} AND relname {_IS_OWN_NAME})
    SELECT * FROM pg_class WHERE oid IN (TABLE named) OR relkind = 'S' AND oid IN (
        SELECT objid FROM pg_depend WHERE classid = 'pg_class'::regclass AND refobjid IN (TABLE named)
    )
"""
"""The rows of `pg_class` for the hub's tables and their sequences. Other programs may share the schema."""
_REVOCATIONS = text(f"""
    WITH own (name, owner, acl) AS (
        SELECT 'TABLE ' || oid::regclass, relowner, relacl FROM ({OWN_RELATIONS}) relations
        UNION ALL
        SELECT 'FUNCTION ' || oid::regprocedure, proowner, coalesce(proacl, acldefault('f', proowner))
        FROM pg_proc WHERE pronamespace = {_SCHEMA} AND proname {_IS_OWN_NAME}
    )
    SELECT DISTINCT 'REVOKE ALL ON ' || name || ' FROM '
        || CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END || ' CASCADE'
    FROM own, aclexplode(acl) WHERE grantee <> owner
""")


async def migrate(url: str) -> None:
    async with migrating(url) as tx:
        await upgrade(tx)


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


async def upgrade(tx: Tx, target: str = max(MIGRATIONS)) -> None:
    """Run the migrations that follow the database's own schema, up to `target`."""
    is_new = await tx.scalar(text("SELECT to_regclass('alembic_version') IS NULL"))
    if not is_new and await tx.scalar(text("SELECT to_regclass('hub_identity') IS NULL")):
        raise Problem(
            "Another program keeps its alembic_version in this schema. Create a schema for the hub, "
            "and add search_path=ITS_NAME to the query of SESHMAGIC_DATABASE_URL."
        )
    current = "" if is_new else await tx.scalar(text("SELECT version_num FROM alembic_version"))
    for place, schema in ("database", current), ("backup", target):
        if schema and schema not in MIGRATIONS:
            raise Problem(
                f"The {place} has schema {schema}, which is newer than this release: upgrade seshmagic."
            )
    for number, path in MIGRATIONS.items():
        if current < number <= target:
            # Only the driver's own `execute` takes several statements at once.
            await (await driver_of(tx)).execute(path.read_text(encoding="utf-8"))
            await tx.execute(text("UPDATE alembic_version SET version_num = :number"), {"number": number})
    # Hosts such as Supabase grant whatever is created in `public` to the roles of their HTTP API.
    if revocations := (await tx.scalars(_REVOCATIONS)).all():
        await (await driver_of(tx)).execute(";".join(revocations))


async def holds_hub(url: str) -> bool:
    async with _transaction(url) as tx:
        return bool(await tx.scalar(text("SELECT to_regclass('hub_identity') IS NOT NULL")))


async def holds_data(url: str) -> bool:
    """Whether anything was written that only the present master key can read."""
    async with _transaction(url) as tx:
        migrated = await tx.scalar(text("SELECT to_regclass('tenants') IS NOT NULL"))
        return bool(migrated and await tx.scalar(text("SELECT EXISTS (SELECT FROM tenants)")))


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
    except (exc.DBAPIError, asyncpg.PostgresError) as error:
        cause = str(getattr(error, "orig", error)).partition("\n")[0]
        raise Problem(f"Cannot prepare the database ({cause}).") from None
    finally:
        await tx.close()
