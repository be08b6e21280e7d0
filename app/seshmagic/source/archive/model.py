"""What the archive answers, in the shapes of the local API."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from seshmagic.protocol.inventory import Availability

ContentFormat = Literal["native", "envelope"]
OwnerReason = Literal["deletion", "retraction"]
Reason = Literal["retention_age", "retention_quota", "deletion", "retraction"]
ReplicaStatus = Literal["pending", "queued", "propagated"]

OWNER_REASONS = ("deletion", "retraction")


class Captured(Struct, frozen=True):
    """`created` is false when the run's last receipt for the session already said the same."""

    archive_sha256: str
    size: int
    created: bool
    availability: Availability


class Transcript(Struct, frozen=True):
    status: Literal["present", "not_captured", "missing", "expired", "deleted"]
    archive_sha256: str
    content_format: ContentFormat | None = None
    size: int | None = None
    content: bytes | None = None


class Revocation(Struct, frozen=True):
    archive_sha256: str
    status: Literal["withheld"]
    created: bool


class BodyOverride(Struct, frozen=True):
    archive_sha256: str
    source_content_hash: str
    status: Literal["expired", "deleted", "withheld"]


class Replica(Struct, frozen=True):
    destination_id: str
    status: ReplicaStatus


class LongerVersion(Struct, frozen=True):
    """A later state of the session that begins with the deleted bytes, and a run to delete it through."""

    archive_sha256: str
    size: int
    execution_id: str
    harness: str
    native_id: str


class Deletion(Struct, frozen=True):
    archive_sha256: str
    source_content_hash: str
    reason: Reason
    local_status: Literal["pending", "deleted"]
    requested_at: datetime
    deleted_at: datetime | None
    replication: Literal["disabled", "not_applicable", "propagate"]
    replicas: list[Replica]
    longer_versions: list[LongerVersion]


class DeletionReply(Struct, frozen=True):
    deletion: Deletion
    created: bool


class ArchiveUsage(Struct, frozen=True):
    """`size_bytes` counts each live body in full, as the quota does."""

    bodies: int
    size_bytes: int
    disk_bytes: int
    erasures_pending: int
