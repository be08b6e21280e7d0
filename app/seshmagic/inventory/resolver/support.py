"""How well a statement is supported, and the gaps that weighing statements reveals."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from operator import attrgetter
from typing import Generic, TypeVar

from msgspec import Struct

from seshmagic.inventory.confidence import STRENGTH, VERIFIED
from seshmagic.protocol.hashes import node_key
from seshmagic.protocol.inventory import Confidence, Gap, Proof, Ref

Statement = TypeVar("Statement", bound=Hashable)
Subject = TypeVar("Subject", bound=Hashable)

_proof_order = attrgetter("evidence_id", "producer_id")


class Support(Struct, gc=False):
    confidence: Confidence
    proofs: tuple[Proof, ...] | list[Proof]

    @property
    def verified(self) -> bool:
        return self.confidence in VERIFIED


class Statements(dict[Statement, Support], Generic[Statement]):
    """Claims that say the same thing, merged: the strongest confidence, and all their proofs."""

    def add(self, statement: Statement, confidence: Confidence, *proofs: Proof) -> None:
        held = self.get(statement)
        if held is None:
            self[statement] = Support(confidence, proofs)
            return
        if not isinstance(held.proofs, list):
            held.proofs = list(held.proofs)
        held.proofs += proofs
        if STRENGTH[confidence] > STRENGTH[held.confidence]:
            held.confidence = confidence


def in_order(proofs: tuple[Proof, ...] | list[Proof]) -> tuple[Proof, ...]:
    return tuple(proofs if len(proofs) < 2 else sorted(set(proofs), key=_proof_order))


def settle_rivals(answers: Iterable[tuple[Subject, Hashable, Support]]) -> dict[Subject, list[Proof]]:
    """Where a subject has several answers, keep a sole strongest one and mark the rest conflicting.

    Returns the contested subjects, each with the proofs of all its answers.
    """
    by_subject: defaultdict[Subject, list[tuple[Hashable, Support]]] = defaultdict(list)
    for subject, answer, support in answers:
        by_subject[subject].append((answer, support))
    contested = {}
    for subject, rivals in by_subject.items():
        if len(rivals) == 1 or len({answer for answer, _ in rivals}) == 1:
            continue
        best = max(STRENGTH[support.confidence] for _, support in rivals)
        strongest = {answer for answer, support in rivals if STRENGTH[support.confidence] == best}
        for answer, support in rivals:
            if len(strongest) > 1 or answer not in strongest:
                support.confidence = "conflicting"
        contested[subject] = [proof for _, support in rivals for proof in support.proofs]
    return contested


class NodeKeys(dict[Ref, str]):
    """Hashes each ref once."""

    def __missing__(self, ref: Ref) -> str:
        key = self[ref] = node_key(ref)
        return key

    def sorted(self, refs: Iterable[Ref]) -> tuple[str, ...]:
        return tuple(sorted(map(self.__getitem__, refs)))


class Gaps:
    """The gaps found so far. Equal ones collapse."""

    def __init__(self) -> None:
        self.keys = NodeKeys()
        self.found: set[Gap] = set()

    def add(self, reason: str, refs: Iterable[Ref] = (), proofs: Iterable[Proof] = ()) -> None:
        """One gap that names `refs` in the order given."""
        node_keys = tuple(dict.fromkeys(map(self.keys.__getitem__, refs)))
        self.found.add(Gap(reason, node_keys, tuple(sorted({proof.evidence_id for proof in proofs}))))

    def add_for_all(self, reason: str, refs: set[Ref]) -> None:
        """One gap that names all of `refs`, unless there are none."""
        if refs:
            self.found.add(Gap(reason, self.keys.sorted(refs), ()))
