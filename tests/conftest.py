import gc
import os
import signal
from collections import Counter

import pytest

from tests.support.engines import S3
from tests.support.hub import Tenant, running_server
from tests.support.postgres import create_database, temporary_postgres
from tests.support.reading import connect


def pytest_configure():
    # This process holds every module and many hubs, so collecting often would take a third of its time.
    gc.set_threshold(20_000)
    # Under `nohup` or `&` these are ignored, and the processes that tests start would inherit that.
    # A handler that does nothing is not inherited.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)


def pytest_xdist_auto_num_workers():
    # Tests spend about half their time waiting for servers, retries and time limits.
    return 2 * (os.cpu_count() or 1)


def pytest_collection_modifyitems(items):
    # Files of few tests are the slow ones. Started last, they would leave the other workers idle.
    counts = Counter(item.path for item in items)
    items.sort(key=lambda item: counts[item.path])


@pytest.fixture(scope="session")
def postgres_url():
    with temporary_postgres() as url:
        yield url


def alone(running):
    """Spares each new redaction rule the half second in which other processes would learn of it."""

    async def forget():
        running.hub.authenticator.forget()

    running.hub.authenticator.forget_everywhere = forget
    return running


@pytest.fixture(scope="session")
def server(postgres_url):
    with running_server(create_database(postgres_url)) as running:
        yield alone(running)


@pytest.fixture
def hub(server):
    """A fresh tenant of the shared hub."""
    yield Tenant(server)
    server.close_clients()


@pytest.fixture
def client(hub):
    """The Python client, with that tenant's admin token."""
    with connect(hub) as connected:
        yield connected


@pytest.fixture(scope="session")
def quiet_server(postgres_url):
    """A hub that runs no jobs unasked, for tests that compare whole tables."""
    with running_server(create_database(postgres_url), run_jobs=False) as running:
        yield alone(running)


@pytest.fixture(scope="session")
def s3_server():
    with S3.running() as engine:
        yield engine


@pytest.fixture(scope="module")
def s3(s3_server):
    """An S3 server with an empty bucket. Modules share it, since it takes long to start."""
    s3_server.empty()
    return s3_server
