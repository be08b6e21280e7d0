"""The ledger's entries, and what a recovery reports. Later releases must go on reading these."""

from datetime import datetime
from uuid import UUID

from msgspec import Raw, Struct

from seshmagic.protocol.actions import Severity
from seshmagic.protocol.alerts import Format
from seshmagic.protocol.people import Provider
from seshmagic.protocol.prices import BudgetScope


class TenantMark(Struct, frozen=True):
    """A name may be used again after a removal, and a number after a restore; `created_at` is not."""

    id: int
    name: str
    created_at: datetime


class _Change(Struct, tag_field="kind"):
    """Bytes are as PostgreSQL writes them: `\\x`, then hex."""

    tenant: TenantMark


class TenantCreated(_Change, tag="tenant_created"):
    wrapped_key: str


class TenantRemoved(_Change, tag="tenant_removed"):
    pass


class PolicyChanged(_Change, tag="policy_changed"):
    retention_days: int | None


class RecoveryWindowChanged(_Change, tag="recovery_window_changed"):
    recovery_window_seconds: int


class VersionChange(_Change):
    source: str | None
    harness: str
    session_id: str
    content_hash: str


class VersionDeleted(VersionChange, tag="version_deleted"):
    recoverable_until: datetime | None = None


class VersionPurged(VersionChange, tag="version_purged"):
    pass


class VersionRestored(VersionChange, tag="version_restored"):
    pass


class SessionErased(_Change, tag="session_erased"):
    harness: str
    session_id: str


class CopyErased(_Change, tag="copy_erased"):
    source: str
    harness: str
    session_id: str
    bulk_erasure: int


class ReceiptWritten(_Change, tag="receipt_written"):
    """A row of `bulk_erasures`."""

    number: int
    owner: str | None
    source: str | None
    requested_by: str
    requested_at: datetime
    versions: int
    complete: bool


class TokenRevoked(_Change, tag="token_revoked"):
    id: str
    name: str | None
    secret_hash: str


class SourceRetired(_Change, tag="source_retired"):
    name: str


class SourceAssigned(_Change, tag="source_assigned"):
    name: str
    owner: str | None
    team: str | None


class PersonRemoved(_Change, tag="person_removed"):
    email: str


class ProviderChanged(_Change, tag="provider_changed"):
    settings: Provider | None
    sealed_secret: str | None


class RuleAdded(_Change, tag="rule_added"):
    id: str
    name: str | None
    sealed: str


class PriceSet(_Change, tag="price_set"):
    model: str
    input: float | None
    output: float | None
    cache_read: float | None
    cache_write: float | None
    cache_write_1h: float | None


class PriceRemoved(_Change, tag="price_removed"):
    model: str


class BudgetSet(_Change, tag="budget_set"):
    scope: BudgetScope
    name: str
    monthly_usd: float


class BudgetRemoved(_Change, tag="budget_removed"):
    scope: BudgetScope
    name: str


class RiskRuleSet(_Change, tag="risk_rule_set"):
    name: str
    is_enabled: bool
    severity: Severity
    sealed_pattern: str | None


class RiskRuleRemoved(_Change, tag="risk_rule_removed"):
    name: str


class AlertAdded(_Change, tag="alert_added"):
    id: str
    kinds: list[str]
    format: Format
    host: str
    dashboard_url: str
    sealed: str


class AlertRemoved(_Change, tag="alert_removed"):
    id: str


class FindingReopened(_Change, tag="finding_reopened"):
    finding_id: str


class Window(Struct, frozen=True):
    """A time whose deletions and revocations, if there were any, are lost."""

    since: datetime
    until: datetime


class Recovery(Struct, tag_field="kind", tag="recovered"):
    """`ledger_until` is None when no copy of the ledger was found in `ledger`."""

    at: datetime
    restored_to: datetime
    ledger: str | None
    ledger_until: datetime | None
    replayed: dict[str, int]
    failures: list[str]
    uncovered: list[Window]
    epochs: dict[str, int]


SettingChange = (
    PriceSet
    | PriceRemoved
    | BudgetSet
    | BudgetRemoved
    | RiskRuleSet
    | RiskRuleRemoved
    | AlertAdded
    | AlertRemoved
    | FindingReopened
)
TenantChange = (
    TenantCreated
    | TenantRemoved
    | PolicyChanged
    | RecoveryWindowChanged
    | VersionDeleted
    | VersionPurged
    | VersionRestored
    | SessionErased
    | CopyErased
    | ReceiptWritten
    | TokenRevoked
    | SourceRetired
    | SourceAssigned
    | PersonRemoved
    | ProviderChanged
    | RuleAdded
    | SettingChange
)
Change = TenantChange | Recovery


class Entry(Struct):
    """`change` is the JSON of a `Change`."""

    id: UUID
    at: datetime
    change: Raw
