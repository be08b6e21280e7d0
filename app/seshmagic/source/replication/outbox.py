"""What one destination has not acknowledged yet, and when each failure may be tried again."""

import os
import random
import shlex
from datetime import UTC, datetime
from typing import TYPE_CHECKING, NamedTuple

from seshmagic.source.push.exclusions import Exclusions
from seshmagic.source.replication.backlog import Waiting
from seshmagic.source.replication.destination import Destination, Lane

if TYPE_CHECKING:
    from seshmagic.source import Source

WHOLE_LANE = 0
ALL_SEQUENCES = 2**63 - 1
"""As a run's progress, this marks it abandoned."""
_LONGEST_ITEM_PAUSE_SECONDS = 3600
_LONGEST_LANE_PAUSE_SECONDS = 300

_VERSIONS = """
    SELECT version_id, min(execution_id), harness || '/' || native_id || '@' || substr(archive_sha256, 1, 12)
    FROM versions JOIN bodies USING (archive_sha256) JOIN captures USING (version_id)
    JOIN runs USING (run_id, source_instance_id)
    WHERE source_instance_id = :source AND {scope} AND %s GROUP BY version_id ORDER BY version_id
"""
_UNSENT = """NOT EXISTS (
    SELECT 1 FROM replicated_captures AS sent
    WHERE (sent.version_id, destination_id, sent.run_id) = (versions.version_id, :destination, runs.run_id)
)"""
_NOT_WITHHELD = "version_id NOT IN (SELECT version_id FROM withheld_versions WHERE exclusions = :exclusions)"
# A run of another source id whose head, or one of whose transcripts, has reached no hub.
_STRANDED = """
    SELECT source_instance_id, execution_id FROM runs
    WHERE source_instance_id != :source AND watermark AND NOT EXISTS (
        SELECT 1 FROM replicated_runs WHERE run_id = runs.run_id AND revision_sequence = :abandoned
    ) AND (
        NOT EXISTS (
            SELECT 1 FROM replicated_runs WHERE run_id = runs.run_id AND revision_sequence >= head_sequence
        ) OR :transcripts AND EXISTS (
            SELECT 1 FROM captures JOIN versions USING (version_id) JOIN bodies USING (archive_sha256)
            WHERE run_id = runs.run_id AND reason IS NULL AND revoked_at IS NULL
            AND version_id NOT IN (SELECT version_id FROM replicated_captures)
            AND version_id NOT IN (SELECT version_id FROM withheld_versions)
        )
    ) ORDER BY run_id
"""
_WAITING: dict[Lane, str] = {
    "revision": """
        SELECT runs.run_id, execution_id, execution_id FROM runs
        LEFT JOIN replicated_runs AS sent ON destination_id = :destination AND sent.run_id = runs.run_id
        WHERE source_instance_id = :source AND {scope} AND head_sequence > coalesce(revision_sequence, 0)
        ORDER BY runs.run_id
    """,
    "transcript": _VERSIONS % f"reason IS NULL AND revoked_at IS NULL AND {_UNSENT} AND {_NOT_WITHHELD}",
    # What was deleted in the archive, and what a hub had deleted before it went back in time.
    "deletion": """
        SELECT content_hash, min(execution_id), harness || '/' || native_id || '@' || max(short_hash),
            harness, native_id
        FROM (
            SELECT harness, native_id, content_hash, execution_id, substr(archive_sha256, 1, 12) AS short_hash
            FROM versions JOIN bodies USING (archive_sha256) JOIN captures USING (version_id)
            JOIN runs USING (run_id, source_instance_id)
            WHERE source_instance_id = :source AND reason IN ('deletion', 'retraction')
            UNION ALL
            SELECT harness, native_id, content_hash, NULL, '' FROM hub_tombstones
            WHERE source_instance_id = :source AND destination_id = '' AND content_hash != ''
        ) AS doomed
        WHERE {scope} AND content_hash NOT IN (
            SELECT content_hash FROM restorations WHERE destination_id = :destination
        ) AND NOT EXISTS (
            SELECT 1 FROM hub_tombstones
            WHERE (source_instance_id, harness, native_id) = (:source, doomed.harness, doomed.native_id)
            AND content_hash IN ('', doomed.content_hash) AND destination_id = :destination
        ) GROUP BY harness, native_id, content_hash
    """,
}

ItemId = int | str


class Item(NamedTuple):
    """`item_id` is a run's number, an archived version's, a deletion's content hash, or a file's path."""

    item_id: ItemId
    execution_id: str | None
    subject: str
    harness: str = ""
    native_id: str = ""


class Failure(NamedTuple):
    code: str
    reason: str
    attempts: int
    first_failed_at: float
    retry_at: float


class Outbox:
    def __init__(self, source: "Source", destination: Destination) -> None:
        self._source = source
        self._database = source.database
        self._destination = destination
        self._id, self._feed_id = destination.destination_id, destination.feed_id

    def items(self, lane: Lane, execution_id: str | None) -> list[Item]:
        """Oldest first."""
        if lane == "tombstones":
            return [Item(WHOLE_LANE, None, "tombstone feed")]
        if lane == "file":
            return self._failed_files() if execution_id is None else []
        if lane != "revision" and self._destination.capture is None:
            return []
        sql = _WAITING[lane].format(scope="true" if execution_id is None else "execution_id = :execution")
        parameters = {"source": self._source.source_id, "destination": self._id, "execution": execution_id}
        if lane == "transcript":
            parameters["exclusions"] = Exclusions.load(self._source.home).fingerprint
        return [Item(*row) for row in self._database.execute(sql, parameters)]

    def _failed_files(self) -> list[Item]:
        """Only a scan knows all the files that wait. These are the ones that were tried."""
        exclusions, items = Exclusions.load(self._source.home), []
        for key in self.failures("file"):
            if not isinstance(key, str):
                items.append(Item(key, None, "this machine's transcripts"))
            elif any(map(os.path.exists, (key, key.rpartition("#")[0]))) and not exclusions.cover_path(key):
                items.append(Item(key, None, key))
        return items

    def waiting(self, lane: Lane, execution_id: str | None) -> list[Waiting]:
        if lane == "tombstones" and execution_id is not None:
            return []  # No run's delivery depends on the feed.
        failures, found = self.failures(lane), []
        for item_id, execution, subject, *_ in self.items(lane, execution_id):
            if failure := failures.get(WHOLE_LANE) or failures.get(item_id):
                times = (
                    datetime.fromtimestamp(at, UTC) for at in (failure.first_failed_at, failure.retry_at)
                )
                found.append(Waiting(lane, execution, subject, *failure[:3], *times))
            elif lane != "tombstones":
                found.append(Waiting(lane, execution, subject))
        return found

    def stranded(self) -> list[Waiting]:
        """Undelivered runs that were recorded under another source id, which no pass of this one sends."""
        parameters = {
            "source": self._source.source_id,
            "abandoned": ALL_SEQUENCES,
            "transcripts": self._destination.capture is not None,
        }
        return [
            Waiting(
                "revision",
                execution_id,
                execution_id,
                "other_source",
                f"recorded as the source {source_id}; with SESHMAGIC_SOURCE={shlex.quote(source_id)} and a "
                "token for that source, run 'seshmagic sync', or give up with 'seshmagic sync --abandon ID'",
            )
            for source_id, execution_id in self._database.execute(_STRANDED, parameters)
        ]

    def failures(self, lane: Lane) -> dict[ItemId, Failure]:
        rows = self._database.execute(
            f"SELECT item_id, {', '.join(Failure._fields)} FROM delivery_failures"
            " WHERE destination_id = ? AND lane = ?",
            (self._id, lane),
        )
        return {item_id: Failure(*failure) for item_id, *failure in rows}

    def fail(self, lane: Lane, item_id: ItemId, code: str, reason: str) -> None:
        """Each failure doubles the pause. Jitter keeps a fleet from returning to a hub all at once."""
        now, key = self._source.clock(), (self._id, lane, item_id)
        first_pause = self._source.settings.retry_seconds
        longest = _LONGEST_LANE_PAUSE_SECONDS if item_id == WHOLE_LANE else _LONGEST_ITEM_PAUSE_SECONDS
        with self._database.write() as db:
            attempts, since = db.execute(
                "SELECT attempts, first_failed_at FROM delivery_failures"
                " WHERE destination_id = ? AND lane = ? AND item_id = ?",
                key,
            ).fetchone() or (0, now)
            pause = min(first_pause * 2**attempts, max(first_pause, longest))
            db.execute(
                "REPLACE INTO delivery_failures VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
                (*key, code, reason, attempts + 1, since, now + pause * random.uniform(0.75, 1)),
            )

    def is_paused(self, failure: Failure) -> bool:
        """A pause that is longer than any that `fail` gives was set by a clock that ran ahead."""
        longest = max(self._source.settings.retry_seconds, _LONGEST_ITEM_PAUSE_SECONDS)
        return 0 < failure.retry_at - self._source.clock() <= longest

    def clear_failure(self, lane: Lane, item_id: ItemId) -> None:
        self._database.execute(
            "DELETE FROM delivery_failures WHERE destination_id = ? AND lane = ? AND item_id = ?",
            (self._id, lane, item_id),
        )

    def feed_cursor(self) -> str | None:
        sql = "SELECT tombstone_cursor FROM destinations WHERE destination_id = ?"
        row = self._database.execute(sql, (self._feed_id,)).fetchone()
        return row[0] if row else None

    def advance_feed(self, cursor: str | None) -> None:
        self._database.execute(
            "INSERT INTO destinations VALUES (?1, NULL, ?2) ON CONFLICT DO UPDATE SET tombstone_cursor = ?2",
            (self._feed_id, cursor),
        )

    def note_restore(self) -> None:
        """Deletions are repeated unasked. The rest may be large, so it waits for `resend`."""
        with self._database.write() as db:
            db.execute("INSERT OR IGNORE INTO resends_due VALUES (?)", (self._feed_id,))
            self._forget_deletions()

    def is_resend_due(self) -> bool:
        sql = "SELECT 1 FROM resends_due WHERE destination_id = ?"
        return bool(self._database.execute(sql, (self._feed_id,)).fetchone())

    def resend(self) -> None:
        with self._database.write() as db:
            self._forget_deletions()
            if not self._destination.for_files:
                self.forget()
            self.advance_feed(None)
            db.execute("DELETE FROM resends_due WHERE destination_id = ?", (self._feed_id,))

    def _forget_deletions(self) -> None:
        # Filed under no destination, they still bar later captures.
        sql = "UPDATE OR REPLACE hub_tombstones SET destination_id = '' WHERE destination_id = ?"
        self._database.execute(sql, (self._id,))

    def forget(self, run_id: int | None = None) -> None:
        """Doubt what the destination acknowledged, of one run or all, so that it is sent again."""
        scope = "destination_id = ?1 AND (?2 IS NULL OR run_id = ?2)"
        with self._database.write() as db:
            db.execute(f"DELETE FROM replicated_runs WHERE {scope}", (self._id, run_id))
            db.execute(f"DELETE FROM replicated_captures WHERE {scope}", (self._id, run_id))
            db.execute(
                "DELETE FROM hub_tombstones WHERE destination_id = ?1 AND content_hash IN"
                " (SELECT content_hash FROM versions JOIN captures USING (version_id)"
                " WHERE ?2 IS NULL OR run_id = ?2)",
                (self._id, run_id),
            )
