"""Turns the hub's environment into a migrated database and its key, for `serve` and operator commands."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, urlsplit

import platformdirs

from seshmagic.hub import master_key
from seshmagic.hub.db.migrations import holds_data, migrate
from seshmagic.hub.embedded.account import is_root
from seshmagic.hub.embedded.cluster import Cluster, cluster_exists, embedded_cluster
from seshmagic.hub.embedded.locks import opened, try_lock
from seshmagic.hub.log import configure_logging
from seshmagic.hub.settings import HubSettings
from seshmagic.hub.variables import optional_settings
from seshmagic.protocol.errors import Problem

_DATABASE_VARIABLE = "SESHMAGIC_DATABASE_URL"


@dataclass(frozen=True)
class Storage:
    settings: HubSettings
    cluster: Cluster | None
    """None with an outside database."""


def data_directory() -> Path:
    if chosen := os.environ.get("SESHMAGIC_DATA_DIR"):
        return Path(chosen).expanduser().absolute()
    return Path("/var/lib/seshmagic") if is_root() else platformdirs.user_data_path("seshmagic") / "hub"


def is_stateless() -> bool:
    """With both a database and a key from outside, a data directory holds at most the ledger's copy."""
    return bool(_outside_database_url() and os.environ.get(master_key.VARIABLE))


def make_data_directory() -> Path:
    directory = data_directory()
    # Root's PostgreSQL runs as another user, who must pass through. Everything inside is private.
    directory.mkdir(mode=0o711 if is_root() else 0o700, parents=True, exist_ok=True)
    return directory


@contextmanager
def explained_file_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.filename is None:
            raise
        remedy = "set SESHMAGIC_DATA_DIR to a directory of your own"
        raise Problem(f"cannot use {error.filename} ({error.strerror}): {remedy}") from None


@contextmanager
def sole_use_of_data_directory(remedy: str) -> Iterator[None]:
    with ExitStack() as stack:
        if not is_stateless():
            with explained_file_errors():
                directory = make_data_directory()
                descriptor = stack.enter_context(opened(directory))
            if not try_lock(descriptor):
                raise Problem(f"another hub is running on {directory}: {remedy}")
        yield


@contextmanager
def open_storage(*, create: bool) -> Iterator[Storage]:
    """Without `create`, a hub must be there already: a mistyped variable should not quietly make another."""
    options = storage_options()
    with ExitStack() as stack:
        with explained_file_errors():
            key = master_key.find_master_key(data_directory())
            url, cluster = stack.enter_context(reach_database(create=create))
            asyncio.run(migrate(url))
            if key is None:
                key = _first_key(url, create=create)
        yield Storage(HubSettings(database_url=url, master_key=key, **options), cluster)


def storage_options() -> dict[str, Any]:
    """The fields of `HubSettings` beside the database and the master key."""
    configure_logging()
    options = optional_settings()
    if chosen := os.environ.get("SESHMAGIC_LEDGER_DIR"):
        options["ledger_directory"] = Path(chosen).expanduser().absolute()
    elif "blob_url" not in options:
        options["ledger_directory"] = data_directory() / "ledger"
    with explained_file_errors():
        return options | {"previous_master_key": master_key.find_previous_key(data_directory())}


@contextmanager
def reach_database(*, create: bool) -> Iterator[tuple[str, Cluster | None]]:
    """Its URL, and its cluster if it is embedded. It need not be migrated."""
    if url := _outside_database_url():
        yield url, None
    elif create or cluster_exists(data_directory()):
        with embedded_cluster(make_data_directory()) as cluster:
            yield cluster.url, cluster
    else:
        raise _no_hub(str(data_directory()))


def _outside_database_url() -> str | None:
    if not (url := os.environ.get(_DATABASE_VARIABLE, "").strip()):
        return None
    # The driver's own complaint about a malformed URL can quote part of the password.
    with suppress(ValueError):
        parts = urlsplit(url)
        parse_qs(parts.query, strict_parsing=True)
        ports = [urlsplit(f"//{host}").port for host in parts.netloc.rpartition("@")[2].split(",")]
        password_is_whole = parts.netloc.count("@") <= 1 and "@" not in parts.path + parts.fragment
        if parts.scheme in ("postgresql", "postgres") and 0 not in ports and password_is_whole:
            return url
    raise Problem(
        f"{_DATABASE_VARIABLE} must look like postgresql://USER:PASSWORD@HOST:PORT/NAME, "
        "with any / ? # or @ in the password percent-encoded"
    )


def _first_key(url: str, *, create: bool) -> bytes:
    if not asyncio.run(holds_data(url)):
        if not create:
            raise _no_hub("this database")
        return master_key.create_master_key(make_data_directory())
    # The data may come from a first start that ran beside this one.
    if key := master_key.find_master_key(data_directory()):
        return key
    raise Problem(
        "the master key is missing, and the database holds data that only it can read: "
        f"restore {master_key.key_path(data_directory())} or set {master_key.VARIABLE}"
    )


def _no_hub(place: str) -> Problem:
    return Problem(
        f"there is no hub in {place}: run 'seshmagic serve' first, "
        f"or set SESHMAGIC_DATA_DIR or {_DATABASE_VARIABLE} as it is set for the hub"
    )
