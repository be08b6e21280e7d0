"""Request bodies that are still compressed. No I/O, so that a worker process can inflate one."""

import gzip
import io
import zlib
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar, TypeVarTuple

import zstandard

from seshmagic.protocol.errors import Malformed, TooLarge
from seshmagic.protocol.limits import MIB

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


class Packed(NamedTuple):
    """`size_bytes` is what it says that it inflates to."""

    data: bytes
    encoding: str
    size_bytes: int
    limit_bytes: int

    def pieces(self) -> Iterator[bytes]:
        reader = (
            gzip.GzipFile(fileobj=io.BytesIO(self.data))
            if self.encoding == "gzip"
            else zstandard.ZstdDecompressor().stream_reader(self.data, read_across_frames=True)
        )
        inflated_bytes = 0
        try:
            while piece := reader.read(4 * MIB):
                if (inflated_bytes := inflated_bytes + len(piece)) > self.limit_bytes:
                    raise too_large(self.limit_bytes)
                yield piece
        except (gzip.BadGzipFile, EOFError, zlib.error, zstandard.ZstdError):
            raise Malformed(f"the request body is not valid {self.encoding}") from None

    def give_to(self, work: Callable[[bytes, *Arguments], T], *arguments: *Arguments) -> T:
        if self.encoding == "identity":
            return work(self.data, *arguments)
        body = io.BytesIO()
        body.writelines(self.pieces())
        return work(body.getvalue(), *arguments)


def too_large(limit_bytes: int) -> TooLarge:
    return TooLarge(f"the request body is larger than {limit_bytes // MIB} MiB")
