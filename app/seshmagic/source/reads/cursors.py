"""Cursors that pin a read to one run, revision, section and filter."""

import base64
import zlib
from hashlib import sha256
from typing import TypeVar

import msgspec

from seshmagic.protocol.decoding import DECODE_ERRORS
from seshmagic.protocol.errors import Refusal
from seshmagic.protocol.ids import Count
from seshmagic.protocol.inventory import FactKind, Run
from seshmagic.source.reads.model import Filters

T = TypeVar("T")


class CursorRefusal(Refusal):
    """`restart` says whether to begin again from the summary."""

    restart = True
    mismatched: tuple[str, ...] = ()
    restart_snapshot_id: str | None = None


class CursorInvalid(CursorRefusal):
    code = "cursor_invalid"

    def __init__(self) -> None:
        super().__init__("the cursor is not valid: start again without it")


class CursorMismatch(CursorRefusal):
    code = "cursor_mismatch"
    restart = False

    def __init__(self, mismatched: tuple[str, ...]) -> None:
        super().__init__(f"the cursor belongs to another read; it differs in {', '.join(mismatched)}")
        self.mismatched = mismatched


class CursorExpired(CursorRefusal):
    code = "cursor_expired"

    def __init__(self, head_snapshot_id: str | None) -> None:
        super().__init__("the cursor's revision is no longer retained: start again without it")
        self.restart_snapshot_id = head_snapshot_id


class Place(msgspec.Struct, frozen=True, array_like=True):
    """Where a read stands. The filters are hashed, since they may be longer than a cursor."""

    scope: Run
    revision: str
    section: FactKind
    filters: str
    position: Count = 0

    @classmethod
    def at_start(cls, run: Run, snapshot_id: str, kind: FactKind, filters: Filters) -> "Place":
        return cls(run, snapshot_id, kind, sha256(msgspec.json.encode(filters)).hexdigest()[:32])

    def resumed(self, cursor: str) -> "Place":
        place = unpack(cursor, Place)
        bound = ("scope", "revision", "section", "filters")
        if mismatched := tuple(name for name in bound if getattr(place, name) != getattr(self, name)):
            raise CursorMismatch(mismatched)
        return place


def pack(value: object) -> str:
    """URL-safe text whose checksum catches a cursor that was cut or mistyped."""
    data = msgspec.json.encode(value)
    return base64.urlsafe_b64encode(data + zlib.crc32(data).to_bytes(4)).decode().rstrip("=")


def unpack(cursor: str, shape: type[T]) -> T:
    try:
        value = msgspec.json.decode(base64.urlsafe_b64decode(cursor + "==")[:-4], type=shape)
    except (ValueError, *DECODE_ERRORS):
        raise CursorInvalid from None
    if pack(value) != cursor:
        raise CursorInvalid
    return value
