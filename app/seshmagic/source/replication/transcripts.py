"""Transcripts and their deletions, in both directions."""

from functools import lru_cache
from typing import TYPE_CHECKING

from seshmagic.client.errors import BadReply, status_of
from seshmagic.inventory.labels import CI_ACTOR, TAG
from seshmagic.inventory.view import RunView
from seshmagic.protocol.appends import AppendReceipt
from seshmagic.protocol.decoding import decode
from seshmagic.protocol.envelope import EnvelopeHeader, TranscriptIdentity
from seshmagic.protocol.errors import Malformed, Problem, Refusal
from seshmagic.protocol.inventory import Availability, Edge, Node
from seshmagic.source.archive import receipts
from seshmagic.source.archive.bodies import Damaged
from seshmagic.source.archive.catalogue import Session, Version
from seshmagic.source.archive.model import OWNER_REASONS
from seshmagic.source.push.exclusions import Exclusions
from seshmagic.source.replication.backlog import Sent
from seshmagic.source.replication.destination import Destination
from seshmagic.source.replication.link import GONE, NO_SUCH_ROUTE, Link
from seshmagic.source.replication.outbox import Item, Outbox

if TYPE_CHECKING:
    from seshmagic.source import Source
    from seshmagic.source.replication.uploader import Upload, Uploader

_RUNS_TAGGED = 100


class BodyLost(Refusal):
    code = "body_lost"


class TranscriptSender:
    def __init__(self, source: "Source", destination: Destination, link: Link, sent: Sent) -> None:
        self._source = source
        self._archive = source.archive
        self._destination = destination
        self._id = destination.destination_id
        self._login = destination.login("transcript")
        self._link = link
        self._sent = sent
        # Versions are sent oldest first, so those of one run mostly follow each other.
        self._labelled = lru_cache(8)(self._nodes_and_edges)

    def _nodes_and_edges(self, execution_id: str) -> RunView:
        items = self._source.inventory.items
        return RunView([*items(execution_id, Node), *items(execution_id, Edge)])

    def upload_of(self, item: Item, uploader: "Uploader") -> "Upload | None":
        """An archived version as it goes to the hub. None if it must not go, or has been dealt with."""
        # An idle pass needs no transcript readers.
        from seshmagic.harnesses.discovery.text import Text
        from seshmagic.source.archive.envelopes import is_excluded, native_of, text_of_envelope
        from seshmagic.source.push.envelopes import header_of
        from seshmagic.source.replication.uploader import Upload

        client = self._link.client(self._login)
        [version] = self._archive.catalogue.select("version_id = ?", item.item_id)
        uploader.wait_for(version.identity)  # A deletion that lands during this wait must still hold.
        try:
            data = self._archive.bodies.read(self._archive.bodies.get(version.archive_sha256))
        except (OSError, Damaged):
            data = None
        body = self._archive.bodies.get(version.archive_sha256)
        if body.reason or body.revoked_at is not None:
            return None
        if data is None:
            raise BodyLost("its file in the archive is missing or damaged; capture it again, or delete it")
        executions, text = self._archive.catalogue.executions(version), Text.of_bytes(data)
        exclusions = Exclusions.load(self._source.home)
        if (
            (version.side_file and self._is_transcript_withheld(version))
            or is_excluded(version, data, exclusions)
            or self._archive.begins_with_removed(version.identity, text, body.captured_at)
        ):
            with self._source.database.write() as db:
                db.execute(
                    "REPLACE INTO withheld_versions VALUES (?, ?)",
                    (version.version_id, exclusions.fingerprint),
                )
                for execution_id in () if version.side_file else executions.values():
                    receipts.record_withheld(self._source, execution_id, version)
            self._sent.withheld += not version.side_file
            return None
        if not (version.context or version.side_file):  # It was captured as an envelope, and goes as it is.
            try:
                client.transcripts.upload_encoded(version.identity, data, version.content_hash)
            except (Refusal, BadReply) as error:
                if status_of(error) != GONE:
                    raise
                self._record(version, executions, "missing")
            else:
                self._record(version, executions, "present")
            return None

        def on_receipt(receipt: AppendReceipt | None) -> None:
            if receipt and receipt.content_hash != version.content_hash:
                sql = "DELETE FROM bases WHERE (destination_id, harness, native_id) = (?, ?, ?)"
                self._source.database.execute(sql, (self._id, version.harness, version.native_id))
                raise BadReply("the hub's receipt does not match the transcript that was sent")
            self._record(version, executions, "present" if receipt else "missing")

        if version.side_file:
            text = Text.of_bytes(text_of_envelope(data)[1])
            return Upload(version.identity, decode(data, EnvelopeHeader), text, on_receipt)
        latest = self._labelled(next(reversed(executions.values())))
        tags = [f"execution_id:{execution}" for execution in executions.values()][-_RUNS_TAGGED:]
        # A later run, such as one that forked it, added nothing to this version.
        actors = self._labelled(next(iter(executions.values()))).labels().get(CI_ACTOR, ())
        tags += [*latest.labels().get(TAG, ()), *(f"{CI_ACTOR}:{name}" for name in actors)]
        # What belongs to no run goes by its transcript's workflow, and inherited history must not.
        is_inherited = self._source.ref("transcript", version.native_id, version.harness) in latest.continued
        workflow_id = None if is_inherited else latest.workflow_id()
        header = header_of(native_of(version, data), tags=tags, workflow_id=workflow_id)
        return Upload(version.identity, header, text, on_receipt)

    def _is_transcript_withheld(self, side_file: Version) -> bool:
        """Raises while its transcript has yet to be sent."""
        database, transcripts = self._source.database, self._archive.catalogue.transcripts_beside(side_file)
        sent = "SELECT 1 FROM replicated_captures WHERE version_id = ? AND destination_id = ?"
        withheld = "SELECT 1 FROM withheld_versions WHERE version_id = ?"
        for each in transcripts:
            body = self._archive.bodies.get(each.archive_sha256)
            if (
                body.revoked_at
                or body.reason in OWNER_REASONS
                or database.execute(withheld, (each.version_id,)).fetchone()
            ):
                return True
        if any(database.execute(sent, (each.version_id, self._id)).fetchone() for each in transcripts):
            return False
        if all(self._archive.bodies.get(each.archive_sha256).reason for each in transcripts):
            return True
        raise Problem("it waits until the hub has taken its transcript")

    def _record(self, version: Version, executions: dict[int, str], availability: Availability) -> None:
        """Journal the hub's answer in every run that captured the version.

        A refusal as deleted is final, but erasing our copy is left to the feed: any proxy can answer 410.
        """
        with self._source.database.write() as db:
            db.execute("DELETE FROM withheld_versions WHERE version_id = ?", (version.version_id,))
            for run_id, execution_id in executions.items():
                if not version.side_file:
                    receipts.retract_withheld(self._source, execution_id, version)
                    receipts.record_remote(self._source, execution_id, version, self._id, availability)
                db.execute(
                    "REPLACE INTO replicated_captures VALUES (?, ?, ?)",
                    (version.version_id, self._id, run_id),
                )
        if not version.side_file:
            self._sent.transcripts += availability == "present"
            self._sent.barred += availability == "missing"

    def delete(self, item: Item) -> None:
        """Also for a version that was never uploaded from the archive: its file may have been."""
        session, content_hash = (
            Session(self._source.source_id, item.harness, item.native_id),
            str(item.item_id),
        )
        self._link.client(self._login).transcripts.delete(TranscriptIdentity(*session), content_hash)
        self._archive.catalogue.note_hub_tombstone(session, content_hash, self._id)
        self._sent.deletions += 1

    def follow_tombstones(self) -> None:
        """Erase the archive's copies of what the hub has deleted, and only then say so."""
        outbox, source_id = Outbox(self._source, self._destination), self._source.source_id
        cursor = outbox.feed_cursor()
        while True:
            transcripts = self._link.client(self._login).transcripts
            try:
                feed = transcripts.tombstones(cursor)
            except (Refusal, BadReply) as error:
                if status_of(error) in NO_SUCH_ROUTE:
                    return
                if cursor is None or not isinstance(error, Malformed):
                    raise
                cursor = None  # Another hub now answers at this URL. Following twice does no harm.
                continue
            if feed.restarted:
                outbox.note_restore()
            if feed.cursor == cursor:
                return
            for restored in feed.restored:
                if restored.source_instance_id == source_id:
                    self._archive.catalogue.note_restoration(restored.content_hash, self._id)
            # Without a source, an erasure reaches every copy, but a version is the batch copy's alone.
            ours = [
                (Session(source_id, each.harness, each.native_session_id), each.content_hash)
                for each in feed.items
                if each.source_instance_id == source_id or not (each.source_instance_id or each.content_hash)
            ]
            # Runs that were recorded before this machine had its token are under another source id.
            ours += [
                (session, None)
                for each in feed.items
                if not (each.source_instance_id or each.content_hash)
                for session in self._archive.catalogue.sessions_named(each.harness, each.native_session_id)
            ]
            self._sent.erased += self._archive.apply_hub_tombstones(self._id, ours)
            try:
                # A harness's own files stay, so the sender of those confirms no erasure.
                if not self._destination.for_files:
                    transcripts.acknowledge_tombstones(source_id, feed.cursor)
            except (Refusal, BadReply) as error:
                if status_of(error) not in NO_SUCH_ROUTE:
                    raise
            outbox.advance_feed(cursor := feed.cursor)
            if feed.next_cursor is None:
                return
