import asyncio

import pytest

from seshmagic.hub.db.database import metadata
from seshmagic.hub.db.migrations import holds_data, migrate
from seshmagic.protocol.errors import Problem
from tests.support.hub import running_server
from tests.support.postgres import create_database, fetch_value


def test_the_tables_in_code_match_the_migrated_schema(server):
    migrated = server.sql(
        "SELECT table_name, column_name FROM information_schema.columns WHERE table_schema = 'public'"
    )
    for table in metadata.tables.values():
        assert set(table.columns.keys()) == {column for name, column in migrated if name == table.name}


async def test_nodes_that_start_together_both_migrate(postgres_url):
    url = create_database(postgres_url)

    await asyncio.gather(migrate(url), migrate(url))

    assert await holds_data(url) is False


async def test_a_newer_schema_is_refused(postgres_url):
    url = create_database(postgres_url)
    await migrate(url)
    fetch_value(url, "UPDATE alembic_version SET version_num = '9999'")

    with pytest.raises(Problem, match="newer than this release"):
        await migrate(url)


def test_commits_are_synced_even_where_the_database_s_default_is_not_to(postgres_url):
    url = create_database(postgres_url)
    fetch_value(
        url, f"ALTER DATABASE {fetch_value(url, 'SELECT current_database()')} SET synchronous_commit = off"
    )

    async def directly():
        return await server.hub.db.direct.fetchval("SHOW synchronous_commit")

    with running_server(url) as server:
        assert server.sql("SHOW synchronous_commit") == [("on",)]
        assert server.call(directly()) == "on"
