"""What changed between two revisions. Facts are compared, since record ids may change with every revision."""

from collections.abc import Sequence
from typing import TypeVar

from msgspec.structs import replace

from seshmagic.protocol.inventory import Capture, Fact, Gap, Payload, Retraction

T = TypeVar("T")


def diff_facts(before: Sequence[Fact], after: Sequence[Fact]) -> tuple[list[Fact], list[Fact]]:
    """The facts added, then the facts removed."""
    return _diff(*({_identity(fact.payload): fact for fact in facts} for facts in (before, after)))


def diff_payloads(before: Sequence[Payload], after: Sequence[Payload]) -> tuple[list[Payload], list[Payload]]:
    return _diff(*({_identity(payload): payload for payload in payloads} for payloads in (before, after)))


def _diff(old: dict[object, T], new: dict[object, T]) -> tuple[list[T], list[T]]:
    return [new[key] for key in new if key not in old], [old[key] for key in old if key not in new]


def _identity(payload: Payload) -> object:
    # The lists in a fact are sets: a producer may order them as it likes.
    if isinstance(payload, Capture | Retraction):
        return payload
    if isinstance(payload, Gap):
        return payload.reason, frozenset(payload.node_keys), frozenset(payload.evidence_ids)
    return replace(payload, evidence=()), frozenset(payload.evidence)
