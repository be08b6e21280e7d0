"""The resolver's steps in order, and the canonical form of their result."""

from collections import Counter
from collections.abc import Iterable
from hashlib import sha256
from itertools import chain

import msgspec
from msgspec.structs import replace

from seshmagic.inventory.evidence import Evidence
from seshmagic.inventory.resolver.claims import named_nodes, standing_claims
from seshmagic.inventory.resolver.coverage import resolve_coverage
from seshmagic.inventory.resolver.lineage import Link, native_edges, resolve_edges
from seshmagic.inventory.resolver.placement import Placement, resolve_placement
from seshmagic.inventory.resolver.section import Section
from seshmagic.inventory.resolver.support import Gaps, Statements, in_order
from seshmagic.inventory.snapshot import SECTIONS, Counts, CoverageReport, NamespaceCount
from seshmagic.protocol.inventory import Binding, Edge, FactKind, Membership, Node, Payload, Ref, Run

RESOLVER_VERSION = "seshmagic-resolver/1"

_KIND_ORDER = {"platform": 0, "invocation": 1, "transcript": 2}
_encode = msgspec.json.Encoder().encode


class Resolution(msgspec.Struct, frozen=True):
    """Each section holds its items as compact JSON: nodes by key, the others in byte order."""

    revision: str
    coverage: CoverageReport
    counts: Counts
    sections: dict[FactKind, Section]


def resolve(run: Run, journal: Iterable[Evidence]) -> Resolution:
    """Raises `InvalidEvidence` for two contract ids, or for two proofs under one identity."""
    claims = standing_claims(run, journal)
    claims = replace(claims, edges=(*claims.edges, *native_edges(claims.native_transcripts)))
    nodes, gaps = named_nodes(claims), Gaps()

    for weighed in (claims.edges, claims.memberships, claims.bindings):
        for claim in weighed:
            if claim.confidence == "conflicting":
                gaps.add("conflicting_source_evidence", (), (claim.evidence,))
    edges, unresolved_parents = resolve_edges(claims.edges, gaps)
    edge_section = _canonical(_edges(edges))
    del edges  # The next steps can reuse their memory.
    placement = resolve_placement(claims, gaps)
    coverage = resolve_coverage(claims, nodes, placement, unresolved_parents, gaps)

    by_key = sorted(nodes, key=gaps.keys.__getitem__)
    sections: dict[FactKind, Section] = {
        "node": Section(_encode(Node(ref, in_order(nodes[ref]))) for ref in by_key),
        "membership": _canonical(_memberships(run, placement)),
        "edge": edge_section,
        "capture": _canonical(set(claims.captures)),
        "gap": _canonical(gaps.found),
        "retraction": _canonical(set(claims.retractions)),
        "binding": _canonical(_bindings(placement)),
    }
    counts = Counts(**{kind: len(sections[kind]) for kind in SECTIONS}, namespaces=_namespaces(nodes))
    digest = sha256(_encode((RESOLVER_VERSION, run, coverage, counts)))
    for item in chain.from_iterable(sections.values()):
        digest.update(item)
    return Resolution(digest.hexdigest(), coverage, counts, sections)


def _canonical(items: Iterable[Payload]) -> Section:
    return Section.sorted(map(_encode, items))


def _memberships(run: Run, placement: Placement) -> Iterable[Membership]:
    for (node, phase_id, attempt_id, segment), support in placement.memberships.items():
        yield Membership(
            node=node,
            run=run,
            phase_id=phase_id,
            attempt_id=attempt_id,
            segment=segment,
            confidence=support.confidence,
            evidence=in_order(support.proofs),
        )


def _edges(edges: Statements[Link]) -> Iterable[Edge]:
    for ((parent, parent_segment), (child, child_segment), relation), support in edges.items():
        proofs = in_order(support.proofs)
        yield Edge(parent, child, relation, support.confidence, proofs, parent_segment, child_segment)


def _bindings(placement: Placement) -> Iterable[Binding]:
    for (owner, transcript, segment), support in placement.bindings.items():
        yield Binding(
            owner=owner,
            transcript=transcript,
            segment=segment,
            confidence=support.confidence,
            evidence=in_order(support.proofs),
        )


def _namespaces(nodes: Iterable[Ref]) -> tuple[NamespaceCount, ...]:
    counted = Counter((ref.kind, ref.harness) for ref in nodes)
    ordered = sorted(counted, key=lambda namespace: (_KIND_ORDER[namespace[0]], namespace[1] or ""))
    return tuple(NamespaceCount(kind, harness, counted[kind, harness]) for kind, harness in ordered)
