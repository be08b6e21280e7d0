"""What changed between two revisions. Facts are compared, since record ids may change with every revision."""

from collections.abc import Sequence

from msgspec.structs import replace

from seshmagic.protocol.inventory import Capture, Fact, Gap, Retraction


def diff_facts(before: Sequence[Fact], after: Sequence[Fact]) -> tuple[list[Fact], list[Fact]]:
    """The facts added, then the facts removed."""
    old = {_identity(fact): fact for fact in before}
    new = {_identity(fact): fact for fact in after}
    return [new[key] for key in new if key not in old], [old[key] for key in old if key not in new]


def _identity(fact: Fact) -> object:
    # The lists in a fact are sets: a producer may order them as it likes.
    payload = fact.payload
    if isinstance(payload, Capture | Retraction):
        return payload
    if isinstance(payload, Gap):
        return payload.reason, frozenset(payload.node_keys), frozenset(payload.evidence_ids)
    return replace(payload, evidence=()), frozenset(payload.evidence)
