"""Whose transcript is this? For agents that announced nothing, and for files that no launch explains.

A transcript is given to a launch only when nothing else could have written it. Doubt becomes a gap.
"""

import zlib
from array import array
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path

from seshmagic.client.private_files import write_private
from seshmagic.source.capture.inside.arguments import OBSERVED
from seshmagic.source.capture.launches import Launch, Launches
from seshmagic.source.capture.shelf import Shelf, Transcript
from seshmagic.source.capture.spool import Spool

_EARLIER = "earlier-sessions"
_CLOCK_SLACK_SECONDS = 1
_LONGEST_START_SECONDS = 300


def note_earlier_sessions(spool: Spool, homes: Mapping[str, str]) -> None:
    """Remember which sessions exist before the command starts, as checksums of their ids."""
    shelf = Shelf()
    sessions = (each for harness in OBSERVED for each in shelf.listing(harness, homes).values())
    write_private(spool.path / _EARLIER, array("I", map(_checksum, sessions)).tobytes())


def _checksum(transcript: Transcript) -> int:
    return zlib.crc32(transcript.key.encode(errors="replace"))


class Attribution:
    def __init__(self, spool: Spool, launches: Launches, root: Launch, shelf: Shelf) -> None:
        self._spool = spool
        self._launches = launches
        self._root = root
        self._shelf = shelf

    def written_by(self, launch: Launch) -> Transcript | None:
        """The transcript that the launch announced or was told to use, if it has written to it."""
        path = launch.announcement.path if launch.announcement else None
        resumed = launch.intent.origin if launch.relation == "resume" else None
        if launch.harness is None or not (session := launch.session or resumed):
            return None
        found = self._shelf.find(launch.harness, session, launch.intent.homes, path)
        return found if found and (not launch.relation or found.written_since(launch.intent.at)) else None

    def candidates(self, launch: Launch) -> list[Transcript]:
        """What a silent launch may have written."""
        if not self._is_silent(launch) or launch.harness is None:
            return []
        listing = self._shelf.listing(launch.harness, launch.intent.homes)
        return [each for each in listing.values() if self._fits(launch, each)]

    def inferred(self, launch: Launch) -> Transcript | None:
        candidates = self.candidates(launch)
        if len(candidates) != 1:
            return None
        rivals = (other for other in self._everyone if other.launch_id != launch.launch_id)
        contested = (
            self._may_own(rival, candidates[0]) and self.candidates(rival) == candidates for rival in rivals
        )
        return None if any(contested) else candidates[0]

    def forget_claims(self) -> None:
        """Call after a launch has been given a session."""
        self.__dict__.pop("_claims", None)

    def strays(self) -> Iterator[Transcript]:
        """New sessions from the command's directories that belong to no launch of any run."""
        directories = {launch.intent.directory for launch in self._launches.by_id.values()} - {""}
        for harness in OBSERVED:
            for each in self._shelf.listing(harness, self._root.intent.homes).values():
                if not (each.written_since(self._root.intent.at) and self._is_new(each)):
                    continue
                head = self._shelf.head(each)
                if (
                    head
                    and head.cwd
                    and any(map(Path(head.cwd).resolve().is_relative_to, directories))
                    and not head.spawned_by
                    and each.native_id not in self._claims
                    and not any(self._may_own(launch, each) for launch in self._everyone)
                ):
                    yield each

    def _may_own(self, launch: Launch, transcript: Transcript) -> bool:
        return (
            launch.harness == transcript.harness
            and self._is_silent(launch)
            and self._fits(launch, transcript)
        )

    def _is_silent(self, launch: Launch) -> bool:
        intent = launch.intent
        is_unbound = intent.event == "intent" and launch.announcement is None and launch.reason is None
        return is_unbound and intent.observable and not intent.ephemeral and not self.written_by(launch)

    def _fits(self, launch: Launch, transcript: Transcript) -> bool:
        began, resumes = launch.intent.at, launch.relation == "resume"
        if not transcript.written_since(began) or not (resumes or self._is_new(transcript)):
            return False
        owners = self._claims.get(transcript.native_id, ())
        if any(not resumes or owner.ended_at is None or owner.ended_at > began for owner in owners):
            return False
        head = self._shelf.head(transcript)
        if head is None or head.spawned_by:
            return False
        began_earlier = self._root.intent.at <= head.started_at < began - _CLOCK_SLACK_SECONDS
        latest = launch.ended_at or began + _LONGEST_START_SECONDS
        if head.started_at > latest or (began_earlier and not launch.relation):
            return False
        return not head.cwd or Path(head.cwd).resolve() == Path(launch.intent.directory)

    def _is_new(self, transcript: Transcript) -> bool:
        return _checksum(transcript) not in self._earlier

    @cached_property
    def _earlier(self) -> set[int]:
        return set(array("I", (self._spool.path / _EARLIER).read_bytes()))

    @cached_property
    def _everyone(self) -> list[Launch]:
        """Our launches, and those of every other command of this source that ran at the same time."""
        everyone = list(self._launches.by_id.values())
        for other in Spool.all_in(self._spool.path.parents[1]):
            was_active = other.active_at() >= self._root.intent.at - _CLOCK_SLACK_SECONDS
            if other.path != self._spool.path and (was_active or not other.progress().settled):
                everyone += Launches(other.read_journal()).by_id.values()
        return everyone

    @cached_property
    def _claims(self) -> dict[str, list[Launch]]:
        claims: dict[str, list[Launch]] = {}
        for launch in self._everyone:
            if launch.session:
                claims.setdefault(launch.session, []).append(launch)
        return claims
