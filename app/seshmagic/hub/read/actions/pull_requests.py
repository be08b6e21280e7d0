"""What each pull request cost: the requests of the session that opened it, and of its subagents.

A session that opens several is divided at each opening. What follows the last one counts for that one.
"""

from msgspec.structs import asdict
from sqlalchemy import ARRAY, BigInteger, exists, func, literal, select

from seshmagic.filters import ActionQuery, FactFilter
from seshmagic.harnesses.views.lineage import MAX_NODES
from seshmagic.hub.catalog.model import Version
from seshmagic.hub.core.database import PLAN_AFRESH, fetch, is_any
from seshmagic.hub.core.keys import session_key
from seshmagic.hub.core.routing import Routes
from seshmagic.hub.derive.charges import CLAIMED_MS
from seshmagic.hub.read.actions.facts import StoredFact, counted_facts, is_kind, select_stored
from seshmagic.hub.read.actions.listing import find_actions
from seshmagic.hub.read.sessions.family import read_family
from seshmagic.hub.read.usage.charges import charges_of, ranked_readings, total_of, with_rivals
from seshmagic.hub.read.view import View, facts, links
from seshmagic.inventory.spending import PullRequestCost, PullRequestPage, Total
from seshmagic.protocol.errors import Unavailable

routes = Routes()

_DEEPEST = 16


@routes.get("/v1/pull-requests", "metadata")
async def list_pull_requests(view: View, query: FactFilter) -> PullRequestPage:
    """The pull requests that agents opened, newest first, each with its tokens and estimated cost."""
    page, stored = await find_actions(view, ActionQuery(**asdict(query), kind="pull_request"))
    totals: dict[int, Total] = {}
    for fact in stored:
        if fact.key not in totals:
            totals |= await _totals(view, fact, query)
    if any(fact.key not in totals for fact in stored):
        raise Unavailable("a session changed while it was being read; try again")
    items = [
        PullRequestCost(opened=action, **asdict(totals[fact.key]))
        for action, fact in zip(page.items, stored, strict=True)
    ]
    return PullRequestPage(items, page.next_cursor, page.unindexed)


async def _totals(view: View, opened: StoredFact, query: FactFilter) -> dict[int, Total]:
    """For each pull request of the same session, by its key."""
    versions, readings = view.versions, view.readings
    async with view.hub.db.read() as tx:
        held = await fetch(tx, Version, select(versions).where(versions.c.id == opened.version_id))
    if not held:
        return {}
    family = await read_family(view, held[0], ["delegated"], _DEEPEST, MAX_NODES)
    names = {node.session_id for node in family.tree.nodes}
    ids = [reading_id for name, reading_id in family.reading_ids.items() if name in names]
    # A fork copies its parent's delegations, but those subagents name the parent, and count for that.
    names |= {
        link.parent_session_id or ""
        for link in family.links
        if link.relationship == "delegated" and link.child_session_id == opened.session_id
    }
    is_foreign = exists().where(
        links.c.reading_id == readings.c.id,
        links.c.child_key == readings.c.session_key,
        ~is_any(links.c.parent_key, (session_key(view.tenant_id, name) for name in names)),
    )
    own_subagents = select(readings.c.copy_key).where(is_any(readings.c.id, ids), ~is_foreign)
    async with view.hub.db.snapshot() as tx:
        await tx.execute(PLAN_AFRESH)
        copy_keys = [opened.copy_key, *await tx.scalars(own_subagents)]
        members = await ranked_readings(
            tx, view, readings.c.is_counted, is_any(readings.c.copy_key, copy_keys)
        )
        elsewhere = await ranked_readings(
            tx,
            view,
            readings.c.is_counted,
            is_any(readings.c.session_key, {each.session_key for each in members}),
            readings.c.source.is_distinct_from(opened.source),
        )
        of_members = is_any(facts.c.reading_id, (each.reading_id for each in (*members, *elsewhere)))
        whose = FactFilter(source_instance_id=query.source_instance_id, owner=query.owner, team=query.team)
        counted = counted_facts(view, whose, is_kind("pull_request"), of_members)
        openings = await fetch(tx, StoredFact, select_stored(view, counted))
        own = [each for each in reversed(openings) if each.copy_key == opened.copy_key]
        # A subagent that opened one itself counts for that one.
        apart = {each.copy_key for each in openings} - {opened.copy_key}
        members = [each for each in members if each.copy_key not in apart]
        # A session that moved here is not charged again for what it did on a source where it opened another.
        sources = {each.source for each in openings}
        ranked = await with_rivals(tx, view, members + [each for each in elsewhere if each.source in sources])
        # width_bucket excludes the upper bound, so add 1 ms to include the request that made the call.
        ends_ms = literal([(each.claimed_ms or each.at_ms) + 1 for each in own[:-1]], ARRAY(BigInteger))
        share = func.coalesce(func.width_bucket(CLAIMED_MS, ends_ms), len(own) - 1)
        charges = await charges_of(tx, view, ranked, share)
    member_ids = {each.reading_id for each in members}
    return {
        fact.key: total_of(
            [each for each in charges if each.label == index and each.reading_id in member_ids], members
        )
        for index, fact in enumerate(own)
    }
