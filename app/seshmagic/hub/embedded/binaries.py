"""Finds PostgreSQL's programs."""

import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

from seshmagic.hub.embedded import conda
from seshmagic.hub.embedded.account import server_process_options

OLDEST_MAJOR = 15
INSTALLED_MAJOR = 17

USUAL_PLACES = (
    "usr/lib/postgresql/*/bin",
    "usr/pgsql-*/bin",
    "usr/libexec/postgresql*",
    "usr/local/pgsql/bin",
    "opt/homebrew/opt/postgresql*/bin",
    "usr/local/opt/postgresql*/bin",
    "Applications/Postgres.app/Contents/Versions/*/bin",
)
"""Where packages put a server that they leave off PATH."""


def postgres_binaries(major: int | None = None) -> Path:
    """The directory of `postgres` and `initdb`. A cluster that exists needs its own `major` version."""
    for directory in _candidates():
        found = _major_version(directory)
        if found is not None and (found == major if major else found >= OLDEST_MAJOR):
            return directory
    return conda.install("postgresql", str(major or INSTALLED_MAJOR))


def _candidates() -> Iterator[Path]:
    directories = [Path(entry) for entry in os.get_exec_path()]
    for pattern in USUAL_PLACES:
        directories += sorted(Path("/").glob(pattern), reverse=True)
    for directory in directories:
        if os.access(directory / "initdb", os.X_OK):
            yield (directory / "initdb").resolve().parent


def _major_version(directory: Path) -> int | None:
    """None for a client-only package, and for programs that the server's account may not run."""
    try:
        answer = subprocess.run(
            [directory / "postgres", "--version"], capture_output=True, **server_process_options()
        )
    except OSError:
        return None
    version = re.search(rb"\(PostgreSQL\) (\d+)", answer.stdout)
    return int(version[1]) if version else None
