"""Replication as the rest of the source sees it. Only `deliver` touches the network."""

import math
import time
from contextlib import closing
from typing import TYPE_CHECKING, Literal, get_args

import msgspec

from seshmagic.protocol.errors import Problem
from seshmagic.source.archive.bodies import Body
from seshmagic.source.archive.model import Replica, ReplicaStatus
from seshmagic.source.replication.backlog import Backlog
from seshmagic.source.replication.destination import Destination, Lane, find_destination
from seshmagic.source.replication.outbox import ALL_SEQUENCES, Outbox

if TYPE_CHECKING:
    from seshmagic.source import Source


class Replication:
    def __init__(self, source: "Source") -> None:
        self._source = source
        self.destination: Destination | None = None
        self.problem: str | None = None
        try:
            self.destination = find_destination(source.settings, source.source_id)
        except Problem as problem:
            # Recording and reading must work whatever is wrong with the hub's settings.
            self.problem = str(problem)

    @property
    def enabled(self) -> bool:
        return self.destination is not None

    @property
    def url(self) -> str | None:
        return self.destination.url if self.destination else None

    def deliver(
        self, execution_id: str | None = None, *, seconds: float | None = None, retry_now: bool = True
    ) -> Backlog:
        """Send what waits, for one run or all, and return what still does. Hub trouble never raises.

        A pass over all runs also follows the hub's deletions and witnesses its audit log. Without
        `retry_now`, what failed earlier waits out its pause.
        """
        if self.destination is None:
            return self.backlog()
        from seshmagic.source.replication.delivery import Delivery
        from seshmagic.source.replication.link import Link

        with closing(Link(math.inf if seconds is None else time.monotonic() + seconds)) as link:
            delivery = Delivery(self._source, self.destination, link, execution_id, retry_now=retry_now)
            sent = delivery.send_runs()
        return msgspec.structs.replace(self.backlog(execution_id), sent=sent, alarm=delivery.alarm)

    def backlog(self, execution_id: str | None = None, *, files: bool = False) -> Backlog:
        """With `files`, also what `push` has failed to send, which no other pass delivers."""
        if self.destination is None:
            return Backlog(problem=self.problem)
        outbox = Outbox(self._source, self.destination)
        lanes = (lane for lane in get_args(Lane) if files or lane != "file")
        items = [item for lane in lanes for item in outbox.waiting(lane, execution_id)]
        items += outbox.stranded() if execution_id is None else []
        return Backlog(items, resend_due=outbox.is_resend_due())

    def has_published(self) -> bool:
        """Whether the current hub has acknowledged a revision under the current source id."""
        sql = "SELECT 1 FROM replicated_runs WHERE destination_id = ? AND revision_sequence BETWEEN 1 AND ?"
        destination_id = self.destination and self.destination.destination_id
        return bool(self._source.database.execute(sql, (destination_id, ALL_SEQUENCES - 1)).fetchone())

    def resend(self) -> None:
        """Queue again all that is still held here, for a hub that has lost data."""
        if self.destination:
            Outbox(self._source, self.destination).resend()

    def abandon(self, execution_id: str) -> None:
        """Stop sending one run's inventory to the current hub, until `resend`."""
        journal, database = self._source.journal, self._source.database
        # A run that was recorded under an earlier source id is not in the journal of this one.
        named = database.execute("SELECT run_id FROM runs WHERE execution_id = ?", (execution_id,)).fetchall()
        run_ids = named if named and not journal.get(execution_id) else [(journal.find(execution_id).run_id,)]
        if self.destination is None:
            raise Problem(self.problem or "replication is off, so there is nothing to abandon")
        for (run_id,) in run_ids:
            database.execute(
                "REPLACE INTO replicated_runs VALUES (?, ?, ?, 0)",
                (self.destination.destination_id, run_id, ALL_SEQUENCES),
            )

    def never_sent(self) -> int:
        """How many versions were revoked or expired before the hub received them."""
        if self.destination is None or self.destination.capture is None:
            return 0
        count: int = self._source.database.execute(
            "SELECT count(*) FROM versions JOIN bodies USING (archive_sha256) WHERE source_instance_id = ?"
            " AND (reason LIKE 'retention%' OR (reason IS NULL AND revoked_at IS NOT NULL))"
            " AND version_id NOT IN (SELECT version_id FROM replicated_captures WHERE destination_id = ?)",
            (self._source.source_id, self.destination.destination_id),
        ).fetchone()[0]
        return count

    def prunable_through(self, run_id: int) -> int:
        """The last revision of a run that no hub, current or earlier, is still waiting for."""
        current = self.destination.destination_id if self.destination else None
        published = dict(
            self._source.database.execute(
                "SELECT destination_id, revision_sequence FROM replicated_runs WHERE run_id = ?", (run_id,)
            )
        )
        limits = [published.get(current, 0)] if current or self.problem else []
        # A revision whose reply was lost may or may not be published: only sending it again can tell.
        attempted = self._source.database.execute(
            "SELECT destination_id, max(sequence) FROM revision_headers WHERE run_id = ? GROUP BY 1",
            (run_id,),
        )
        limits += [published.get(each, 0) for each, last in attempted if last > published.get(each, 0)]
        return min(limits, default=ALL_SEQUENCES)

    def destinations_holding(self, body: Body) -> set[str]:
        """The destinations that acknowledged an upload of these bytes."""
        rows = self._source.database.execute(
            "SELECT destination_id FROM versions JOIN replicated_captures USING (version_id)"
            " WHERE archive_sha256 = ?",
            (body.archive_sha256,),
        )
        return {destination_id for (destination_id,) in rows}

    def awaits(self, body: Body) -> bool:
        """Whether these bytes are meant for a hub that has not acknowledged them."""
        withheld = "SELECT 1 FROM versions JOIN withheld_versions USING (version_id) WHERE archive_sha256 = ?"
        if (
            body.revoked_at is not None
            or self._source.database.execute(withheld, (body.archive_sha256,)).fetchone()
        ):
            return False
        if self.destination is None:
            return self.problem is not None
        return bool(
            self.destination.capture
        ) and self.destination.destination_id not in self.destinations_holding(body)

    def propagation(
        self, body: Body
    ) -> tuple[Literal["disabled", "not_applicable", "propagate"], list[Replica]]:
        """How far a tombstone has travelled. An earlier hub that still holds the bytes stays `pending`."""
        current = self.destination.destination_id if self.destination and self.destination.capture else None
        if body.removal != "deleted":
            return "not_applicable" if current else "disabled", []
        replicas = []
        for destination_id in sorted(self.destinations_holding(body) | ({current} if current else set())):
            (unacknowledged,) = self._source.database.execute(
                "SELECT count(*) FROM versions WHERE archive_sha256 = ? AND source_instance_id = ?"
                " AND NOT EXISTS (SELECT 1 FROM versions_deleted_on_hub AS sent"
                " WHERE sent.version_id = versions.version_id AND destination_id = ?)",
                (body.archive_sha256, self._source.source_id, destination_id),
            ).fetchone()
            waiting: ReplicaStatus = "queued" if destination_id == current else "pending"
            replicas.append(Replica(destination_id, waiting if unacknowledged else "propagated"))
        return "propagate" if current else "disabled", replicas
