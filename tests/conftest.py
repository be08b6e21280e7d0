import pytest

from tests.support.hub import Tenant, running_server
from tests.support.postgres import create_database, temporary_postgres


@pytest.fixture(scope="session")
def postgres_url():
    with temporary_postgres() as url:
        yield url


@pytest.fixture(scope="session")
def server(postgres_url):
    with running_server(create_database(postgres_url)) as running:
        yield running


@pytest.fixture
def hub(server):
    """A fresh tenant of the shared hub."""
    yield Tenant(server)
    server.close_clients()
