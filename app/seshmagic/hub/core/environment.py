"""Turns the hub's environment into a migrated database and its key, for `serve` and operator commands."""

import asyncio
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import platformdirs

from seshmagic.client.file_locks import opened, try_lock
from seshmagic.hub.core import master_key
from seshmagic.hub.core.embedded.binaries import is_root
from seshmagic.hub.core.embedded.cluster import Cluster, cluster_exists, embedded_cluster
from seshmagic.hub.core.log import configure_logging
from seshmagic.hub.core.settings import DATABASE, HubSettings, database_url, optional_settings
from seshmagic.protocol.errors import Problem


@dataclass(frozen=True)
class Storage:
    settings: HubSettings
    cluster: Cluster | None
    """None with an outside database."""


def data_directory() -> Path:
    if chosen := os.environ.get("SESHMAGIC_DATA_DIR"):
        return Path(chosen).expanduser().absolute()
    return Path("/var/lib/seshmagic") if is_root() else platformdirs.user_data_path("seshmagic") / "hub"


def is_place_named() -> bool:
    """Whether the environment says where the hub is, and does not leave that to the default."""
    return bool(os.environ.get("SESHMAGIC_DATA_DIR") or database_url())


def _place() -> str:
    return f"the database of {DATABASE}" if database_url() else str(data_directory())


def announce_new_hub() -> None:
    print(f"Made a new hub in {_place()}.", file=sys.stderr, flush=True)


def _is_stateless() -> bool:
    """With both a database and a key from outside, a data directory holds at most the ledger's copy."""
    return bool(database_url() and os.environ.get(master_key.VARIABLE))


def make_data_directory() -> Path:
    directory = data_directory()
    # Root's PostgreSQL runs as another user, who must pass through. Everything inside is private.
    directory.mkdir(mode=0o711 if is_root() else 0o700, parents=True, exist_ok=True)
    return directory


@contextmanager
def _explained_file_errors() -> Iterator[None]:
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
        if not _is_stateless():
            with _explained_file_errors():
                directory = make_data_directory()
                descriptor = stack.enter_context(opened(directory))
            if not try_lock(descriptor):
                raise Problem(f"another hub is running on {directory}: {remedy}")
        yield


@contextmanager
def open_storage(*, create: bool) -> Iterator[Storage]:
    """Without `create`, a hub must be there already: a mistyped variable should not quietly make another."""
    options = storage_options()
    with reach_database(create=create) as (url, cluster):
        yield Storage(prepare_database(url, options, create=create), cluster)


def storage_options() -> dict[str, Any]:
    """The fields of `HubSettings` beside the database and the master key."""
    configure_logging()
    options = optional_settings()
    if chosen := os.environ.get("SESHMAGIC_LEDGER_DIR"):
        options["ledger_directory"] = Path(chosen).expanduser().absolute()
    elif "blob_url" not in options:
        options["ledger_directory"] = data_directory() / "ledger"
    with _explained_file_errors():
        return options | {"previous_master_key": master_key.find_previous_key(data_directory())}


@contextmanager
def reach_database(*, create: bool) -> Iterator[tuple[str, Cluster | None]]:
    """Its URL, and its cluster if it is embedded. It need not be migrated."""
    if url := database_url():
        yield url, None
    elif create or cluster_exists(data_directory()):
        with ExitStack() as stack:
            with _explained_file_errors():
                cluster = stack.enter_context(embedded_cluster(make_data_directory()))
            yield cluster.url, cluster
    else:
        raise _no_hub()


def prepare_database(url: str, options: dict[str, Any], *, create: bool) -> HubSettings:
    """Migrate it, and find its master key. With `create`, an empty one that has no key gets a new one."""
    from seshmagic.hub.core.migrate import holds_data, holds_hub, migrate  # Too heavy for the supervisor.

    with _explained_file_errors():
        key = master_key.find_master_key(data_directory())
        # Even empty tables would make a later restore refuse this database.
        if (is_new := not asyncio.run(holds_hub(url))) and not create:
            raise _no_hub()
        asyncio.run(migrate(url))
        if is_new:
            announce_new_hub()
        if key is None:
            key = _key_of_existing_data() if asyncio.run(holds_data(url)) else _first_key(create=create)
    return HubSettings(database_url=url, master_key=key, **options)


def _first_key(*, create: bool) -> bytes:
    if not create:
        raise _no_hub()
    return master_key.create_master_key(make_data_directory())


def _key_of_existing_data() -> bytes:
    # The data may come from a first start that ran beside this one.
    if key := master_key.find_master_key(data_directory()):
        return key
    raise Problem(
        "the master key is missing, and the database holds data that only it can read: "
        f"restore {master_key.key_path(data_directory())} or set {master_key.VARIABLE}"
    )


def _no_hub() -> Problem:
    return Problem(
        f"there is no hub in {_place()}: run 'seshmagic serve' first, "
        f"or set SESHMAGIC_DATA_DIR or {DATABASE} as it is set for the hub"
    )
