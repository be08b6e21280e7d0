"""Sessions and signs of agents that no launch explains. Only a person can tell whether they count."""

from collections.abc import Collection
from typing import TYPE_CHECKING

from seshmagic.protocol.errors import NotFound
from seshmagic.protocol.inventory import Gap
from seshmagic.source.capture.claims import UNATTRIBUTED, UNOBSERVED_AGENT, Claims

if TYPE_CHECKING:
    from seshmagic.source import Source

_DISMISSIBLE = (UNATTRIBUTED, UNOBSERVED_AGENT)


def strays_of(source: "Source", execution_id: str) -> list[str]:
    """A session as `harness/native id`, a sign as `where/what`."""
    gaps = source.inventory.items(execution_id, Gap)
    return sorted({session for gap in gaps if gap.reason in _DISMISSIBLE for session in gap.evidence_ids})


def dismiss(source: "Source", execution_id: str, sessions: Collection[str]) -> None:
    """Say that those sessions are no part of the run. Its inventory keeps that as retractions."""
    run = source.journal.find(execution_id)
    gaps = [gap for batch in source.journal.read(run) for gap in batch.acquisition_gaps]
    claims = Claims(source, run.execution_id)
    for session in sessions:
        proofs = [
            each.evidence
            for each in gaps
            if each.gap.reason in _DISMISSIBLE and session in each.gap.evidence_ids
        ]
        if not proofs:
            known = ", ".join(strays_of(source, run.execution_id)) or "none"
            raise NotFound(
                f"{session!r} is not an unexplained session or agent of this execution, which has {known}"
            )
        for proof in proofs:
            claims.retract(proof)
    claims.flush()
