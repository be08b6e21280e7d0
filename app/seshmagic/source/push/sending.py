"""The outbox's lane of harness files: which of them go, and what is remembered of each."""

from collections.abc import Callable
from datetime import datetime

from seshmagic.harnesses.discovery.found import Found
from seshmagic.harnesses.discovery.native import Native, text_of
from seshmagic.harnesses.discovery.text import Text
from seshmagic.protocol.appends import AppendReceipt
from seshmagic.protocol.envelope import TranscriptIdentity
from seshmagic.protocol.errors import Problem
from seshmagic.source import Source
from seshmagic.source.archive.catalogue import Session
from seshmagic.source.push.changes import Changes, Selection
from seshmagic.source.push.envelopes import header_of
from seshmagic.source.push.report import Outcome, printable
from seshmagic.source.push.rivals import compare_with_rivals
from seshmagic.source.push.screening import screen
from seshmagic.source.push.state import PushState, Settled
from seshmagic.source.push.unread import UnreadCheck
from seshmagic.source.replication.backlog import Sent
from seshmagic.source.replication.outbox import Item
from seshmagic.source.replication.uploader import SAMPLED_FROM_BYTES, Upload, Uploader


class FileSender:
    """One pass. `waiting` holds what has not been dealt with."""

    def __init__(
        self,
        source: Source,
        destination_id: str,
        changes: Changes,
        selection: Selection,
        state: PushState,
        check_unread: UnreadCheck,
        on_done: Callable[[Found], None],
    ) -> None:
        self._source, self._destination_id = source, destination_id
        self._selection, self._state, self._report = selection, state, changes.report
        self._check_unread, self._on_done = check_unread, on_done
        self.waiting = {printable(found.key): found for found in changes.pending}

    def start(self, deletions: list[Item], sent: Sent) -> None:
        """`deletions` are those that the hub has not taken."""
        self._undeleted, self._sent = {(item.harness, item.native_id) for item in deletions}, sent

    def items(self) -> list[Item]:
        return [Item(key, None, key) for key in self.waiting]

    def upload_of(self, item: Item, uploader: Uploader) -> Upload | None:
        found, archive = self.waiting[item.subject], self._source.archive
        native = screen(found, self._selection, self._report)
        if not isinstance(native, Native):
            self._settle(found, native)
            return None
        session = Session(self._source.source_id, native.format.harness, native.session_id)
        identity, text = TranscriptIdentity(*session), text_of(found, native)
        uploader.wait_for(
            identity
        )  # Copies of one session go in turn, so that each is compared with the last.
        if found.transcript:
            return self._upload_of_side_file(found, native, identity)
        is_erased = archive.catalogue.erased_on(self._destination_id, session)
        if is_erased or archive.begins_with_removed(identity, text):
            self._settle(found, Settled(found.stamp, "deleted"))
            return None
        if session[1:] in self._undeleted:
            raise Problem("it waits until the hub has taken a deletion of the same session")
        rivalry = compare_with_rivals(found, native, text, self._state)
        if rivalry.superseded:
            self._settle(found, Settled(found.stamp, "superseded"))
            return None
        if clash := rivalry.clashes_with:
            self._report.warn(
                found.key,
                f"same session id as {clash}, but other content; the hub keeps both as versions, listed "
                f"by 'seshmagic sessions show {session.harness} {session.native_id}'",
            )
        last = self._state.settled.get(found.key)
        if last and last.sent_active_at:
            # A log's times can run backwards, and a store may take the most recently active for the latest.
            active_at = max(native.last_activity_at, datetime.fromisoformat(last.sent_active_at))
            native = native._replace(last_activity_at=active_at)
        self._check_unread(found, native, text)
        header = header_of(native, tags=list(self._selection.tags) or None)
        may_sample = bool(last and found.has_grown(last.stamp)) and text.size_bytes >= SAMPLED_FROM_BYTES

        def on_receipt(receipt: AppendReceipt | None) -> None:
            outcome: Outcome = "deleted" if not receipt else "unchanged" if receipt.duplicate else "sent"
            self._sent.barred += outcome == "deleted"
            if outcome == "sent":
                self._sent.transcripts += 1
                self._report.sent_bytes += upload.sent_bytes
            if upload.repaired:
                self._report.warn(found.key, "bytes that are not UTF-8 are sent as U+FFFD")
            sent = receipt.content_hash if receipt else "", header.last_activity_at.isoformat()
            self._settle(found, Settled(found.stamp, outcome, "", None, *session[1:], *sent, may_sample))

        upload = Upload(identity, header, text, on_receipt, not rivalry.is_outrun, may_sample)
        return upload

    def _upload_of_side_file(
        self, found: Found, native: Native, identity: TranscriptIdentity
    ) -> Upload | None:
        """It waits for a later push unless the hub has taken its transcript."""
        session = identity.harness, identity.native_session_id
        if not any(place.content_hash for place in self._state.places_of(*session).values()):
            erased_on = self._source.archive.catalogue.erased_on
            was_refused = erased_on(self._destination_id, Session(self._source.source_id, *session))
            if was_refused or self._state.places_of(*session):
                self._settle(found, Settled(found.stamp, "deleted"))
            return None
        text = Text.of_bytes(native.raw)

        def on_receipt(receipt: AppendReceipt | None) -> None:
            if receipt and not receipt.duplicate:
                self._report.side_files += 1
                self._report.sent_bytes += upload.sent_bytes
            outcome: Outcome = "sent" if receipt else "deleted"
            content_hash = receipt.content_hash if receipt else ""
            self._settle(found, Settled(found.stamp, outcome, "", None, *session, content_hash))

        upload = Upload(identity, header_of(native), text, on_receipt)
        return upload

    def finish(self, item: Item, error: Exception | str | None) -> None:
        found = self.waiting.pop(item.subject)
        if error:
            self._report.fail(found.key, error)
        self._on_done(found)
        self._state.save(if_due=True)

    def _settle(self, found: Found, settled: Settled | None) -> None:
        if settled:
            self._state.settle(found.key, settled)
            self._report.counts[settled.outcome] += found.transcript is None
