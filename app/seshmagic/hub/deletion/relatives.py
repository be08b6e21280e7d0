"""The sessions that come from another, and so repeat its text: subagents, forks and resumes."""

from collections import defaultdict
from collections.abc import Collection

from sqlalchemy import select

from seshmagic.harnesses.model import Relationship
from seshmagic.harnesses.relations import settle
from seshmagic.hub.access.keys import Key
from seshmagic.hub.context import Hub
from seshmagic.hub.db.database import Tx, is_any
from seshmagic.hub.deletion.shared_history import repeaters
from seshmagic.hub.deletion.tables import IS_ERASURE, tombstones
from seshmagic.hub.indexing import facts
from seshmagic.hub.indexing.service import INDEX
from seshmagic.hub.indexing.tables import links
from seshmagic.hub.jobs.runner import catch_up
from seshmagic.hub.transcripts.copies import decode_header
from seshmagic.hub.transcripts.keys import label, session_key
from seshmagic.hub.transcripts.tables import copies, versions
from seshmagic.protocol.erasure import RelatedSession

_Children = dict[str, list[RelatedSession]]
"""By the id of their parent."""


async def relatives_of(hub: Hub, tenant_id: int, harness: str, session_id: str) -> list[RelatedSession]:
    """Descendants that are not erased yet, parents first. A descendant need not have reached the hub."""
    # A fork names its parent but not the reverse, so any unread transcript may be one.
    await catch_up(hub, tenant_id, INDEX)
    async with hub.db.snapshot() as tx:
        family = _Family(tx, await hub.keyring.of(tx, tenant_id), tenant_id, harness)
        children = await family.below(session_id)
        related = _walk(children, session_id, await family.started_elsewhere(children.keys()))
        related += await family.namesakes(session_id)
        keys = [session_key(tenant_id, each.session_id) for each in related]
        gone = select(tombstones.c.harness, tombstones.c.session_id).where(
            is_any(tombstones.c.session_key, keys), IS_ERASURE
        )
        erased = {tuple(row) for row in await tx.execute(gone)}
    return [each for each in related if (each.harness, each.session_id) not in erased]


def _walk(children: _Children, root: str, left_out: set[str]) -> list[RelatedSession]:
    seen, parents, found = {root, *left_out}, [root], []
    for parent in parents:
        for child in children[parent]:
            if child.session_id not in seen:
                seen.add(child.session_id)
                parents.append(child.session_id)
                found.append(child)
    return found


class _Family:
    def __init__(self, tx: Tx, key: Key, tenant_id: int, harness: str) -> None:
        self._tx, self._key, self._tenant_id, self._harness = tx, key, tenant_id, harness

    async def below(self, root: str) -> _Children:
        """Has an entry for `root` and for each descendant."""
        children: _Children = {}
        generation = {root}
        while generation:
            found = defaultdict(list)
            named = [*await self._linked(generation), *await self._declared(generation)]
            for child in [*named, *await self._repeating(generation)]:
                found[child.via].append(child)
            children |= {parent: found[parent] for parent in generation}
            generation = {
                each.session_id for parent in generation for each in found[parent]
            } - children.keys()
        return children

    async def started_elsewhere(self, members: Collection[str]) -> set[str]:
        """A fork repeats its parent's calls, so two sessions can claim a subagent. Its own word decides."""
        claimed, loyal = set(), {child.session_id for child in await self._declared(members)}
        for link in await self._links("child_key", members):
            if link.evidence_kind != "parent_call_result" and link.parent_session_id in members:
                loyal.add(link.child_session_id or "")
            elif link.evidence_kind == "parent_call_result" and link.parent_session_id not in members:
                claimed.add(link.child_session_id or "")
        return claimed - loyal

    async def namesakes(self, session_id: str) -> list[RelatedSession]:
        """Senders may spell one harness in several ways."""
        others = (
            select(copies.c.harness)
            .distinct()
            .where(
                copies.c.session_key == session_key(self._tenant_id, session_id),
                copies.c.harness != self._harness,
            )
        )
        harnesses = sorted(await self._tx.scalars(others))
        return [RelatedSession(harness, session_id, "same_id", session_id) for harness in harnesses]

    async def _links(self, end: str, session_ids: Collection[str]) -> list[Relationship]:
        keys = [session_key(self._tenant_id, each) for each in session_ids]
        return await facts.relationships(
            self._tx, self._key, is_any(links.c[end], keys), copies.c.harness == self._harness
        )

    async def _linked(self, parents: Collection[str]) -> list[RelatedSession]:
        """What transcripts say."""
        return [
            RelatedSession(self._harness, link.child_session_id, link.relationship, link.parent_session_id)
            for link in settle(await self._links("parent_key", parents))
            if link.child_session_id and link.parent_session_id
        ]

    async def _repeating(self, parents: Collection[str]) -> list[RelatedSession]:
        """A Claude resume may rewrite every id that would name its parent."""
        keys = [session_key(self._tenant_id, each) for each in parents]
        parentage = {
            (link.child_session_id or "", link.parent_session_id or "")
            for link in await self._links("child_key", parents)
        }
        return [
            RelatedSession(self._harness, other, "shared_history", parent)
            for parent, other in await repeaters(self._tx, self._harness, keys, parentage)
        ]

    async def _declared(self, parents: Collection[str]) -> list[RelatedSession]:
        """What envelopes say, which covers formats that have no reader."""
        labels = [label(self._tenant_id, "parent_session_id", parent) for parent in parents]
        declared = (
            select(copies.c.session_id, versions.c.header)
            .join_from(copies, versions, versions.c.id == copies.c.latest_version)
            .where(copies.c.labels.overlap(labels), copies.c.tenant_id == self._tenant_id)
            .where(copies.c.harness == self._harness)
            .order_by(copies.c.session_id)
        )
        return [
            RelatedSession(self._harness, child, "child", decode_header(header).parent_session_id or "")
            for child, header in await self._tx.execute(declared)
        ]
