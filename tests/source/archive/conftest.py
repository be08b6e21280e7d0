import os

import pytest

from seshmagic.source import Settings, Source
from tests.source.archive.transcripts import Clock


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def open_source(tmp_path, monkeypatch, clock):
    """Opens a state directory by name, out of reach of this user's own settings."""
    for name in [name for name in os.environ if name.startswith(("SESHMAGIC_", "SYN_", "XDG_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))

    def opened(name="state", **settings):
        return Source(tmp_path / name, Settings(**{"source_instance_id": "ci"} | settings), clock=clock)

    return opened
