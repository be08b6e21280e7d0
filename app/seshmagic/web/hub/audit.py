"""Findings, the log with its checkpoint, and erasure receipts."""

from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from seshmagic.filters import EntryFilter, ReportQuery
from seshmagic.hub.admin import restoration
from seshmagic.hub.admin.bulk_erasure import list_bulk_erasures, of_session
from seshmagic.hub.admin.erasure import ReceiptQuery, list_receipts
from seshmagic.hub.derive.checkpoints import current_checkpoint
from seshmagic.hub.read import audit
from seshmagic.hub.read.report.service import fleet_report
from seshmagic.protocol.errors import Malformed, NotFound
from seshmagic.protocol.ids import Count
from seshmagic.protocol.report import MEANINGS
from seshmagic.web.hub.visit import HubVisit
from seshmagic.web.routing import Pages
from seshmagic.web.visit import Answer

pages = Pages()


@pages.get("/audit", "metadata")
async def show_findings(visit: HubVisit, query: ReportQuery) -> Answer:
    report = await fleet_report(visit.view, query)
    overall = report
    if query.kind or query.cause:
        overall = await fleet_report(visit.view, replace(query, kind=(), cause=None, cursor=None, limit=1))
    return visit.render(
        "findings.html",
        query=query,
        report=report,
        overall=overall,
        meanings=MEANINGS,
        sources=await visit.reads.sources(),
    )


@pages.get("/audit/log", "audit")
async def show_log(visit: HubVisit, query: EntryFilter) -> Answer:
    query.newest_first = True
    query.action = query.action and query.action.replace(" ", "_")
    page = await audit.list_entries(visit.view, query)
    return visit.render("log.html", page=page)


@pages.get("/audit/checkpoint", "audit")
async def show_checkpoint(visit: HubVisit) -> Answer:
    return visit.render(
        "checkpoint.html",
        checkpoint=await current_checkpoint(visit.hub, visit.caller.tenant_id),
        key=await audit.verifier_key(visit.view),
        witnesses=(await fleet_report(visit.view, ReportQuery(kind=("log_fault",)))).witnesses,
    )


class Settling(Struct):
    id: Count
    verdict: Literal["restore", "purge"]
    confirmed: bool = False


@pages.get("/audit/deletions", "metadata")
async def show_deletions(visit: HubVisit, query: restoration.DeletionQuery) -> Answer:
    page = await restoration.list_deletions(visit.view, query)
    return visit.render("deletions.html", page=page, sources=await visit.reads.sources())


@pages.post("/audit/deletions", "admin")
async def settle_deletion(visit: HubVisit, form: Settling) -> Answer:
    if form.verdict == "purge" and not form.confirmed:
        raise Malformed("tick the box to confirm that the version is to be destroyed")
    verdict = restoration.purge if form.verdict == "purge" else restoration.restore
    if (await restoration.settle_chosen(visit.hub, visit.caller, verdict, [form.id])).skipped:
        raise NotFound("that version was already restored or purged")
    return visit.redirect(visit.url("/audit/deletions"))


@pages.get("/audit/erasures", "audit")
async def show_receipts(visit: HubVisit, query: ReceiptQuery) -> Answer:
    conditions = of_session(visit.caller.tenant_id, query.harness, query.session_id)
    in_bulk = [] if query.cursor else await list_bulk_erasures(visit.hub, visit.caller, *conditions)
    in_bulk = [
        each
        for each in in_bulk
        if query.state in (None, "finished" if each.state == "finished" else "pending")
    ]
    return visit.render(
        "erasures.html",
        query=query,
        in_bulk=in_bulk,
        page=await list_receipts(visit.hub, visit.caller, query),
    )
