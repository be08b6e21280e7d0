"""The header of a resolved inventory."""

from typing import get_args

from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import replace

from seshmagic.protocol.inventory import (
    Binding,
    Capture,
    Coverage,
    Edge,
    FactKind,
    Gap,
    Membership,
    Node,
    NodeKind,
    Payload,
    Retraction,
    Run,
)
from seshmagic.protocol.limits import MAX_LIST_ITEMS

SECTIONS: tuple[FactKind, ...] = get_args(FactKind)
"""In the order that replicas receive them."""

PAYLOAD_TYPES: dict[FactKind, type[Payload]] = {
    "node": Node,
    "membership": Membership,
    "edge": Edge,
    "capture": Capture,
    "gap": Gap,
    "retraction": Retraction,
    "binding": Binding,
}


class CoverageReport(Struct, frozen=True):
    state: Coverage
    contract_id: str | None = None
    expected_count: int | None = None
    missing_keys: tuple[str, ...] = ()
    missing_keys_omitted: int | UnsetType = UNSET


class NamespaceCount(Struct, frozen=True):
    kind: NodeKind
    harness: str | None
    count: int


class Counts(Struct, frozen=True):
    node: int
    membership: int
    edge: int
    capture: int
    gap: int
    retraction: int
    binding: int
    namespaces: tuple[NamespaceCount, ...]

    def of(self, kind: FactKind) -> int:
        count: int = getattr(self, kind)
        return count

    @property
    def total(self) -> int:
        return sum(map(self.of, SECTIONS))


class Snapshot(Struct, frozen=True):
    """`revision` is a hash of the content; `snapshot_id` names its publication."""

    snapshot_id: str
    run: Run
    revision: str
    resolver_version: str
    evidence_watermark: int
    coverage: CoverageReport
    counts: Counts

    def abridged(self) -> "Snapshot":
        """With a bounded list of missing keys, for every page to repeat."""
        keys = self.coverage.missing_keys
        if len(keys) <= MAX_LIST_ITEMS:
            return self
        kept, omitted = keys[:MAX_LIST_ITEMS], len(keys) - MAX_LIST_ITEMS
        return replace(self, coverage=replace(self.coverage, missing_keys=kept, missing_keys_omitted=omitted))
