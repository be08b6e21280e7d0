"""What the run and transcript pages read, from the hub's services."""

from collections import Counter
from collections.abc import AsyncIterable
from functools import partial

import msgspec
from msgspec.structs import replace

from seshmagic.filters import ActionQuery, RunFilter
from seshmagic.harnesses.views.stretch import REACH_EVENTS, Stretch, Wanted, cut_stretch
from seshmagic.hub.catalog.lookup import Narrowing
from seshmagic.hub.catalog.model import Address
from seshmagic.hub.core.access import Token
from seshmagic.hub.core.context import Hub
from seshmagic.hub.core.queries import Paged
from seshmagic.hub.read import runs
from seshmagic.hub.read.actions.listing import list_actions
from seshmagic.hub.read.runs import list_runs
from seshmagic.hub.read.sessions.family import direct_links
from seshmagic.hub.read.sessions.pages import EventWindow, owner_of, read_overview, read_rows, titles_of
from seshmagic.hub.read.sessions.queries import UsageQuery
from seshmagic.hub.read.sessions.routes import get_session_usage
from seshmagic.hub.read.sources import source_names
from seshmagic.hub.read.transcripts import VersionsQuery, list_versions, read_transcript
from seshmagic.hub.read.usage.runs import failures_of, usage_of
from seshmagic.hub.read.view import View
from seshmagic.inventory.spending import LastError, RunUsage
from seshmagic.inventory.wording import COVERAGE_MEANING
from seshmagic.protocol.actions import made_in_run
from seshmagic.protocol.errors import Unauthenticated
from seshmagic.protocol.hashes import format_hash
from seshmagic.protocol.inventory import NodeKind, Ref, Run
from seshmagic.protocol.queries import parse
from seshmagic.protocol.runs import Body, Placement, RunListItem, RunShape, RunSummary
from seshmagic.protocol.units import count
from seshmagic.web import reads
from seshmagic.web.outline import OUTLINE_BYTES, Outline, Sought, outline_of

_TITLED_BODIES = 300
_NOUNS: dict[NodeKind, str] = {
    "platform": "platform session",
    "transcript": "transcript",
    "invocation": "invocation",
}


class HubReads:
    def __init__(self, hub: Hub, token: Token) -> None:
        self._observer = View(hub, token.acting_as(("metadata",)))

    @property
    def _reader(self) -> View:
        return self._observer.acting_as("read")

    async def sources(self) -> list[str]:
        return await source_names(self._observer)

    async def runs(self, wanted: RunFilter) -> reads.RunRows:
        page = await list_runs(self._observer, replace(wanted, limit=reads.PAGE_ROWS))
        return reads.RunRows(list(map(_run_row, page.items)), page.next_cursor, page.stale)

    async def head_id(self, run: Run) -> str:
        return (await self._revisions(run, limit=1))[0].revision_id

    async def run(self, run: Run, revision_id: str | None, *, with_errors: bool = True) -> reads.RunRecord:
        view = self._observer
        opened = await runs.open_run(view, run, revision_id)
        summary, shape = await opened.summary(), await opened.tree()
        reader = await self._reader_of(run)
        titles = await _titles(reader, summary) if reader else {}
        return reads.RunRecord(
            row=_run_row(summary),
            revision=_revision_row(summary),
            revisions=await self._revisions(run),
            coverage_text=f"{summary.coverage}: {COVERAGE_MEANING[summary.coverage]}",
            counts_text=_counts_text(shape),
            caveat=_caveat(summary),
            follows_latest=summary.follows_latest,
            made=await list_actions(view, ActionQuery(**made_in_run(summary))),
            failed_agents=summary.failed_agents,
            shape=shape,
            bodies={
                Ref("transcript", run.source_instance_id, body.native_session_id, body.harness): _held(
                    body, titles
                )
                for body in summary.bodies
            },
            spending=_spending(await usage_of(view, opened, shape)),
            last_errors=await _last_errors(reader, opened)
            if reader and with_errors and summary.failed_agents
            else {},
        )

    async def difference(self, run: Run, from_id: str | None, to_id: str | None) -> reads.Difference:
        found = await runs.run_diff(self._observer, run, from_id, to_id)
        before = found.from_revision
        return reads.Difference(
            (await self._revisions(run, before.revision_id, 1))[0] if before else None,
            (await self._revisions(run, found.to_revision.revision_id, 1))[0],
            await self._revisions(run),
            [fact.payload for fact in found.added],
            [fact.payload for fact in found.removed],
        )

    async def session(self, address: reads.Address) -> reads.SessionHead:
        view = self._reader
        version, overview = await read_overview(view, address.id, _narrowing(address))
        name = version.session_id
        pinned = reads.Address(
            id=name,
            harness=version.harness,
            source=version.source,
            execution=address.execution,
            version=format_hash(version.content_hash),
        )
        fields = msgspec.structs.asdict(_narrowing(pinned))
        versions = await list_versions(view, name, VersionsQuery(**fields, limit=reads.PAGE_ROWS))
        naming = await list_runs(view, RunFilter(session_id=name, harness=(version.harness,), limit=10))
        named_by = [run for run in naming.items if version.source in (None, run.source_instance_id)]
        sources = (version.source,) if version.source else ()
        own = ActionQuery(session_id=name, harness=(version.harness,), source_instance_id=sources)
        return reads.SessionHead(
            address=pinned,
            made=await list_actions(view, replace(own, made=True)),
            risks=await list_actions(view, replace(own, kind="risk", limit=reads.PAGE_ROWS)),
            owner=await owner_of(view, version),
            workflow_ids=sorted({run.workflow_id for run in named_by if run.workflow_id}),
            header=overview.header,
            counts=overview.totals,
            size_bytes=version.size_bytes,
            usage=(await get_session_usage(view, name, UsageQuery(**fields))).usage,
            versions=[
                reads.VersionRow(
                    v.content_hash,
                    v.size_bytes,
                    v.received_at,
                    v.latest,
                    sum(v.redactions.values()),
                    v.side_file,
                )
                for v in versions.items
                if v.source_instance_id == version.source
            ],
            relationships=(await direct_links(view, version))[0],
            runs=[Run(run.source_instance_id, run.execution_id) for run in named_by],
        )

    async def stretch(self, address: reads.Address, wanted: Wanted) -> tuple[Stretch, int]:
        window = EventWindow(wanted.after, wanted.limit + REACH_EVENTS)
        work = partial(cut_stretch, wanted=wanted)
        return await read_rows(self._reader, address.id, _narrowing(address), window, work)

    async def outline(self, address: reads.Address, sought: Sought, after: int, last: int) -> Outline:
        window = EventWindow(after, last - after, OUTLINE_BYTES, with_requests=sought.kind == "turns")
        work = partial(outline_of, sought=sought, after=after, last=last)
        return (await read_rows(self._reader, address.id, _narrowing(address), window, work))[0]

    async def raw(self, address: reads.Address) -> AsyncIterable[bytes]:
        return await read_transcript(self._reader, address.id, _narrowing(address))

    async def _revisions(
        self, run: Run, up_to: str | None = None, limit: int = reads.SHOWN_REVISIONS
    ) -> list[reads.RevisionRow]:
        history = await runs.run_history(self._observer, run, up_to, Paged(limit=limit))
        return list(map(_revision_row, history.items))

    async def _reader_of(self, run: Run) -> View | None:
        """Titles and errors are transcript text, which a token may lack the right to, here or everywhere."""
        try:
            return self._reader if await self._reader.sees_run(run) else None
        except Unauthenticated:
            return None


async def _last_errors(reader: View, run: runs.OpenRun) -> dict[str, list[LastError]]:
    errors = {}
    for agent in (await failures_of(reader, run)).items:
        own = None if agent.last_error == agent.command_error else agent.last_error
        errors[agent.node_key] = [error for error in (own, agent.command_error) if error]
    return errors


async def _titles(reader: View, summary: RunSummary) -> dict[Address, str]:
    held = [body for body in summary.bodies if body.held_as]
    return await titles_of(reader, {_copy(body) for body in held[:_TITLED_BODIES]})


def _copy(body: Body) -> Address:
    return Address(body.source_instance_id, body.harness, body.native_session_id)


def _spending(spent: RunUsage) -> reads.Spending:
    return reads.Spending(
        usage=spent.usage,
        partial=bool(spent.sessions_not_held or spent.sessions_without_usage),
        phases={Placement(each.phase_id, each.attempt_id): each.usage for each in spent.phases},
        models={each.key: each.usage for each in spent.models},
        sessions={(each.harness, each.session_id): each.usage for each in spent.sessions},
    )


def _counts_text(shape: RunShape) -> str:
    kinds = Counter(node.ref.kind for node in shape.nodes)
    counted = [count(kinds[kind], noun) for kind, noun in _NOUNS.items() if kinds[kind]]
    return ", ".join([*counted, count(len(shape.gaps), "gap")])


def _caveat(summary: RunSummary) -> str | None:
    absent = sum(body.shown_state == "not_received" for body in summary.bodies)
    if summary.coverage == "reconciled" and absent:
        return f"The source calls this run complete, but the hub lacks {count(absent, 'transcript')}."
    if outdated := sum(body.outdated for body in summary.bodies):
        return f"The hub lacks the last version of {count(outdated, 'transcript')}."
    return None


def _narrowing(address: reads.Address) -> Narrowing:
    fields = {
        "harness": address.harness,
        "source_instance_id": address.source,
        "content_hash": address.version,
    }
    return parse(fields.items(), Narrowing)


def _run_row(item: RunListItem) -> reads.RunRow:
    row = msgspec.convert(item, reads.RunRow, from_attributes=True)
    row.timed = item.times_from == "activity"
    return row


def _revision_row(revision: object) -> reads.RevisionRow:
    return msgspec.convert(revision, reads.RevisionRow, from_attributes=True)


def _held(body: Body, titles: dict[Address, str]) -> reads.HeldBody:
    held = reads.HeldBody(body.shown_state, body.size_bytes, started_at=body.started_at)
    if body.held_as:
        source, harness, session_id = copy = _copy(body)
        held.address = reads.Address(id=session_id, harness=harness, source=source, version=body.content_hash)
        held.title = titles.get(copy)
        held.remarks += ["batch upload"] if body.held_as == "batch" else []
        held.remarks += (
            [f"{count(body.deleted_versions, 'version')} deleted"] if body.deleted_versions else []
        )
    return held
