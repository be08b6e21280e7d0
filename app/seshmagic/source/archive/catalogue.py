"""Which session each body is a version of, which runs captured it, and what bars it."""

import json
from datetime import datetime
from typing import Literal, NamedTuple

from seshmagic.protocol.envelope import TranscriptIdentity
from seshmagic.protocol.inventory import Availability
from seshmagic.source.archive.model import OWNER_REASONS, Reason
from seshmagic.source.database import Database

OF_SESSION = "source_instance_id = ? AND harness = ? AND native_id = ?"


class Version(NamedTuple):
    version_id: int
    source_instance_id: str
    harness: str
    native_id: str
    archive_sha256: str
    content_hash: str
    context: str
    side_file: str | None = None

    @property
    def identity(self) -> TranscriptIdentity:
        return TranscriptIdentity(self.source_instance_id, self.harness, self.native_id)

    def noted(self, name: Literal["started_at", "last_activity_at"]) -> datetime | None:
        """As at capture, so the body is not read. Nothing is noted of an envelope."""
        return datetime.fromisoformat(json.loads(self.context)[name]) if self.context else None


class Session(NamedTuple):
    source_instance_id: str
    harness: str
    native_id: str


class Catalogue:
    def __init__(self, database: Database) -> None:
        self._database = database

    def select(self, condition: str, *parameters: object) -> list[Version]:
        rows = self._database.execute(f"SELECT * FROM versions WHERE {condition}", parameters)
        return [Version(*row) for row in rows]

    def find(self, session: Session, archive_sha256: str) -> Version | None:
        return next(iter(self.select(f"{OF_SESSION} AND archive_sha256 = ?", *session, archive_sha256)), None)

    def sessions_named(self, harness: str, native_id: str) -> set[Session]:
        """Under every source id that this state directory has had."""
        versions = self.select("harness = ? AND native_id = ?", harness, native_id)
        return {Session(each.source_instance_id, harness, native_id) for each in versions}

    def last_shorter(self, session: Session, size_bytes: int) -> Version | None:
        size = "(SELECT size FROM bodies WHERE archive_sha256 = versions.archive_sha256)"
        newest = f"{OF_SESSION} AND side_file IS NULL AND {size} < ? ORDER BY version_id DESC LIMIT 1"
        return next(iter(self.select(newest, *session, size_bytes)), None)

    def add_version(
        self, session: Session, archive_sha256: str, content_hash: str, context: str, side_file: str | None
    ) -> Version:
        row = self._database.execute(
            "INSERT INTO versions VALUES (NULL, ?, ?, ?, ?, ?, ?, ?) RETURNING *",
            (*session, archive_sha256, content_hash, context, side_file),
        ).fetchall()[0]
        return Version(*row)

    def add_capture(self, run_id: int, version: Version, availability: Availability) -> Availability:
        """Returns what the run's first capture of this version found: receipts are history."""
        self._database.execute(
            "INSERT OR IGNORE INTO captures VALUES (?, ?, ?)", (run_id, version.version_id, availability)
        )
        return self.captured_as(run_id, version) or availability

    def captured_as(self, run_id: int, version: Version) -> Availability | None:
        row = self._database.execute(
            "SELECT availability FROM captures WHERE run_id = ? AND version_id = ?",
            (run_id, version.version_id),
        ).fetchone()
        return row[0] if row else None

    def executions(self, version: Version) -> dict[int, str]:
        """The runs that captured it, oldest first, as execution ids by `run_id`."""
        rows = self._database.execute(
            "SELECT run_id, execution_id FROM captures JOIN runs USING (run_id) WHERE version_id = ?"
            " ORDER BY run_id",
            (version.version_id,),
        )
        return dict(rows)

    def captured_until(self, session: Session, archive_sha256: str) -> list[tuple[str, Version]]:
        """The versions up to this one, oldest first, each with the execution id of a run that captured it."""
        last = f"SELECT version_id FROM versions WHERE {OF_SESSION} AND archive_sha256 = ?"
        rows = self._database.execute(
            "SELECT (SELECT execution_id FROM runs WHERE run_id = captures.run_id), versions.*"
            f" FROM versions JOIN captures USING (version_id) WHERE {OF_SESSION} AND side_file IS NULL"
            f" AND version_id <= ({last}) ORDER BY version_id, run_id",
            (*session, *session, archive_sha256),
        )
        return [(execution_id, Version(*columns)) for execution_id, *columns in rows]

    def tombstone(self, archive_sha256: str, reason: Reason, now: float) -> bool:
        """The first reason stays, except that an owner's replaces an expiry. True if this one took."""
        return bool(
            self._database.execute(
                "UPDATE bodies SET reason = ?, requested_at = ? WHERE archive_sha256 = ?"
                " AND (reason IS NULL OR (? AND reason NOT IN (?, ?)))",
                (reason, now, archive_sha256, reason in OWNER_REASONS, *OWNER_REASONS),
            ).rowcount
        )

    def tombstone_side_files(self, session: Session, now: float) -> None:
        """They go with the last of a session's transcripts that an owner deletes."""
        own = f"SELECT archive_sha256 FROM versions JOIN bodies USING (archive_sha256) WHERE {OF_SESSION}"
        kept = f"{own} AND side_file IS NULL AND coalesce(reason, '') NOT IN (?, ?)"
        if not self._database.execute(kept, (*session, *OWNER_REASONS)).fetchone():
            for version in self.select(f"{OF_SESSION} AND side_file IS NOT NULL", *session):
                self.tombstone(version.archive_sha256, "deletion", now)

    def transcripts_beside(self, side_file: Version) -> list[Version]:
        """Those of its session that the same runs captured."""
        runs = "SELECT run_id FROM captures WHERE version_id = ?"
        of_runs = f"version_id IN (SELECT version_id FROM captures WHERE run_id IN ({runs}))"
        return self.select(
            f"{OF_SESSION} AND side_file IS NULL AND {of_runs}", *side_file[1:4], side_file.version_id
        )

    def note_hub_tombstone(self, session: Session, content_hash: str | None, destination_id: str) -> None:
        self._database.execute(
            "INSERT OR IGNORE INTO hub_tombstones VALUES (?, ?, ?, ?, ?)",
            (*session, content_hash or "", destination_id),
        )
        self._database.execute(
            "DELETE FROM restorations WHERE (destination_id, content_hash) = (?, ?)",
            (destination_id, content_hash),
        )
        if not content_hash:
            # A source cannot repeat an erasure after a restore, but it can delete the versions that it sent.
            self._database.execute(
                "INSERT OR IGNORE INTO hub_tombstones SELECT ?1, ?2, ?3, content_hash, ?4 FROM files"
                " WHERE harness = ?2 AND session_id = ?3 AND content_hash != ''",
                (*session, destination_id),
            )

    def note_restoration(self, content_hash: str, destination_id: str) -> None:
        # The deletion may have barred its session's later versions. `push` and `sync` each hear of this.
        self._database.execute(
            "DELETE FROM withheld_versions WHERE ?1 NOT IN (SELECT content_hash FROM restorations)"
            " AND version_id IN (SELECT later.version_id FROM versions AS restored"
            " JOIN versions AS later USING (harness, native_id) WHERE restored.content_hash = ?1)",
            (content_hash,),
        )
        self._database.execute(
            "INSERT OR IGNORE INTO restorations VALUES (?, ?)", (destination_id, content_hash)
        )

    def erased_on(self, destination_id: str, session: Session) -> bool:
        """Whether this hub has erased the session, or a hub had before it went back in time."""
        erasures = f"hub_tombstones WHERE {OF_SESSION} AND content_hash = ''"
        sql = f"SELECT 1 FROM {erasures} AND destination_id IN ('', ?)"
        return bool(self._database.execute(sql, (*session, destination_id)).fetchone())

    def deleted_on_hub(self, session: Session, content_hash: str) -> bool:
        sql = (
            f"SELECT 1 FROM hub_tombstones WHERE {OF_SESSION} AND content_hash IN ('', ?)"
            " AND content_hash NOT IN (SELECT content_hash FROM restorations)"
        )
        return bool(self._database.execute(sql, (*session, content_hash)).fetchone())
