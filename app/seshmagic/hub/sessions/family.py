"""Gathers what a session and its relatives each say of their links.

The session speaks through the version asked for, and its relatives through their latest. A source's
session is related only to that source's sessions and to batch uploads: ids of other sources may collide.
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple
from uuid import UUID

from sqlalchemy import ColumnElement, and_, or_, select

from seshmagic.harnesses.capabilities import Diagnostic
from seshmagic.harnesses.model import Relationship
from seshmagic.harnesses.relations import settle
from seshmagic.harnesses.views.lineage import Lineage, grow
from seshmagic.hub.access.caller import Caller
from seshmagic.hub.context import Hub
from seshmagic.hub.db.database import is_any
from seshmagic.hub.indexing import facts
from seshmagic.hub.indexing.reads import Reading, open_reading
from seshmagic.hub.indexing.tables import links, readings
from seshmagic.hub.sessions.backlog import index_backlog, index_sessions
from seshmagic.hub.sessions.subject import Subject
from seshmagic.hub.transcripts.keys import session_key
from seshmagic.hub.transcripts.lookup import visible_to
from seshmagic.hub.transcripts.tables import copies

_HELD = (
    select(readings.c.session_id, readings.c.id)
    .join_from(readings, copies, copies.c.key == readings.c.copy_key)
    .order_by(readings.c.last_activity_at, readings.c.version_id)
)


class Family(NamedTuple):
    """`links` include the session's own parents. `reading_ids` are those of the sessions that are held."""

    tree: Lineage
    links: list[Relationship]
    reading_ids: dict[str, int]
    diagnostics: list[Diagnostic]


async def read_family(
    hub: Hub, caller: Caller, subject: Subject, kinds: Collection[str], max_depth: int, max_nodes: int
) -> Family:
    unindexed = await index_backlog(hub, caller)
    family = await _gather(hub, caller, subject, kinds, max_depth, max_nodes)
    # Behind a long backlog, at least the sessions that the links name are read, a generation at a time.
    read: set[str] = set()
    while unindexed and (unread := _named(family.links) - read):
        await index_sessions(hub, caller.tenant_id, unread)
        read |= unread
        family = await _gather(hub, caller, subject, kinds, max_depth, max_nodes)
    if unindexed:
        message = f"Sessions not indexed yet: {unindexed}. A child that only names its parent may be missing."
        family.diagnostics.append(Diagnostic("unindexed", message))
    return family


async def _gather(
    hub: Hub, caller: Caller, subject: Subject, kinds: Collection[str], max_depth: int, max_nodes: int
) -> Family:
    root = subject.session_id
    async with open_reading(hub, subject.version) as reading:
        speakers = _speakers(caller, subject, reading)
        said = await facts.relationships(
            reading.tx, reading.key, speakers, _names(links.c.child_key, reading, [root])
        )
        asked: set[str] = set()
        parents = {root}
        while parents:
            asked |= parents
            below = await facts.relationships(
                reading.tx, reading.key, speakers, _names(links.c.parent_key, reading, parents)
            )
            # Another transcript may have started a child that knows only its root.
            if children := {link.child_session_id for link in below if link.child_session_id}:
                below += await facts.relationships(
                    reading.tx, reading.key, speakers, _names(links.c.child_key, reading, children)
                )
            said += below
            # A copy that has seen a call's result outweighs one that stops before it.
            settled = settle(sorted(said, key=lambda link: link.child_session_id is not None))
            parents = {node.session_id for node in grow(root, settled, (), kinds, max_depth, max_nodes).nodes}
            parents -= asked
        held = _HELD.where(speakers, _names(readings.c.session_key, reading, _named(settled) | {root}))
        reading_ids = {row.session_id: row.id for row in await reading.tx.execute(held)}
        overviews = await facts.overviews(reading.tx, reading.key, reading_ids.values())
    known = {session_id: overviews[reading_id] for session_id, reading_id in reading_ids.items()}
    with_events = {session_id for session_id, overview in known.items() if overview.totals.events}
    for link in settled:
        link.child_has_events = link.child_session_id in with_events
        if child := known.get(link.child_session_id or ""):
            link.child_model = link.child_model or child.header.model
    return Family(grow(root, settled, with_events, kinds, max_depth, max_nodes), settled, reading_ids, [])


def _speakers(caller: Caller, subject: Subject, reading: Reading) -> ColumnElement[bool]:
    version = subject.version
    relatives = [
        readings.c.is_latest,
        readings.c.session_key != session_key(caller.tenant_id, subject.session_id),
        copies.c.harness == version.harness,
        visible_to(caller),
    ]
    if version.source is not None:
        relatives.append(or_(copies.c.source == version.source, copies.c.source.is_(None)))
    return or_(readings.c.id == reading.version.reading_id, and_(*relatives))


def _names(column: ColumnElement[UUID], reading: Reading, session_ids: Iterable[str]) -> ColumnElement[bool]:
    return is_any(column, (session_key(reading.version.tenant_id, each) for each in session_ids))


def _named(found: Iterable[Relationship]) -> set[str]:
    return {end for link in found for end in (link.parent_session_id, link.child_session_id) if end}
