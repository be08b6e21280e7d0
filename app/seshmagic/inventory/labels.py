"""Names and values that describe a run or one of its launches, such as its workflow.

The wire has no fact for them, so each travels as a proof on a node, which every hub keeps as it is. They are
metadata: never put transcript text in one.
"""

from typing import NamedTuple

from seshmagic.protocol.inventory import Proof

WORKFLOW, TAG, REPOSITORY = "workflow", "tag", "repository"
CI_ACTOR = "ci_actor"
"""It names a person, and a hub's inventories cannot be erased. So it is sent as a tag on the transcripts."""
SIGNAL, IS_COMMAND, ENDED = "signal", "is_command", "ended"
STARTED_MS, EXITED_MS = "started_ms", "exited_ms"
"""When a process did, by its machine's clock."""
RUN_LABELS = {
    WORKFLOW: "Workflow",
    TAG: "Tags",
    REPOSITORY: "Repository",
    "commit": "Commit",
    "ci_job": "CI job",
    CI_ACTOR: "CI actor",
}
"""Those that describe the whole run, with their titles."""

_EXTRACTOR_VERSION = "seshmagic-label/1"


class Label(NamedTuple):
    name: str
    value: str = ""

    def proof(self, evidence_id: str, producer_id: str) -> Proof:
        return Proof(evidence_id, producer_id, "1", f"{self.name}:{self.value}", _EXTRACTOR_VERSION)


def label_of(proof: Proof) -> Label | None:
    return Label(*proof.locator.split(":", 1)) if proof.extractor_version == _EXTRACTOR_VERSION else None
