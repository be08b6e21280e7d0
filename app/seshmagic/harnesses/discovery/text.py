"""A transcript's bytes, wherever they are. A long log stays in its file, and is read a piece at a time."""

import io
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

from seshmagic.harnesses.discovery.found import check_size
from seshmagic.protocol.errors import Problem, TooLarge
from seshmagic.protocol.limits import MAX_ENVELOPE_BYTES, MIB


class Text(NamedTuple):
    """What is added to the file after `size_bytes` does not count."""

    size_bytes: int
    open: Callable[[], BinaryIO]

    @classmethod
    def of_bytes(cls, raw: bytes) -> "Text":
        return cls(len(raw), partial(io.BytesIO, raw))

    @classmethod
    def of_file(cls, path: str, size_bytes: int) -> "Text":
        return cls(size_bytes, lambda: Path(path).open("rb"))

    def read(self, start: int, stop: int, *, to_line_end: bool = False) -> bytes:
        stop = min(stop, self.size_bytes)
        check_size(stop - start)
        with self.open() as file:
            file.seek(start)
            if len(data := file.read(stop - start)) < stop - start:
                raise Problem("it was cut short while it was being read")
            if to_line_end and not data.endswith(b"\n"):
                data += file.readline(min(self.size_bytes - stop, MAX_ENVELOPE_BYTES))
                if len(data) > MAX_ENVELOPE_BYTES:
                    raise TooLarge(
                        f"one of its lines is past the hub's limit of {MAX_ENVELOPE_BYTES // MIB} MiB"
                    )
        return data

    def pieces(self, stop: int) -> Iterator[bytes]:
        """The first `stop` bytes."""
        return (self.read(at, min(at + MIB, stop)) for at in range(0, min(stop, self.size_bytes), MIB))

    def lines(self, at: int = 0) -> Iterator[bytes]:
        """All of it from the offset `at`, many whole lines at a time."""
        while at < self.size_bytes:
            yield (data := self.read(at, at + MIB, to_line_end=True))
            at += len(data)
