"""The verdict on a run, and the words that every client prints for it."""

import shlex
from typing import Literal

from seshmagic.inventory.snapshot import NamespaceCount, Snapshot
from seshmagic.inventory.wording import COVERAGE_MEANING
from seshmagic.protocol.inventory import NodeKind, Ref
from seshmagic.source.jobs import Job
from seshmagic.source.journal import RunRow
from seshmagic.source.reads.model import Namespace, ReconstructionStatus, Summary


def namespace_of(named: Ref | NamespaceCount) -> str:
    return named.kind if named.harness is None else f"{named.kind}:{named.harness}"


def reconstruction_status(run: RunRow, latest: Job | None) -> ReconstructionStatus:
    if latest and latest.stage != "completed" and latest.evidence_watermark >= run.resolved_watermark:
        return "running" if latest.stage == "publishing" else latest.stage
    if run.watermark > run.resolved_watermark:
        return "pending"
    return "current" if run.head_sequence else "not_started"


def summarise(
    execution_id: str, snapshot: Snapshot | None, status: ReconstructionStatus, *, replicated: bool
) -> Summary:
    replication: Literal["enabled", "disabled"] = "enabled" if replicated else "disabled"
    arguments = ["--all", "--", execution_id] if execution_id.startswith("-") else [execution_id, "--all"]
    follow_up = f"seshmagic execution sessions {shlex.join(arguments)}"
    if snapshot is None:
        return Summary(
            complete=False,
            coverage_state="unknown",
            coverage_display="unknown: no inventory revision is published yet",
            counts_display=f"No published inventory (reconstruction {status.replace('_', ' ')})",
            remote_replication=replication,
            follow_up_command=follow_up,
        )
    state, counts = snapshot.coverage.state, snapshot.counts
    totals: dict[NodeKind, int] = {"platform": 0, "invocation": 0, "transcript": 0}
    for namespace in counts.namespaces:
        totals[namespace.kind] += namespace.count
    harnesses = ", ".join(f"{n.harness} {n.count}" for n in counts.namespaces if n.harness)
    parts = (
        _counted(totals["platform"], "platform session"),
        _counted(totals["transcript"], "native transcript") + (f" ({harnesses})" if harnesses else ""),
        _counted(totals["invocation"], "invocation"),
        _counted(counts.gap, "gap"),
    )
    return Summary(
        complete=state == "reconciled" and status == "current",
        coverage_state=state,
        coverage_display=f"{state}: {COVERAGE_MEANING[state]}",
        revision=snapshot.revision,
        distinct_sessions=counts.node,
        platform_sessions=totals["platform"],
        invocations=totals["invocation"],
        native_transcripts=totals["transcript"],
        gaps=counts.gap,
        namespaces=[Namespace(namespace_of(n), n.kind, n.harness, n.count) for n in counts.namespaces],
        counts_display=", ".join(parts),
        remote_replication=replication,
        follow_up_command=follow_up,
    )


def _counted(amount: int, noun: str) -> str:
    """Without the thousands separator of `units.count`, since commas separate the counts."""
    return f"{amount} {noun}{'' if amount == 1 else 's'}"
