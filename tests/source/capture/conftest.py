from contextlib import closing

import pytest

from tests.source.capture.machine import Machine


@pytest.fixture
def machine(tmp_path):
    with closing(Machine(tmp_path / "machine")) as machine:
        yield machine
