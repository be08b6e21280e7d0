"""Views of a workflow run, as the hub serves them."""

from datetime import datetime
from typing import Literal

from msgspec import Struct

from seshmagic.protocol.inventory import Confidence, Coverage, Fact, Ref, Relation, Revision, Run

BodyState = Literal["present", "not_received", "deleted", "expired"]
Outcome = Literal["running", "succeeded", "failed", "stopped"]


Sort = Literal["recent", "cost"]


class RunListItem(Struct, kw_only=True):
    """A run at one revision.

    `times_from` is `activity` when the times come from the run's commands or sessions, and `arrival` when
    the hub knows of neither and gives the times of the first and the last publication instead.
    `session_count` counts nodes of every kind. `follows_latest` says that some `Body` does.
    `outcome` and `agent_count` are null until an upgraded hub has summarised the run again.
    """

    source_instance_id: str
    execution_id: str
    revision_id: str
    revision_sequence: int
    published_at: datetime
    coverage: Coverage
    workflow_id: str | None
    started_at: datetime
    ended_at: datetime
    times_from: Literal["activity", "arrival"]
    session_count: int
    failed_count: int
    gap_reasons: list[str]
    outcome: Outcome | None = None
    agent_count: int | None = None
    labels: dict[str, list[str]] = {}
    follows_latest: bool = True
    failure_reasons: list[str] = []
    """The `gap_reasons` that are failures of attempts which were not retried."""


class ListedRun(RunListItem, kw_only=True):
    """With the list-price estimate that totals charge the run, which leaves out its unpriced requests."""

    estimated_cost_usd: float | None = None
    unpriced_request_count: int | None = None


class RunList(Struct):
    """`stale` counts the runs, listed or not, whose latest change is not in the list yet."""

    items: list[ListedRun]
    next_cursor: str | None = None
    stale: int = 0
    unindexed: int = 0
    """Sessions whose newest upload or price is not in the costs yet."""


class Body(Struct):
    """What the hub holds of one transcript that the inventory names."""

    harness: str
    native_session_id: str
    state: BodyState
    held_as: Literal["source", "batch"] | None = None
    content_hash: str | None = None
    size_bytes: int | None = None
    deleted_versions: int = 0
    started_at: datetime | None = None
    source_instance_id: str | None = None
    """Whose copy is held. None for a batch upload that is nobody's."""
    follows_latest: bool = False
    """The revision names no version that the hub has received, so this is the latest, and may change."""
    withheld: bool = False
    """It was not received because its source keeps it back on purpose."""
    outdated: bool = False
    """It is present, but the last version that the run captured is not."""

    @property
    def shown_state(self) -> str:
        return "withheld" if self.withheld else "outdated" if self.outdated else self.state


class BodyCounts(Struct):
    present: int
    not_received: int
    deleted: int
    expired: int = 0


class Placement(Struct, frozen=True):
    phase_id: str | None
    attempt_id: str | None


class FailedAgent(Struct, kw_only=True):
    """An invocation that failed, was stopped or never launched, with the transcripts bound to it.

    `command_log` is the transcript of a recorded command's arguments, exit code and stderr. It stands in
    `transcripts` too if there is no other.
    """

    ref: Ref | None
    node_key: str
    reason: str
    placements: list[Placement]
    transcripts: list[Ref]
    signal: str | None = None
    command_log: Ref | None = None
    was_retried: bool = False


class GapView(Struct):
    """A gap joined to its nodes. `unresolved_keys` name nodes that the revision does not have."""

    reason: str
    nodes: list[Ref]
    unresolved_keys: list[str]


class RunSummary(RunListItem, kw_only=True):
    """`coverage` is the producer's claim; `bodies` is what really arrived."""

    revision: Revision
    is_head: bool
    fact_counts: dict[str, int]
    body_counts: BodyCounts
    bodies: list[Body]
    failed_agents: list[FailedAgent]
    gaps: list[GapView]


class RevisionInfo(Revision, frozen=True, kw_only=True, forbid_unknown_fields=False):
    published_at: datetime
    is_head: bool


class Phase(Struct):
    phase_id: str | None
    attempt_id: str | None
    nodes: list[Ref]


class Link(Struct, frozen=True):
    parent: Ref
    relation: Relation
    confidence: Confidence


class TreeNode(Struct):
    """One node, in pre-order. It is drawn under `parents[0]` unless `depth` is 0.

    A bound transcript with no parent of its own is drawn under `represents[0]`, its owner.
    """

    ref: Ref
    node_key: str
    depth: int
    parents: list[Link]
    represents: list[Ref]
    placements: list[Placement]
    gap_reasons: list[str]


class RunShape(Struct):
    """Phases, lineage and gaps. `unlinked` nodes belong to no phase."""

    phases: list[Phase]
    unlinked: list[Ref]
    nodes: list[TreeNode]
    gaps: list[GapView]


class RunTree(RunShape):
    run: Run
    revision_id: str
    coverage: Coverage


class RunDiff(Struct):
    """Facts that differ between two revisions. `from_revision` is null before the first."""

    run: Run
    from_revision: Revision | None
    to_revision: Revision
    added: list[Fact]
    removed: list[Fact]
