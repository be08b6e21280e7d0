"""Recording a command, or a block of an orchestrator's own code, as one phase of an execution."""

import os
import signal
import sqlite3
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from queue import Empty, SimpleQueue
from threading import Event, Thread
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct

from seshmagic.harnesses.formats import COMMAND
from seshmagic.inventory.labels import TAG, WORKFLOW, Label
from seshmagic.protocol.decoding import convert
from seshmagic.protocol.errors import Problem, Refusal
from seshmagic.source.capture import process_watcher
from seshmagic.source.capture.attribution import note_earlier_sessions
from seshmagic.source.capture.claims import Claims
from seshmagic.source.capture.collect import collect, collect_spool
from seshmagic.source.capture.command_log import StderrTail, command_log
from seshmagic.source.capture.inside.arguments import Plan, plan
from seshmagic.source.capture.inside.launch import homes_of, intend, launch, note_sign
from seshmagic.source.capture.inside.process import Child, executables
from seshmagic.source.capture.inside.signs import sign_of_agent
from seshmagic.source.capture.launches import Launches
from seshmagic.source.capture.native_files import is_id
from seshmagic.source.capture.ordinary import is_ordinary
from seshmagic.source.capture.provenance import provenance
from seshmagic.source.capture.spool import Manifest, Spool
from seshmagic.source.push.exclusions import Exclusions

if TYPE_CHECKING:
    from seshmagic.source import Source

COLLECTION_FAULTS = (OSError, sqlite3.Error, Problem, Refusal)

_FIRST_PASS_SECONDS = 0.25
_PASS_DELIVERY_SECONDS = 20
_EXIT_WAIT_SECONDS = 2
_POLL_SECONDS = 0.05
_MAX_TAGS = 50
_MAX_LABEL_CHARACTERS = 500


class Phase(Struct, frozen=True, kw_only=True):
    """Where the work belongs. Without an `execution_id`, a new execution is made and then ended."""

    execution_id: str | None = None
    phase_id: str = "main"
    attempt_id: str = "1"
    ends_execution: bool = False
    workflow_id: str | None = None
    tags: tuple[str, ...] = ()


class Recording:
    """Call `run` once, or start agents inside one `observing` block.

    Either registers the phase first, and at the end archives the transcripts and publishes a revision. In
    between, a thread collects and replicates every `interval_seconds`.
    """

    def __init__(
        self,
        source: "Source",
        phase: Phase = Phase(),  # noqa: B008 (it is frozen)
        *,
        environment: Mapping[str, str] = os.environ,
        interval_seconds: float | None = None,
    ) -> None:
        self._source = source
        self._outer = dict(environment)
        self._interval_seconds = interval_seconds
        self._wakes: SimpleQueue[bool] = SimpleQueue()
        self._watcher: Thread | None = None
        self._ended = Event()
        self._was_stopped = False
        is_new = phase.execution_id is None
        self.execution_id = (
            f"exec-{os.urandom(6).hex()}" if phase.execution_id is None else phase.execution_id
        )
        self.exit_code: int | None = None
        """Known once the command has ended, even if collecting then fails."""
        manifest = Manifest(
            source_id=source.source_id,
            execution_id=self.execution_id,
            phase_id=phase.phase_id,
            attempt_id=phase.attempt_id,
            platform_id=f"sess-{os.urandom(6).hex()}",
            invocation_id=str(uuid.uuid4()),
            ends_execution=phase.ends_execution or is_new,
        )
        checked = convert(msgspec.structs.asdict(manifest), Manifest)
        self._manifest = msgspec.structs.replace(checked, labels=self._labels(phase))

    def run(self, command: Sequence[str]) -> int:
        """Run a command on this process's own streams and terminal, forwarding signals to it.

        Returns its exit code, or minus the signal that ended it.
        """
        program, *arguments = command
        name, launch_id = Path(program).name, self._manifest.invocation_id
        with self._open_spool() as spool:
            inner = spool.environment(self._outer)
            path = next(iter(executables(program, inner)), None)
            agent = plan(name, arguments, str(spool.path), launch_id)
            sign = sign_of_agent([*command]) if path and not agent else None
            # A sign stands for the doubt about this command, so that one dismissal clears it.
            planned = agent or Plan(arguments, ordinary=bool(sign) or is_ordinary([*command], path))
            child = Child(on_stop=self._collect_now)
            self._register(spool, name if agent else None, planned.facts, child)
            if sign:
                note_sign(str(spool.path), sign, inner)
            tail = StderrTail()
            try:
                self.exit_code = launch(
                    str(spool.path), launch_id, program, path, planned, inner, child, tail.redirections
                )
            finally:
                stderr = tail.finish()
            if self._was_stopped:
                _wait_for_delegates(spool)
            self._log_failure(spool, command, self.exit_code, stderr)
        return self.exit_code

    @contextmanager
    def observing(self) -> Iterator[dict[str, str]]:
        """Gives the environment in which the block must start its agents. An exception fails the phase."""
        launch_id = self._manifest.invocation_id
        with self._open_spool() as spool:
            self._register(spool, None, {})
            spool.note("launched", launch=launch_id)
            self.exit_code = 1
            try:
                yield spool.environment(self._outer)
                self.exit_code = 0
            except KeyboardInterrupt:
                self.exit_code = -signal.SIGINT
                raise
            finally:
                spool.note("exited", launch=launch_id, exit_code=self.exit_code)

    def _labels(self, phase: Phase) -> tuple[Label, ...]:
        given = [Label(TAG, tag) for tag in phase.tags]
        given += [] if phase.workflow_id is None else [Label(WORKFLOW, phase.workflow_id)]
        if len(phase.tags) > _MAX_TAGS or not all(map(_is_valid, given)):
            raise Problem(
                f"a workflow's name and each of up to {_MAX_TAGS} tags must be 1 to "
                f"{_MAX_LABEL_CHARACTERS} printable characters"
            )
        directory = Path.cwd()
        # The name of an excluded project's repository stays on this machine too.
        found = [] if self._is_excluded(str(directory)) else provenance(directory, self._outer)
        return (*given, *filter(_is_valid, found))

    def _is_excluded(self, *directories: str) -> bool:
        return any(map(Exclusions.load(self._source.home).cover_directory, directories))

    def _log_failure(
        self, spool: Spool, command: Sequence[str], exit_code: int, stderr: bytes | None
    ) -> None:
        launches, manifest = Launches(spool.read_journal()), self._manifest
        if (root := launches.root) is None or not (exit_code or root.signal):
            return
        # The arguments and stderr may quote any agent below the command.
        if self._is_excluded(*{each.intent.directory for each in launches.by_id.values()} - {""}):
            return
        log = command_log(root, command, exit_code, stderr)
        self._source.archive.capture(
            self.execution_id, COMMAND.harness, root.launch_id, log, native_facts=False
        )
        claims = Claims(self._source, self.execution_id)
        node = claims.transcript(COMMAND.harness, root.launch_id)
        claims.membership(node, "registered", manifest.phase_id, manifest.attempt_id)
        claims.flush()

    @contextmanager
    def _open_spool(self) -> Iterator[Spool]:
        if self.exit_code is not None:
            raise Problem("a recording serves one command; make another for the next")
        # This command may resume a killed run's session, which must be archived as that run left it.
        with suppress(*COLLECTION_FAULTS):
            collect(self._source, only_abandoned=True)
        spool = None
        try:
            with Spool.create(self._source.home, self._manifest, self._outer) as spool:
                note_earlier_sessions(spool, homes_of(self._outer))
                yield spool
        finally:
            self._ended.set()
            self._wakes.put(False)
            if spool and spool.exists():
                collect_spool(self._source, spool)
                self._source.reconstruct(self.execution_id)
            if self._watcher:
                self._watcher.join(_EXIT_WAIT_SECONDS)  # No longer: it may be waiting for a silent hub.

    def _register(
        self, spool: Spool, harness: str | None, facts: Mapping[str, object], child: Child | None = None
    ) -> None:
        intend(str(spool.path), self._manifest.invocation_id, harness, facts, self._outer)
        spool.publish()
        collect_spool(self._source, spool)
        self._watcher = Thread(target=self._watch, args=(spool,), name="seshmagic-capture", daemon=True)
        self._watcher.start()
        process_watcher.start(spool, self._outer, self._ended, child)

    def _collect_now(self) -> None:
        """SIGKILL may follow before the command has wound down, so save what there is now."""
        self._was_stopped = True
        self._wakes.put(True)

    def _watch(self, spool: Spool) -> None:
        source, pause_seconds = self._source, _FIRST_PASS_SECONDS
        with source:
            while True:
                is_urgent = False
                with suppress(Empty):
                    if not (is_urgent := self._wakes.get(timeout=pause_seconds)):
                        return
                pause_seconds = self._interval_seconds or source.settings.sweep_interval_seconds
                # The command's terminal is not ours to write on, and the last pass meets the same fault.
                with suppress(*COLLECTION_FAULTS):
                    collect_spool(source, spool, 0 if is_urgent or self._interval_seconds else None)
                    source.reconstruct(self.execution_id)
                    source.replication.deliver(self.execution_id, seconds=_PASS_DELIVERY_SECONDS)


def _is_valid(label: Label) -> bool:
    return is_id(label.value) and len(label.value) <= _MAX_LABEL_CHARACTERS


def _wait_for_delegates(spool: Spool) -> None:
    """A signal to the whole process group also ends the delegates, which record that a moment later."""
    deadline = time.monotonic() + _EXIT_WAIT_SECONDS
    while time.monotonic() < deadline:
        if all(each.is_over or each.is_subagent for each in Launches(spool.read_journal()).by_id.values()):
            return
        time.sleep(_POLL_SECONDS)
