"""A session's parents and children, and the tree below it."""

from typing import get_args

from seshmagic.harnesses.capabilities import Diagnostic, format_capabilities
from seshmagic.harnesses.model import Relation, Relationship
from seshmagic.harnesses.views.lineage import MAX_NODES, in_order
from seshmagic.harnesses.views.replies import Relationships, SessionTree
from seshmagic.hub.access.caller import Caller
from seshmagic.hub.context import Hub
from seshmagic.hub.sessions.family import read_family
from seshmagic.hub.sessions.queries import TreeQuery
from seshmagic.hub.sessions.subject import Subject, find_subject
from seshmagic.hub.transcripts.lookup import Narrowing


async def relationships(hub: Hub, caller: Caller, session_id: str, narrowing: Narrowing) -> Relationships:
    subject = await find_subject(hub, caller, session_id, narrowing)
    own, diagnostics = await direct_links(hub, caller, subject)
    delegations = [link for link in own if link.relationship == "delegated"]
    return Relationships(
        **subject.fields(),
        as_parent=[link for link in delegations if link.parent_session_id == subject.session_id],
        as_child=[link for link in delegations if link.child_session_id == subject.session_id],
        continuity=[link for link in own if link.relationship != "delegated"],
        capabilities=format_capabilities(subject.version.source_format).relationships,
        diagnostics=diagnostics,
    )


async def direct_links(
    hub: Hub, caller: Caller, subject: Subject
) -> tuple[list[Relationship], list[Diagnostic]]:
    family = await read_family(hub, caller, subject, get_args(Relation), max_depth=0, max_nodes=1)
    own = in_order(
        link for link in family.links if subject.session_id in (link.parent_session_id, link.child_session_id)
    )
    return _bounded(own, family.diagnostics), family.diagnostics


async def tree(hub: Hub, caller: Caller, session_id: str, query: TreeQuery) -> SessionTree:
    kinds = query.kinds()
    subject = await find_subject(hub, caller, session_id, query)
    family = await read_family(hub, caller, subject, kinds, query.max_depth, query.max_nodes)
    nodes, diagnostics = family.tree.nodes, family.tree.diagnostics + family.diagnostics
    unlinked = _bounded(family.tree.unlinked, diagnostics)
    return SessionTree(
        **subject.fields(),
        root_session_id=subject.session_id,
        nodes=nodes,
        unlinked=unlinked,
        truncated=any(node.truncated for node in nodes) or len(unlinked) < len(family.tree.unlinked),
        max_depth_reached=max(node.depth for node in nodes),
        capabilities=format_capabilities(subject.version.source_format).relationships,
        diagnostics=diagnostics,
    )


def _bounded(links: list[Relationship], diagnostics: list[Diagnostic]) -> list[Relationship]:
    if len(links) > MAX_NODES:
        diagnostics.append(
            Diagnostic("max-links", f"Only the first {MAX_NODES} of {len(links)} links are listed.")
        )
    return links[:MAX_NODES]
