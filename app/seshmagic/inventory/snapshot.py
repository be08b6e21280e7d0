"""The header of a resolved inventory."""

from typing import get_args

from msgspec import Struct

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
