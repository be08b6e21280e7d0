"""Transcript bytes on disk, by SHA-256. A body that extends another stores only its growth."""

import os
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from hashlib import sha256
from pathlib import Path
from typing import Literal, NamedTuple

import zstandard

from seshmagic.client.file_locks import locked
from seshmagic.client.private_files import make_private_directory, sync_directory, write_private
from seshmagic.protocol.errors import Unavailable
from seshmagic.protocol.limits import KIB
from seshmagic.source.archive.model import OWNER_REASONS, ContentFormat, Reason
from seshmagic.source.database import Database

# Growth is compressed against the end of what precedes it, so small appends shrink as well as a whole file.
_CONTEXT_BYTES = 256 * KIB
_UNFINISHED = ".unfinished"


class Damaged(Unavailable):
    """Stored bytes do not give the hash that they are filed under."""


class Body(NamedTuple):
    archive_sha256: str
    size: int
    content_format: ContentFormat
    base_sha256: str | None
    compressed: bool
    stored: bool
    captured_at: float
    revoked_at: float | None = None
    held_until: float | None = None
    reason: Reason | None = None
    requested_at: float | None = None
    deleted_at: float | None = None

    @property
    def removal(self) -> Literal["deleted", "expired"] | None:
        if self.reason is None:
            return None
        return "deleted" if self.reason in OWNER_REASONS else "expired"


class Bodies:
    """Whoever adds or removes a file holds `lock`; readers need none."""

    def __init__(self, database: Database, directory: Path, *, compress: bool) -> None:
        self._database = database
        self._directory = directory
        self._compress = compress

    def lock(self) -> AbstractContextManager[object]:
        return locked(self._database.path.with_name("archive.lock"))

    def select(self, condition: str, *parameters: object) -> list[Body]:
        return [
            Body(*row)
            for row in self._database.execute(f"SELECT * FROM bodies WHERE {condition}", parameters)
        ]

    def get(self, archive_sha256: str) -> Body:
        return self.select("archive_sha256 = ?", archive_sha256)[0]

    def read(self, body: Body) -> bytes:
        """The verified bytes. Raises `FileNotFoundError` or `Damaged`."""
        data = bytearray()
        try:
            for link in self.chain(body):
                piece = self._path(link).read_bytes()
                if link.compressed:
                    decompressor = zstandard.ZstdDecompressor(_context(data, len(data)))
                    piece = decompressor.stream_reader(piece).read(link.size - len(data))
                data += piece
        except zstandard.ZstdError:
            data.clear()
        if sha256(data).hexdigest() != body.archive_sha256:
            raise Damaged(f"the archived bytes of {body.archive_sha256} are damaged")
        return bytes(data)

    def write(
        self, data: bytes, digest: str, content_format: ContentFormat, earlier: Iterable[Body], now: float
    ) -> Body:
        """Make a new body's bytes durable, building on the longest of `earlier` that they start with.

        Call `finish_write` once its row is committed.
        """
        make_private_directory(self._directory.parent)
        make_private_directory(self._directory)
        self._marker(digest).touch(0o600)
        base = _longest_prefix(data, earlier)
        if base:
            self.repair(base, data)
        base_sha256 = base.archive_sha256 if base else None
        body = Body(digest, len(data), content_format, base_sha256, self._compress, True, now)
        self._write_piece(body, data, base.size if base else 0)
        return body

    def finish_write(self, digest: str) -> None:
        self._marker(digest).unlink(missing_ok=True)

    def repair(self, body: Body, data: bytes) -> None:
        """If a body's files are lost or damaged, write them again from `data`, which starts with it."""
        try:
            self.read(body)
        except (FileNotFoundError, Damaged):
            start = 0
            for link in self.chain(body):
                self._write_piece(link, data, start)
                start = link.size

    def insert(self, body: Body) -> None:
        self._database.execute(f"INSERT INTO bodies VALUES ({', '.join('?' * len(body))})", body)

    def erase_tombstoned(self, now: float) -> None:
        """Remove every file that only tombstoned bodies need."""
        with self.lock():
            # Longest first, so that a file is free once those built on it have gone.
            due = self.select("reason IS NOT NULL AND deleted_at IS NULL ORDER BY size DESC")
            if not due:
                return
            with self._database.write() as db:
                for body in due:
                    self._release(body.archive_sha256)
                    db.execute(
                        "UPDATE bodies SET deleted_at = ? WHERE archive_sha256 = ?",
                        (now, body.archive_sha256),
                    )
                sync_directory(make_private_directory(self._directory))

    def remove_unfinished_writes(self) -> None:
        """Remove what a process wrote before it died, short of cataloguing it.

        Any other file that the database does not know stays: the database may be an older backup.
        """
        with self.lock():
            for temporary in list(self._directory.glob(".*")):
                digest = temporary.stem.removeprefix(".")
                if temporary.suffix == _UNFINISHED and not self.select(
                    "archive_sha256 = ? AND stored", digest
                ):
                    for name in (digest, f"{digest}.zst"):
                        (self._directory / name).unlink(missing_ok=True)
                temporary.unlink()

    def disk_bytes(self) -> int:
        with self.lock():
            return sum(entry.stat().st_size for entry in self._entries())

    def holding(self, body: Body, longer: Sequence[Body]) -> list[Body]:
        """Those of `longer`, which is sorted by size, that start with the bytes of `body`."""
        holds = {body.archive_sha256: True}
        for other in longer:
            if other.base_sha256 in holds:
                holds[other.archive_sha256] = holds[other.base_sha256]
                continue
            try:
                start = memoryview(self.read(other))[: body.size]
            except (FileNotFoundError, Damaged):
                continue
            holds[other.archive_sha256] = sha256(start).hexdigest() == body.archive_sha256
        return [other for other in longer if holds.get(other.archive_sha256)]

    def _release(self, digest: str | None) -> None:
        while free := self.select(
            "archive_sha256 = ?1 AND stored AND reason IS NOT NULL"
            " AND NOT EXISTS (SELECT 1 FROM bodies WHERE base_sha256 = ?1 AND stored)",
            digest,
        ):
            self._path(free[0]).unlink(missing_ok=True)
            self._database.execute("UPDATE bodies SET stored = 0 WHERE archive_sha256 = ?", (digest,))
            digest = free[0].base_sha256

    def chain(self, body: Body) -> list[Body]:
        """The bodies that it builds on, shortest first, and itself."""
        chain = [body]
        while base := chain[-1].base_sha256:
            chain.append(self.get(base))
        return chain[::-1]

    def _write_piece(self, body: Body, data: bytes, start: int) -> None:
        piece = data[start : body.size]
        if body.compressed:
            piece = zstandard.ZstdCompressor(dict_data=_context(data, start)).compress(piece)
        make_private_directory(self._directory.parent)
        write_private(self._path(body), piece)
        sync_directory(self._directory)

    def _path(self, body: Body) -> Path:
        return self._directory / (body.archive_sha256 + (".zst" if body.compressed else ""))

    def _marker(self, digest: str) -> Path:
        return self._directory / f".{digest}{_UNFINISHED}"

    def _entries(self) -> list[os.DirEntry[str]]:
        return list(os.scandir(self._directory)) if self._directory.exists() else []


def _context(data: bytes | bytearray, end: int) -> zstandard.ZstdCompressionDict | None:
    if not end:
        return None
    tail = bytes(data[max(0, end - _CONTEXT_BYTES) : end])
    return zstandard.ZstdCompressionDict(tail, zstandard.DICT_TYPE_RAWCONTENT)


def _longest_prefix(data: bytes, candidates: Iterable[Body]) -> Body | None:
    digest, hashed, found = sha256(), 0, None
    for body in sorted(candidates, key=lambda body: body.size):
        if 0 < body.size < len(data):
            digest.update(memoryview(data)[hashed : body.size])
            hashed = body.size
            if digest.hexdigest() == body.archive_sha256:
                found = body
    return found
