"""Sessions, copies and versions, as every other layer sees them. No I/O."""

from datetime import UTC, datetime
from typing import Literal, NamedTuple
from uuid import UUID

import msgspec
from msgspec import Struct

from seshmagic.harnesses.formats import side_file_name
from seshmagic.protocol.envelope import EnvelopeHeader, RawType

BesideUnowned = Literal["ahead", "behind", "differs"]
"""How a source's copy stands to a batch upload of its id that is nobody's. Equal counts as ahead."""

_EARLIEST = datetime(1970, 1, 1, tzinfo=UTC)
_LATEST = datetime(9999, 1, 1, tzinfo=UTC)

decode_header = msgspec.json.Decoder(EnvelopeHeader).decode


class Session(NamedTuple):
    """`key` is that of the bare id, which harnesses may share."""

    key: UUID
    harness: str


class Address(NamedTuple):
    """How a request names a transcript. A batch upload names no source."""

    source_instance_id: str | None
    harness: str
    session_id: str


class Copy(Struct, frozen=True, gc=False):
    """A session as one source sent it, itself or by batch. `source` is None if the batch was nobody's."""

    key: UUID
    tenant_id: int
    session_key: UUID
    source: str | None
    is_batch: bool
    harness: str
    session_id: str
    tags: list[str]
    latest_version: int | None

    @property
    def address(self) -> Address:
        return Address(self.source, self.harness, self.session_id)


class Version(Struct, frozen=True, gc=False):
    """One content of a copy. Its body is the first `length` bytes of its stream, then its tail."""

    id: int
    copy_key: UUID
    content_hash: bytes
    stored_hash: bytes
    header: bytes
    source_format: str
    raw_type: RawType
    stream_id: UUID
    length: int
    sealed_tail: bytes | None
    sealed_for: UUID
    size_bytes: int
    started_at: datetime
    last_activity_at: datetime
    current_at: datetime
    received_at: datetime
    uploaded_by: str
    sanitiser_version: int
    redactions: dict[str, int]
    added_tags: list[str]
    deleted: bool
    sent_id: str | None
    """The parent's id, for a fork that was sent under it."""
    # The rest are its copy's.
    tenant_id: int
    session_key: UUID
    source: str | None
    is_batch: bool
    harness: str
    session_id: str
    tags: list[str]
    latest_version: int | None
    beside_unowned: BesideUnowned | None

    @property
    def session(self) -> Session:
        return Session(self.session_key, self.harness)

    @property
    def claimed_until(self) -> datetime:
        """`last_activity_at` by the source's clock, which may run ahead of the hub's."""
        return believable(decode_header(self.header).last_activity_at, _LATEST)

    @property
    def is_latest(self) -> bool:
        return self.id == self.latest_version

    @property
    def side_file(self) -> str | None:
        """Its name, if this is no transcript but a file that the harness keeps beside it."""
        return side_file_name(self.source_format)

    @property
    def sent_as(self) -> Address:
        """What its upload named, which its `content_hash` and the audit log attest."""
        return Address(None if self.is_batch else self.source, self.harness, self.sent_id or self.session_id)


class FormerVersion(Struct, frozen=True, gc=False):
    """What the runs that name a session keep of a version that was deleted or has expired."""

    session_key: UUID
    harness: str
    source: str | None
    is_batch: bool
    content_hash: bytes | None
    stored_hash: bytes | None
    started_at: datetime
    last_activity_at: datetime
    current_at: datetime
    size_bytes: int
    workflow_id: str | None
    claimed_until: datetime

    @property
    def session(self) -> Session:
        return Session(self.session_key, self.harness)


def believable(claimed: datetime, arrival: datetime) -> datetime:
    """A sender's clock may be wrong by centuries. The envelope keeps what it claimed."""
    return min(max(claimed, _EARLIEST), arrival)
