"""One look at one spool: its launches become evidence, and their transcripts go to the archive."""

from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from msgspec.structs import replace

from seshmagic.harnesses.discovery.layouts import layout_of
from seshmagic.harnesses.discovery.native import read_native, read_side_file
from seshmagic.inventory.labels import ENDED, IS_COMMAND, Label
from seshmagic.protocol.errors import Problem, Refusal
from seshmagic.protocol.inventory import Confidence, Ref
from seshmagic.source.capture.attribution import Attribution
from seshmagic.source.capture.claims import UNATTRIBUTED, UNOBSERVED_AGENT, UNSUPPORTED, Claims
from seshmagic.source.capture.inside.arguments import OBSERVED
from seshmagic.source.capture.launches import Launch, Launches
from seshmagic.source.capture.native_files import NativeFile, NativeFiles, is_id, is_transient
from seshmagic.source.capture.spool import Archived, Progress, Spool

if TYPE_CHECKING:
    from seshmagic.source import Source


def archive(
    source: "Source", execution_id: str, transcript: NativeFile
) -> Literal["archived", "absent", "unreadable"]:
    """Keep its bytes, or else record that they could not be read."""
    harness, native_id, found, earlier = transcript
    try:
        native = read_native(found)
    except (OSError, Problem, Refusal) as error:
        source.archive.record_absence(execution_id, harness, native_id)
        return "unreadable" if is_transient(error) else "absent"
    if native is None:
        source.archive.record_absence(execution_id, harness, native_id)
        return "absent"
    # Not its native facts: a fork or resume repeats spawns that happened outside this run.
    capture = partial(source.archive.capture, execution_id, harness, native_id, native_facts=False)
    for each in earlier:
        before = NativeFile(harness, native_id, each).read()
        if before and not source.archive.has_captured(execution_id, harness, native_id, before.raw):
            capture(before.raw, path=Path(each.path))
    # A fork's origin can be as an earlier run left it, and older than the archive's retention.
    capture(native.raw, path=Path(found.path), may_have_expired=True)
    return "archived"


def archive_side_files(source: "Source", execution_id: str, transcript: NativeFile) -> None:
    """Call once its subagents are archived too, since some of the files may be theirs."""
    layout = layout_of(transcript.harness)
    for found in transcript.side_files:
        with suppress(OSError, Problem, Refusal):
            writer = transcript._replace(found=layout.writer_of(found)).read(ends_only=True)
            if writer and found.size_bytes:
                source.archive.capture_side_file(execution_id, read_side_file(found, writer))


def _has_vanished(launch: Launch) -> bool:
    """Whether its process is gone with no exit recorded. A sandbox's process ids can make it seem so."""
    if launch.is_over or launch.process is None:
        return False
    import psutil  # Slow to import.

    try:
        return bool(psutil.Process(int(launch.process)).status() == psutil.STATUS_ZOMBIE)
    except (psutil.Error, OSError, ValueError) as error:
        return isinstance(error, psutil.NoSuchProcess)


class Sweep:
    def __init__(
        self,
        source: "Source",
        spool: Spool,
        progress: Progress,
        launches: Launches,
        root: Launch,
        *,
        wrapper_alive: bool,
    ) -> None:
        self._source = source
        self._spool = spool
        self._manifest = spool.manifest
        self._progress = progress
        self._launches = launches
        self._root = root
        self._wrapper_alive = wrapper_alive
        self._claims = Claims(source, self._manifest.execution_id)
        self._files = NativeFiles()
        self._attribution = Attribution(spool, launches, root, self._files)
        self._growing: dict[str, NativeFile] = {}
        self._final: dict[str, NativeFile] = {}
        self._absent: set[tuple[str, str]] = set()

    def run(self, resweep_seconds: float) -> None:
        """A transcript that is still growing is archived again only after `resweep_seconds`."""
        progress, claims = self._progress, self._claims
        claims.register(self._manifest)
        launches = [each for each in self._launches.by_id.values() if each.launch_id not in progress.finished]
        vanished = {each.launch_id for each in launches if not self._wrapper_alive and _has_vanished(each)}
        for launch in launches:
            if launch.launch_id in progress.vanished and not launch.is_over:
                continue  # What its session has gained since is the work of whoever resumed it.
            if launch.is_over or not self._wrapper_alive:
                self._infer_session(launch)
            claims.lifecycle(launch)
            self._look_at(launch)
        finished = [
            launch
            for launch in launches
            if self._link_to_parent(launch) and launch.is_over and not self._must_wait(launch)
        ]
        closing = not (self._wrapper_alive or progress.closed)
        if closing:
            self._close()
        for launch, sign in self._launches.signs:
            claims.gap(UNOBSERVED_AGENT, claims.invocation(launch), sign)
        if self._launches.damaged:
            claims.journal_unreadable(self._manifest)
        # Evidence first: a crash in between leaves sessions that lack bodies, never unlisted sessions.
        claims.flush()
        self._archive(resweep_seconds)
        if closing and self._manifest.ends_execution:
            self._source.end(self._manifest.execution_id)
        # An unfinished launch is looked at again by every later pass.
        if not self._files.missed_some:
            progress.finished.update(launch.launch_id for launch in finished)
            progress.vanished |= vanished
        progress.closed |= closing
        progress.settled = progress.closed and progress.finished >= self._launches.by_id.keys()

    def _infer_session(self, launch: Launch) -> None:
        """Bind an agent that announced nothing."""
        if transcript := self._attribution.inferred(launch):
            # In the child journal, where the collectors of other runs see that it is taken.
            named = {"session": transcript.native_id, "path": transcript.found.path, "source": "inferred"}
            self._spool.note("session", launch=launch.launch_id, harness=launch.harness, **named)
            launch.announcement = replace(launch.intent, **named)

    def _must_wait(self, launch: Launch) -> bool:
        """While the command runs, what its other agents do may yet show which transcript is this one's."""
        return self._wrapper_alive and self._attribution.is_in_doubt(launch)

    def _look_at(self, launch: Launch) -> None:
        claims, harness = self._claims, launch.harness
        if launch is not self._root:
            claims.context(self._manifest, launch)
        if harness in OBSERVED:
            claims.agent_seen()
        if harness is None:
            claims.label(claims.invocation(launch), Label(IS_COMMAND))
        if launch.status == "launch_failed" or not (launch.started or launch.announcement):
            return
        if harness is None:
            claims.needs_no_transcript(claims.invocation(launch))
            return
        if not launch.intent.observable:
            # Another program may go by the name of an agent, so a name can be dismissed.
            names = () if harness in OBSERVED else (f"local/{harness}",)
            claims.gap(UNSUPPORTED, claims.invocation(launch), *names)
            claims.left_no_transcript(launch)
        elif launch.is_subagent:
            self._look_at_subagent(launch, harness)
        elif transcript := self._attribution.written_by(launch):
            self._bind(launch, harness, transcript.native_id)
            self._keep(launch, transcript)
            self._link_to_origin(launch, transcript)
            self._look_at_family(launch, transcript)
        elif launch.is_over and not self._must_wait(launch):
            self._note_no_transcript(launch, harness)

    def _look_at_subagent(self, launch: Launch, harness: str) -> None:
        """Its transcript is archived with the family of the session that hosts it."""
        if launch.session:
            self._bind(launch, harness, launch.session)
        elif harness == "codex":
            # Some spawn calls return no id; the child's header names it.
            self._claims.needs_no_transcript(self._claims.invocation(launch))
        else:
            self._claims.left_no_transcript(launch)

    def _note_no_transcript(self, launch: Launch, harness: str) -> None:
        intent = launch.intent
        was_idle = intent.interactive and not (launch.prompted or intent.ephemeral or launch.exit_code)
        if was_idle and not self._attribution.is_in_doubt(launch):
            # Opened and left without a prompt: there was no session.
            self._claims.needs_no_transcript(self._claims.invocation(launch))
        elif launch.session and launch.relation != "resume" and (launch.is_announced or intent.ephemeral):
            self._bind(launch, harness, launch.session)
            self._absent.add((harness, launch.session))
        else:
            self._claims.left_no_transcript(launch)
        self._absent.update((harness, subagent) for subagent in launch.subagents)

    def _bind(self, launch: Launch, harness: str, native_id: str) -> None:
        is_inferred = launch.announcement is not None and launch.announcement.source == "inferred"
        confidence: Confidence = "registered" if launch is self._root and not is_inferred else "corroborated"
        self._claims.binding(launch, self._claims.transcript(harness, native_id), confidence)
        self._progress.sessions.setdefault(launch.launch_id, native_id)

    def _keep(self, launch: Launch, transcript: NativeFile) -> None:
        (self._final if launch.is_over else self._growing)[transcript.key] = transcript

    def _look_at_family(self, launch: Launch, root: NativeFile) -> None:
        claims, manifest, harness = self._claims, self._manifest, root.harness
        # A resumed session's earlier subagents are not this launch's work.
        since = launch.intent.at if launch.relation or harness == "codex" else 0
        subagents = self._files.subagents(root, launch.intent.homes, since)
        for transcript in subagents:
            self._keep(launch, transcript)
        members = {transcript.native_id for transcript in subagents}
        # Until the end, the result that names a subagent's parent may not have been written.
        has_changed = not (self._progress.closed and all(map(self._is_archived, (root, *subagents))))
        if launch.is_over or (has_changed and not self._wrapper_alive):
            parents, issues = self._files.family(root, subagents)
            if launch.is_over and not launch.relation:
                self._note_issues(launch, issues)
            expected = launch.subagents | (set() if launch.relation else parents.keys())
            for native_id in expected - members:
                self._keep_relative(launch, harness, native_id)
            members |= expected
            for child in sorted(members & parents.keys()):
                self._keep_relative(launch, harness, parents[child])
                claims.edge(
                    claims.transcript(harness, parents[child]), claims.transcript(harness, child), "spawn"
                )
        for member in sorted(members):
            node = claims.transcript(harness, member)
            claims.membership(node, "corroborated", manifest.phase_id, manifest.attempt_id)

    def _note_issues(self, launch: Launch, issues: list[tuple[NativeFile, str]]) -> None:
        """A line that we cannot read, or a call whose child has no name, may hide an agent."""
        for (harness, native_id, *_), issue in issues:
            reason, _, subject = issue.partition(":")
            node = self._claims.transcript(harness, native_id)
            if reason == "unparseable_line":
                self._claims.gap(reason, node)
            elif reason == "unresolved_spawn" and subject not in launch.spawn_calls:
                self._claims.gap(issue if is_id(issue) else reason, node)

    def _link_to_origin(self, launch: Launch, transcript: NativeFile) -> None:
        claims, harness, origin = self._claims, transcript.harness, launch.intent.origin
        node = claims.transcript(harness, transcript.native_id)
        if launch.relation == "resume" and origin in (None, transcript.native_id):
            claims.edge(node, claims.invocation(launch), "resume")
            return
        if launch.relation == "fork" and origin is None and (launch.is_over or not self._wrapper_alive):
            origin = self._files.fork_origin(transcript, launch.intent.homes)
        if launch.relation and origin and origin != transcript.native_id:
            self._keep_relative(launch, harness, origin)
            claims.edge(claims.transcript(harness, origin), node, launch.relation)

    def _keep_relative(self, launch: Launch, harness: str, native_id: str) -> None:
        """An edge puts its other end in the inventory, which is incomplete without that body."""
        if not self._is_kept(harness, native_id):
            if relative := self._files.find(harness, native_id, launch.intent.homes):
                self._keep(launch, relative)
            elif launch.is_over:
                self._absent.add((harness, native_id))

    def _is_archived(self, transcript: NativeFile) -> bool:
        last = self._progress.archived.get(transcript.key)
        return last is not None and last.stamp == transcript.stamp

    def _is_kept(self, harness: str, native_id: str) -> bool:
        key = f"{harness}/{native_id}"
        return key in self._progress.archived or key in self._final or key in self._growing

    def _link_to_parent(self, launch: Launch) -> bool:
        """False while the parent has yet to show which session it is."""
        if launch.parent is None:
            return True
        if parent := self._parent_of(launch, launch.parent):
            self._claims.edge(parent, self._claims.invocation(launch), "spawn")
        return parent is not None

    def _parent_of(self, launch: Launch, parent: Launch) -> Ref | None:
        # Should an agent that no shim started lie in between, its session is the nearer one.
        for harness in sorted(launch.parent_sessions, key=lambda harness: harness == parent.harness):
            session = launch.parent_sessions[harness]
            if self._is_kept(harness, session) or (harness, session) in self._absent:
                return self._claims.transcript(harness, session)
        if parent.harness is None or not parent.intent.observable:
            return self._claims.invocation(parent)
        if (self._wrapper_alive and not parent.is_over) or self._must_wait(parent):
            return None
        if own := self._progress.sessions.get(parent.launch_id):
            return self._claims.transcript(parent.harness, own)
        return self._claims.invocation(parent)

    def _close(self) -> None:
        root = self._claims.invocation(self._root)
        if self._manifest.ends_execution:
            self._claims.label(root, Label(ENDED))
        if not self._root.is_over:
            self._claims.gap("capture_wrapper_killed", root)
        elif self._root.started and not (self._root.harness or self._root.intent.ordinary):
            self._claims.no_agent_seen(self._root)
        if self._root.started:
            for stray in self._attribution.strays():
                self._claims.gap(UNATTRIBUTED, root, stray.key)

    def _archive(self, resweep_seconds: float) -> None:
        execution_id, now = self._manifest.execution_id, self._source.clock()
        changed = {}
        for key, transcript in (self._growing | self._final).items():
            last = self._progress.archived.get(key)
            is_due = last is None or key in self._final or now - last.at >= resweep_seconds
            if is_due and not self._is_archived(transcript):
                stamp = transcript.stamp
                if archive(self._source, execution_id, transcript) == "unreadable":
                    self._files.missed_some = True
                else:
                    changed[transcript] = stamp
        for transcript, stamp in changed.items():
            archive_side_files(self._source, execution_id, transcript)
            self._progress.archived[transcript.key] = Archived(stamp, now)
        for harness, native_id in sorted(self._absent):
            self._source.archive.record_absence(execution_id, harness, native_id)
