import pytest

from seshmagic.source import Settings, Source
from tests.source.archive.transcripts import Clock


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def open_source(user, clock):
    """Opens a state directory by name."""

    def opened(name="state", **settings):
        return Source(user.home / name, Settings(**{"source_instance_id": "ci"} | settings), clock=clock)

    return opened
