"""Sends a run's revisions in order, each with only the records that the destination lacks."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import msgspec

from seshmagic.client.errors import BadReply
from seshmagic.protocol.errors import Conflict, Refusal
from seshmagic.protocol.inventory import Manifest, Revision
from seshmagic.protocol.limits import MAX_LIST_ITEMS
from seshmagic.source.journal import RunRow
from seshmagic.source.replication import records
from seshmagic.source.replication.backlog import Sent
from seshmagic.source.replication.destination import Destination
from seshmagic.source.replication.link import Link, Operation
from seshmagic.source.replication.outbox import Outbox
from seshmagic.source.revisions import Published

if TYPE_CHECKING:
    from seshmagic.source import Source

_COMMITTED = ("published", "already_published")
_OF_RUN = "destination_id = ? AND run_id = ?"


class ExecutionClash(Refusal):
    code = "execution_clash"


class Unpublished(Refusal):
    code = "unpublished"


class RevisionSender:
    def __init__(
        self, source: "Source", destination: Destination, link: Link, sent: Sent, run: RunRow
    ) -> None:
        self._source = source
        self._database = source.database
        self._destination = destination
        self._link = link
        self._sent = sent
        self._run = run
        self._key = destination.destination_id, run.run_id

    def send(self) -> None:
        """Return once the hub has published the run's head."""
        replayed = False
        while waiting := self._source.revisions.after(self._run, self._progress()[0], limit=1):
            outcome = self._publish(waiting[0], acknowledged=self._progress()[1])
            if outcome == "pending_records":
                outcome = self._publish(waiting[0], acknowledged=0)
            if outcome in _COMMITTED:
                self._advance(revision_sequence=waiting[0].sequence)
                self._sent.revisions += 1
            elif outcome == "pending_parent" and not replayed:
                # The hub has lost what it once acknowledged, as after a restore: give it the run again.
                Outbox(self._source, self._destination).forget(self._run.run_id)
                replayed = True
            elif outcome == "pending_parent":
                raise Unpublished(
                    "the hub has lost an earlier revision that is pruned here; "
                    "restore the hub, or give it a new URL to start the history again"
                )
            else:
                raise Unpublished("the hub took the whole revision but did not publish it")

    def _publish(self, revision: Published, acknowledged: int) -> object:
        facts = records.number(self._source, revision)
        header = self._header(revision, facts)
        outcome: object = None
        for group in self._link.apply(
            self._destination.inventory, self._operations(revision, header, facts, acknowledged)
        ):
            try:
                for operation, outcome in group:
                    if isinstance(outcome, Refusal | BadReply):
                        raise _explained(outcome, operation)
                    if operation.sequence:
                        acknowledged = operation.sequence
                        self._sent.records += 1
            finally:
                self._advance(record_sequence=acknowledged)
        return outcome

    def _operations(
        self, revision: Published, header: Revision, facts: list[records.Numbered], acknowledged: int
    ) -> Iterator[Operation]:
        yield Operation("stage", msgspec.json.encode(header))
        # In sequence order, so that one number says how far the hub has got.
        unsent = sorted(fact for fact in facts if fact.end - 1 > acknowledged)
        for sequence, record in records.encode(self._source, revision, unsent):
            yield Operation("record", record, sequence)
        ids = [
            records.record_id(sequence) for fact in facts for sequence in range(fact.first_sequence, fact.end)
        ]
        for start in range(0, len(ids), MAX_LIST_ITEMS):
            manifest = Manifest(header, start, tuple(ids[start : start + MAX_LIST_ITEMS]))
            yield Operation("manifest", msgspec.json.encode(manifest))
        yield Operation("publish", msgspec.json.encode(header))

    def _header(self, revision: Published, facts: list[records.Numbered]) -> Revision:
        """Its parent is the last revision sent to this destination, which after pruning may be none."""
        with self._database.write() as db:
            row = db.execute(
                f"SELECT header FROM revision_headers WHERE {_OF_RUN} AND sequence <= ?"
                " ORDER BY sequence DESC LIMIT 1",
                (*self._key, revision.sequence),
            ).fetchone()
            last = msgspec.json.decode(row[0], type=Revision) if row else None
            if last and last.revision_sequence == revision.sequence:
                return last
            snapshot = revision.snapshot
            highest = max((fact.end - 1 for fact in facts), default=0)
            header = Revision(
                run=snapshot.run,
                revision_id=snapshot.snapshot_id,
                parent_revision_id=last.revision_id if last else None,
                revision_sequence=revision.sequence,
                producer_id=self._source.producer_id,
                sequence_high_watermark=max(highest, last.sequence_high_watermark if last else 0),
                resolver_version=snapshot.resolver_version,
                coverage=snapshot.coverage.state,
                expected_record_count=sum(fact.parts for fact in facts),
            )
            db.execute(
                "INSERT INTO revision_headers VALUES (?, ?, ?, ?)",
                (*self._key, revision.sequence, msgspec.json.encode(header)),
            )
        return header

    def _progress(self) -> tuple[int, int]:
        sql = f"SELECT revision_sequence, record_sequence FROM replicated_runs WHERE {_OF_RUN}"
        return self._database.execute(sql, self._key).fetchone() or (0, 0)

    def _advance(self, revision_sequence: int = 0, record_sequence: int = 0) -> None:
        self._database.execute(
            "INSERT INTO replicated_runs VALUES (?1, ?2, ?3, ?4) ON CONFLICT DO UPDATE"
            " SET revision_sequence = max(revision_sequence, ?3), record_sequence = max(record_sequence, ?4)",
            (*self._key, revision_sequence, record_sequence),
        )


def _explained(refusal: Refusal | BadReply, operation: Operation) -> Refusal | BadReply:
    if not isinstance(refusal, Conflict) or operation.name == "record":
        return refusal
    return ExecutionClash(
        "another state directory has already published this execution id for this source. Give each job "
        "its own id (add the job's name and attempt to --execution), or keep SESHMAGIC_HOME between "
        "the steps that share one. Transcripts are still delivered; 'seshmagic sync --abandon ID' gives up "
        "on this inventory"
    )
