"""Replies of the hub's own routes, beyond the standard's. Clients must tolerate keys added to them."""

from datetime import datetime
from typing import Any, Generic, Literal, TypeVar, get_args

from msgspec import Struct

from seshmagic.protocol.ids import Email, Id, ShortId

T = TypeVar("T")

Scope = Literal["write", "inventory", "capture", "read", "raw", "metadata", "audit", "admin"]
SCOPES: tuple[str, ...] = get_args(Scope)
PRODUCER_SCOPES = frozenset(("write", "inventory", "capture"))


class Page(Struct, Generic[T]):
    items: list[T]
    next_cursor: str | None = None


class ErrorBody(Struct, omit_defaults=True):
    error: str
    message: str
    candidates: list[dict[str, str | None]] | None = None


class OperationResult(Struct, gc=False):
    """What the operation's own route would have answered."""

    status: int
    body: Any


class OperationResults(Struct):
    results: list[OperationResult]


class VersionInfo(Struct):
    """One stored version of a session. `redactions` counts removed secrets by kind.

    `side_file` names a file that the harness keeps beside the transcript, if this is one.
    """

    source_instance_id: str | None
    harness: str
    session_id: str
    content_hash: str
    stored_content_hash: str
    source_format: str
    size_bytes: int
    started_at: datetime
    last_activity_at: datetime
    received_at: datetime
    uploaded_by: str
    sanitiser_version: int
    redactions: dict[str, int]
    latest: bool
    side_file: str | None = None


class Tombstone(Struct):
    """A deletion. `content_hash` is null when the whole session was erased."""

    number: int
    source_instance_id: str | None
    harness: str
    native_session_id: str
    content_hash: str | None
    deleted_at: datetime


class Restoration(Struct):
    """An admin has undone the deletion of this version, whose tombstone has left the feed."""

    number: int
    source_instance_id: str
    harness: str
    native_session_id: str
    content_hash: str
    restored_at: datetime


class TombstoneFeed(Struct):
    """Pass `next_cursor` back as `after`. It is null once the feed is drained; `cursor` never is.

    `restarted`: the cursor is from an earlier epoch, so the hub may have lost what it acknowledged.
    """

    items: list[Tombstone]
    next_cursor: str | None
    cursor: str
    restarted: bool = False
    restored: list[Restoration] = []


class RefusalInfo(Struct):
    """The same refusal, repeated `count` times."""

    route: str
    status: int
    error: str
    message: str
    subject: str | None
    count: int
    first_at: datetime
    last_at: datetime


WaitingFor = Literal["publish", "manifest", "records", "parent", "conflict"]


class WaitingRevision(Struct):
    """A revision that the hub has seen but cannot publish."""

    execution_id: str
    revision_id: str
    revision_sequence: int
    waiting_for: WaitingFor
    detail: str | None
    since: datetime


class ExpiringToken(Struct):
    id: str
    name: str | None
    expires_at: datetime


class SourceHealth(Struct):
    """`source_instance_id` is null for the entry that gathers requests which name no source."""

    source_instance_id: str | None
    first_seen_at: datetime
    last_contact_at: datetime | None
    runs: int
    sessions: int
    waiting_count: int
    waiting: list[WaitingRevision]
    refusals: list[RefusalInfo]
    expiring_tokens: list[ExpiringToken]
    retired_at: datetime | None = None
    owner: str | None = None
    team: str | None = None


class HostStatus(Struct):
    host: str
    sessions: int
    last_activity_at: datetime


class HubStatus(Struct):
    tenant: str
    sources: int
    runs: int
    sessions: int
    versions: int
    pending_jobs: int
    unindexed: int
    hosts: list[HostStatus]


class Grant(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """One permission of a token. Each name in it limits it, and an omitted one means any."""

    scope: Scope
    source_instance_id: ShortId | None = None
    producer_id: ShortId | None = None
    harness: Id | None = None
    owner: Email | None = None
    team: ShortId | None = None

    @property
    def names_people(self) -> bool:
        return self.owner is not None or self.team is not None


class TokenInfo(Struct):
    """A token without its secret. `GET /v1/whoami` gives the caller's own.

    It may belong to a `person`, to the source that is its `machine`, or to a person on that machine.
    """

    id: str
    tenant: str
    name: str | None
    grants: list[Grant]
    created_at: datetime
    expires_at: datetime | None
    revoked_at: datetime | None
    person: str | None = None
    machine: str | None = None

    def state_at(self, now: datetime) -> Literal["active", "revoked", "expired"]:
        if self.revoked_at:
            return "revoked"
        return "expired" if self.expires_at and self.expires_at <= now else "active"
