"""What the run and transcript pages read, from a source's own inventory and archive."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache, lru_cache, partial
from itertools import islice

from msgspec.structs import replace

from seshmagic.filters import RunFilter
from seshmagic.harnesses.usage import roll_up
from seshmagic.harnesses.views.skim import Skim
from seshmagic.harnesses.views.stretch import Stretch, Wanted
from seshmagic.inventory.diff import diff_payloads
from seshmagic.inventory.labels import TAG
from seshmagic.inventory.shares import LATEST_MS, Captured, Period, RunSession, divide
from seshmagic.inventory.snapshot import PAYLOAD_TYPES
from seshmagic.inventory.view import RunView
from seshmagic.protocol.errors import Forbidden, Malformed, NotFound, Refusal, Tombstoned
from seshmagic.protocol.inventory import Capture, Gap, Payload, Ref, Run
from seshmagic.protocol.units import EPOCH, in_ms
from seshmagic.source import Source
from seshmagic.source.archive.catalogue import Session
from seshmagic.source.archive.model import Transcript as Archived
from seshmagic.source.journal import RunRow
from seshmagic.source.reads import transcripts as archived
from seshmagic.source.reads.model import Execution
from seshmagic.source.reads.summary import summarise
from seshmagic.source.revisions import Published
from seshmagic.web import reads
from seshmagic.web.local.spending import Accountant
from seshmagic.web.outline import Outline, Sought, outline_of

_OUTLINE_EVENTS = 10_000


class LocalReads:
    """SQLite and the archive block, so each read takes a thread."""

    def __init__(self, source: Source) -> None:
        self.source, self._inventory = source, source.inventory
        # Scrolling must not read the file again for each stretch.
        self._skimmed = lru_cache(2)(self._skim)
        self._accountant = Accountant(
            lambda held: self._skimmed(held.execution, held.harness, held.id, held.version)
        )

    async def sources(self) -> list[str]:
        return [self.source.source_id]

    async def runs(self, wanted: RunFilter) -> reads.RunRows:
        found = await asyncio.to_thread(list, islice(self._matching(wanted), reads.PAGE_ROWS + 1))
        page = found[: reads.PAGE_ROWS]
        return reads.RunRows([row for row, _ in page], page[-1][1] if len(found) > len(page) else None)

    async def head_id(self, run: Run) -> str | None:
        return await asyncio.to_thread(self._head_id, run.execution_id)

    async def run(self, run: Run, revision_id: str | None, *, with_errors: bool = True) -> reads.RunRecord:
        record, view = await asyncio.to_thread(self._run, run.execution_id, revision_id)
        if record.revision:
            await asyncio.to_thread(self._complete, record, view)
        return record

    async def difference(self, run: Run, from_id: str | None, to_id: str | None) -> reads.Difference:
        return await asyncio.to_thread(self._difference, run.execution_id, from_id, to_id)

    async def session(self, address: reads.Address) -> reads.SessionHead:
        return await asyncio.to_thread(self._session, address)

    async def stretch(self, address: reads.Address, wanted: Wanted) -> tuple[Stretch, int]:
        _, _, transcript = await asyncio.to_thread(self._open, address)
        return await asyncio.to_thread(transcript.stretch, wanted), transcript.counts.events

    async def outline(self, address: reads.Address, sought: Sought, after: int, last: int) -> Outline:
        _, _, transcript = await asyncio.to_thread(self._open, address)
        rows = await asyncio.to_thread(transcript.rows, after, min(last, after + _OUTLINE_EVENTS))
        start, stop = (rows.events[0].offset, rows.events[-1].offset) if rows.events else (0, 0)
        is_end = not rows.events or rows.events[-1].id == transcript.counts.events
        requests = [
            each for each in transcript.requests if start <= each.offset and (is_end or each.offset <= stop)
        ]
        return await asyncio.to_thread(outline_of, rows, requests, sought, after, last)

    async def raw(self, address: reads.Address) -> bytes:
        key, _ = await asyncio.to_thread(self._locate, address)
        return (await asyncio.to_thread(self._body, *key)).content or b""

    def _matching(self, wanted: RunFilter) -> Iterator[tuple[reads.RunRow, str | None]]:
        """Each with the cursor that follows it."""
        cursor = wanted.cursor
        if (
            wanted.harness
            or wanted.repo
            or wanted.model
            or wanted.project
            or wanted.origin_host
            or wanted.session_id
        ):
            raise Malformed("only the hub can choose runs by their sessions")
        while not wanted.source_instance_id or self.source.source_id in wanted.source_instance_id:
            page = self._inventory.executions(limit=1, cursor=cursor)
            for execution in page.items:
                if _keeps(wanted, row := self._row(execution)):
                    yield row, page.next_cursor
            if not (cursor := page.next_cursor):
                return

    def _head_id(self, execution_id: str) -> str | None:
        head = self.source.revisions.head(self.source.journal.find(execution_id))
        return head.snapshot.snapshot_id if head else None

    def _row(self, execution: Execution) -> reads.RunRow:
        revision_id = self._head_id(execution.execution_id)
        gaps = RunView(self._inventory.items(execution.execution_id, Gap, revision_id))
        return reads.RunRow(
            source_instance_id=execution.source_instance_id,
            execution_id=execution.execution_id,
            revision_id=revision_id,
            coverage=execution.summary.coverage_state,
            started_at=execution.started_at,
            ended_at=execution.ended_at or execution.updated_at,
            workflow_id=execution.workflow_id,
            outcome=execution.outcome,
            agent_count=execution.agent_count,
            labels=execution.labels,
            failed_count=len(execution.failed_agents) if revision_id else None,
            gap_reasons=gaps.gap_reasons(),
        )

    def _run(self, execution_id: str, revision_id: str | None) -> tuple[reads.RunRecord, RunView]:
        with self.source.database.read():
            execution, run = self._inventory.execution(execution_id), self.source.journal.find(execution_id)
            revision = self._revision(run, revision_id)
            payloads = self._payloads(run, revision)
            status, summary = execution.reconstruction_status, execution.summary
            if revision and revision.sequence != run.head_sequence:
                summary = summarise(run.execution_id, revision.snapshot, status, replicated=False)
            view = RunView(payloads)
            shape, coverage = view.shape(), summary.coverage_state
            row = replace(self._row(execution), coverage=coverage)
            if revision:
                row.outcome, row.agent_count = view.outcome(coverage), view.agent_count()
            captures = [payload for payload in payloads if isinstance(payload, Capture)]
            bodies = {node.ref: reads.HeldBody("not_captured") for node in shape.nodes if node.ref.harness}
            record = reads.RunRecord(
                row=row,
                revision=revision and _revision_row(revision),
                revisions=self._revisions(run),
                coverage_text=summary.coverage_display,
                counts_text=summary.counts_display,
                caveat=None
                if status == "current"
                else f"Reconstruction is not current: {status.replace('_', ' ')}.",
                failed_agents=view.failed_agents(),
                shape=shape,
                bodies=bodies | self._bodies(run.execution_id, captures),
            )
        return record, view

    def _bodies(self, execution_id: str, captures: list[Capture]) -> dict[Ref, reads.HeldBody]:
        """What the newest receipts recorded, and what has become of the body since."""
        overrides = {each.archive_sha256: each.status for each in self.source.archive.overrides(captures)}
        newest = {(each.node, each.destination): each for each in sorted(captures, key=_receipt_order)}
        bodies = {}
        for (ref, destination), capture in newest.items():
            if destination == "local":
                digest, remote = capture.archived_byte_hash, newest.get((ref, "remote"))
                body = bodies[ref] = reads.HeldBody(overrides.get(digest or "", capture.availability))
                body.remarks += [f"recorded {capture.availability}"] if digest in overrides else []
                body.remarks += [self._replica_text(capture, remote)] if remote else []
                if body.state == "present" and digest:
                    body.started_at = self.source.archive.started_at(ref.harness or "", ref.local_id, digest)
                    body.address = reads.Address(
                        id=ref.local_id, harness=ref.harness, execution=execution_id, version=digest
                    )
        return bodies

    def _complete(self, record: reads.RunRecord, view: RunView) -> None:
        own = record.row.execution_id

        @cache
        def periods_of(execution_id: str) -> Callable[[Ref], tuple[Period, ...]]:
            run = self.source.journal.find(execution_id)
            shown = record.revision.revision_id if record.revision and execution_id == own else None
            revision = self._revision(run, shown)
            published_at = datetime.fromtimestamp(revision.published_at if revision else 0, UTC)
            inventory = view if shown else RunView(self._payloads(run, revision))
            return inventory.own_periods(published_at, published_at)

        divisions = {}
        for ref, body in record.bodies.items():
            ends = self._captured(body.address) if body.address else {}
            runs = sorted(ends, key=lambda each: self.source.journal.find(each).run_id)
            used = [RunSession(each, periods_of(each)(ref), ends[each], each == own) for each in runs]
            divisions[ref] = divide(used)
        self._accountant.complete(record, view, divisions)

    def _captured(self, address: reads.Address) -> dict[str, list[Captured]]:
        """Where the versions up to this one end, by the run that captured them."""
        archive, digest = self.source.archive, address.version or ""
        session = Session(self.source.source_id, address.harness or "", address.id)
        captured = archive.catalogue.captured_until(session, digest)
        if all(run == address.execution for run, _ in captured):
            return {address.execution or "": [Captured(LATEST_MS)]}
        first = next((version.version_id for run, version in captured if run == address.execution), 0)
        # Of those before the run's first, the newest holds the others.
        oldest = max((version.version_id for _, version in captured if version.version_id < first), default=0)
        sizes = {each.archive_sha256: each.size for each in archive.bodies.chain(archive.bodies.get(digest))}
        ends = defaultdict(list)
        for run, version in (each for each in captured if each[1].version_id >= oldest):
            with suppress(Refusal):
                body = run, session.harness, session.native_id, version.archive_sha256
                until = version.noted("last_activity_at") or self._skimmed(*body).header.last_activity_at
                size = sizes.get(version.archive_sha256, 0)
                ends[run].append(Captured(in_ms(until or EPOCH), size, digest if size else None))
        return ends

    def _replica_text(self, local: Capture, remote: Capture) -> str:
        """A receipt says only that the hub took a version once. Deleting here reaches the hub later."""
        archive, digest = self.source.archive, local.archived_byte_hash or ""
        session = Session(self.source.source_id, local.node.harness or "", local.node.local_id)
        version = archive.catalogue.find(session, digest)
        if version is None or remote.availability != "present":
            return f"replica {remote.availability}"
        if version.content_hash != remote.transcript_revision:
            return "replica of an earlier version"
        _, replicas = self.source.replication.propagation(archive.bodies.get(digest))
        if not replicas:
            return "replica present"
        if all(replica.status == "propagated" for replica in replicas):
            return "replica deleted, though the hub may keep it for its recovery window"
        return "replica present until the hub is told of the deletion"

    def _difference(self, execution_id: str, from_id: str | None, to_id: str | None) -> reads.Difference:
        with self.source.database.read():
            run = self.source.journal.find(execution_id)
            if (after := self._revision(run, to_id)) is None:
                raise NotFound("the run has no published revision")
            from_id = from_id or after.parent_snapshot_id
            before = self._revision(run, from_id) if from_id else None
            old, new = self._payloads(run, before), self._payloads(run, after)
            rows = before and _revision_row(before), _revision_row(after), self._revisions(run)
        return reads.Difference(*rows, *diff_payloads(old, new))

    def _revision(self, run: RunRow, revision_id: str | None) -> Published | None:
        if revision_id is None:
            return self.source.revisions.head(run)
        if revision := self.source.revisions.get(run, revision_id):
            return revision
        raise NotFound("this run has no such revision, or no longer keeps it")

    def _revisions(self, run: RunRow) -> list[reads.RevisionRow]:
        newest = self.source.revisions.after(run, run.head_sequence - reads.SHOWN_REVISIONS)
        return [_revision_row(revision) for revision in reversed(newest)]

    def _payloads(self, run: RunRow, revision: Published | None) -> list[Payload]:
        if revision is None:
            return []
        section = partial(self._inventory.items, run.execution_id, snapshot_id=revision.snapshot.snapshot_id)
        return [payload for shape in PAYLOAD_TYPES.values() for payload in section(shape)]

    def _session(self, address: reads.Address) -> reads.SessionHead:
        pinned, versions, transcript = self._open(address)
        return reads.SessionHead(
            address=pinned,
            header=transcript.header,
            counts=transcript.counts,
            size_bytes=transcript.size_bytes,
            usage=roll_up(transcript.requests).usage,
            versions=[reads.VersionRow(digest, None, None, digest == versions[0]) for digest in versions],
            relationships=transcript.relationships,
            runs=[self.source.run(address.execution or "")],
        )

    def _open(self, address: reads.Address) -> tuple[reads.Address, list[str], Skim]:
        key, versions = self._locate(address)
        return replace(address, version=key[-1]), versions, self._skimmed(*key)

    def _locate(self, address: reads.Address) -> tuple[tuple[str, str, str, str], list[str]]:
        """The arguments of an archive read, and the session's versions, newest first."""
        if not (address.execution and address.harness):
            raise Malformed("a local transcript is named by `execution`, `harness` and `id`")
        ref = self.source.ref("transcript", address.id, address.harness)
        receipts = sorted(self._inventory.items(address.execution, Capture), key=_receipt_order, reverse=True)
        own = [each for each in receipts if each.node == ref and each.destination == "local"]
        versions = list(dict.fromkeys(filter(None, (each.archived_byte_hash for each in own))))
        if (digest := address.version or next(iter(versions), None)) is None:
            raise NotFound("the run has captured no such transcript")
        # The parsed text may be at hand from before it was deleted or withheld.
        receipt = Capture(ref, "present", 0, self.source.proof("read"), "local", None, digest)
        for override in self.source.archive.overrides([receipt]):
            raise (Forbidden if override.status == "withheld" else Tombstoned)(
                f"the body is {override.status}"
            )
        return (address.execution, address.harness, address.id, digest), versions

    def _body(self, execution_id: str, harness: str, native_id: str, digest: str) -> Archived:
        body = archived.read_transcript(self.source, execution_id, harness, native_id, digest)
        if body.content is None:
            raise NotFound(f"the body is {body.status.replace('_', ' ')}")
        return body

    def _skim(self, execution_id: str, harness: str, native_id: str, digest: str) -> Skim:
        body = self._body(execution_id, harness, native_id, digest)
        source_format, raw = archived.native_text(body.content or b"", body.content_format, harness)
        return Skim(source_format, raw, native_id)


def _keeps(wanted: RunFilter, row: reads.RunRow) -> bool:
    return (
        row.execution_id.startswith(wanted.execution_prefix or "")
        and wanted.execution_id in (None, row.execution_id)
        and wanted.coverage in (None, row.coverage)
        and wanted.outcome in (None, row.outcome)
        and (not wanted.workflow_id or row.workflow_id in wanted.workflow_id)
        and set(wanted.tags) <= set(row.labels.get(TAG, ()))
        and wanted.gap in (None, *row.gap_reasons)
        and wanted.failed in (None, bool(row.failed_count))
        and (wanted.since is None or row.ended_at >= wanted.since)
        and (wanted.until is None or (row.ended_at if wanted.ended else row.started_at) < wanted.until)
    )


def _receipt_order(capture: Capture) -> int:
    return capture.receipt_sequence


def _revision_row(revision: Published) -> reads.RevisionRow:
    published_at = datetime.fromtimestamp(revision.published_at, UTC)
    snapshot = revision.snapshot
    return reads.RevisionRow(snapshot.snapshot_id, revision.sequence, published_at, snapshot.coverage.state)
