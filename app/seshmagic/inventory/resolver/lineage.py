"""Edges: those claimed, those read from transcripts, and what rival parents and cycles do to them."""

from collections import defaultdict
from collections.abc import Iterator

from seshmagic.inventory.evidence import EdgeClaim, NativeClaim, NativeRelationship
from seshmagic.inventory.resolver.support import Gaps, Statements, settle_rivals
from seshmagic.protocol.inventory import Confidence, Ref, Relation

Vertex = tuple[Ref, str | None]
"""A node and one of its segments."""
Link = tuple[Vertex, Vertex, Relation]
"""Parent, child, relation."""


def native_edges(observations: tuple[NativeClaim, ...]) -> Iterator[EdgeClaim]:
    roots: defaultdict[Ref, set[str]] = defaultdict(set)
    for observation in observations:
        if observation.facts.root_native_id is not None:
            roots[observation.node].add(observation.facts.root_native_id)
    for observation in observations:
        source, harness = observation.node.source_instance_id, observation.node.harness
        for relationship in observation.facts.relationships:
            parent = Ref("transcript", source, relationship.parent_native_id, harness)
            child = Ref("transcript", source, relationship.child_native_id, harness)
            confidence = _confidence(observation, relationship, roots.get(child))
            yield EdgeClaim(parent, child, relationship.relation, confidence, observation.evidence)


def _confidence(
    observation: NativeClaim, told: NativeRelationship, child_roots: set[str] | None
) -> Confidence:
    # A transcript may only speak of its own parent, or of children that it called itself.
    facts = observation.facts
    if told.basis == "child_header":
        return "corroborated" if told.child_native_id == facts.native_id else "conflicting"
    if told.parent_native_id != facts.native_id:
        return "conflicting"
    if facts.root_native_id is None or not child_roots:
        return "candidate"
    return "corroborated" if child_roots == {facts.root_native_id} else "conflicting"


def resolve_edges(claims: tuple[EdgeClaim, ...], gaps: Gaps) -> tuple[Statements[Link], set[Ref]]:
    """The merged edges, and the nodes of those that are only candidates."""
    edges: Statements[Link] = Statements()
    for claim in claims:
        link = (claim.parent, claim.parent_segment), (claim.child, claim.child_segment), claim.relation
        edges.add(link, claim.confidence, claim.evidence)

    spawns = (
        (child, parent, support)
        for (parent, child, relation), support in edges.items()
        if relation == "spawn" and support.verified
    )
    for (node, _), proofs in settle_rivals(spawns).items():
        gaps.add("conflicting_parentage", (node,), proofs)

    _break_cycles(edges, gaps)

    unresolved: set[Ref] = set()
    for (parent, child, _), support in edges.items():
        if support.confidence == "candidate":
            gaps.add("unresolved_parentage", (parent[0], child[0]), support.proofs)
            unresolved.update((parent[0], child[0]))
    return edges, unresolved


def _break_cycles(edges: Statements[Link], gaps: Gaps) -> None:
    numbers: dict[Vertex, int] = {}
    verified = [
        (numbers.setdefault(parent, len(numbers)), numbers.setdefault(child, len(numbers)), support)
        for (parent, child, _), support in edges.items()
        if support.verified
    ]
    children: list[list[int]] = [[] for _ in numbers]
    for start, end, _ in verified:
        children[start].append(end)
    component, vertices = _components(children), list(numbers)
    on_cycles = set()
    for start, end, support in verified:
        if component[start] == component[end]:
            support.confidence = "conflicting"
            on_cycles.add(vertices[start][0])
    gaps.add_for_all("lineage_cycle", on_cycles)


def _components(children: list[list[int]]) -> list[int]:
    """Label each vertex with its strongly connected component: Tarjan's algorithm, on an explicit stack."""
    count = len(children)
    order, low, component = [0] * count, [0] * count, [-1] * count
    unassigned: list[int] = []
    visited = 0
    for root in range(count):
        if order[root]:
            continue
        path = [(root, iter(children[root]))]
        while path:
            vertex, unvisited = path[-1]
            if not order[vertex]:
                order[vertex] = low[vertex] = visited = visited + 1
                unassigned.append(vertex)
            for child in unvisited:
                if not order[child]:
                    path.append((child, iter(children[child])))
                    break
                if component[child] < 0:
                    low[vertex] = min(low[vertex], order[child])
            else:
                path.pop()
                if low[vertex] == order[vertex]:
                    while component[vertex] < 0:
                        component[unassigned.pop()] = vertex
                else:
                    parent = path[-1][0]
                    low[parent] = min(low[parent], low[vertex])
    return component
