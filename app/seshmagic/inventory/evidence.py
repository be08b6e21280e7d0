"""What producers claim about a run. Every claim but the contract cites one proof."""

from collections.abc import Iterator
from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta

from seshmagic.protocol.ids import Id
from seshmagic.protocol.inventory import (
    Capture,
    Closed,
    Confidence,
    Destination,
    Gap,
    Proof,
    Ref,
    Relation,
    Retraction,
    Run,
)
from seshmagic.protocol.limits import MAX_SEQUENCE, MIB

MAX_BATCH_CLAIMS = 500
MAX_BATCH_BYTES = 16 * MIB
HOST_CONTRACT = "syntropic-invocations/1"

Ordinal = Annotated[int, Meta(ge=1, le=MAX_SEQUENCE)]
LifecycleStatus = Literal["pending", "launched", "launch_failed", "completed", "failed", "cancelled"]


class NodeClaim(Closed, frozen=True):
    node: Ref
    evidence: Proof


class CommandClaim(NodeClaim, frozen=True):
    """This invocation is a plain command, not an agent, so no transcript is expected of it."""

    def __post_init__(self) -> None:
        if self.node.kind != "invocation":
            raise ValueError("`node` must be of kind invocation")


class MembershipClaim(Closed, frozen=True):
    node: Ref
    run: Run
    confidence: Confidence
    evidence: Proof
    phase_id: Id | None = None
    attempt_id: Id | None = None
    segment: Id | None = None


class EdgeClaim(Closed, frozen=True):
    parent: Ref
    child: Ref
    relation: Relation
    confidence: Confidence
    evidence: Proof
    parent_segment: Id | None = None
    child_segment: Id | None = None


class BindingClaim(Closed, frozen=True):
    owner: Ref
    transcript: Ref
    confidence: Confidence
    evidence: Proof
    segment: Id | None = None

    def __post_init__(self) -> None:
        if self.transcript.kind != "transcript" or self.owner.kind == "transcript":
            raise ValueError("`transcript`, and not `owner`, must be of kind transcript")


class CaptureClaim(Capture, frozen=True):
    destination: Destination = "local"


class LifecycleClaim(Closed, frozen=True):
    """One step of a process. Each producer numbers its own steps."""

    node: Ref
    sequence: Ordinal
    status: LifecycleStatus
    evidence: Proof
    exit_code: Annotated[int, Meta(ge=-255, le=255)] | None = None
    reason: Id | None = None

    def __post_init__(self) -> None:
        if self.node.kind != "invocation":
            raise ValueError("`node` must be of kind invocation")
        if self.exit_code is not None and self.status != status_of_exit(self.exit_code):
            raise ValueError("`exit_code` must be 0 for completed, above 0 for failed, below 0 for cancelled")
        if self.reason is not None and self.status != "launch_failed":
            raise ValueError("only the status launch_failed takes a `reason`")


def status_of_exit(exit_code: int) -> LifecycleStatus:
    """A negative code is the signal that ended the process."""
    if exit_code == 0:
        return "completed"
    return "failed" if exit_code > 0 else "cancelled"


class ContextClaim(Closed, frozen=True):
    """`child` was started within that attempt of `controller`."""

    controller: Ref
    child: Ref
    attempt_id: Id
    evidence: Proof

    def __post_init__(self) -> None:
        if not self.controller.kind == self.child.kind == "invocation" or self.controller == self.child:
            raise ValueError("`controller` and `child` must be two different invocations")


class NativeRelationship(Closed, frozen=True):
    parent_native_id: Id
    child_native_id: Id
    relation: Relation
    basis: Literal["child_header", "parent_call_result"]
    mechanism: Id
    source_lines: tuple[Ordinal, ...]
    call_id: Id | None = None


class NativeFacts(Closed, frozen=True):
    native_id: Id
    root_native_id: Id | None = None
    relationships: tuple[NativeRelationship, ...] = ()


class NativeClaim(Closed, frozen=True):
    """What a transcript says of itself and its relatives."""

    node: Ref
    facts: NativeFacts
    evidence: Proof

    def __post_init__(self) -> None:
        if self.node.kind != "transcript" or self.node.local_id != self.facts.native_id:
            raise ValueError("`node` must be the transcript that `facts.native_id` names")


class GapClaim(Closed, frozen=True):
    """Something that a producer knows it failed to acquire."""

    gap: Gap
    evidence: Proof


class StatusClaim(Closed, frozen=True):
    """Whether a stream of evidence could be read. A later success clears an earlier failure."""

    stream_id: Id
    sequence: Ordinal
    failed: bool
    reason: Id
    evidence: Proof


class SettlementClaim(Closed, frozen=True):
    stage: Literal["execution_terminal", "settlement_deadline"]
    evidence: Proof
    due_at: Annotated[datetime, Meta(tz=True)] | None = None

    def __post_init__(self) -> None:
        if self.due_at and not 1970 <= self.due_at.year < 9999:
            raise ValueError("`due_at` must lie between the years 1970 and 9998")


class Contract(Closed, frozen=True):
    """The host's promise to register every agent that it starts."""

    contract_id: Id
    expected_nodes: tuple[Ref, ...]
    sealed: bool = False
    supported: bool = True


class Evidence(Closed, frozen=True, omit_defaults=True):
    run: Run
    nodes: tuple[NodeClaim, ...] = ()
    memberships: tuple[MembershipClaim, ...] = ()
    edges: tuple[EdgeClaim, ...] = ()
    bindings: tuple[BindingClaim, ...] = ()
    captures: tuple[CaptureClaim, ...] = ()
    invocation_lifecycle: tuple[LifecycleClaim, ...] = ()
    invocation_contexts: tuple[ContextClaim, ...] = ()
    native_transcripts: tuple[NativeClaim, ...] = ()
    acquisition_gaps: tuple[GapClaim, ...] = ()
    acquisition_statuses: tuple[StatusClaim, ...] = ()
    run_settlement: tuple[SettlementClaim, ...] = ()
    retractions: tuple[Retraction, ...] = ()
    commands: tuple[CommandClaim, ...] = ()
    coverage_contract: Contract | None = None

    @property
    def claim_count(self) -> int:
        return sum(len(getattr(self, name)) for name in CLAIM_LISTS) + (self.coverage_contract is not None)


CLAIM_LISTS = tuple(name for name in Evidence.__struct_fields__ if name not in ("run", "coverage_contract"))

REF_FIELDS = {
    "nodes": ("node",),
    "memberships": ("node",),
    "edges": ("parent", "child"),
    "bindings": ("owner", "transcript"),
    "captures": ("node",),
    "invocation_lifecycle": ("node",),
    "invocation_contexts": ("controller", "child"),
    "native_transcripts": ("node",),
    "commands": ("node",),
}
"""For each list whose claims name nodes, the fields that do."""


class Batch(Closed, frozen=True):
    """The unit of the journal. Sending one again changes nothing."""

    producer_id: Id
    batch_id: Id
    evidence: Evidence

    def __post_init__(self) -> None:
        evidence = self.evidence
        if evidence.claim_count > MAX_BATCH_CLAIMS:
            raise ValueError(f"`evidence` holds more than {MAX_BATCH_CLAIMS} claims: split the batch")
        for path in _foreign_fields(evidence):
            raise ValueError(f"`evidence.{path}` does not belong to `evidence.run`")


def _foreign_fields(evidence: Evidence) -> Iterator[str]:
    source = evidence.run.source_instance_id
    for name, fields in REF_FIELDS.items():
        for index, claim in enumerate(getattr(evidence, name)):
            for field in fields:
                if getattr(claim, field).source_instance_id != source:
                    yield f"{name}[{index}].{field}.source_instance_id"
    for index, membership in enumerate(evidence.memberships):
        if membership.run != evidence.run:
            yield f"memberships[{index}].run"
    if evidence.coverage_contract:
        for index, ref in enumerate(evidence.coverage_contract.expected_nodes):
            if ref.source_instance_id != source:
                yield f"coverage_contract.expected_nodes[{index}].source_instance_id"


def split(evidence: Evidence) -> Iterator[Evidence]:
    """Cut evidence of any size into parts that each fit a batch."""
    part: dict[str, object] = {"coverage_contract": evidence.coverage_contract}
    room = MAX_BATCH_CLAIMS - (evidence.coverage_contract is not None)
    for name in CLAIM_LISTS:
        claims, start = getattr(evidence, name), 0
        while start < len(claims):
            if not room:
                yield Evidence(evidence.run, **part)  # type: ignore[arg-type]
                part, room = {}, MAX_BATCH_CLAIMS
            part[name] = taken = claims[start : start + room]
            start, room = start + len(taken), room - len(taken)
    yield Evidence(evidence.run, **part)  # type: ignore[arg-type]
