"""Real Valkey and S3 servers on loopback. Each can be killed, and started again on the same port."""

import json
import os
import shutil
import socket
import subprocess
from contextlib import contextmanager, suppress
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote

import redis
from obstore.exceptions import BaseError
from obstore.store import S3Store

from seshmagic.hub.core.embedded.binaries import install_from_conda
from tests.support.installation import wait_for


def find_or_install(program, package):
    """The machine's `program`, else the one in conda-forge's `package`."""
    return shutil.which(program) or install_from_conda(package) / program


# Below the ports that the kernel hands out, and apart from those of the other test processes.
# Otherwise a port could be taken while its server is down.
_PORTS = cycle(range(first := 20_000 + os.getpid() % 60 * 200, first + 200))


def free_ports(count):
    return list(islice(filter(_is_free, _PORTS), count))


def _is_free(port):
    with suppress(OSError), socket.create_server(("127.0.0.1", port)):
        return True


class Engine:
    def __init__(self, directory, command):
        self.directory, self._command, self.process = directory, command, None

    def start(self):
        log = self.directory / "log"
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                self._command,
                cwd=self.directory,
                env={"HOME": str(self.directory), "PATH": os.defpath},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

        def ready():
            assert self.process.poll() is None, log.read_text()[-2000:]
            return self.answers()

        wait_for(ready)

    def kill(self):
        self.process.kill()
        self.process.wait()

    @contextmanager
    def down(self):
        self.kill()
        try:
            yield
        finally:
            self.start()

    @classmethod
    @contextmanager
    def running(cls):
        with TemporaryDirectory(prefix="seshmagic-", dir="/tmp") as directory:
            engine = cls(Path(directory))
            try:
                engine.start()
                yield engine
            finally:
                engine.kill()


class Valkey(Engine):
    """Saves nothing, so a restart loses everything."""

    def __init__(self, directory):
        [port], password = free_ports(1), "p@ss/word"
        self.url = f"redis://:{quote(password, safe='')}@127.0.0.1:{port}/0"
        self.environment = {"SESHMAGIC_REDIS_URL": self.url}
        self.client = redis.Redis.from_url(self.url)
        options = ["--bind", "127.0.0.1", "--port", str(port), "--save", "", "--requirepass", password]
        super().__init__(directory, [find_or_install("valkey-server", "valkey-server"), *options])

    def answers(self):
        with suppress(redis.ConnectionError):
            return self.client.ping()


class S3(Engine):
    """SeaweedFS. `environment` points a hub at its bucket, and `store` is a client of that bucket."""

    def __init__(self, directory):
        parts = [
            f"{part}.port{grpc}" for part in ("s3", "master", "volume", "filer") for grpc in ("", ".grpc")
        ]
        ports = dict(zip(parts, free_ports(len(parts)), strict=True))
        self._ports = list(ports.values())
        endpoint = f"http://127.0.0.1:{ports['s3.port']}"
        key, secret = "test", "test-secret"
        self.environment = {
            "SESHMAGIC_BLOB_URL": "s3://bodies/hubs",
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ALLOW_HTTP": "true",
            "AWS_ACCESS_KEY_ID": key,
            "AWS_SECRET_ACCESS_KEY": secret,
        }
        self.store = S3Store(
            "bodies",
            endpoint=endpoint,
            access_key_id=key,
            secret_access_key=secret,
            client_options={"allow_http": True},
            retry_config={"max_retries": 0},
        )
        identity = {
            "name": key,
            "credentials": [{"accessKey": key, "secretKey": secret}],
            "actions": ["Admin"],
        }
        cannot_list = {
            "name": "cannot-list",
            "credentials": [{"accessKey": "cannot-list", "secretKey": secret}],
            "actions": ["Read", "Write"],
        }
        (directory / "s3.json").write_text(json.dumps({"identities": [identity, cannot_list]}))
        options = {
            "dir": directory,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.raftHashicorp": "true",
            "master.electionTimeout": "200ms",
            "master.heartbeatInterval": "50ms",
            "master.volumeSizeLimitMB": 64,
            "volume.max": 100,
            "volume.minFreeSpace": "10MiB",
            "filer.localSocket": directory / "filer.sock",
            "s3": "true",
            "s3.ip.bind": "127.0.0.1",
            "s3.config": directory / "s3.json",
            "s3.localSocket": directory / "s3.sock",
            "s3.port.iceberg": 0,
        }
        flags = [f"-{name}={value}" for name, value in (options | ports).items()]
        super().__init__(directory, [find_or_install("weed", "seaweedfs"), "server", *flags])

    def kill(self):
        super().kill()
        for port in self._ports:  # It has no option to put these elsewhere.
            for leftover in Path("/tmp").glob(f"seaweedfs-*-grpc-{port}.sock"):
                leftover.unlink()

    def answers(self):
        with suppress(BaseError, OSError):
            # Every write but the very first waits until the server is 15 seconds old.
            for _ in range(2):
                self.store.put("ready", b"yes")
            return self.store.get("ready").bytes() == b"yes"

    def empty(self):
        self.store.delete([entry["path"] for entry in self.store.list().collect()])

    def set_versioning(self, bucket, status):
        """Creates the bucket too. The client library has no call for either."""
        url = f"{self.environment['AWS_ENDPOINT_URL']}/{bucket}"
        user = "{AWS_ACCESS_KEY_ID}:{AWS_SECRET_ACCESS_KEY}".format(**self.environment)
        put = ["curl", "-qfsS", "--noproxy", "*", "-XPUT", "--aws-sigv4", "aws:amz:us-east-1:s3", "-u", user]
        put += ["-H", "x-amz-content-sha256: UNSIGNED-PAYLOAD", "-H", "Content-Type: application/xml"]
        setting = f"<VersioningConfiguration><Status>{status}</Status></VersioningConfiguration>"
        for request in ([url], [f"{url}?versioning=", "--data", setting]):
            subprocess.run([*put, *request], check=True)

    def objects_of(self, hub_id):
        return {entry["path"] for entry in self.store.list(f"hubs/{hub_id.hex}").collect()}
