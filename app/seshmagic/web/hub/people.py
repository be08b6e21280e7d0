"""People and their sources, for an admin, and a person's approval of a command."""

from msgspec import Struct

from seshmagic.hub.admin import people, sign_ins
from seshmagic.hub.read.sources import list_sources
from seshmagic.protocol.ids import Email, HexDigest, ShortId
from seshmagic.protocol.people import Assignment, approval_code
from seshmagic.web.hub.visit import HubVisit
from seshmagic.web.routing import Pages
from seshmagic.web.visit import Answer

pages = Pages()


class SourceForm(Struct):
    source: ShortId
    owner: Email | None = None
    team: ShortId | None = None


class PersonForm(Struct):
    email: Email


class Approval(Struct):
    """`key` is the hash of the command's token."""

    key: HexDigest
    machine: ShortId | None = None


@pages.get("/settings/people", "admin")
async def show_people(visit: HubVisit) -> Answer:
    sources = (await list_sources(visit.view)).items
    return visit.render(
        "people.html",
        people=await people.list_people(visit.hub, visit.caller),
        sources=[source for source in sources if source.source_instance_id],
    )


@pages.post("/settings/people/assign", "admin")
async def assign_source(visit: HubVisit, form: SourceForm) -> Answer:
    await people.assign_source(visit.hub, visit.caller, form.source, Assignment(form.owner, form.team))
    return visit.redirect(visit.url("/settings/people") + "#sources")


@pages.post("/settings/people/remove", "admin")
async def remove_person(visit: HubVisit, form: PersonForm) -> Answer:
    await people.remove_person(visit.hub, visit.caller, form.email)
    return visit.redirect(visit.url("/settings/people"))


@pages.get("/approve", "metadata")
async def show_approval(visit: HubVisit, query: Approval) -> Answer:
    return _approval(visit, query, is_done=False)


@pages.post("/approve", "metadata")
async def approve(visit: HubVisit, form: Approval) -> Answer:
    await sign_ins.approve(visit.hub, visit.caller, bytes.fromhex(form.key), form.machine)
    return _approval(visit, form, is_done=True)


def _approval(visit: HubVisit, asked: Approval, *, is_done: bool) -> Answer:
    email, days = sign_ins.approver(visit.caller), sign_ins.LOGIN_LIFETIME.days
    return visit.render(
        "approve.html", asked=asked, code=approval_code(asked.key), email=email, days=days, is_done=is_done
    )
