"""Two nodes, two workers, PostgreSQL, Valkey and S3, as real processes, and the faults that befall them."""

import os
import signal
import subprocess
import sys
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress

import asyncpg

from seshmagic.hub.core.embedded.cluster import embedded_cluster
from tests.support.engines import S3, Valkey, free_ports
from tests.support.installation import scratch_installation, wait_for
from tests.support.postgres import fetch_value

_ROOMY = "size=2g"


class Disk:
    """A directory that is a tmpfs of its own, where this user may mount one."""

    def __init__(self, path, stack):
        self.path = path
        path.mkdir(mode=0o711)
        self.can_fill = sys.platform == "linux" and self._mount(
            "-t", "tmpfs", "-o", f"{_ROOMY},mode=711", "tmpfs"
        )
        if self.can_fill:
            stack.callback(subprocess.run, ["umount", "--lazy", path], check=True)

    def _mount(self, *options):
        with suppress(FileNotFoundError):
            return not subprocess.run(["mount", *options, self.path], capture_output=True).returncode

    def _shrink(self):
        usage = os.statvfs(self.path)
        return self._mount("-o", f"remount,size={(usage.f_blocks - usage.f_bfree) * usage.f_frsize}")

    @contextmanager
    def full(self):
        wait_for(self._shrink)  # It is refused if a file has just grown.
        try:
            yield
        finally:
            assert self._mount("-o", f"remount,{_ROOMY}")


class Fleet:
    def __init__(self, stack: ExitStack, release):
        """With a `release`, it runs that code until `upgrade`."""
        self._code = release.environment if release else {}
        self.machine = stack.enter_context(scratch_installation())
        self.machine.directory.chmod(0o711)
        self.disk = Disk(self.machine.directory / "database", stack)
        with ThreadPoolExecutor() as threads:
            starting = [threads.submit(stack.enter_context, engine.running()) for engine in (S3, Valkey)]
            self.postgres = stack.enter_context(embedded_cluster(self.disk.path))
        self.s3, self.valkey = (engine.result() for engine in starting)
        self.machine.environment |= self.s3.environment | self.valkey.environment
        self.machine.environment |= {
            "SESHMAGIC_DATABASE_URL": self.postgres.url,
            "SESHMAGIC_MASTER_KEY": b64encode(os.urandom(32)).decode(),
            "SESHMAGIC_ALERT_ALLOW_PRIVATE": "1",
        }
        self.ports = free_ports(2)
        self.urls = [f"http://127.0.0.1:{port}" for port in self.ports]
        self.running = {}
        stack.callback(self._stop)
        # A worker refuses a database in which no node has made a hub yet.
        self.start(("node", 0), ("node", 1))
        self.start(("worker", 0), ("worker", 1))

    def start(self, *members):
        def started(member):
            role, number = member
            start = self.machine.serve if role == "node" else self.machine.worker
            arguments = ["--port", str(self.ports[number]), "--workers", "1"] if role == "node" else []
            self.running[member] = start(*arguments, **self._code)

        with ThreadPoolExecutor() as threads:
            list(threads.map(started, members))

    def upgrade(self):
        """The operator's steps in the changelog."""
        assert self.value("SELECT to_regclass('alerts') IS NULL"), "today's code has run already"
        self.machine.output("backup", self.machine.directory / "backup", **self._code)
        for serving in self.running.values():
            serving.press_ctrl_c()
        self._code = {}
        self.start(*self.running)

    def _stop(self):
        for serving in self.running.values():
            serving.process.kill()
            serving.process.wait()

    def logs(self):
        return "".join(path.read_text() for path in self.machine.directory.glob("serve-*.log"))

    def value(self, statement):
        return fetch_value(self.postgres.url, statement)

    def assert_all_alive(self):
        for member, serving in self.running.items():
            assert serving.process.poll() is None, f"{member} ended by itself:\n{serving.output[-3000:]}"

    @contextmanager
    def killed(self, role, number):
        serving = self.running.pop((role, number))
        serving.process.kill()
        serving.process.wait()
        yield
        self.start((role, number))

    @contextmanager
    def postgres_killed(self):
        os.kill(int((self.disk.path / "postgres/data/postmaster.pid").read_text().split()[0]), signal.SIGKILL)
        yield
        self._await_postgres()

    @contextmanager
    def backend_killed(self):
        """PostgreSQL answers this by ending every connection and replaying its log."""
        busiest = """SELECT pid FROM pg_stat_activity WHERE backend_type = 'client backend'
                     AND pid <> pg_backend_pid() ORDER BY state = 'idle', state_change DESC LIMIT 1"""
        with suppress(ProcessLookupError):
            os.kill(wait_for(lambda: self.value(busiest)), signal.SIGKILL)
        yield
        self._await_postgres()

    @contextmanager
    def database_disk_full(self):
        with self.disk.full():
            yield
        self._await_postgres()

    @contextmanager
    def s3_frozen(self):
        self.s3.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.s3.process.send_signal(signal.SIGCONT)

    def _await_postgres(self):
        def answers():
            self.postgres.revive()
            with suppress(OSError, asyncpg.PostgresError, asyncpg.InterfaceError):
                return self.value("SELECT true")

        wait_for(answers)
