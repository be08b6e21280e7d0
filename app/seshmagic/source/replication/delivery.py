"""One pass over the outbox. A failure holds up its own item, and others only if they must share it."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from seshmagic.client.errors import BadReply, Unreachable
from seshmagic.protocol.errors import Problem, Refusal, Unauthenticated, Unavailable
from seshmagic.source.replication.backlog import Sent
from seshmagic.source.replication.destination import Destination, Lane
from seshmagic.source.replication.link import Link, OutOfTime
from seshmagic.source.replication.outbox import WHOLE_LANE, Failure, Item, ItemId, Outbox
from seshmagic.source.replication.revisions import RevisionSender
from seshmagic.source.replication.transcripts import TranscriptSender

if TYPE_CHECKING:
    from seshmagic.source import Source
    from seshmagic.source.push.sending import FileSender

_OUTAGE_AFTER_FAILURES = 5
"""So many transient failures in a row end a lane's turn. The least tried go first, so none is starved."""


class _HubDown(Exception):
    pass


class _LaneDown(Exception):
    pass


class Delivery:
    """`stopped` says why the pass ended before all its transcripts were tried."""

    def __init__(
        self,
        source: "Source",
        destination: Destination,
        link: Link,
        execution_id: str | None = None,
        *,
        retry_now: bool = True,
        parallel: int = 4,
    ) -> None:
        self._source, self._destination, self._link = source, destination, link
        self._execution_id, self._retry_now, self._parallel = execution_id, retry_now, parallel
        self._sent = Sent()
        self._outbox = Outbox(source, destination)
        self._transcripts = TranscriptSender(source, destination, link, self._sent)
        self._files: FileSender | None = None
        self._failed: set[tuple[Lane, ItemId]] = set()
        self._failures: dict[ItemId, Failure] = {}
        self._unavailable_streak = 0
        self.alarm: str | None = None
        self.stopped: str | None = None

    def send_runs(self) -> Sent:
        with self._pass("deletion", "tombstones", "revision", "transcript"):
            self._reconstruct()
            # Revisions are small and go before transcripts, so that a deadline leaves the hub knowing what
            # it lacks. The feed or a revision may show that the hub was restored, which queues deletions
            # again, and those must arrive before any transcript.
            feed: list[Lane] = ["tombstones"] if self._execution_id is None else []
            self._drain("deletion", *feed, "deletion", "revision", "deletion", "transcript")
            self._reconstruct()  # The receipts of those uploads make one more revision.
            self._drain("revision")
            # A refusal puts the session's erasure into our feed, and a machine that only runs never syncs.
            if self._sent.barred or (not feed and self._sent != Sent()):
                self._drain("tombstones", "deletion")
            if self._execution_id is None and self._link.was_used:
                self._witness()
        if self.stopped:
            self._reconstruct()
        return self._sent

    def send_files(self, files: "FileSender", *, witness: bool) -> Sent:
        self._files = files
        with self._pass("file"):
            self._drain("deletion", "tombstones", "deletion")
            files.start(self._outbox.items("deletion", None), self._sent)
            self._drain("file")
            if self._sent.barred:
                self._drain("tombstones")
            if witness and not self.stopped:
                self._witness()
        return self._sent

    @contextmanager
    def _pass(self, *lanes: Lane) -> Iterator[None]:
        try:
            yield
        except OutOfTime:
            self.stopped = "time ran out"
        except _HubDown as down:
            for lane in filter(self._items, lanes):
                self._fail(lane, WHOLE_LANE, *down.args)
        if replace(self._sent, withheld=0) != Sent():
            self._source.database.execute(
                "INSERT INTO destinations VALUES (?1, ?2, NULL) ON CONFLICT DO UPDATE SET delivered_at = ?2",
                (self._destination.destination_id, self._source.clock()),
            )

    def _witness(self) -> None:
        from seshmagic.client.witness import LogWitness

        login, source = self._destination.inventory, self._source
        witness = LogWitness(self._link.client(login).audit, login, source.home, source.source_id)
        self.alarm = witness.look_in_passing()

    def _reconstruct(self) -> None:
        if self._execution_id is None or self._source.journal.get(self._execution_id):
            self._source.reconstruct(self._execution_id)

    def _items(self, lane: Lane) -> list[Item]:
        if lane == "file" and self._files:
            return self._files.items()
        return self._outbox.items(lane, self._execution_id)

    def _drain(self, *lanes: Lane) -> None:
        for lane in lanes:
            self._failures, self._unavailable_streak = self._outbox.failures(lane), 0
            with suppress(_LaneDown):
                due = self._due(lane)
                if due and lane in ("transcript", "file"):
                    self._upload(lane, due)
                    continue
                for item in due:
                    try:
                        self._send(lane, item)
                    except (Refusal, Problem) as error:
                        self._record_outcome(lane, item, error)
                    else:
                        self._record_outcome(lane, item, None)

    def _due(self, lane: Lane) -> list[Item]:
        failures = self._failures
        paused = {item_id for failed_lane, item_id in self._failed if failed_lane == lane}
        if not self._retry_now:
            paused |= {item_id for item_id, failure in failures.items() if self._outbox.is_paused(failure)}
        if WHOLE_LANE in paused:
            return []
        items = [item for item in self._items(lane) if item.item_id not in paused]
        return sorted(items, key=lambda it: failures[it.item_id].attempts if it.item_id in failures else 0)

    def _send(self, lane: Lane, item: Item) -> None:
        if lane == "revision":
            run = self._source.journal.find(item.subject)
            RevisionSender(self._source, self._destination, self._link, self._sent, run).send()
        elif lane == "deletion":
            self._transcripts.delete(item)
        else:
            self._transcripts.follow_tombstones()

    def _upload(self, lane: Lane, due: list[Item]) -> None:
        # An idle pass needs no transcript readers.
        from seshmagic.source.replication.uploader import Uploader

        uploader = Uploader(self._source.database, self._destination, self._link, self._parallel)
        for item in due:
            try:
                upload = (self._files or self._transcripts).upload_of(item, uploader)
            except (OSError, Refusal, Problem) as error:
                self._record_outcome(lane, item, error)
            else:
                if upload:
                    uploader.add(upload, partial(self._record_outcome, lane, item))
                else:
                    self._record_outcome(lane, item, None)
        uploader.wait_for()

    def _record_outcome(self, lane: Lane, item: Item, error: Exception | None) -> None:
        """Record how an item fared, and raise if no other should be tried."""
        self._unavailable_streak = self._unavailable_streak + 1 if isinstance(error, Unavailable) else 0
        if isinstance(error, Unauthenticated):
            scope = "inventory" if lane == "revision" else "capture"
            self._fail(lane, WHOLE_LANE, error.code, f"{error}; use a token with the scope {scope}")
            raise _LaneDown
        if error:
            code, reason = _code_of(error), getattr(error, "strerror", None) or str(error)
            if self._unavailable_streak and not (
                self._link.out_of_time or self._link.is_up(self._destination.inventory)
            ):
                self.stopped = reason
                raise _HubDown(code, reason)
            self._fail(lane, item.item_id, code, reason)
        if lane == "file" and self._files:
            self._files.finish(item, error)
        if self._unavailable_streak == _OUTAGE_AFTER_FAILURES:
            self._fail(lane, WHOLE_LANE, Unavailable.code, str(error))
            raise _LaneDown
        if not self._unavailable_streak and WHOLE_LANE in self._failures:
            del self._failures[WHOLE_LANE]
            self._outbox.clear_failure(lane, WHOLE_LANE)
        if not error and item.item_id in self._failures:
            self._outbox.clear_failure(lane, item.item_id)

    def _fail(self, lane: Lane, item_id: ItemId, code: str, reason: str) -> None:
        self._failed.add((lane, item_id))
        self._outbox.fail(lane, item_id, code, reason)
        if item_id == WHOLE_LANE and lane == "file":
            self.stopped = reason


def _code_of(error: Exception) -> str:
    if isinstance(error, Unreachable):
        return "unreachable"
    if isinstance(error, Refusal):
        return error.code
    return "bad_reply" if isinstance(error, BadReply) else "unreadable"
