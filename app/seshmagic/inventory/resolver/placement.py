"""Memberships and bindings. Membership passes through contexts and bindings, never along edges."""

from collections import defaultdict

from msgspec import Struct

from seshmagic.inventory.confidence import STRENGTH
from seshmagic.inventory.evidence import Evidence
from seshmagic.inventory.resolver.support import Gaps, Statements, Support, settle_rivals
from seshmagic.protocol.inventory import Proof, Ref

Place = tuple[Ref, str | None, str | None, str | None]
"""Node, phase, attempt, segment."""
Bond = tuple[Ref, Ref, str | None]
"""Owner, transcript, segment."""


class Placement(Struct):
    memberships: Statements[Place]
    bindings: Statements[Bond]
    transcript_of: dict[Ref, Ref]
    """Each owner's one verified transcript."""
    adopted: set[Ref]
    """Children that inherited their controller's phase."""
    unverified: set[Ref]
    """Children whose context matches no single registration."""


def resolve_placement(claims: Evidence, gaps: Gaps) -> Placement:
    placement = Placement(Statements(), Statements(), {}, set(), set())
    for member in claims.memberships:
        place = member.node, member.phase_id, member.attempt_id, member.segment
        placement.memberships.add(place, member.confidence, member.evidence)
    for binding in claims.bindings:
        bond = binding.owner, binding.transcript, binding.segment
        placement.bindings.add(bond, binding.confidence, binding.evidence)

    _inherit_contexts(claims, placement, gaps)
    verified = (
        (owner, bound, support)
        for (owner, bound, _), support in placement.bindings.items()
        if support.verified
    )
    for owner in settle_rivals(verified):
        gaps.add("conflicting_native_binding", (owner,))
    _inherit_bindings(placement)
    return placement


def _inherit_contexts(claims: Evidence, placement: Placement, gaps: Gaps) -> None:
    contexts: defaultdict[Ref, dict[tuple[Ref, str], list[Proof]]] = defaultdict(dict)
    for context in claims.invocation_contexts:
        contexts[context.child].setdefault((context.controller, context.attempt_id), []).append(
            context.evidence
        )

    registered: defaultdict[tuple[Ref, str | None], dict[tuple[str | None, str | None], set[Proof]]]
    registered = defaultdict(dict)
    controllers = {context.controller for context in claims.invocation_contexts}
    for member in claims.memberships:
        if member.confidence == "registered" and member.node in controllers:
            places = registered[member.node, member.attempt_id]
            places.setdefault((member.phase_id, member.segment), set()).add(member.evidence)

    for child, origins in contexts.items():
        if len(origins) > 1:
            gaps.add("conflicting_invocation_context", (child,))
            continue
        [((controller, attempt_id), context_proofs)] = origins.items()
        places = registered[controller, attempt_id]
        if len(places) != 1:
            gaps.add("unverified_invocation_context", (child,))
            placement.unverified.add(child)
            continue
        [((phase_id, _), proofs)] = places.items()
        placement.memberships.add(
            (child, phase_id, attempt_id, None), "corroborated", *context_proofs, *proofs
        )
        placement.adopted.add(child)


def _inherit_bindings(placement: Placement) -> None:
    held: defaultdict[Ref, list[tuple[str | None, str | None, Support]]] = defaultdict(list)
    for (node, phase_id, attempt_id, _), support in placement.memberships.items():
        if node.kind != "transcript" and support.verified:
            held[node].append((phase_id, attempt_id, support))
    for (owner, transcript, segment), binding in placement.bindings.items():
        if not binding.verified:
            continue
        placement.transcript_of[owner] = transcript
        for phase_id, attempt_id, membership in held.get(owner, ()):
            weaker = min(binding.confidence, membership.confidence, key=STRENGTH.__getitem__)
            place = transcript, phase_id, attempt_id, segment
            placement.memberships.add(place, weaker, *binding.proofs, *membership.proofs)
