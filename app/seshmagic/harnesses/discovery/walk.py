"""Lists transcripts by their paths and `stat` alone, so that finding nothing new costs almost nothing."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from operator import attrgetter
from pathlib import Path

from seshmagic.harnesses.discovery.found import Found, absolute_path, found_file
from seshmagic.harnesses.discovery.layouts import (
    STORE_SUFFIXES,
    TEXT_SUFFIXES,
    Home,
    Layout,
    all_layouts,
    layout_of,
)
from seshmagic.harnesses.formats import HARNESSES

OnError = Callable[[str, OSError], None]

_IGNORED = ("/.git", "/node_modules")


def in_homes(environment: Mapping[str, str], on_error: OnError, harness: str | None = None) -> list[Found]:
    """What the harnesses keep in their usual places."""
    home = Home(environment)
    unique: dict[str, Found] = {}
    for layout in (layout_of(name) for name in HARNESSES if harness in (None, name)):
        walk = _Walk([layout], on_error)
        for directory, pattern, suffixes in layout.places(home):
            for path in sorted(directory.glob(pattern)):
                # A database among a harness's logs is listed, so that it can be reported if nobody reads it.
                for found in walk.start(path, suffixes + STORE_SUFFIXES):
                    # Where two harnesses' places overlap, a file belongs to the one that recognises it.
                    if found.format or found.path not in unique:
                        unique[found.path] = found
    return list(unique.values())


def at_paths(paths: Iterable[Path], on_error: OnError) -> list[Found]:
    """The named files, and whatever may be a transcript in the named directories."""
    walk = _Walk(all_layouts(), on_error)
    unique = {
        found.key: found for path in paths for found in walk.start(path, TEXT_SUFFIXES + STORE_SUFFIXES)
    }
    return sorted(unique.values(), key=lambda found: found.kind != "store")


class _Walk:
    def __init__(self, layouts: list[Layout], on_error: OnError) -> None:
        self._layouts = layouts
        self._ignored = _IGNORED + tuple(ending for layout in layouts for ending in layout.ignored)
        self._on_error = on_error
        self._entered: set[tuple[int, int]] = set()

    def start(self, path: Path, suffixes: tuple[str, ...]) -> Iterator[Found]:
        try:
            path = absolute_path(path)
            stat = path.stat()
            if path.is_dir():
                yield from self._directory(path.as_posix(), stat, suffixes)
            elif path.is_file():
                yield self._file(path.as_posix(), stat)
            else:
                raise OSError("not a file or directory")
        except OSError as error:
            self._on_error(str(path), error)

    def _directory(self, path: str, stat: os.stat_result, suffixes: tuple[str, ...]) -> Iterator[Found]:
        if (stat.st_dev, stat.st_ino) in self._entered:  # Links are followed, and may form a loop.
            return
        self._entered.add((stat.st_dev, stat.st_ino))
        with os.scandir(path) as listing:
            entries = sorted(listing, key=attrgetter("name"))
        names = {entry.name for entry in entries}
        for layout in self._layouts:
            if (sessions := layout.directory(path, names)) is not None:
                yield from sessions
                return
        for entry in entries:
            # Layouts read paths with forward slashes, which Windows takes too.
            inner = entry.path.replace(os.sep, "/")
            if inner.endswith(self._ignored):
                continue
            try:
                if entry.is_dir():
                    # On Windows, an entry's own `stat` has no inode number, and an open file's old size.
                    yield from self._directory(inner, os.stat(inner), suffixes)  # noqa: PTH116
                elif entry.name.endswith(suffixes) and entry.is_file():
                    yield self._file(inner, os.stat(inner))  # noqa: PTH116
            except FileNotFoundError:
                continue  # Harnesses delete old sessions while we walk.
            except OSError as error:
                self._on_error(inner, error)

    def _file(self, path: str, stat: os.stat_result) -> Found:
        for layout in self._layouts:
            if found := layout.file(path, stat):
                return found
        return found_file(None, path, stat)
