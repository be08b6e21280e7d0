"""Holds a hub to the history that it showed before, by keeping its key and its last checkpoint."""

from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from seshmagic.client.audit import Audit
from seshmagic.client.errors import BadReply, status_of
from seshmagic.client.login import Login
from seshmagic.client.private_files import write_private
from seshmagic.protocol.audit import Fault, WitnessReport
from seshmagic.protocol.errors import Corrupt, Malformed, NotFound, Problem, Refusal
from seshmagic.protocol.merkle import proves_consistency
from seshmagic.protocol.notes import Checkpoint, VerifierKey, log_id


class Alarm(Problem):
    """The log is not what it was."""

    def __init__(self, fault: Fault, message: str) -> None:
        super().__init__(message)
        self.fault = fault


class Seen(NamedTuple):
    """`lost_history`: an accepted epoch does not continue the `earlier` checkpoint."""

    key: VerifierKey
    checkpoint: Checkpoint
    earlier: Checkpoint | None
    lost_history: bool


class LogWitness:
    """A login is pinned to a key, and a key has one checkpoint, so a new token keeps the old evidence."""

    def __init__(self, audit: Audit, login: Login, home: Path, name: str) -> None:
        self._audit, self._name = audit, name
        self._hub = f"the audit log of {login.url}"
        self._folder = home / "witness"
        self._pin = self._folder / (sha256(f"{login.url}\0{login.token}".encode()).hexdigest()[:32] + ".key")
        self._trusted: Checkpoint | None = None

    def look(self, *, key: VerifierKey | None = None, accept_epoch: int | None = None) -> Seen:
        """Raises `Alarm`. Without `key`, the first one that the hub shows is trusted from then on."""
        pinned = self._pinned()
        try:
            key = key or pinned or self._audit.key()
            kept = self._folder / f"{log_id(key.public_key)}.checkpoint"
            # Read before asking: another process may keep a newer checkpoint than the one we are sent.
            earlier = self._trusted = _kept_checkpoint(kept, key)
            checkpoint = self._signed(self._audit.checkpoint(), key)
            lost_history = bool(earlier and self._compare(earlier, checkpoint, accept_epoch, kept))
        except Corrupt as error:
            raise Alarm("rewritten", f"{self._hub} is damaged: {error}") from None
        except (NotFound, BadReply) as error:
            if pinned and status_of(error) == 404:
                raise Alarm("withheld", f"{self._hub} is no longer served") from None
            raise
        if key != pinned:
            write_private(self._pin, f"{key}\n".encode())
        if checkpoint != earlier:
            write_private(kept, checkpoint.note.encode())
        self._trusted = checkpoint
        return Seen(key, checkpoint, earlier, lost_history)

    def report(self, fault: Fault | None = None) -> None:
        """Tell the hub, for its list of witnesses. A hub that will not listen changes no verdict."""
        if self._trusted:
            report = WitnessReport(self._name, self._trusted.epoch, self._trusted.size, fault)
            with suppress(Refusal, BadReply):
                self._audit.report_as_witness(report)

    def look_in_passing(self) -> str | None:
        """The alarm, if any. A producer's store may keep no log, and its own requests report an outage."""
        try:
            self.look()
        except Alarm as alarm:
            self.report(alarm.fault)
            return str(alarm)
        except (Refusal, BadReply):
            return None
        self.report()
        return None

    def _pinned(self) -> VerifierKey | None:
        try:
            return VerifierKey.parse(self._pin.read_text(errors="replace").strip())
        except FileNotFoundError:
            return None
        except Malformed:
            raise _damaged(self._pin) from None

    def _signed(self, note: str, key: VerifierKey) -> Checkpoint:
        try:
            return Checkpoint.open(note, key.public_key)
        except Corrupt as error:
            if self._audit.key().public_key == key.public_key:
                raise Alarm("bad_signature", f"{self._hub} cannot be trusted: {error}") from None
        raise Alarm(
            "key_changed",
            f"{self._hub} is signed by another key than {key}, so it is another log. If the hub was "
            "replaced on purpose, get its key from its operator and run 'seshmagic audit verify --key KEY'",
        )

    def _compare(self, earlier: Checkpoint, now: Checkpoint, accept_epoch: int | None, kept: Path) -> bool:
        """Whether history was lost, which only an accepted epoch may do."""
        continues = self._continues(earlier, now)
        if now.epoch == earlier.epoch and continues:
            return False
        # Two signed notes that disagree prove the fault to anyone who has the key.
        evidence = kept.with_suffix(f".conflict-{earlier.epoch}-{earlier.size}")
        if not continues:
            write_private(evidence, f"{earlier.note}\n{now.note}".encode(), replace=False)
        if now.epoch > earlier.epoch:
            if now.epoch == accept_epoch:
                return not continues
            raise Alarm(
                "new_epoch",
                f"{self._hub} has begun epoch {now.epoch}, as after a restore, and "
                f"{'keeps all' if continues else 'HAS LOST some'} of the {earlier.size:,} entries seen "
                f"before. If its operator confirms this, run 'seshmagic audit verify --accept-epoch "
                f"{now.epoch}'",
            )
        proof = "" if continues else f"; both signed checkpoints are in {evidence}"
        if now.epoch < earlier.epoch:
            raise Alarm("shortened", f"{self._hub} was rolled back to an earlier epoch, {now.epoch}{proof}")
        if now.size < earlier.size:
            raise Alarm(
                "shortened",
                f"{self._hub} was shortened or rolled back, from {earlier.size:,} entries "
                f"to {now.size:,}{proof}",
            )
        raise Alarm(
            "forked",
            f"{self._hub} was rewritten or forked: its first {earlier.size:,} entries are not those that it "
            f"signed before{proof}",
        )

    def _continues(self, earlier: Checkpoint, now: Checkpoint) -> bool:
        if now.size < earlier.size:
            return False
        try:
            hashes = self._audit.consistency(earlier.size, now.size)
        except Malformed as error:
            raise Alarm("withheld", f"{self._hub} gives no proof of its own checkpoint: {error}") from None
        return proves_consistency(hashes, earlier.size, earlier.root, now.size, now.root)


def _kept_checkpoint(path: Path, key: VerifierKey) -> Checkpoint | None:
    try:
        return Checkpoint.open(path.read_text("utf-8", "replace"), key.public_key)
    except FileNotFoundError:
        return None
    except Corrupt:
        raise _damaged(path) from None


def _damaged(path: Path) -> Alarm:
    return Alarm("bad_signature", f"{path} is damaged; restore it, or delete it to trust the hub afresh")
