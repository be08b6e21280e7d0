"""What a walk finds, before anything is read."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from stat import S_ISREG
from typing import Literal, NamedTuple

from seshmagic.harnesses.formats import Format
from seshmagic.protocol.errors import TooLarge
from seshmagic.protocol.limits import MAX_ENVELOPE_BYTES, MAX_TRANSCRIPT_BYTES, MIB

Kind = Literal["file", "directory", "store", "row", "side file"]


class Found(NamedTuple):
    """A file, a session's directory, a store of many sessions, or the session `row` of such a store.

    `format` is None when only the content can tell. `stamp` changes whenever the content may have.
    A side file has a `name` within its session, and lies beside the `transcript`, whose format it is given.
    """

    kind: Kind
    format: Format | None
    path: str
    stamp: str
    size_bytes: int
    modified: float
    row: str = ""
    name: str = ""
    transcript: "Found | None" = None

    @property
    def key(self) -> str:
        return f"{self.path}#{self.row}" if self.row else self.path

    def has_grown(self, stamp: str) -> bool:
        """Whether this is the file that had that stamp, and is longer now."""
        is_same = self.kind == "file" and stamp.rpartition(":")[2] == self.stamp.rpartition(":")[2]
        return is_same and int(stamp.partition(":")[0]) < self.size_bytes


def absolute_path(path: Path) -> Path:
    """Links stay, since a link's own name may be a session's id. But `..` leaves the target of one."""
    whole = Path()
    for part in path.absolute().parts:
        if part == ".." and whole.is_symlink():
            whole = Path(os.path.realpath(whole))
        whole = whole.parent if part == ".." else whole / part
    return whole


def found_file(form: Format | None, path: str, stat: os.stat_result) -> Found:
    stamp = f"{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ino}"
    return Found("file", form, path, stamp, stat.st_size, stat.st_mtime)


def found_files(form: Format, directory: str, names: Iterable[str]) -> list[Found]:
    """Those that exist, in the order of their names."""
    files = []
    for name in sorted(names):
        with suppress(FileNotFoundError, NotADirectoryError):
            if S_ISREG((stat := os.stat(path := f"{directory}/{name}")).st_mode):  # noqa: PTH116
                files.append(found_file(form, path, stat))
    return files


def found_group(kind: Kind, form: Format, path: str, members: Iterable[os.PathLike[str] | str]) -> Found:
    """Several files that change as one. Members that are absent or empty do not count."""
    stats = []
    for member in members:
        with suppress(FileNotFoundError):
            stats.append(os.stat(member))  # noqa: PTH116
    stats = [stat for stat in stats if stat.st_size]
    size_bytes = sum(stat.st_size for stat in stats)
    stamp = f"{size_bytes}:{sum(stat.st_mtime_ns for stat in stats)}:{len(stats)}"
    return Found(kind, form, path, stamp, size_bytes, max((stat.st_mtime for stat in stats), default=0))


def found_store(form: Format, path: str) -> Found:
    real = os.path.realpath(path)  # SQLite keeps its log beside the real file.
    return found_group("store", form, path, (real, f"{real}-wal", f"{real}-journal"))


def check_size(size_bytes: int, *, is_log: bool = False) -> None:
    """A log can travel in pieces. All else must fit one envelope."""
    if size_bytes > (limit_bytes := MAX_TRANSCRIPT_BYTES if is_log else MAX_ENVELOPE_BYTES):
        raise TooLarge(f"larger than the hub's limit of {limit_bytes // MIB:,} MiB")
