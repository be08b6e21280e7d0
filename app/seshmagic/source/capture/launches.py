"""Reads a child journal into the launches that it describes. No I/O."""

import json
import uuid
from signal import Signals
from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct, field

from seshmagic.inventory.evidence import LifecycleStatus, status_of_exit
from seshmagic.protocol.ids import Id

Continuation = Literal["resume", "fork"]

_SIGNAL_NAMES = {each.value: each.name for each in Signals}
# By convention a shell, or a program that catches the signal, exits with 128 plus its number.
_SIGNAL_OF_EXIT_CODE = {
    128 + each: each for each in (Signals.SIGHUP, Signals.SIGINT, Signals.SIGKILL, Signals.SIGTERM)
}


class Event(Struct, kw_only=True):
    """One line of the journal. Which fields it sets depends on `event`."""

    event: str
    at: float
    launch: Id | None = None
    harness: Id | None = None
    parent: str | None = None
    inherited: dict[str, str] = {}
    homes: dict[str, str] = {}
    directory: str = ""
    session: Id | None = None
    relation: Continuation | None = None
    origin: Id | None = None
    interactive: bool = False
    ephemeral: bool = False
    observable: bool = True
    ordinary: bool = False
    checksums: list[int] = []
    exit_code: Annotated[int, Meta(ge=-255, le=255)] | None = None
    signal: int | None = None
    reason: Id | None = None
    process: str | None = None
    path: str | None = None
    source: str | None = None
    agent: Id | None = None
    call: str | None = None
    child: Id | None = None
    stopped: bool = False
    names: list[str] = []


class Launch(Struct, kw_only=True, eq=False):
    """One invocation: a process, a further session of a process, or a native subagent."""

    launch_id: str
    intent: Event
    parent: "Launch | None" = None
    parent_sessions: dict[str, str] = {}
    """By harness, the sessions that may have started it. Otherwise its parent's own did."""
    host: "Launch | None" = None
    """The launch that it cannot outlive."""
    is_subagent: bool = False
    status: LifecycleStatus = "pending"
    started: bool = False
    own_process: str | None = None
    exit_code: int | None = None
    signal: str | None = None
    """The name of the signal that stopped it."""
    reason: str | None = None
    ended_at: float | None = None
    announcement: Event | None = None
    printed: str | None = None
    """The session that its output named."""
    prompted: bool = False
    subagents: set[str] = field(default_factory=set)
    spawn_calls: set[str | None] = field(default_factory=set)

    @property
    def harness(self) -> str | None:
        return self.intent.harness

    @property
    def session(self) -> str | None:
        """The session that it announced, or else was told to use."""
        return self.announcement.session if self.announcement else self.printed or self.intent.session

    @property
    def is_announced(self) -> bool:
        return bool(self.announcement or self.printed)

    @property
    def relation(self) -> Continuation | None:
        match self.announcement and self.announcement.source:
            case "resume":
                return self.intent.relation or "resume"
            case "fork":
                return "fork"
        return self.intent.relation

    @property
    def is_over(self) -> bool:
        return self.ended_at is not None

    @property
    def process(self) -> str | None:
        """The id of the process that it runs in."""
        return self.own_process or self.intent.process or (self.host.process if self.host else None)

    def start(self) -> None:
        self.started = True
        if not self.is_over:
            self.status = "launched"

    def end(self, status: LifecycleStatus, event: Event) -> None:
        if not self.is_over:
            self.status, self.ended_at = status, event.at


class Launches:
    """All launches in order of appearance. The first is the recorded command itself."""

    def __init__(self, journal: bytes) -> None:
        self.by_id: dict[str, Launch] = {}
        self.signs: set[tuple[Launch, str]] = set()
        """Of agents that we cannot observe, each with the launch under which it showed."""
        self.damaged = False
        self._owners: dict[tuple[str | None, str | None], Launch] = {}
        self._hosted: dict[Launch, list[Launch]] = {}
        self._spawned: dict[str, Launch] = {}
        self._stopped: set[str] = set()
        self._shells: dict[str | None, dict[str | None, Event]] = {}
        # What follows the last newline may still be being written.
        for line in filter(None, journal.split(b"\n")[:-1]):
            try:
                # Not msgspec's decoder: a path that is not UTF-8 holds lone surrogates.
                self._apply(msgspec.convert(json.loads(line), Event))
            except (ValueError, RecursionError, msgspec.ValidationError):
                self.damaged = True

    @property
    def root(self) -> Launch | None:
        return next(iter(self.by_id.values()), None)

    def _apply(self, event: Event) -> None:
        launch = self.by_id.get(event.launch or "")
        if event.event == "intent" and event.launch:
            self._intend(event.launch, event)
        elif event.event == "sign":
            self._note_sign(launch if event.launch else self.root, event)
        elif (launch := launch or self.root) is None:
            self.damaged = True
        elif event.event == "launched":
            launch.own_process = event.process
            launch.start()
        elif event.event == "launch_failed":
            launch.reason = event.reason
            launch.end("launch_failed", event)
        elif event.event == "exited" and event.exit_code is not None:
            launch.exit_code, launch.signal = event.exit_code, _stopping_signal(event.exit_code, event.signal)
            self._end(launch, status_of_exit(event.exit_code), event)
        elif event.event == "printed":
            launch.printed = event.session
        elif event.event == "session":
            self._announce(launch, event)
        else:
            self._apply_hook(self._owners.get((event.session, event.process), launch), event)

    def _note_sign(self, launch: Launch | None, event: Event) -> None:
        if launch is None:
            return  # It belongs to another recording of the same process, or to one inside ours.
        # Until an agent speaks, this may be its own program: `claude` can be a wrapper around `docker run`.
        is_starting = launch.announcement is None and event.inherited == launch.intent.inherited
        if not (launch.harness and is_starting):
            self.signs.update((launch, sign) for sign in event.names)

    def _intend(self, launch_id: str, intent: Event) -> Launch:
        parent = self.by_id.get(intent.parent or "") or self.root
        # What the parent inherited too comes from further up, perhaps from outside the run.
        stale = parent.intent.inherited if parent else intent.inherited
        sessions = {
            harness: self._shell_owner(session, intent.harness)
            for harness, session in intent.inherited.items()
            if session not in (stale.get(harness), intent.session)
        }
        launch = Launch(launch_id=launch_id, intent=intent, parent=parent, parent_sessions=sessions)
        return self.by_id.setdefault(launch_id, launch)

    def _shell_owner(self, session: str, started: str | None) -> str:
        """The subagent of `session` whose running command started an agent, if that is clear."""
        running = self._shells.get(session, {}).values()
        owners = {shell.agent for shell in [each for each in running if started in each.names] or running}
        return (owners.pop() if len(owners) == 1 else None) or session

    def _announce(self, launch: Launch, event: Event) -> None:
        key = (event.session, event.process)
        owner = self._owners.get(key)
        if owner is None or (owner.is_over and owner is not launch):
            is_own = launch.harness == event.harness and launch.announcement is None
            if is_own and (event.process is None or launch.intent.session in (None, event.session)):
                owner = launch
            else:
                owner = self._further_session(launch, event)
        self._owners[key] = owner
        if owner.announcement is None or event.source in ("resume", "fork") or not owner.announcement.path:
            owner.announcement = event
        owner.prompted |= event.harness == "codex"  # It announces a session at its first turn.

    def _further_session(self, launch: Launch, event: Event) -> Launch:
        """One after `/clear` or `/resume`, or that of a Claude Code which no shim started."""
        first = launch.announcement
        shares_process = first is not None and (first.harness, first.process) == (
            event.harness,
            event.process,
        )
        intent = msgspec.structs.replace(
            event,
            parent=launch.launch_id,
            homes=launch.intent.homes,
            directory=launch.intent.directory,
            interactive=shares_process and launch.intent.interactive,
        )
        further = self._intend(_derived_id(launch.launch_id, event.session, event.at), intent)
        further.start()
        if shares_process:
            self._attach_to_host(further, launch)
        return further

    def _apply_hook(self, owner: Launch, event: Event) -> None:
        match event.event:
            case "prompted":
                owner.prompted = True
            case "session_ended" if owner.intent.event == "session":
                self._end(owner, "completed", event)
            case "shell" if event.stopped:
                self._shells.get(event.session, {}).pop(event.call, None)
            case "shell":
                self._shells.setdefault(event.session, {})[event.call] = event
            case "subagent" if event.agent and event.stopped:
                self._stop(event.agent, event)
            case "subagent" if event.agent:
                owner.subagents.add(event.agent)
            case "spawn" | "spawned" | "spawn_failed":
                self._apply_spawn(owner, event)
            case "denied" if event.child and event.names:
                denied = self._child_of(owner, event.child, event, event.names[0])
                denied.reason = "nested_journal_unavailable"
                denied.end("launch_failed", event)

    def _apply_spawn(self, owner: Launch, event: Event) -> None:
        launch_id = _derived_id(owner.launch_id, event.agent, event.call)
        child = self._child_of(owner, launch_id, event, event.harness)
        if not child.is_subagent:
            owner.spawn_calls.add(event.call)
            child.is_subagent = True
            self._attach_to_host(child, owner)
        if event.event == "spawn_failed" and not child.is_over:
            child.reason = event.reason
            child.end("launch_failed", event)
        elif event.event == "spawned":
            child.start()
            if event.child is None:
                child.end("completed", event)
                return
            child.announcement = msgspec.structs.replace(event, session=event.child)
            owner.subagents.add(event.child)
            self._spawned[event.child] = child
            if event.stopped or event.child in self._stopped:
                self._stop(event.child, event)

    def _child_of(self, owner: Launch, launch_id: str, event: Event, harness: str | None) -> Launch:
        caller = event.agent or event.session
        child = Launch(
            launch_id=launch_id,
            intent=Event(event=event.event, at=event.at, harness=harness),
            parent=owner,
            parent_sessions={event.harness: caller} if event.harness and caller else {},
        )
        return self.by_id.setdefault(launch_id, child)

    def _stop(self, agent: str, event: Event) -> None:
        self._stopped.add(agent)  # It may stop before the call that started it returns.
        if child := self._spawned.get(agent):
            child.end("completed", event)

    def _attach_to_host(self, hosted: Launch, host: Launch) -> None:
        hosted.host = host
        self._hosted.setdefault(host, []).append(hosted)

    def _end(self, launch: Launch, status: LifecycleStatus, event: Event) -> None:
        launch.end(status, event)
        for hosted in self._hosted.get(launch, ()):
            if hosted.started:
                self._end(hosted, "cancelled" if hosted.is_subagent else status, event)


def _stopping_signal(exit_code: int, received: int | None) -> str | None:
    if exit_code < 0:
        number: int | None = -exit_code
    elif received and (exit_code or received == Signals.SIGTERM):  # A program may carry on after the others.
        number = received
    else:
        number = _SIGNAL_OF_EXIT_CODE.get(exit_code)
    return _SIGNAL_NAMES.get(number, f"signal {number}") if number else None


def _derived_id(*parts: object) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_OID, repr(parts)))
