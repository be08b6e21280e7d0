"""The `seshmagic` program as a user runs it: real processes, with a scratch home and a clean environment."""

import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from seshmagic.hub.core.embedded.binaries import postgres_binaries
from seshmagic.hub.core.embedded.cluster import cluster_exists, embedded_cluster

PROGRAM = [sys.executable, "-m", "seshmagic"]
WORKER = [sys.executable, "-m", "seshmagic_workers"]


def wait_for(condition, seconds=120):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return value


def wait_for_file(path):
    wait_for(path.exists)


@dataclass
class Serving:
    """A hub or worker process. `log` gathers both its stdout and its stderr."""

    process: subprocess.Popen
    log: Path
    url: str = ""

    @property
    def output(self):
        return self.log.read_text()

    @property
    def admin_token(self):
        """What a first start shows."""
        return re.search(r"Admin token +(\S+)", self.output)[1]

    def press_ctrl_c(self):
        os.killpg(self.process.pid, signal.SIGINT)
        return self.process.wait(120)


class Installation:
    def __init__(self, directory):
        self.directory = directory
        self.home = directory / "home"
        self.data = directory / "hub data"
        self.home.mkdir(exist_ok=True)
        self.environment = {
            "PATH": f"{postgres_binaries()}{os.pathsep}{os.defpath}",
            "HOME": str(self.home),
            "SESHMAGIC_DATA_DIR": str(self.data),
            "SESHMAGIC_WORKERS": "1",  # Each takes a second of CPU time to start.
            "SESHMAGIC_CLAUDE_POLICY_DIR": str(directory / "policy"),
        }
        self._served = []

    def run(self, *arguments, stdin="", **environment):
        return subprocess.run(
            [*PROGRAM, *arguments],
            env=self.environment | environment,
            cwd=self.home,
            input=stdin,
            capture_output=True,
            text=True,
        )

    def output(self, *arguments, **environment):
        """What a command that must succeed prints."""
        done = self.run(*arguments, **environment)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def serve(self, *arguments, **environment):
        """Start a hub, by default on a free port, and wait until it is listening."""
        port = () if "--port" in arguments else ("--port", "0")
        serving, listening = self.start(
            [*PROGRAM, "serve", *port, *arguments], environment, r"listening on (https?://\S+),"
        )
        serving.url = listening[1]
        return serving

    def worker(self, *arguments, **environment):
        """Start `seshmagic-worker`, and wait until it is running."""
        return self.start([*WORKER, *arguments], environment, "worker is running")[0]

    def start(self, command, environment, ready):
        log = self.directory / f"serve-{os.urandom(4).hex()}.log"
        with log.open("wb") as output:
            process = subprocess.Popen(
                command,
                env=self.environment | environment,
                cwd=self.home,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                process_group=0,
            )
        serving = Serving(process, log)
        self._served.append(serving)

        def is_ready():
            assert process.poll() is None, serving.output
            return re.search(ready, serving.output)

        return serving, wait_for(is_ready)

    @contextmanager
    def database(self):
        """The URL of the hub's embedded database."""
        with embedded_cluster(self.data) as cluster:
            yield cluster.url

    def close(self):
        for serving in self._served:
            if serving.process.poll() is None:
                serving.press_ctrl_c()
        killed = any(serving.process.returncode for serving in self._served)
        if killed and cluster_exists(self.data):
            with self.database():  # The last to leave stops a server that outlived its hub.
                pass


@contextmanager
def scratch_installation() -> Iterator[Installation]:
    with TemporaryDirectory(prefix="seshmagic-test-") as directory:
        installation = Installation(Path(directory))
        try:
            yield installation
        finally:
            installation.close()
