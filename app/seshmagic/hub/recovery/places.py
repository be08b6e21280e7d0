"""Places outside the database: a bucket, or a directory that stands in for one."""

import asyncio
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol
from uuid import UUID

from seshmagic.client.private_files import sync_directory, write_private


class Place(Protocol):
    async def put(self, objects: Mapping[UUID, bytes]) -> None: ...
    async def find(self, names: Sequence[UUID]) -> dict[UUID, bytes]: ...
    async def remove(self, names: Sequence[UUID]) -> None: ...
    def names(self) -> AsyncIterator[list[UUID]]: ...


class Folder:
    def __init__(self, path: Path) -> None:
        self._path = path

    async def put(self, objects: Mapping[UUID, bytes]) -> None:
        def write() -> None:
            for name, data in objects.items():
                write_private(self._path / name.hex, data)
            sync_directory(self._path)

        await asyncio.to_thread(write)

    async def find(self, names: Sequence[UUID]) -> dict[UUID, bytes]:
        def read() -> dict[UUID, bytes]:
            found = {}
            for name in names:
                with suppress(FileNotFoundError):
                    found[name] = (self._path / name.hex).read_bytes()
            return found

        return await asyncio.to_thread(read)

    async def remove(self, names: Sequence[UUID]) -> None:
        for name in names:
            (self._path / name.hex).unlink(missing_ok=True)

    async def names(self) -> AsyncIterator[list[UUID]]:
        yield await asyncio.to_thread(lambda: [UUID(path.name) for path in self._path.glob("[0-9a-f]" * 32)])
