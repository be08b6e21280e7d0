"""Giving a source an owner and a team, and listing and removing people."""

import msgspec
from sqlalchemy import ColumnElement, delete, func, select, union, update

from seshmagic.hub.admin.tokens import register_person, revoke_tokens
from seshmagic.hub.core import audit, schema
from seshmagic.hub.core.access import Caller
from seshmagic.hub.core.connections import NO_TIME_LIMITS
from seshmagic.hub.core.context import Hub
from seshmagic.hub.core.database import Tx
from seshmagic.hub.core.keys import key_range, lock, source_key
from seshmagic.hub.core.queries import Query
from seshmagic.hub.core.routing import Call, Routes
from seshmagic.hub.core.schema import people, refusals, sources, tokens
from seshmagic.hub.derive.runs import lock_run_list
from seshmagic.hub.ingest.rules import rules_key
from seshmagic.protocol.errors import NotFound
from seshmagic.protocol.ids import Email, ShortId, normal_email
from seshmagic.protocol.people import AssignedSource, Assignment, Person, Removal
from seshmagic.protocol.replies import Page

routes = Routes()


async def assign_source(hub: Hub, caller: Caller, name: str, assignment: Assignment) -> AssignedSource:
    caller.require_scope("admin")
    await hub.activity.flush()
    async with hub.db.transaction() as tx:
        assigned = await assign(tx, caller.tenant_id, caller.actor, name, assignment)
    hub.authenticator.forget()
    await hub.ledger.copy()
    return assigned


async def assign(tx: Tx, tenant_id: int, actor: str, name: str, assignment: Assignment) -> AssignedSource:
    named = sources.c.tenant_id == tenant_id, sources.c.name == name
    # The source's lock keeps out new revisions, and other assignments.
    await lock(tx, source_key(tenant_id, name))
    if (before := (await tx.execute(select(sources).where(*named))).first()) is None:
        raise NotFound(f"no source is named {name}")
    owner = before.owner if assignment.owner is msgspec.UNSET else assignment.owner
    team = before.team if assignment.team is msgspec.UNSET else assignment.team
    assigned = AssignedSource(name, owner, team, None if owner == before.owner else before.owner, [])
    if (owner, team) == (before.owner, before.team):
        return assigned
    if owner:
        await register_person(tx, tenant_id, owner)
    if owner and not before.owner:
        await _give_history(tx, tenant_id, name, owner)
    handed_down = before.handed_down or assigned.former_owner is not None
    await tx.execute(update(sources).where(*named).values(owner=owner, team=team, handed_down=handed_down))
    if assigned.former_owner:
        on_it = tokens.c.tenant_id == tenant_id, tokens.c.machine == name
        assigned.revoked = await revoke_tokens(tx, actor, *on_it, tokens.c.person == assigned.former_owner)
        # These name the former owner's sessions and runs.
        await tx.execute(delete(refusals).where(refusals.c.tenant_id == tenant_id, refusals.c.source == name))
    subject = {"source_instance_id": name, "owner": owner, "team": team}
    await audit.record(tx, tenant_id, actor, "source_assigned", subject)
    return assigned


async def _give_history(tx: Tx, tenant_id: int, source: str, owner: str) -> None:
    """What arrived while a source had no owner is its next owner's."""
    await tx.execute(NO_TIME_LIMITS)
    # These wait for the uploads and summaries in progress, which have seen no owner.
    await lock(tx, rules_key(tenant_id))
    await lock_run_list(tx, tenant_id)
    former = schema.former_versions
    for table in (
        schema.copies,
        schema.tombstones,
        schema.restorations,
        schema.revisions,
        schema.runs,
        former,
    ):
        of_tenant = (
            former.c.session_key.between(*key_range(tenant_id))
            if table is former
            else table.c.tenant_id == tenant_id
        )
        of_source = table.c["source_instance_id" if table is schema.runs else "source"] == source
        await tx.execute(
            update(table).where(of_tenant, of_source, table.c.owner.is_(None)).values(owner=owner)
        )


def _is_held_by(tenant_id: int, email: str | ColumnElement[str]) -> ColumnElement[bool]:
    """A condition on `tokens`: it is the person's, or their machine's, or they minted it for nobody."""
    token = tokens.alias().c
    own = select(token.id).where(token.tenant_id == tenant_id, token.person == email)
    of_machines = select(token.id).where(
        token.tenant_id == tenant_id, token.machine == sources.c.name, *_is_owned_by(tenant_id, email)
    )
    minted = select(token.id).where(
        token.tenant_id == tenant_id,
        token.minted_by == email,
        token.person.is_(None),
        token.machine.is_(None),
    )
    return tokens.c.id.in_(union(*(each.correlate(people) for each in (own, of_machines, minted))))


def _is_owned_by(tenant_id: int, email: str | ColumnElement[str]) -> list[ColumnElement[bool]]:
    return [sources.c.tenant_id == tenant_id, sources.c.owner == email]


async def list_people(hub: Hub, caller: Caller) -> list[Person]:
    caller.require_scope("admin")
    async with hub.db.read() as tx:
        return await _find_people(tx, caller.tenant_id)


async def _find_people(tx: Tx, tenant_id: int, *conditions: ColumnElement[bool]) -> list[Person]:
    owned = _is_owned_by(tenant_id, people.c.email)
    is_live = tokens.c.revoked_at.is_(None) & func.coalesce(tokens.c.expires_at > func.now(), True)
    lists = {
        "sources": select(sources.c.name).where(*owned),
        "teams": select(sources.c.team).where(*owned, sources.c.team.is_not(None)).distinct(),
        "tokens": select(tokens.c.id).where(_is_held_by(tenant_id, people.c.email), is_live),
    }
    arrays = (
        func.array(each.order_by(*each.selected_columns).scalar_subquery()).label(name)
        for name, each in lists.items()
    )
    listed = select(people, *arrays).where(people.c.tenant_id == tenant_id, *conditions)
    rows = await tx.execute(listed.order_by(people.c.email))
    return msgspec.convert(rows.all(), list[Person], from_attributes=True)


async def remove_person(hub: Hub, caller: Caller, email: str) -> Removal:
    """Their sessions stay, and so does their name on what they did."""
    caller.require_scope("admin")
    tenant_id, email = caller.tenant_id, normal_email(email)
    named = people.c.tenant_id == tenant_id, people.c.email == email
    async with hub.db.transaction() as tx:
        remove = update(people).where(*named, people.c.removed_at.is_(None))
        if (await tx.execute(remove.values(removed_at=func.now(), groups=[], grants=[]))).rowcount:
            await audit.record(tx, tenant_id, caller.actor, "person_removed", {"email": email})
        # An admin must not lose the token in their hand only because the leaver once made it.
        is_spared = (tokens.c.id == caller.actor) & tokens.c.person.is_(None)
        revoked = await revoke_tokens(tx, caller.actor, _is_held_by(tenant_id, email), ~is_spared)
        minted = tokens.c.tenant_id == tenant_id, tokens.c.minted_by == email, tokens.c.revoked_at.is_(None)
        kept = sorted(await tx.scalars(select(tokens.c.id).where(*minted)))
        found = await _find_people(tx, tenant_id, *named)
    if not (found and found[0].removed_at):
        raise NotFound(f"the tenant knows nobody as {email}")
    hub.authenticator.forget()
    await hub.ledger.copy()
    return Removal(email, found[0].removed_at, revoked, found[0].sources, kept)


class OfPerson(Query, kw_only=True):
    email: Email


@routes.post("/v1/sources/{source}/assign", "admin", takes=Assignment)
async def assign_source_route(call: Call, source: ShortId) -> AssignedSource:
    """Set a source's owner or team. What has arrived moves with the team, but stays with a former owner."""
    return await assign_source(call.hub, call.caller, source, await call.json(Assignment))


@routes.get("/v1/people", "admin")
async def list_people_route(call: Call) -> Page[Person]:
    """Everyone who has owned a source, held a token or signed in."""
    return Page(await list_people(call.hub, call.caller))


@routes.delete("/v1/people", "admin")
async def remove_person_route(call: Call, query: OfPerson) -> Removal:
    """End a person's tokens and sign-ins, and the tokens of their machines, and refuse their next sign-in."""
    return await remove_person(call.hub, call.caller, query.email)
