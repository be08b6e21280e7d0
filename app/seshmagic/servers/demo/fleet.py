"""Fills a hub with a month of made-up runs from four installations, over HTTP."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path
from random import Random

from seshmagic.client.hub import HubClient
from seshmagic.client.login import Login
from seshmagic.protocol.administration import NewToken
from seshmagic.protocol.errors import Forbidden, Problem
from seshmagic.protocol.inventory import Revision, Run
from seshmagic.protocol.replies import Grant
from seshmagic.servers.demo.runs import Fate, Play
from seshmagic.servers.demo.tasks import TASKS
from seshmagic.source import Settings, Source

SOURCES = ("ci-linux", "ci-macos", "build-cluster", "dev-laptop")
RUN_COUNT = 64

_FATES: dict[int, Fate] = {
    0: "open", 1: "open", 2: "retried", 3: "conflicting", 4: "missing", 5: "leaky",
    13: "missing", 20: "retried", 27: "conflicting", 34: "missing", 41: "retried", 48: "missing",
}  # fmt: skip
"""By age: 0 is the newest run. The others are complete."""
_DELETED, _ERASED, _REWRITTEN = 6, 7, 8


def fill(url: str, admin_token: str, directory: Path, run_count: int = RUN_COUNT) -> None:
    """The sources keep their state in `directory`."""
    random, now = Random(7), datetime.now(UTC)
    with ExitStack() as stack:
        admin = stack.enter_context(HubClient(Login(url, admin_token)))
        tokens = {name: _enrol(admin, name) for name in SOURCES}
        sources = [
            stack.enter_context(Source(directory / name, _settings(name, url, token)))
            for name, token in tokens.items()
        ]
        plays = []
        hours = sorted(random.uniform(8, 28 * 24) for _ in range(run_count - 4))
        for age, hours_ago in enumerate([0.25, 0.6, 2, 5, *hours]):
            task, source = TASKS[(age + 3) % len(TASKS)], _source_of(age, sources, random)
            play = Play(source, f"{task.name}-{412 - age}", task, now - timedelta(hours=hours_ago), random)
            play.perform(_FATES.get(age, "complete"), stepwise=age <= _REWRITTEN or age in _FATES)
            plays.append((source, play))
        _sync(sources)

        plays[_REWRITTEN][1].rewrite_review()
        source, play = plays[_DELETED]
        source.archive.delete(*play.captured[-1])
        _, harness, session_id, _ = plays[_ERASED][1].captured[-1]
        admin.erasures.erase(harness, session_id)
        _sync(sources)
        _make_trouble(url, tokens)


def _source_of(age: int, sources: list[Source], random: Random) -> Source:
    return sources[age] if age < len(sources) else random.choices(sources, weights=(5, 2, 3, 1))[0]


def _enrol(admin: HubClient, name: str) -> str:
    return admin.admin.issue_token(NewToken([Grant("inventory", name), Grant("capture", name)], name)).secret


def _settings(name: str, url: str, token: str) -> Settings:
    return Settings(
        source_instance_id=name,
        replication_store_url=url,
        replication_write_token=token,
        capture_write_token=token,
    )


def _sync(sources: list[Source]) -> None:
    with ThreadPoolExecutor() as pool:
        reports = list(pool.map(Source.sync, sources))
    for report in reports:
        if not report.done:
            raise Problem(f"the demo could not send its runs: {' '.join(report.backlog.lines())}")


def _make_trouble(url: str, tokens: dict[str, str]) -> None:
    """One source is cut off in the middle of a revision, and another was given the wrong token."""
    unfinished = Revision(
        run=Run("build-cluster", "stream-exports-413"),
        revision_id="cut-off",
        revision_sequence=1,
        producer_id="demo",
        sequence_high_watermark=24,
        resolver_version="demo",
        coverage="open",
        expected_record_count=24,
    )
    for name in ("build-cluster", "dev-laptop"):
        with HubClient(Login(url, tokens[name])) as hub, suppress(Forbidden):
            hub.inventory.stage(unfinished)
