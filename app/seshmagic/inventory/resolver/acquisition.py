"""Which bodies were archived here, and what producers still say they failed to read."""

from collections import defaultdict

from seshmagic.inventory.evidence import Evidence
from seshmagic.protocol.inventory import Availability, Gap, Ref


def body_states(claims: Evidence) -> dict[Ref, set[Availability]]:
    """For each node, what the producers' latest local receipts say. Remote receipts never count."""
    local = [receipt for receipt in claims.captures if receipt.destination == "local"]
    latest: dict[tuple[Ref, str], int] = {}
    for receipt in local:
        stream = receipt.node, receipt.evidence.producer_id
        latest[stream] = max(receipt.receipt_sequence, latest.get(stream, 0))
    states: defaultdict[Ref, set[Availability]] = defaultdict(set)
    for receipt in local:
        if receipt.receipt_sequence == latest[receipt.node, receipt.evidence.producer_id]:
            states[receipt.node].add(receipt.availability)
    return dict(states)


def acquisition_gaps(claims: Evidence) -> set[Gap]:
    return _reported_gaps(claims) | _failed_streams(claims)


def _reported_gaps(claims: Evidence) -> set[Gap]:
    if not claims.acquisition_gaps:
        return set()
    local = [receipt for receipt in claims.captures if receipt.destination == "local"]
    last_present: dict[tuple[Ref, str], int] = {}
    for receipt in local:
        if receipt.availability == "present":
            stream = receipt.node, receipt.evidence.producer_id
            last_present[stream] = max(receipt.receipt_sequence, last_present.get(stream, 0))
    # What was wrong with one capture of a transcript is not held against a later one.
    outdated = {
        receipt.evidence
        for receipt in local
        if receipt.receipt_sequence < last_present.get((receipt.node, receipt.evidence.producer_id), 0)
    }
    return {
        Gap(
            claim.gap.reason,
            tuple(sorted(set(claim.gap.node_keys))),
            tuple(sorted(set(claim.gap.evidence_ids))) or (claim.evidence.evidence_id,),
        )
        for claim in claims.acquisition_gaps
        if claim.evidence not in outdated
    }


def _failed_streams(claims: Evidence) -> set[Gap]:
    latest: dict[tuple[str, str], int] = {}
    for status in claims.acquisition_statuses:
        stream = status.evidence.producer_id, status.stream_id
        latest[stream] = max(status.sequence, latest.get(stream, 0))
    return {
        Gap(status.reason, (), (status.evidence.evidence_id,))
        for status in claims.acquisition_statuses
        if status.failed and status.sequence == latest[status.evidence.producer_id, status.stream_id]
    }
