"""`seshmagic serve`: takes the data directory and the port, opens the database, and supervises workers."""

import asyncio
import errno
import resource
import signal
import socket
import sys
import time
from contextlib import suppress

from seshmagic.hub import environment
from seshmagic.hub.log import log
from seshmagic.protocol.errors import Problem
from seshmagic.servers.serve_pool import running_workers
from seshmagic.servers.serve_tls import Tls
from seshmagic.servers.serve_welcome import welcome_if_first_start

_WATCH_SECONDS = 0.5
_OPEN_FILES = 10_240
"""The most that macOS grants. Its default of 256 is too few connections."""


def serve(host: str, port: int, workers: int, tls: Tls | None, drain_seconds: float) -> None:
    """Run until Ctrl-C or SIGTERM."""
    if tls:
        tls.check()
    interrupt_on_signals()
    _allow_more_open_files()
    with (
        suppress(KeyboardInterrupt),
        environment.sole_use_of_data_directory("stop it, or set SESHMAGIC_DATA_DIR"),
        listen(host, port) as listener,
        environment.open_storage(create=True) as storage,
    ):
        url = f"{'https' if tls else 'http'}://{_local_address(listener)}"
        asyncio.run(welcome_if_first_start(storage.settings, url))
        with running_workers(listener, storage.settings, workers, tls, drain_seconds) as pool:
            data = environment.data_directory() if storage.cluster else "an outside PostgreSQL"
            print(
                f"SeshMagic is listening on {url}, with its data in {data}. Ctrl-C stops it.", file=sys.stderr
            )
            if not storage.settings.run_jobs:
                log.info("background work is left to seshmagic-worker")
            while True:
                time.sleep(_WATCH_SECONDS)
                if storage.cluster and storage.cluster.revive():
                    log.warning("embedded_postgres_restarted")
                pool.replace_dead()


def interrupt_on_signals() -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # as under nohup
        signal.signal(signal.SIGHUP, signal.default_int_handler)


def _allow_more_open_files() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(_OPEN_FILES, hard)), hard))


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        return socket.create_server((host, port), family=family, backlog=2048, dualstack_ipv6=host == "::")
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise Problem(
                f"port {port} is in use on {host}: stop what holds it, or choose another with --port"
            ) from None
        cause = str(error.strerror).partition(" (")[0]
        raise Problem(f"cannot listen on {host} port {port} ({cause}): check --host and --port") from None


def _local_address(listener: socket.socket) -> str:
    """How this machine reaches the hub."""
    host, port = listener.getsockname()[:2]
    if host in ("0.0.0.0", "::"):
        host = "127.0.0.1"
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
