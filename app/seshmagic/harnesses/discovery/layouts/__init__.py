"""Where each harness keeps its transcripts, and what their paths say about them: a module for each.

Every push imports all of them, so they import no reader until they read.
"""

import json
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from sqlite3 import Connection
from typing import Any, ClassVar, NamedTuple

from seshmagic.harnesses.base.padding import without_padding
from seshmagic.harnesses.discovery.found import Found, check_size
from seshmagic.harnesses.formats import HARNESSES, Format

LINES_SUFFIXES = (".jsonl", ".jsonl.zst")
TEXT_SUFFIXES = (*LINES_SUFFIXES, ".json")
STORE_SUFFIXES = (".vscdb", ".db", ".sqlite")
UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"


class Place(NamedTuple):
    """The paths that match `pattern` in `directory` are walked, for files with these suffixes."""

    directory: Path
    pattern: str
    suffixes: tuple[str, ...]


class Home:
    """A user's directories, as their environment names them."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._environment = environment
        self.variables_read: set[str] = set()
        self.path = Path(self.variable("HOME") or self.variable("USERPROFILE") or Path.home())

    def variable(self, name: str) -> str | None:
        self.variables_read.add(name)
        return self._environment.get(name)

    def directory(self, variable: str, default: str | Path) -> Path:
        """`default` is relative to the home, unless it is absolute."""
        return Path(self.variable(variable) or self.path / default).expanduser().absolute()

    def application_data(self) -> tuple[Path, ...]:
        """Where desktop applications keep their state on Linux, macOS and Windows."""
        return (
            self.directory("XDG_CONFIG_HOME", ".config"),
            self.path / "Library/Application Support",
            self.directory("APPDATA", "AppData/Roaming"),
        )


class Layout:
    """One harness's files. A subclass gives `places`, and whatever else applies."""

    ignored: ClassVar[tuple[str, ...]] = ()
    """The endings of paths that a walk neither enters nor lists."""

    openings: ClassVar[tuple[tuple[Format, bytes], ...]] = ()
    """Patterns for the first bytes of a document on many lines, or of a first line too long to parse."""

    def places(self, home: Home) -> Iterable[Place]:
        """Stores come before loose files."""
        raise NotImplementedError

    # Recognising. The first two run for every file and directory of every push, so they must be quick.

    def file(self, path: str, stat: os.stat_result) -> Found | None:
        """What a file is, if it lies and is named as this harness leaves it."""
        return None

    def directory(self, path: str, names: set[str]) -> list[Found] | None:
        """All that a directory of this harness holds, given the names in it. The walk goes no deeper."""
        return None

    def format_of(self, record: dict[str, Any]) -> Format | None:
        """The format that one of a file's first lines proves."""
        return None

    def is_empty(self, raw: bytes) -> bool:
        """Whether a file that is not blank still holds no conversation."""
        return False

    # Reading what is not one plain file.

    def read_directory(self, found: Found) -> bytes:
        """The files of a session of kind `directory`, as one document."""
        raise NotImplementedError

    def row_stamps(self, database: Connection) -> list[tuple[str, str]]:
        """Each session of a store, with a stamp that changes whenever it does."""
        raise NotImplementedError

    def read_row(self, database: Connection, session_id: str) -> bytes:
        """One session of a store as one document, which is empty if the session is."""
        raise NotImplementedError

    # What a transcript's path, and the files beside it, add to its text.

    def session_id(self, form: Format, path: Path, recorded: str | None) -> str | None:
        return recorded

    def parent_session_id(self, form: Format, path: Path) -> str | None:
        return None

    def project(self, form: Format, path: Path, session_id: str) -> str | None:
        """The working directory, asked for when the text records none."""
        return None

    def other_projects(self, form: Format, path: Path, session_id: str) -> tuple[str, ...]:
        """Further directories that the session may belong to. Excluding any of them excludes it."""
        return ()

    def agent_type(self, path: Path) -> str | None:
        return None

    # Files that go with a transcript.

    def side_files(self, transcript: Found) -> list[Found]:
        """It runs for every transcript of every push, so it must be quick."""
        return []

    def read_side_file(self, found: Found) -> bytes:
        check_size(found.size_bytes)
        with Path(found.path).open("rb") as file:
            return file.read(found.size_bytes)

    def writer_of(self, side_file: Found) -> Found:
        """The transcript whose session a side file belongs to."""
        assert side_file.transcript is not None
        return side_file.transcript


@cache
def layout_of(harness: str) -> Layout:
    if harness not in HARNESSES:
        return Layout()
    layout: Layout = import_module(f"{__name__}.{harness.replace('-', '_')}").LAYOUT
    return layout


def all_layouts() -> list[Layout]:
    return [layout_of(harness) for harness in HARNESSES]


def variables_of_homes(environment: Mapping[str, str]) -> set[str]:
    """The names of the variables that say where harnesses keep their files."""
    home = Home(environment)
    for layout in all_layouts():
        list(layout.places(home))
    return home.variables_read


def json_object(path: Path) -> dict[str, Any]:
    """Empty if the file is missing or damaged."""
    with suppress(OSError, ValueError, RecursionError):
        if isinstance(value := json.loads(without_padding(path.read_bytes())), dict):
            return value
    return {}


def stem(name: str) -> str:
    for suffixes in (("zst",), ("jsonl", "json")):
        start, dot, suffix = name.rpartition(".")
        name = start if dot and suffix.lower() in suffixes else name
    return name
