"""A source in the `user` fixture's home, so that commands see what a test journals."""

import time

import pytest

from seshmagic.source import Source
from tests.support import natives
from tests.support.evidence import SOURCE, Story


class Clock:
    """The real time, until a test moves it on."""

    ahead_seconds = 0

    def __call__(self):
        return time.time() + self.ahead_seconds


@pytest.fixture
def local_source(user):
    user.export(SESHMAGIC_SOURCE=SOURCE)
    with Source(clock=Clock()) as source:
        yield source


def publish(source, story):
    """Journal a story, reconstruct its run, and return the head."""
    source.append_all(story.batches())
    source.reconstruct()
    return source.inventory.status(story.run.execution_id).snapshot


def native(name):
    return natives.claude_line(name, f"said by {name}")


def two_phases(source, execution_id="exec-1"):
    """A finished run with one failed delegate, and real bodies. Returns each transcript's hash."""
    story = Story(execution_id).register("R", "P", "plan").register("S", "Q", "implement", "a2")
    story.life("R", "launched", "completed").bind("R", "r").life("S", "launched", "completed").bind("S", "s")
    story.context("C", "S", "a2").edge("s", "C").bind("C", "c", "corroborated").life(
        "C", "launched", "failed"
    )
    hashes = {
        name: source.archive.capture(execution_id, "claude", name, native(name)).archive_sha256
        for name in "rsc"
    }
    publish(source, story.edge("r", "s", relation="resume").end())
    return hashes
