"""Capturing, reading, revoking and deleting transcripts."""

import math
from collections.abc import Iterable
from datetime import UTC, datetime
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from seshmagic.harnesses.discovery.found import check_size
from seshmagic.harnesses.discovery.text import Text
from seshmagic.harnesses.formats import side_file_name
from seshmagic.protocol.decoding import convert
from seshmagic.protocol.envelope import TranscriptIdentity
from seshmagic.protocol.errors import Forbidden, NotFound, Unavailable
from seshmagic.protocol.inventory import Availability, Capture
from seshmagic.source.archive import receipts
from seshmagic.source.archive.bodies import Bodies, Body
from seshmagic.source.archive.catalogue import OF_SESSION, Catalogue, Session, Version
from seshmagic.source.archive.model import (
    OWNER_REASONS,
    ArchiveUsage,
    BodyOverride,
    Captured,
    ContentFormat,
    Deletion,
    DeletionReply,
    LongerVersion,
    OwnerReason,
    Revocation,
    Transcript,
)

if TYPE_CHECKING:
    from seshmagic.harnesses.discovery.native import Native
    from seshmagic.source import Source

_AVAILABILITY: dict[str | None, Availability] = {None: "present", "expired": "expired", "deleted": "missing"}
_BODY_OF_VERSIONS = "archive_sha256 IN (SELECT archive_sha256 FROM versions WHERE {})"


class Archive:
    """Do not call the methods that change it inside a transaction: they take the archive's lock first."""

    def __init__(self, source: "Source") -> None:
        self._source = source
        self.bodies = Bodies(
            source.database, source.archive_directory, compress=source.settings.archive_compression
        )
        self.catalogue = Catalogue(source.database)

    def capture(
        self,
        execution_id: str,
        harness: str,
        native_id: str,
        data: bytes,
        *,
        path: Path | None = None,
        content_format: ContentFormat = "native",
        native_facts: bool = True,
        side_file: str | None = None,
        may_have_expired: bool = False,
    ) -> Captured:
        """Keep a transcript's exact bytes for a run, and journal the receipt.

        `path` is where the harness keeps it. With `native_facts`, the lineage that its text records is
        journaled too, and a gap for each part that cannot be read. Tombstoned bytes are not stored again.
        A `side_file` gets no receipt, since an inventory speaks of transcripts. With `may_have_expired`,
        bytes that retention has removed count as captured, as they do in the run that first captured them.
        """
        from seshmagic.source.archive.envelopes import describe, read_facts  # Slow to import.

        source, session, now = self._source, self._session(harness, native_id), self._source.clock()
        source.run(execution_id)
        check_size(len(data))
        digest = sha256(data).hexdigest()
        version = self.catalogue.find(session, digest)
        content_hash, context = (
            (version.content_hash, version.context)
            if version
            else describe(
                session, data, content_format, path, now, self.catalogue.last_shorter(session, len(data))
            )
        )
        reading = read_facts(data, context, native_id) if native_facts else None
        with self.bodies.lock():
            barred = self.catalogue.deleted_on_hub(session, content_hash)
            new_body = None
            if held := self.bodies.select("archive_sha256 = ?", digest):
                if not held[0].reason:
                    self.bodies.repair(held[0], data)
            elif barred:
                new_body = Body(digest, len(data), content_format, None, False, False, now)
            else:
                live = f"reason IS NULL AND {_BODY_OF_VERSIONS.format(OF_SESSION)}"
                new_body = self.bodies.write(
                    data, digest, content_format, self.bodies.select(live, *session), now
                )
            with source.database.write() as db:
                if new_body:
                    self.bodies.insert(new_body)
                if barred:
                    self.catalogue.tombstone(digest, "deletion", now)
                db.execute("UPDATE bodies SET captured_at = ? WHERE archive_sha256 = ?", (now, digest))
                version = self.catalogue.find(session, digest) or self.catalogue.add_version(
                    session, digest, content_hash, context, side_file
                )
                # It is judged again, so that this run's inventory too says that it is withheld.
                db.execute("DELETE FROM withheld_versions WHERE version_id = ?", (version.version_id,))
                run = source.journal.open(execution_id)
                removal = self.bodies.get(digest).removal
                found = "present" if may_have_expired and removal == "expired" else _AVAILABILITY[removal]
                availability = self.catalogue.add_capture(run.run_id, version, found)
                created = side_file is None and receipts.record_local(
                    source, run, session, availability, digest, reading
                )
            self.bodies.finish_write(digest)
        if barred:
            self.bodies.erase_tombstoned(now)
        return Captured(digest, len(data), created, availability)

    def capture_side_file(self, execution_id: str, side_file: "Native") -> None:
        """As an envelope: bodies are shared, and another session's equal file must not be deleted with it."""
        from seshmagic.source.push.envelopes import seal  # Slow to import.

        harness, name = side_file.format.harness, side_file_name(side_file.format.name)
        data, content_hash, _ = seal(side_file)
        session, run = self._session(harness, side_file.session_id), self._source.journal.open(execution_id)
        same = self.catalogue.select(f"{OF_SESSION} AND content_hash = ?", *session, content_hash)
        is_withheld = any(
            (body := self.bodies.get(each.archive_sha256)).reason in OWNER_REASONS or body.revoked_at
            for each in same
        )
        captured = self.catalogue.select(f"{OF_SESSION} AND side_file IS NULL", *session)
        # A resumed session still has the files of subagents that are not this run's.
        is_ours = any(self.catalogue.captured_as(run.run_id, each) == "present" for each in captured)
        if (
            is_ours
            and not is_withheld
            and not any(self.catalogue.captured_as(run.run_id, each) for each in same)
        ):
            self.capture(
                execution_id,
                harness,
                session.native_id,
                data,
                content_format="envelope",
                native_facts=False,
                side_file=name,
            )

    def has_captured(self, execution_id: str, harness: str, native_id: str, data: bytes) -> bool:
        version = self.catalogue.find(self._session(harness, native_id), sha256(data).hexdigest())
        return bool(
            version and self.catalogue.captured_as(self._source.journal.open(execution_id).run_id, version)
        )

    def record_absence(self, execution_id: str, harness: str, native_id: str) -> bool:
        """Journal that a session's transcript was looked for and not found."""
        source = self._source
        run = source.journal.open(source.run(execution_id).execution_id)
        return receipts.record_local(source, run, self._session(harness, native_id), "missing", None)

    def read(self, execution_id: str, harness: str, native_id: str, archive_sha256: str) -> Transcript:
        """Raises `Forbidden` for revoked bytes, and `Unavailable` for damaged or unreadable ones."""
        if not self._version(execution_id, harness, native_id, archive_sha256):
            return Transcript("not_captured", archive_sha256)
        body, content = self.bodies.get(archive_sha256), None
        if not body.reason and body.revoked_at is None:
            try:
                content = self.bodies.read(body)
            except FileNotFoundError:
                pass
            except OSError as error:
                raise Unavailable(f"cannot read the archive: {error.strerror}") from None
            body = self.bodies.get(archive_sha256)  # A deletion may have landed during the read.
        if body.revoked_at is not None:
            raise Forbidden("access to this transcript was revoked")
        if body.removal or content is None:
            return Transcript(body.removal or "missing", archive_sha256, body.content_format, body.size)
        return Transcript("present", archive_sha256, body.content_format, body.size, content)

    def revoke(self, execution_id: str, harness: str, native_id: str, archive_sha256: str) -> Revocation:
        """Withhold the bytes from every run's reads, and from uploads, but keep them."""
        self._captured(execution_id, harness, native_id, archive_sha256)
        changed = self._source.database.execute(
            "UPDATE bodies SET revoked_at = ? WHERE archive_sha256 = ? AND revoked_at IS NULL",
            (self._source.clock(), archive_sha256),
        )
        return Revocation(archive_sha256, "withheld", bool(changed.rowcount))

    def delete(
        self,
        execution_id: str,
        harness: str,
        native_id: str,
        archive_sha256: str,
        reason: OwnerReason = "deletion",
    ) -> DeletionReply:
        """Tombstone the bytes for every run and erase them. Replication then tells the hub."""
        version = self._captured(execution_id, harness, native_id, archive_sha256)
        created = self.catalogue.tombstone(archive_sha256, reason, self._source.clock())
        self.catalogue.tombstone_side_files(self._session(harness, native_id), self._source.clock())
        self.bodies.erase_tombstoned(self._source.clock())
        return DeletionReply(self._deletion(version), created)

    def deletion(self, execution_id: str, harness: str, native_id: str, archive_sha256: str) -> DeletionReply:
        version = self._captured(execution_id, harness, native_id, archive_sha256)
        return DeletionReply(self._deletion(version), created=False)

    def apply_hub_tombstones(
        self, destination_id: str, tombstones: Iterable[tuple[Session, str | None]]
    ) -> int:
        """Erase what a hub has deleted: versions by content hash, or with None whole sessions."""
        now, erased = self._source.clock(), 0
        with self.bodies.lock(), self._source.database.write():
            for session, content_hash in tombstones:
                self.catalogue.note_hub_tombstone(session, content_hash, destination_id)
                for version in self.catalogue.select(OF_SESSION, *session):
                    if content_hash in (None, version.content_hash):
                        erased += self.catalogue.tombstone(version.archive_sha256, "deletion", now)
                self.catalogue.tombstone_side_files(session, now)
        self.bodies.erase_tombstoned(now)
        return erased

    def begins_with_removed(
        self, identity: TranscriptIdentity, text: Text, captured_at: float = math.inf
    ) -> bool:
        """Whether a later state of a session would carry revoked or deleted text to the hub.

        A deletion does not bar the longer versions that were captured before it. Its reply lists those.
        """
        restored = _BODY_OF_VERSIONS.format("content_hash IN (SELECT content_hash FROM restorations)")
        deleted = f"reason IN ('deletion', 'retraction') AND requested_at < ? AND NOT {restored}"
        of_session = _BODY_OF_VERSIONS.format("harness = ? AND native_id = ?")
        removed = f"(revoked_at IS NOT NULL OR {deleted}) AND {of_session}"
        for body in self.bodies.select(removed, captured_at, identity.harness, identity.native_session_id):
            digest = sha256()
            for piece in text.pieces(body.size):
                digest.update(piece)
            if digest.hexdigest() == body.archive_sha256:
                return True
        return False

    def overrides(self, captures: Iterable[Capture]) -> list[BodyOverride]:
        """The bodies that those receipts name, locally or on a hub, and that can no longer be read."""
        hashes = [capture.archived_byte_hash or capture.transcript_revision for capture in captures]
        versions = self.catalogue.select(
            "archive_sha256 IN (SELECT value FROM json_each(?1))"
            " OR content_hash IN (SELECT value FROM json_each(?1))",
            msgspec.json.encode(hashes).decode(),
        )
        overrides = []
        for digest, content_hash in sorted({v.archive_sha256: v.content_hash for v in versions}.items()):
            body = self.bodies.get(digest)
            if body.revoked_at is not None:
                overrides.append(BodyOverride(digest, content_hash, "withheld"))
            elif body.removal:
                overrides.append(BodyOverride(digest, content_hash, body.removal))
        return overrides

    def started_at(self, harness: str, native_id: str, archive_sha256: str) -> datetime | None:
        version = self.catalogue.find(self._session(harness, native_id), archive_sha256)
        return version.noted("started_at") if version else None

    def usage(self) -> ArchiveUsage:
        bodies, size_bytes, pending = self._source.database.execute(
            "SELECT count(*) FILTER (WHERE reason IS NULL), total(size) FILTER (WHERE reason IS NULL),"
            " count(*) FILTER (WHERE reason IS NOT NULL AND deleted_at IS NULL) FROM bodies"
        ).fetchone()
        return ArchiveUsage(bodies, int(size_bytes), self.bodies.disk_bytes(), pending)

    def _session(self, harness: str, native_id: str) -> Session:
        session = Session(self._source.source_id, harness, native_id)
        convert(dict(zip(TranscriptIdentity.__struct_fields__, session, strict=True)), TranscriptIdentity)
        return session

    def _version(
        self, execution_id: str, harness: str, native_id: str, archive_sha256: str
    ) -> Version | None:
        run = self._source.journal.find(execution_id)
        version = self.catalogue.find(self._session(harness, native_id), archive_sha256)
        return version if version and self.catalogue.captured_as(run.run_id, version) else None

    def _captured(self, execution_id: str, harness: str, native_id: str, archive_sha256: str) -> Version:
        if version := self._version(execution_id, harness, native_id, archive_sha256):
            return version
        raise NotFound("this execution did not capture those bytes for that session")

    def _deletion(self, version: Version) -> Deletion:
        body = self.bodies.get(version.archive_sha256)
        if body.reason is None or body.requested_at is None:
            raise NotFound("this transcript has not been deleted")
        replication, replicas = self._source.replication.propagation(body)
        return Deletion(
            archive_sha256=body.archive_sha256,
            source_content_hash=version.content_hash,
            reason=body.reason,
            local_status="pending" if body.deleted_at is None else "deleted",
            requested_at=datetime.fromtimestamp(body.requested_at, UTC),
            deleted_at=None if body.deleted_at is None else datetime.fromtimestamp(body.deleted_at, UTC),
            replication=replication,
            replicas=replicas,
            longer_versions=self._longer_versions(body),
        )

    def _longer_versions(self, body: Body) -> list[LongerVersion]:
        siblings = self.catalogue.select(
            "(source_instance_id, harness, native_id) IN"
            " (SELECT source_instance_id, harness, native_id FROM versions WHERE archive_sha256 = ?)",
            body.archive_sha256,
        )
        versions = {version.archive_sha256: version for version in siblings}
        longer = sorted(
            (b for b in map(self.bodies.get, versions) if b.size > body.size), key=lambda b: b.size
        )
        found = []
        for other in self.bodies.holding(body, longer):
            version = versions[other.archive_sha256]
            # Expiry is local, so an expired version's text lives on in any hub that received it.
            if not other.removal or (
                other.removal == "expired" and self._source.replication.destinations_holding(other)
            ):
                *_, execution_id = self.catalogue.executions(version).values()
                found.append(
                    LongerVersion(
                        other.archive_sha256, other.size, execution_id, version.harness, version.native_id
                    )
                )
        return found
