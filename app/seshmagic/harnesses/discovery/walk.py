"""Lists transcripts by their paths and `stat` alone, so that finding nothing new costs almost nothing."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from operator import attrgetter
from pathlib import Path

from seshmagic.harnesses.discovery import layouts
from seshmagic.harnesses.discovery.found import Found, found_file, found_group, found_store
from seshmagic.harnesses.formats import GROK, OPENCODE

OnError = Callable[[str, OSError], None]

_SKIPPED_FOLDERS = frozenset({".git", "node_modules", "tool-results"})
_SKIPPED_PATHS = ("/storage/message", "/storage/part")


def in_homes(environment: Mapping[str, str], on_error: OnError, harness: str | None = None) -> list[Found]:
    """What the harnesses keep in their usual places."""
    walk = _Walk(on_error)
    places = layouts.usual_places(environment, harness)
    return [found for path, suffixes in places for found in walk.start(path, suffixes)]


def at_paths(paths: Iterable[Path], on_error: OnError) -> list[Found]:
    """The named files, and whatever may be a transcript in the named directories."""
    walk = _Walk(on_error)
    suffixes = layouts.TEXT_SUFFIXES + layouts.STORE_SUFFIXES
    unique = {found.key: found for path in paths for found in walk.start(path, suffixes)}
    return sorted(unique.values(), key=lambda found: found.kind != "store")


class _Walk:
    def __init__(self, on_error: OnError) -> None:
        self._on_error = on_error
        self._entered: set[tuple[int, int]] = set()

    def start(self, path: Path, suffixes: tuple[str, ...]) -> Iterator[Found]:
        # Not `resolve`: a link's own name may be the session's id.
        path = Path(os.path.normpath(path.absolute()))
        try:
            stat = path.stat()
            if path.is_dir():
                yield from self._directory(str(path), stat, suffixes)
            elif (
                path.name in ("chat_history.jsonl", "updates.jsonl")
                and path.with_name("summary.json").exists()
            ):
                yield _grok_session(path.parent)
            elif path.is_file():
                yield _file(str(path), path.name, stat)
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
        if layouts.is_grok_session({entry.name for entry in entries}):
            yield _grok_session(Path(path))
            return
        for entry in entries:
            name = entry.name
            try:
                if entry.is_dir():
                    if name not in _SKIPPED_FOLDERS and not entry.path.endswith(_SKIPPED_PATHS):
                        yield from self._directory(entry.path, entry.stat(), suffixes)
                elif name.endswith(suffixes) and not name.endswith(".meta.json") and entry.is_file():
                    yield _file(entry.path, name, entry.stat())
            except FileNotFoundError:
                continue  # Harnesses delete old sessions while we walk.
            except OSError as error:
                self._on_error(entry.path, error)


def _file(path: str, name: str, stat: os.stat_result) -> Found:
    if store := layouts.store_format(name):
        return found_store(store, path)
    if layouts.is_opencode_session_file(path):
        return found_group(
            "directory", OPENCODE, path, [path, *layouts.opencode_messages(Path(path)).glob("*")]
        )
    return found_file(layouts.format_by_path(path), path, stat)


def _grok_session(directory: Path) -> Found:
    return found_group("directory", GROK, str(directory), layouts.grok_files(directory))
