"""The sessions that repeat another's text: subagents, forks, resumes, and its runs' failed commands."""

from collections import defaultdict
from collections.abc import Collection
from uuid import UUID

from sqlalchemy import func, select

from seshmagic.harnesses.formats import COMMAND
from seshmagic.harnesses.model import Relationship
from seshmagic.harnesses.relations import settle
from seshmagic.hub.catalog.model import decode_header
from seshmagic.hub.catalog.tombstones import IS_ERASURE
from seshmagic.hub.core.context import Hub
from seshmagic.hub.core.database import Tx, is_any
from seshmagic.hub.core.encryption import Key
from seshmagic.hub.core.jobs import catch_up
from seshmagic.hub.core.keys import label, session_key
from seshmagic.hub.core.schema import copies, links, readings, requests, run_sessions, tombstones, versions
from seshmagic.hub.derive.charges import CLAIMED_MS, READINGS
from seshmagic.hub.derive.indexing import INDEX
from seshmagic.hub.derive.sealing import read_links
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
        related += await family.failed_commands([session_id, *(each.session_id for each in related)])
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

    async def failed_commands(self, members: list[str]) -> list[RelatedSession]:
        """The arguments and stderr of a run's command may quote any of the run's sessions."""
        by_key = {session_key(self._tenant_id, each): each for each in members}
        member, command = run_sessions.alias().c, run_sessions.alias().c
        found = (
            select(copies.c.session_id, func.array_agg(member.session_key.distinct()))
            .where(is_any(member.session_key, by_key), member.harness == self._harness)
            .where(command.run_key == member.run_key, command.harness == COMMAND.harness)
            .where(copies.c.session_key == command.session_key, copies.c.harness == COMMAND.harness)
            .group_by(copies.c.session_id)
            .order_by(copies.c.session_id)
        )
        return [
            RelatedSession(
                COMMAND.harness, name, "same_run", min(map(by_key.__getitem__, keys), key=members.index)
            )
            for name, keys in await self._tx.execute(found)
            if name not in members
        ]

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
        of_harness = readings.c.copy_key == copies.c.key, copies.c.harness == self._harness
        return await read_links(self._tx, self._key, is_any(links.c[end], keys), *of_harness)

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


# A resume can hold the text of a session of which retention has left only the requests.
_REQUESTS = (
    select(*copies.c["session_key", "harness", "session_id"], requests.c.key, CLAIMED_MS.label("claimed_ms"))
    .join_from(copies, READINGS, READINGS.c.copy_key == copies.c.key)
    .join(requests, requests.c.reading_id == READINGS.c.id)
    .where(READINGS.c.is_counted)
)
_own, _theirs, _counted = (_REQUESTS.subquery().c for _ in range(3))
_SHARED = (
    select(
        _own.session_id,
        select(func.count(_counted.key.distinct()))
        .where(_counted.session_key == _own.session_key)
        .label(None),
        _theirs.session_id,
        select(func.count(_counted.key.distinct()))
        .where(_counted.session_key == _theirs.session_key)
        .label(None),
        func.array_agg(_own.key.distinct()),
    )
    # The time too, since some gateways give every reply the same id.
    .where(_theirs.key == _own.key, _theirs.claimed_ms == _own.claimed_ms)
    .where(_theirs.session_key != _own.session_key)
    .group_by(*_own["session_key", "session_id"], *_theirs["session_key", "session_id"])
    .order_by(_theirs.session_id)
)


async def repeaters(
    tx: Tx, harness: str, session_keys: Collection[UUID], parentage: Collection[tuple[str, str]]
) -> list[tuple[str, str]]:
    """Pairs of a session and another that repeats requests which it did not inherit itself.

    It inherits from its known parents (`parentage` is child, parent), and from a session whose requests
    are only a part of its own. Where both went on after the copy, nothing says which is the original.
    """
    of_sessions = _SHARED.where(is_any(_own.session_key, session_keys), _own.harness == harness)
    found = (await tx.execute(of_sessions)).all()
    inherited: dict[str, set[bytes]] = defaultdict(set)
    for session_id, count, other, other_count, shared in found:
        if (session_id, other) in parentage or len(shared) == other_count < count:
            inherited[session_id].update(shared)
    return [
        (session_id, other)
        for session_id, _, other, _, shared in found
        if not inherited[session_id].issuperset(shared)
    ]
