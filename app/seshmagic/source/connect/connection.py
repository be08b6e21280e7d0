"""What `connect` agreed to: a hub, a token and the settings of the user's shell.

A service gets neither that shell's environment nor the user's attention, so it keeps to this file. A later
`seshmagic login` to another hub must not start sending transcripts there.
"""

import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec

from seshmagic.client.file_locks import is_locked, locked
from seshmagic.client.login import Login
from seshmagic.client.private_files import sync_directory, write_private
from seshmagic.harnesses.discovery.layouts import variables_of_homes
from seshmagic.protocol.errors import Problem
from seshmagic.source.settings import PREFIX

_FILE_NAME, _LOCK_NAME, _LOG_NAME = "connection.json", "service.lock", "service.log"
_VARIABLES = (
    *("SESHMAGIC_SOURCE", "SESHMAGIC_CLAUDE_POLICY_DIR", "SSL_CERT_FILE", "SSL_CERT_DIR"),
    *("HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy"),
)
_POLL_SECONDS = 0.5
_STOP_SECONDS = 10


class ServiceSettings(msgspec.Struct, frozen=True):
    """`made_login` says that the user was not logged in with this token before."""

    url: str
    token: str
    allow_http: bool
    source_instance_id: str
    environment: dict[str, str]
    made_login: bool

    @property
    def login(self) -> Login:
        return Login(self.url, self.token, self.allow_http)

    def __repr__(self) -> str:
        return f"ServiceSettings({self.url!r})"


def shell_settings() -> dict[str, str]:
    """The variables that decide what is found, and how it is sent."""
    names = {*_VARIABLES, *variables_of_homes(os.environ)}
    return {name: value for name, value in os.environ.items() if name in names or name.startswith(PREFIX)}


def exists(home: Path) -> bool:
    return (home / _FILE_NAME).exists()


def load(home: Path) -> ServiceSettings | None:
    try:
        return msgspec.json.decode((home / _FILE_NAME).read_bytes(), type=ServiceSettings)
    except FileNotFoundError:
        return None
    except msgspec.DecodeError:
        raise Problem(f"{home / _FILE_NAME} is damaged; run 'seshmagic connect URL' again") from None


def save(home: Path, connection: ServiceSettings) -> None:
    write_private(home / _FILE_NAME, msgspec.json.format(msgspec.json.encode(connection)) + b"\n")
    sync_directory(home)


def remove(home: Path) -> None:
    """Once this returns, the service has stopped."""
    (home / _FILE_NAME).unlink(missing_ok=True)
    sync_directory(home)
    deadline = time.monotonic() + _STOP_SECONDS
    while is_followed(home):
        if time.monotonic() > deadline:
            raise Problem(f"the service has not stopped; end the process that holds {home / _LOCK_NAME}")
        time.sleep(_POLL_SECONDS / 10)


def is_followed(home: Path) -> bool:
    return is_locked(home / _LOCK_NAME)


def service_command(home: Path) -> list[str]:
    # Without -P, Python would import whatever lies in the service's working directory.
    return [sys.executable, "-P", "-m", "seshmagic", "push", "--watch", "--yes", "--connection", str(home)]


@contextmanager
def in_force(home: Path, connection: ServiceSettings) -> Iterator[None]:
    """Give this process the connection's environment."""
    before = dict(os.environ)
    for name in shell_settings():
        del os.environ[name]
    os.environ.update(
        connection.environment,
        SESHMAGIC_HOME=str(home),
        SESHMAGIC_URL=connection.url,
        SESHMAGIC_TOKEN=connection.token,
        SESHMAGIC_ALLOW_HTTP=str(int(connection.allow_http)),
    )
    try:
        yield
    finally:
        os.environ.clear()
        os.environ.update(before)


@contextmanager
def followed(home: Path) -> Iterator[None]:
    """Run as the service. The process ends as soon as the connection is removed or replaced."""
    if sys.platform in ("darwin", "win32"):  # Their service managers keep no output.
        sys.stdout = Path(os.devnull).open("w", encoding="utf-8")  # noqa: SIM115
        sys.stderr = (home / _LOG_NAME).open("w", buffering=1, encoding="utf-8", errors="backslashreplace")
    with locked(home / _LOCK_NAME):
        if not (connection := load(home)):
            raise Problem("this machine is not connected; run 'seshmagic connect URL'")
        threading.Thread(target=_exit_on_change, args=(home / _FILE_NAME,), daemon=True).start()
        with in_force(home, connection):
            yield


def _exit_on_change(path: Path) -> None:
    with suppress(FileNotFoundError):
        written_at = path.stat().st_mtime_ns
        while path.stat().st_mtime_ns == written_at:
            time.sleep(_POLL_SECONDS)
    os._exit(0)  # A push may be cut off at any moment.
