"""The directory of one recorded command: its child journal, shims and hooks, and how far collection got."""

import fcntl
import os
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

import msgspec
from msgspec import Struct, field

from seshmagic.client.private_files import make_private_directory, write_private
from seshmagic.inventory.labels import Label
from seshmagic.protocol.errors import Problem
from seshmagic.protocol.ids import Id, ShortId
from seshmagic.source.capture import shims
from seshmagic.source.capture.inside import events

EXECUTION_VARIABLE = "SESHMAGIC_EXECUTION_ID"

_HUB_VARIABLES = frozenset(
    {
        "SESHMAGIC_BLOB_URL",
        "SESHMAGIC_DATABASE_URL",
        "SESHMAGIC_REDIS_URL",
        "SESHMAGIC_URL",
        "SESSION_STORE_URL",
        "SYN_SESSION_INVENTORY_REPLICATION_STORE_URL",
    }
)
_OUR_PREFIXES = ("SESHMAGIC_", "SESSIONS_", "SESSION_STORE_", "SYN_API_", "SYN_SESSION_")
_SECRET_WORDS = frozenset({"KEY", "KEYS", "PASSWORD", "SECRET", "TOKEN", "TOKENS"})


class Manifest(Struct, frozen=True, kw_only=True):
    source_id: str
    execution_id: ShortId
    phase_id: Id
    attempt_id: Id
    platform_id: str
    invocation_id: str
    ends_execution: bool
    labels: tuple[Label, ...] = ()


class Archived(Struct, frozen=True):
    stamp: str
    at: float


class Progress(Struct):
    """Collecting again from nothing gives the same evidence, unless a session has since been resumed."""

    journal_bytes: int = 0
    closed: bool = False
    """The wrapper has gone, and that has been dealt with."""
    settled: bool = False
    """Closed, and every launch in the first `journal_bytes` is finished."""
    finished: set[str] = field(default_factory=set)
    vanished: set[str] = field(default_factory=set)
    """Launches whose process died with no exit recorded, and whose transcripts were archived after that."""
    sessions: dict[str, str] = field(default_factory=dict)
    """The transcript that each launch is bound to."""
    archived: dict[str, Archived] = field(default_factory=dict)
    """By `harness/native id`."""


class Spool:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.journal = path / events.JOURNAL

    @classmethod
    def all_in(cls, home: Path) -> list["Spool"]:
        return [cls(manifest.parent) for manifest in (home / "spool").glob("*/manifest.json")]

    @classmethod
    @contextmanager
    def create(cls, home: Path, manifest: Manifest, environment: Mapping[str, str]) -> Iterator["Spool"]:
        """A new spool, which counts as having a live wrapper until the block ends or this process dies."""
        if os.pathsep in str(home):
            raise Problem(f"{home} cannot go on PATH; set SESHMAGIC_HOME to a path without {os.pathsep!r}")
        spool = cls(make_private_directory(make_private_directory(home / "spool") / uuid.uuid4().hex))
        with (spool.path / "wrapper.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            spool.journal.touch(0o600)
            shims.install(spool.path, environment)
            spool.manifest = manifest
            yield spool

    def publish(self) -> None:
        """Show it to collectors, once its journal starts with the command's own launch."""
        write_private(self.path / "manifest.json", msgspec.json.encode(self.manifest))

    def exists(self) -> bool:
        return (self.path / "manifest.json").exists()

    @cached_property
    def manifest(self) -> Manifest:
        return msgspec.json.decode((self.path / "manifest.json").read_bytes(), type=Manifest)

    def has_live_wrapper(self) -> bool:
        with (self.path / "wrapper.lock").open() as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                return True
        return False

    def note(self, event: str, **fields: object) -> None:
        events.append(str(self.path), event, durable=False, **fields)

    def read_journal(self) -> bytes:
        with suppress(FileNotFoundError):
            return self.journal.read_bytes()
        return b""

    def journal_bytes(self) -> int:
        with suppress(FileNotFoundError):
            return self.journal.stat().st_size
        return 0

    def active_at(self) -> float:
        """When an agent last wrote to the journal."""
        with suppress(FileNotFoundError):
            return self.journal.stat().st_mtime
        return 0

    def progress(self) -> Progress:
        with suppress(FileNotFoundError, msgspec.DecodeError):
            return msgspec.json.decode((self.path / "progress.json").read_bytes(), type=Progress)
        return Progress()

    def save(self, progress: Progress) -> None:
        write_private(self.path / "progress.json", msgspec.json.encode(progress))

    def size_bytes(self) -> int:
        return sum(path.stat().st_size for path in self.path.rglob("*") if path.is_file())

    def remove(self) -> None:
        (self.path / "manifest.json").unlink()
        shutil.rmtree(self.path, ignore_errors=True)

    def environment(self, outer: Mapping[str, str]) -> dict[str, str]:
        """What the command runs with: our shims and hooks, and none of the hub's credentials."""
        inner = {name: value for name, value in outer.items() if not _is_credential(name)}
        ids = {
            EXECUTION_VARIABLE: self.manifest.execution_id,
            events.LAUNCH_VARIABLE: self.manifest.invocation_id,
        }
        return inner | shims.variables(self.path, outer) | ids


def _is_credential(name: str) -> bool:
    return name in _HUB_VARIABLES or (name.startswith(_OUR_PREFIXES) and name.split("_")[-1] in _SECRET_WORDS)
