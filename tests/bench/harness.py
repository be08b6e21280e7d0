"""What benchmarks share: a real hub with default settings, load generators, and the report."""

import json
import os
import shutil
import statistics
import subprocess
import tempfile
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import urllib3

from seshmagic.hub.core.embedded.binaries import postgres_binaries
from tests.support.installation import Installation, scratch_installation, wait_for
from tests.support.make_corpus import generate
from tests.support.postgres import fetch_value

_CORPORA = Path(tempfile.gettempdir()) / "seshmagic-corpora"


class MissingTool(Exception):
    pass


@dataclass
class Bench:
    quick: bool
    seed: int = 1
    met: list[str] = field(default_factory=list)
    missed: list[str] = field(default_factory=list)

    def size(self, full, quick):
        return quick if self.quick else full

    def corpus(self, sessions):
        """A directory of generated transcripts, not to be changed, and its truth. Later runs reuse it."""
        directory = _CORPORA / f"seed-{self.seed}-sessions-{sessions}"
        if not (directory / "truth.json").exists():
            generate(directory, sessions, self.seed)
            os.sync()
        return directory, json.loads((directory / "truth.json").read_bytes())

    def place_corpus(self, home, sessions):
        """Put generated transcripts where agents keep them under `home`, and give their truth."""
        directory, truth = self.corpus(sessions)
        shutil.copytree(directory, home, copy_function=os.link, dirs_exist_ok=True)
        return truth

    def alternate(self, ours, baseline):
        """The medians of two measurements that take turns, so that a slow spell falls on both."""
        rounds = [(ours(), baseline()) for _ in range(self.size(3, 1))]
        return [statistics.median(side) for side in zip(*rounds, strict=True)]

    def report(self, work, ours, baseline, unit, *, at_least=None, at_most=None):
        """Print `ours / baseline` beside its target."""
        ratio = ours / baseline
        met = ratio >= at_least if at_most is None else ratio <= at_most
        target = f"at least {at_least}x" if at_most is None else f"at most {at_most:.3g}x"
        (self.met if met else self.missed).append(work)
        print(
            f"  {work}: {_figure(ours)} {unit}, baseline {_figure(baseline)}"
            f" = {ratio:.3g}x (target: {target}) {'met' if met else 'MISSED'}"
        )


def _figure(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


@dataclass
class BenchHub:
    installation: Installation
    """Runs commands, logged in as the hub's administrator."""
    url: str
    token: str
    database_url: str
    pid: int
    http: urllib3.PoolManager = field(default_factory=lambda: urllib3.PoolManager(retries=False, maxsize=8))

    def request(self, method, path, body=None):
        """The body of a reply that must be a success."""
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        reply = self.http.request(method, self.url + path, body=body, headers=headers)
        assert reply.status < 300, (path, reply.status, reply.data)
        return reply.data

    def median_ms(self, paths):
        return 1000 * statistics.median(timed(self.request, "GET", path) for path in paths)

    def settle(self):
        """Wait until no background work is left."""
        wait_for(lambda: json.loads(self.request("GET", "/status"))["pending_jobs"] == 0, seconds=600)

    def stored_bytes(self):
        """Tables and indexes as they lie on disk, dead rows included."""
        sizes = "SELECT sum(pg_total_relation_size(relid))::bigint FROM pg_stat_user_tables"
        return fetch_value(self.database_url, sizes)


@contextmanager
def default_hub(**settings):
    """A new `seshmagic serve` with no setting but its directory, its port and your `SESHMAGIC_WORKERS`."""
    with scratch_installation() as installation:
        serving = installation.serve(SESHMAGIC_WORKERS=os.environ.get("SESHMAGIC_WORKERS", ""), **settings)
        with installation.database() as database_url:
            yield BenchHub(installation, serving.url, serving.admin_token, database_url, serving.process.pid)


def timed(work, *arguments):
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


@contextmanager
def peak_memory(pid):
    readings, done = [memory_mib(pid)], threading.Event()

    def watch():
        while not done.wait(0.1):
            readings.append(memory_mib(pid))

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield readings
    finally:
        done.set()


def memory_mib(pid):
    """Of a hub and its descendants. Not of PostgreSQL, whose processes would each count what they share."""
    listed = subprocess.check_output(["ps", "-A", "-o", "pid=,ppid=,rss=,comm="], text=True).splitlines()
    rows = [[*map(int, line.split()[:3])] for line in listed if "postgres" not in line]

    def of_family(head):
        return sum(
            kib if own == head else of_family(own) for own, parent, kib in rows if head in (own, parent)
        )

    return of_family(pid) / 1024


def find_wrk():
    if path := shutil.which("wrk"):
        return path
    raise MissingTool("wrk is not installed (apt-get install wrk, or brew install wrk)")


def find_pgbench():
    if path := shutil.which("pgbench", path=postgres_binaries()) or shutil.which("pgbench"):
        return path
    raise MissingTool(
        "pgbench is not installed (it comes with PostgreSQL, in some systems as postgresql-contrib)"
    )


def wrk(url, script, *arguments, token, connections, seconds, inside=()):
    """Replies per second under a script of `wrk/`, every one of which passed the script's check.

    `inside` is a command that runs wrk in the server's network namespace.
    """
    command = [*inside, find_wrk(), "--threads=1", f"--connections={connections}", f"--duration={seconds}s"]
    command += ["--timeout=30s", f"--header=Authorization: Bearer {token}", f"--script={script}.lua"]
    done = subprocess.run(
        [*command, url, "--", *map(str, arguments)],
        cwd=Path(__file__).with_name("wrk"),
        capture_output=True,
        text=True,
    )
    _, found, line = done.stdout.rpartition("tally ")
    assert found, done.stdout + done.stderr
    tally = json.loads(line)
    assert tally["right"] > 0 and tally["wrong"] == 0, f"{url}: {tally}"
    return tally["right"] / tally["seconds"]
