"""Plain words for coverage, gaps and facts, so that every face says the same."""

from collections.abc import Callable, Iterable, Mapping

from seshmagic.inventory.labels import RUN_LABELS
from seshmagic.protocol import inventory
from seshmagic.protocol.inventory import Coverage, Payload, Ref
from seshmagic.protocol.runs import FailedAgent, Outcome
from seshmagic.protocol.units import count

COVERAGE_MEANING: dict[Coverage, str] = {
    "reconciled": "every expected session is accounted for",
    "open": "more sessions may still appear",
    "missing": "expected sessions were not found",
    "conflicting": "evidence disagrees about this run",
    "unsupported": "this harness cannot prove completeness",
    "unknown": "no completeness contract for this run",
}

BODY_WITHHELD = "body_withheld"
FOLLOWS_LATEST = (
    "This revision names no version that the hub has of some transcripts. Their times, tokens and errors "
    "follow the latest version, and may change."
)

_LAUNCH_FAILED = "invocation_launch_failed_"
LAUNCH_FAILURE_CAUSES = {
    "process_start_failed": "its program could not be run",
    "codex_sandbox_unavailable": "the Codex sandbox was unavailable",
    "native_tool_failed": "the parent's tool call failed",
    "native_tool_interrupted": "the parent's tool call was interrupted",
    "capture_hook_failed": "the capture hook failed",
    "hook_watchdog": "the capture hook took too long",
    "capture_hook_unreachable": "the capture hook could not be reached",
    "claude_nested_auth_unavailable": "a Claude started by Claude had no credential",
    "parent_permissions_unavailable": "the parent's permissions could not be read",
    "nested_journal_unavailable": "it could not write its journal",
}
GAPS = {
    "invocation_running": "Still running",
    "invocation_pending": "Its launch was never acknowledged",
    "invocation_launch_failed": "Never started; no cause was recorded",
    "invocation_transport_failed_before_announce": "Failed before it was announced, so it may never have run",
    "invocation_failed": "Exited with an error",
    "invocation_cancelled": "Was stopped before it finished",
    "invocation_unsettled_at_seal": "Had no outcome by the deadline",
    "conflicting_invocation_lifecycle": "Producers disagree about how it ended",
    "conflicting_invocation_context": "More than one session or attempt claims it",
    "unverified_invocation_context": "The attempt that it names matches no single phase",
    "conflicting_parentage": "Equally strong evidence names different parents",
    "lineage_cycle": "Its line of parents leads back to itself",
    "unresolved_parentage": "Its parent is only a candidate",
    "conflicting_source_evidence": "A producer reported conflicting evidence",
    "conflicting_native_binding": "More than one transcript is bound to it",
    "expected_body_unavailable": "Its transcript has not been captured",
    BODY_WITHHELD: "Its transcript stays on the source: it is excluded, or has revoked or deleted text",
    "capture_unsettled_at_seal": "Its capture was still pending at the deadline",
    "child_context_unresolved_at_seal": "Its phase was still unknown at the deadline",
    "parentage_unresolved_at_seal": "Its parent was still unknown at the deadline",
    "no_host_registration": "No host registered the run, so completeness cannot be proven",
    "capture_wrapper_killed": "The recording process was killed",
    "capture_spool_expired": "Launch records expired before they were collected",
    "child_journal_unreadable": "A delegate's journal could not be read",
    "unattributed_transcript": "A transcript appeared that no launch accounts for",
    "unobserved_agent": "It seems to have started an agent that cannot be recorded, as in a container",
    "legacy_launch_unobserved": "It was found afterwards; its launch was not observed",
    "legacy_transcript_unavailable": "Its transcript could not be found afterwards",
    "unparseable_line": "A line of a transcript could not be read",
    "unresolved_spawn": "A transcript starts an agent that it never names",
    "unsupported_harness_evidence": "No reader understands this harness's transcripts",
}


def gap_meaning(reason: str) -> str:
    """Producers may invent reasons, and those are shown as they are written."""
    if reason.startswith(_LAUNCH_FAILED):
        cause = reason.removeprefix(_LAUNCH_FAILED)
        return f"Never started: {LAUNCH_FAILURE_CAUSES.get(cause, cause.replace('_', ' '))}"
    return GAPS.get(reason.partition(":")[0]) or reason.replace("_", " ")


def ref_text(ref: Ref) -> str:
    return f"{ref.harness or ref.kind} {ref.local_id}"


def place_text(phase_id: str | None, attempt_id: str | None) -> str:
    """`build/2`; empty if neither is known."""
    return "/".join(filter(None, (phase_id, attempt_id)))


def fact_text(payload: Payload, name: Callable[[Ref], str] = ref_text) -> str:
    match payload:
        case inventory.Node(ref):
            return name(ref)
        case inventory.Membership():
            place = place_text(payload.phase_id, payload.attempt_id)
            within = f"phase {place}" if place else "the run"
            return f"{name(payload.node)} in {within} ({payload.confidence})"
        case inventory.Edge(parent, child, relation, confidence):
            return f"{name(parent)} -> {name(child)} ({relation}, {confidence})"
        case inventory.Binding():
            return f"{name(payload.owner)} = {name(payload.transcript)} ({payload.confidence})"
        case inventory.Capture():
            return f"{name(payload.node)} {payload.availability} ({payload.destination})"
        case inventory.Gap(reason, node_keys):
            return f"{reason} ({count(len(node_keys), 'node') if node_keys else 'the whole run'})"
        case inventory.Retraction(target):
            return f"evidence {target.evidence_id} of {target.producer_id}"


def outcome_text(outcome: Outcome | None, failed_agents: Iterable[FailedAgent]) -> str | None:
    """`stopped (SIGTERM)`."""
    signals = ", ".join(
        sorted({agent.signal for agent in failed_agents if agent.signal and not agent.was_retried})
    )
    return f"{outcome} ({signals})" if outcome == "stopped" and signals else outcome


def stale_text(stale: int) -> str:
    return f"The latest changes to {count(stale, 'run')} are not included yet."


def label_fields(labels: Mapping[str, list[str]]) -> dict[str, str]:
    return {title: ", ".join(labels[name]) for name, title in RUN_LABELS.items() if name in labels}
