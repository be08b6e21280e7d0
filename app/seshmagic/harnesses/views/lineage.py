"""Arranges settled relationships as a tree."""

from collections.abc import Collection, Container, Iterable
from typing import NamedTuple

from seshmagic.harnesses.capabilities import Diagnostic
from seshmagic.harnesses.model import Relationship
from seshmagic.harnesses.views.replies import SessionNode

DEFAULT_DEPTH, MAX_DEPTH = 32, 64
DEFAULT_NODES, MAX_NODES = 1000, 10_000


class Lineage(NamedTuple):
    nodes: list[SessionNode]
    unlinked: list[Relationship]
    diagnostics: list[Diagnostic]


def in_order(links: Iterable[Relationship]) -> list[Relationship]:
    """Earliest first, and the same whichever transcript was read first."""
    return sorted(
        links,
        key=lambda link: (link.spawned_at_ms is None, link.spawned_at_ms, link.line, link.relationship_uid),
    )


def grow(
    root: str,
    links: Iterable[Relationship],
    with_events: Container[str],
    kinds: Collection[str],
    max_depth: int,
    max_nodes: int,
) -> Lineage:
    """Each session is drawn once, at its least depth. Nearer ones are kept when `max_nodes` runs out."""
    below: dict[str | None, list[Relationship]] = {}
    for link in in_order(link for link in links if link.relationship in kinds):
        below.setdefault(link.parent_session_id, []).append(link)
    nodes = {root: SessionNode(root, 0, None, None, 0, root in with_events, truncated=False)}
    drawn: dict[str, list[SessionNode]] = {}
    notes: dict[str, str] = {}
    for node in (queue := [nodes[root]]):
        children: dict[str, Relationship] = {}
        for link in below.get(node.session_id, ()):
            if link.child_session_id:
                children.setdefault(link.child_session_id, link)
        node.child_count = len(children)
        for child, link in children.items():
            if child in nodes and _descends(node, child, nodes):
                notes["cycle"] = "The links form a cycle, which is followed once."
            elif child in nodes:
                notes["several-parents"] = "A session has several parents, and is drawn under the first."
            elif node.depth == max_depth:
                node.truncated, notes["max-depth"] = True, f"Sessions below depth {max_depth} are left out."
            elif len(nodes) == max_nodes:
                node.truncated, notes["max-nodes"] = True, f"Only {max_nodes} sessions are drawn."
            else:
                has_events = child in with_events
                nodes[child] = SessionNode(child, node.depth + 1, node.session_id, link, 0, has_events, False)
                drawn.setdefault(node.session_id, []).append(nodes[child])
                queue.append(nodes[child])
    ordered, stack = [], [nodes[root]]
    while stack:
        ordered.append(stack.pop())
        stack += reversed(drawn.get(ordered[-1].session_id, ()))
    unlinked = [
        link for node in ordered for link in below.get(node.session_id, ()) if not link.child_session_id
    ]
    return Lineage(ordered, unlinked, [Diagnostic(*note) for note in notes.items()])


def _descends(node: SessionNode, ancestor: str, nodes: dict[str, SessionNode]) -> bool:
    while node.session_id != ancestor and node.parent_session_id is not None:
        node = nodes[node.parent_session_id]
    return node.session_id == ancestor
