"""agentsview, the best comparable tool, on a PostgreSQL of the same build and settings as the hub's.

Install it apart from this project (`pipx install agentsview==0.46.1`), and put it on PATH or name it in
AGENTSVIEW. Its server tries to download prices, so on Linux it runs where there is only loopback.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from seshmagic.hub.core.embedded.cluster import embedded_cluster
from tests.bench.harness import MissingTool, wrk
from tests.support.installation import wait_for

_FETCH = "import sys, urllib.request as r; sys.stdout.buffer.write(r.urlopen(sys.argv[1]).read())"
# A new user namespace would take from root its access to the database's socket.
_AS_USER = os.geteuid() != 0


def find_peer():
    if path := shutil.which(os.environ.get("AGENTSVIEW", "agentsview")):
        return path
    raise MissingTool("agentsview is not installed (pipx install agentsview==0.46.1, or set AGENTSVIEW)")


def _offline(*command):
    if sys.platform != "linux":
        return command
    unshare = ["unshare", "--net", *["--map-root-user"] * _AS_USER]
    return [*unshare, "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *command]


@dataclass
class PeerServer:
    url: str
    inside: list[str]

    def attempt(self, path):
        command = [*self.inside, sys.executable, "-c", _FETCH, self.url + path]
        return subprocess.run(command, capture_output=True, env={"PATH": os.environ["PATH"]})

    def get(self, path):
        done = self.attempt(path)
        assert done.returncode == 0, f"agentsview failed on {path}: {done.stderr.decode()}"
        return done.stdout

    def json(self, path):
        return json.loads(self.get(path))

    def rate(self, path, *, connections, seconds):
        """Replies per second."""
        options = {"token": "none", "connections": connections, "seconds": seconds, "inside": self.inside}
        return wrk(self.url + path, "same_page", len(self.get(path)), **options)


@dataclass
class Peer:
    database_url: str
    environment: dict[str, str]

    def push(self):
        """From files on disk until searchable in PostgreSQL."""
        for arguments in (["sync"], ["pg", "push"]):
            self.run(*arguments)

    def run(self, *arguments):
        done = subprocess.run(_offline(find_peer(), *arguments), env=self.environment, capture_output=True)
        assert done.returncode == 0, done.stdout + done.stderr

    @contextmanager
    def serving(self):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        options = ["--host", "127.0.0.1", "--port", str(port), "--no-browser", "--no-update-check"]
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        process = subprocess.Popen(
            _offline(find_peer(), "pg", "serve", *options), env=self.environment, **quiet
        )
        enter = [
            "nsenter",
            f"--target={process.pid}",
            "--net",
            *["--user", "--preserve-credentials"] * _AS_USER,
        ]
        server = PeerServer(f"http://127.0.0.1:{port}", enter if sys.platform == "linux" else [])
        try:
            wait_for(lambda: process.poll() is not None or server.attempt("/api/v1/sessions?limit=1").stdout)
            assert process.poll() is None, "agentsview pg serve has ended"
            yield server
        finally:
            process.terminate()
            process.wait()


@contextmanager
def fresh_peer(home):
    """With an empty database, reading the transcripts under `home`, a scratch directory."""
    find_peer()
    with (
        TemporaryDirectory(prefix="seshmagic-peer-") as directory,
        embedded_cluster(Path(directory)) as cluster,
    ):
        yield Peer(
            cluster.url,
            {
                "PATH": f"{os.defpath}:/usr/sbin:/sbin",
                "HOME": str(home),
                "AGENTSVIEW_DATA_DIR": f"{directory}/state",
                "AGENTSVIEW_NO_DAEMON": "1",
                "AGENTSVIEW_TELEMETRY_ENABLED": "0",
                "AGENTSVIEW_DISABLE_UPDATE_CHECK": "1",
                "AGENTSVIEW_PG_URL": cluster.url,
            },
        )


def rates_beside(bench, hub, server, path, peer_path, *, connections):
    """Replies per second of the hub, and of the peer's server."""
    load, size = {"connections": connections, "seconds": bench.size(2, 1)}, len(hub.request("GET", path))
    return bench.alternate(
        lambda: wrk(hub.url + path, "same_page", size, token=hub.token, **load),
        lambda: server.rate(peer_path, **load),
    )
