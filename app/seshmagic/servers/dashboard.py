"""Puts the dashboard on the hub: its pages, and their reads from the hub's services."""

from collections.abc import Iterable
from functools import partial

import msgspec
from litestar.handlers import HTTPRouteHandler

from seshmagic.harnesses.views.stretch import Stretch, Wanted
from seshmagic.hub.access.caller import Caller, Token
from seshmagic.hub.context import Hub
from seshmagic.hub.http.queries import Paged
from seshmagic.hub.runs import service as runs
from seshmagic.hub.runs.listing import RunFilter, list_runs
from seshmagic.hub.sessions.queries import UsageQuery
from seshmagic.hub.sessions.relatives import direct_links
from seshmagic.hub.sessions.requests import session_usage
from seshmagic.hub.sessions.stretches import read_overview, read_stretch
from seshmagic.hub.sources.health import source_names
from seshmagic.hub.transcripts.lookup import Narrowing
from seshmagic.hub.transcripts.reads import VersionsQuery, list_versions, read_transcript
from seshmagic.hub.usage.failures import run_failures
from seshmagic.hub.usage.runs import run_usage
from seshmagic.inventory.spending import LastError
from seshmagic.inventory.wording import COVERAGE_MEANING
from seshmagic.protocol.decoding import convert
from seshmagic.protocol.errors import Unauthenticated
from seshmagic.protocol.hashes import format_hash
from seshmagic.protocol.inventory import Ref, Run
from seshmagic.protocol.replies import Page
from seshmagic.protocol.runs import Body, RunListItem, RunSummary
from seshmagic.protocol.units import count
from seshmagic.web import reads, routing, transcripts
from seshmagic.web import runs as run_pages
from seshmagic.web.hub import audit, fleet, sessions, settings, sign_in, usage
from seshmagic.web.hub.cookies import Cookies
from seshmagic.web.hub.visit import HubVisit

PAGES = [
    page
    for module in (sign_in, fleet, run_pages, sessions, transcripts, usage, audit, settings)
    for page in module.pages
]


def dashboard(master_key: bytes) -> list[HTTPRouteHandler]:
    return routing.handlers(PAGES, partial(HubVisit, Cookies(master_key), HubReads))


class HubReads:
    def __init__(self, hub: Hub, token: Token) -> None:
        self._hub, self._token = hub, token
        self._observer = token.acting_as(("metadata",))

    @property
    def _reader(self) -> Caller:
        return self._token.acting_as(("read",))

    async def sources(self) -> list[str]:
        return await source_names(self._hub, self._observer)

    async def runs(self, wanted: reads.RunsWanted) -> Page[reads.RunRow]:
        kept = RunFilter(
            source_instance_id=wanted.source,
            execution_prefix=wanted.prefix,
            coverage=wanted.coverage,
            gap=wanted.gap,
            failed=wanted.failed,
            since=wanted.start,
            until=wanted.end,
            cursor=wanted.cursor,
            limit=reads.PAGE_ROWS,
        )
        page = await list_runs(self._hub, self._observer, kept)
        return Page(list(map(_run_row, page.items)), page.next_cursor)

    async def run(self, run: Run, revision_id: str | None) -> reads.RunRecord:
        hub, caller = self._hub, self._observer
        summary = await runs.summary(hub, caller, run, revision_id)
        absent = summary.body_counts.not_received
        return reads.RunRecord(
            row=_run_row(summary),
            revision=_revision_row(summary),
            revisions=await self._revisions(run),
            coverage_text=f"{summary.coverage}: {COVERAGE_MEANING[summary.coverage]}",
            counts_text=f"{count(summary.session_count, 'session')}, {count(len(summary.gaps), 'gap')}",
            caveat=f"The source claims that this run is complete, but the hub lacks {count(absent, 'transcript')}."
            if absent and summary.coverage == "reconciled"
            else None,
            shape=await runs.tree(hub, caller, run, summary.revision_id),
            bodies={
                Ref("transcript", run.source_instance_id, body.native_session_id, body.harness): _held(
                    run, body
                )
                for body in summary.bodies
            },
            usage=await run_usage(hub, caller, run, summary.revision_id),
            last_errors=await self._last_errors(run, summary) if summary.failed_agents else {},
        )

    async def difference(self, run: Run, from_id: str | None, to_id: str | None) -> reads.Difference:
        found = await runs.diff(self._hub, self._observer, run, from_id, to_id)
        before = found.from_revision
        return reads.Difference(
            before and (await self._revisions(run, before.revision_id, 1))[0],
            (await self._revisions(run, found.to_revision.revision_id, 1))[0],
            await self._revisions(run),
            [fact.payload for fact in found.added],
            [fact.payload for fact in found.removed],
        )

    async def session(self, address: reads.Address) -> reads.SessionHead:
        hub, caller = self._hub, self._reader
        subject, overview = await read_overview(hub, caller, address.id, _narrowing(address))
        version, name = subject.version, subject.session_id
        pinned = reads.Address(
            id=name,
            harness=version.harness,
            source=version.source,
            execution=address.execution,
            version=format_hash(version.content_hash),
        )
        fields = msgspec.structs.asdict(_narrowing(pinned))
        versions = await list_versions(hub, caller, name, VersionsQuery(**fields, limit=reads.PAGE_ROWS))
        named_by = await list_runs(hub, caller, RunFilter(session_id=name, harness=version.harness, limit=10))
        return reads.SessionHead(
            address=pinned,
            header=overview.header,
            counts=overview.totals,
            size_bytes=version.size_bytes,
            usage=(await session_usage(hub, caller, name, UsageQuery(**fields))).usage,
            versions=[
                reads.VersionRow(
                    v.content_hash, v.size_bytes, v.received_at, v.latest, sum(v.redactions.values())
                )
                for v in versions.items
                if v.source_instance_id == version.source
            ],
            relationships=(await direct_links(hub, caller, subject))[0],
            runs=[
                Run(run.source_instance_id, run.execution_id)
                for run in named_by.items
                if version.source in (None, run.source_instance_id)
            ],
        )

    async def stretch(self, address: reads.Address, wanted: Wanted) -> tuple[Stretch, int]:
        return await read_stretch(self._hub, self._reader, address.id, _narrowing(address), wanted)

    async def raw(self, address: reads.Address) -> Iterable[bytes]:
        return (await read_transcript(self._hub, self._reader, address.id, _narrowing(address))).content

    async def _revisions(
        self, run: Run, up_to: str | None = None, limit: int = reads.SHOWN_REVISIONS
    ) -> list[reads.RevisionRow]:
        history = await runs.history(self._hub, self._observer, run, up_to, Paged(limit=limit))
        return list(map(_revision_row, history.items))

    async def _last_errors(self, run: Run, summary: RunSummary) -> dict[str, LastError]:
        """They are transcript text, which a token may lack the right to, for this source or for all."""
        try:
            caller = self._reader
        except Unauthenticated:
            return {}
        if not caller.may(run.source_instance_id):
            return {}
        failures = await run_failures(self._hub, caller, run, summary.revision_id)
        return {agent.node_key: agent.last_error for agent in failures.items if agent.last_error}


def _narrowing(address: reads.Address) -> Narrowing:
    fields = {
        "harness": address.harness,
        "source_instance_id": address.source,
        "content_hash": address.version,
    }
    return convert(fields, Narrowing)


def _run_row(item: RunListItem) -> reads.RunRow:
    row = msgspec.convert(item, reads.RunRow, from_attributes=True)
    row.timed = item.times_from == "activity"
    return row


def _revision_row(revision: object) -> reads.RevisionRow:
    return msgspec.convert(revision, reads.RevisionRow, from_attributes=True)


def _held(run: Run, body: Body) -> reads.HeldBody:
    remarks = ["batch upload"] if body.held_as == "batch" else []
    if body.deleted_versions and body.state == "present":
        remarks.append(f"{count(body.deleted_versions, 'version')} deleted")
    address = reads.Address(
        id=body.native_session_id,
        harness=body.harness,
        source=run.source_instance_id if body.held_as == "source" else None,
        version=body.content_hash,
    )
    return reads.HeldBody(body.state, body.size_bytes, remarks, address if body.held_as else None)
