"""Gathers what a session and its relatives each say of their links.

The session speaks through the version asked for, and its relatives through their latest. A source's
session is related only to that source's sessions and to batch uploads: ids of other sources may collide.
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple, get_args
from uuid import UUID

from sqlalchemy import ColumnElement, and_, exists, or_, select

from seshmagic.harnesses.capabilities import Diagnostic, format_capabilities
from seshmagic.harnesses.model import Relation, Relationship
from seshmagic.harnesses.relations import settle
from seshmagic.harnesses.views.lineage import MAX_NODES, Lineage, grow, in_order
from seshmagic.harnesses.views.replies import Relationships, SessionTree
from seshmagic.hub.catalog.lookup import Narrowing
from seshmagic.hub.catalog.model import Version
from seshmagic.hub.core.database import is_any
from seshmagic.hub.core.keys import session_key
from seshmagic.hub.derive.readings import Reading, open_reading
from seshmagic.hub.derive.sealing import read_links, read_overviews
from seshmagic.hub.read.sessions.queries import TreeQuery, naming
from seshmagic.hub.read.view import (
    View,
    links,
)


class Family(NamedTuple):
    """`links` include the session's own parents. `reading_ids` are those of the sessions that are held."""

    tree: Lineage
    links: list[Relationship]
    reading_ids: dict[str, int]
    diagnostics: list[Diagnostic]


async def read_family(
    view: View, version: Version, kinds: Collection[str], max_depth: int, max_nodes: int
) -> Family:
    unindexed = await view.index_backlog()
    family = await _gather(view, version, kinds, max_depth, max_nodes)
    # Behind a long backlog, at least the sessions that the links name are read, a generation at a time.
    read: set[str] = set()
    while unindexed and (unread := _named(family.links) - read):
        await view.index(unread)
        read |= unread
        family = await _gather(view, version, kinds, max_depth, max_nodes)
    if unindexed:
        message = f"Sessions not indexed yet: {unindexed}. A child that only names its parent may be missing."
        family.diagnostics.append(Diagnostic("unindexed", message))
    return family


async def _gather(
    view: View, version: Version, kinds: Collection[str], max_depth: int, max_nodes: int
) -> Family:
    root = version.session_id
    async with open_reading(view.hub, version) as reading:
        readings = view.readings
        speaks = _speakers(view, reading)
        speakers = exists().where(readings.c.id == links.c.reading_id, speaks)
        said = await read_links(reading.tx, reading.key, speakers, _names(links.c.child_key, reading, [root]))
        asked: set[str] = set()
        parents = {root}
        while parents:
            asked |= parents
            below = await read_links(
                reading.tx, reading.key, speakers, _names(links.c.parent_key, reading, parents)
            )
            # Another transcript may have started a child that knows only its root.
            if children := {link.child_session_id for link in below if link.child_session_id}:
                below += await read_links(
                    reading.tx, reading.key, speakers, _names(links.c.child_key, reading, children)
                )
            said += below
            # A copy that has seen a call's result outweighs one that stops before it.
            settled = settle(sorted(said, key=lambda link: link.child_session_id is not None))
            parents = {node.session_id for node in grow(root, settled, (), kinds, max_depth, max_nodes).nodes}
            parents -= asked
        held = (
            select(readings.c.session_id, readings.c.id)
            .where(speaks, _names(readings.c.session_key, reading, _named(settled) | {root}))
            .order_by(
                readings.c.source.nulls_first(),
                ~readings.c.is_batch,
                readings.c.last_activity_at,
                readings.c.version_id,
            )
        )
        reading_ids = {row.session_id: row.id for row in await reading.tx.execute(held)}
        overviews = await read_overviews(reading.tx, reading.key, reading_ids.values())
    known = {session_id: overviews[reading_id] for session_id, reading_id in reading_ids.items()}
    with_events = {session_id for session_id, overview in known.items() if overview.totals.events}
    for link in settled:
        link.child_has_events = link.child_session_id in with_events
        if child := known.get(link.child_session_id or ""):
            link.child_model = link.child_model or child.header.model
    return Family(grow(root, settled, with_events, kinds, max_depth, max_nodes), settled, reading_ids, [])


def _speakers(view: View, reading: Reading) -> ColumnElement[bool]:
    version, readings = reading.version, view.readings
    relatives = [
        readings.c.is_latest,
        readings.c.session_key != version.session_key,
        readings.c.harness == version.harness,
    ]
    if version.source is not None:
        relatives.append(or_(readings.c.source == version.source, readings.c.source.is_(None)))
    return or_(readings.c.id == reading.id, and_(*relatives))


def _names(column: ColumnElement[UUID], reading: Reading, session_ids: Iterable[str]) -> ColumnElement[bool]:
    return is_any(column, (session_key(reading.version.tenant_id, each) for each in session_ids))


def _named(found: Iterable[Relationship]) -> set[str]:
    return {end for link in found for end in (link.parent_session_id, link.child_session_id) if end}


async def relationships(view: View, session_id: str, narrowing: Narrowing) -> Relationships:
    version = await view.session(session_id, narrowing)
    own, diagnostics = await direct_links(view, version)
    delegations = [link for link in own if link.relationship == "delegated"]
    return Relationships(
        **naming(version),
        as_parent=[link for link in delegations if link.parent_session_id == version.session_id],
        as_child=[link for link in delegations if link.child_session_id == version.session_id],
        continuity=[link for link in own if link.relationship != "delegated"],
        capabilities=format_capabilities(version.source_format).relationships,
        diagnostics=diagnostics,
    )


async def direct_links(view: View, version: Version) -> tuple[list[Relationship], list[Diagnostic]]:
    family = await read_family(view, version, get_args(Relation), max_depth=0, max_nodes=1)
    own = in_order(
        link for link in family.links if version.session_id in (link.parent_session_id, link.child_session_id)
    )
    callers = [
        link
        for link in own
        if (link.relationship, link.child_session_id) == ("delegated", version.session_id)
    ]
    # A fork repeats its origin's calls, but a subagent names the session that it ran in.
    if any(link.origin_session_id for link in callers):
        own = [link for link in own if link.origin_session_id or link not in callers]
    return _bounded(own, family.diagnostics), family.diagnostics


async def session_tree(view: View, session_id: str, query: TreeQuery) -> SessionTree:
    kinds = query.kinds()
    version = await view.session(session_id, query)
    family = await read_family(view, version, kinds, query.max_depth, query.max_nodes)
    nodes, diagnostics = family.tree.nodes, family.tree.diagnostics + family.diagnostics
    unlinked = _bounded(family.tree.unlinked, diagnostics)
    return SessionTree(
        **naming(version),
        root_session_id=version.session_id,
        nodes=nodes,
        unlinked=unlinked,
        truncated=any(node.truncated for node in nodes) or len(unlinked) < len(family.tree.unlinked),
        max_depth_reached=max(node.depth for node in nodes),
        capabilities=format_capabilities(version.source_format).relationships,
        diagnostics=diagnostics,
    )


def _bounded(links: list[Relationship], diagnostics: list[Diagnostic]) -> list[Relationship]:
    if len(links) > MAX_NODES:
        diagnostics.append(
            Diagnostic("max-links", f"Only the first {MAX_NODES} of {len(links)} links are listed.")
        )
    return links[:MAX_NODES]
