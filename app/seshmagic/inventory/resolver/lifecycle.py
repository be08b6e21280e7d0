"""What became of each invocation."""

from collections import defaultdict
from typing import Literal

from seshmagic.inventory.evidence import Evidence, LifecycleClaim, LifecycleStatus
from seshmagic.inventory.resolver.support import Gaps
from seshmagic.inventory.wording import LAUNCH_FAILURE_CAUSES
from seshmagic.protocol.inventory import Ref

Outcome = LifecycleStatus | Literal["conflicting"]

UNFINISHED = frozenset({"pending", "launched"})


def resolve_outcomes(claims: Evidence, gaps: Gaps) -> dict[Ref, Outcome]:
    histories: defaultdict[Ref, list[LifecycleClaim]] = defaultdict(list)
    for step in claims.invocation_lifecycle:
        histories[step.node].append(step)
    announced = {binding.owner for binding in claims.bindings}
    outcomes: dict[Ref, Outcome] = {}
    for node, history in histories.items():
        outcome = outcomes[node] = _outcome(history)
        if outcome != "completed":
            reason = _gap_reason(outcome, history, announced=node in announced)
            gaps.add(reason, (node,), (step.evidence for step in history))
    return outcomes


def _outcome(history: list[LifecycleClaim]) -> Outcome:
    last: dict[str, int] = {}
    for step in history:
        producer = step.evidence.producer_id
        last[producer] = max(step.sequence, last.get(producer, 0))
    # Every producer's latest word and every terminal status must be one and the same status.
    statuses = {
        step.status
        for step in history
        if step.status not in UNFINISHED or step.sequence == last[step.evidence.producer_id]
    }
    if len(statuses) > 1 or len({step.exit_code for step in history} - {None}) > 1 or _revived(history):
        return "conflicting"
    return statuses.pop()


def _revived(history: list[LifecycleClaim]) -> bool:
    ended: dict[str, int] = {}
    for step in history:
        if step.status not in UNFINISHED:
            producer = step.evidence.producer_id
            ended[producer] = min(step.sequence, ended.get(producer, step.sequence))
    return any(
        step.status in UNFINISHED and step.sequence > ended.get(step.evidence.producer_id, step.sequence)
        for step in history
    )


def _gap_reason(outcome: Outcome, history: list[LifecycleClaim], *, announced: bool) -> str:
    match outcome:
        case "conflicting":
            return "conflicting_invocation_lifecycle"
        case "launched":
            return "invocation_running"
        case "launch_failed":
            causes = {step.reason for step in history} & LAUNCH_FAILURE_CAUSES.keys()
            if len(causes) == 1:
                return f"invocation_launch_failed_{causes.pop()}"
        case "failed" if not announced and all(step.status != "launched" for step in history):
            return "invocation_transport_failed_before_announce"
    return f"invocation_{outcome}"
