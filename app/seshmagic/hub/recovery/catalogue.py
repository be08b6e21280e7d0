"""What PostgreSQL says that the hub's schema holds. Backups follow this, so a new table needs no mention."""

import asyncpg

Connection = asyncpg.Connection

_OURS = "relnamespace = (SELECT relnamespace FROM pg_class WHERE oid = 'alembic_version'::regclass)"
_TABLES = f"""
    SELECT relname, array_agg(attname ORDER BY attnum) FROM pg_class JOIN pg_attribute ON attrelid = oid
    WHERE {_OURS} AND relkind = 'r' AND relname <> 'alembic_version'
        AND attnum > 0 AND NOT attisdropped AND attgenerated = ''
    GROUP BY relname ORDER BY relname
"""
_SEQUENCES = f"""
    SELECT relname, pg_sequence_last_value(oid) FROM pg_class WHERE {_OURS} AND relkind = 'S'
"""
_OBSTACLES = """
    WITH loaded AS (SELECT CAST(quote_ident(unnest($1::text[])) AS regclass) AS name)
    SELECT 1, format('ALTER TABLE %s DROP CONSTRAINT %I', name, conname),
        format('ALTER TABLE %s ADD CONSTRAINT %I %s', name, conname, pg_get_constraintdef(oid))
    FROM loaded JOIN pg_constraint ON conrelid = name AND contype = 'f'
    UNION ALL
    SELECT 2, format('DROP INDEX %s', indexrelid::regclass), pg_get_indexdef(indexrelid)
    FROM loaded JOIN pg_index ON indrelid = name
    WHERE NOT EXISTS (SELECT FROM pg_constraint WHERE conindid = indexrelid)
    UNION ALL
    SELECT 3, format('ALTER TABLE %s DISABLE TRIGGER USER; TRUNCATE %1$s', name),
        format('ALTER TABLE %s ENABLE TRIGGER USER; ANALYZE %1$s', name)
    FROM loaded
    ORDER BY 1
"""


async def tables(connection: Connection) -> dict[str, list[str]]:
    return {row[0]: row[1] for row in await connection.fetch(_TABLES)}


async def sequences(connection: Connection) -> dict[str, int | None]:
    """None for one that was never used."""
    return {row[0]: row[1] for row in await connection.fetch(_SEQUENCES)}


async def around_loading(connection: Connection, names: list[str]) -> tuple[list[str], list[str]]:
    """Statements that empty the tables and set aside keys, indexes and triggers; and those that undo that."""
    rows = await connection.fetch(_OBSTACLES, names)
    return [before for _, before, _ in rows], [after for _, _, after in reversed(rows)]
