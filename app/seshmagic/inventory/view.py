"""The facts of one revision, arranged for people: phases, the lineage tree, gaps and failed agents."""

import re
from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime
from functools import cached_property
from operator import itemgetter

from seshmagic.harnesses.formats import COMMAND
from seshmagic.inventory.confidence import STRENGTH, VERIFIED
from seshmagic.inventory.labels import (
    ENDED,
    EXITED_MS,
    IS_COMMAND,
    RUN_LABELS,
    SIGNAL,
    STARTED_MS,
    WORKFLOW,
    label_of,
)
from seshmagic.inventory.shares import ALWAYS, LATEST_MS, Period
from seshmagic.inventory.wording import BODY_WITHHELD
from seshmagic.protocol.hashes import node_key
from seshmagic.protocol.inventory import (
    Binding,
    Capture,
    Coverage,
    Edge,
    Gap,
    Membership,
    Node,
    Payload,
    Ref,
    refs_of,
)
from seshmagic.protocol.runs import FailedAgent, GapView, Link, Outcome, Phase, Placement, RunShape, TreeNode
from seshmagic.protocol.units import from_ms, in_ms

_NUMBER = re.compile("[0-9]{1,14}")
_CANCELLED = "invocation_cancelled"
_UNFINISHED = {"invocation_pending", "invocation_running"}
_CUT_OFF = {"capture_wrapper_killed", "invocation_unsettled_at_seal"}
_ERRORS = ("invocation_failed", "invocation_launch_failed", "invocation_transport_failed_before_announce")


def run_shape(payloads: Iterable[Payload]) -> RunShape:
    return RunView(payloads).shape()


def is_failure(gap_reason: str) -> bool:
    """Whether an agent failed, never started, or was stopped."""
    return gap_reason.startswith((*_ERRORS, _CANCELLED, *_CUT_OFF))


def _is_ours(receipt: Capture) -> bool:
    """Another producer may archive one content in several envelopes, or deliver only some versions."""
    return receipt.evidence.producer_id.startswith("seshmagic-")


class RunView:
    """Joins facts by node. Nodes keep the order in which the facts first name them."""

    def __init__(self, payloads: Iterable[Payload] = ()) -> None:
        self.counts: Counter[type[Payload]] = Counter()
        self._named: dict[Ref, None] = {}
        self._placements: dict[Ref, dict[Placement, None]] = defaultdict(dict)
        self._parents: dict[Ref, dict[Link, None]] = defaultdict(dict)
        self._bindings: list[tuple[Ref, Ref]] = []
        """Each verified owner and its transcript."""
        self._gaps: list[Gap] = []
        self.remote_hashes: dict[Ref, set[str]] = defaultdict(set)
        """For each node, the versions that a hub is said to have taken."""
        self._last_archived: dict[Ref, tuple[int, str]] = {}
        self._recaptures: Counter[Ref] = Counter()
        """How many more versions than one our own producer archived."""
        self._labels: dict[str, set[str]] = defaultdict(set)
        self._signals: dict[Ref, str] = {}
        self._times: dict[str, dict[Ref, datetime]] = {STARTED_MS: {}, EXITED_MS: {}}
        self._commands: set[Ref] = set()
        """Invocations that are no agent, such as a script."""
        self._is_backfilled = False
        self.add(payloads)

    def add(self, payloads: Iterable[Payload]) -> None:
        """Add every fact before reading. Evidence is not kept, so a large run can come a page at a time."""
        for payload in payloads:
            self.counts[type(payload)] += 1
            for ref in refs_of(payload):
                self._named[ref.interned()] = None
            match payload:
                case Node():
                    self._add_labels(payload)
                case Membership():
                    self._placements[payload.node][Placement(payload.phase_id, payload.attempt_id)] = None
                    self._is_backfilled |= payload.confidence == "candidate"
                case Edge():
                    link = Link(payload.parent, payload.relation, payload.confidence)
                    self._parents[payload.child][link] = None
                case Binding() if payload.confidence in VERIFIED:
                    self._bindings.append((payload.owner, payload.transcript))
                case Gap():
                    self._gaps.append(payload)
                case Capture(destination="remote", transcript_revision=str(content_hash)):
                    self.remote_hashes[payload.node].add(content_hash)
                case Capture(destination="local", archived_byte_hash=str(digest)):
                    if payload.node in self._last_archived and _is_ours(payload):
                        self._recaptures[payload.node] += 1
                    receipt = payload.receipt_sequence, digest
                    self._last_archived[payload.node] = max(
                        receipt, self._last_archived.get(payload.node, receipt)
                    )

    def _add_labels(self, node: Node) -> None:
        for proof in node.evidence:
            if (label := label_of(proof)) is None:
                if proof.evidence_id == f"command:{node.ref.local_id}":  # The proof of a `CommandClaim`.
                    self._commands.add(node.ref)
            elif label.name == IS_COMMAND:
                self._commands.add(node.ref)
            elif label.name in self._times:
                if _NUMBER.fullmatch(label.value):
                    self._times[label.name][node.ref] = from_ms(int(label.value))
            elif label.name == SIGNAL:
                self._signals[node.ref] = label.value
            else:
                self._labels[label.name].add(label.value)

    @cached_property
    def nodes(self) -> list[Ref]:
        return list(self._named)

    @cached_property
    def _by_key(self) -> dict[str, Ref]:
        """The nodes that gaps or signals name."""
        wanted = {key for gap in self._gaps for key in gap.node_keys}.union(map(node_key, self._signals))
        return {key: ref for ref in self.nodes if (key := node_key(ref)) in wanted} if wanted else {}

    def transcripts(self) -> list[Ref]:
        return [ref for ref in self.nodes if ref.kind == "transcript"]

    def archived_hash(self, ref: Ref) -> str | None:
        """The SHA-256 of the bytes that the source captured last."""
        return receipt[1] if (receipt := self._last_archived.get(ref)) else None

    def lacks_receipts(self, ref: Ref) -> bool:
        """Whether it was archived several times, and a hub has not answered for each of those versions."""
        return ref in self._recaptures and len(self.remote_hashes.get(ref, ())) <= self._recaptures[ref]

    def withheld(self) -> set[Ref]:
        return {ref for gap in self.gaps() if gap.reason == BODY_WITHHELD for ref in gap.nodes}

    def gap_reasons(self) -> list[str]:
        return sorted({gap.reason for gap in self._gaps})

    def gaps(self) -> list[GapView]:
        return [
            GapView(
                gap.reason,
                nodes=[self._by_key[key] for key in gap.node_keys if key in self._by_key],
                unresolved_keys=[key for key in gap.node_keys if key not in self._by_key],
            )
            for gap in self._gaps
        ]

    def failed_agents(self) -> list[FailedAgent]:
        """A failure that names no node is still one failure, with an empty `node_key`."""
        # A process may catch the signal that stops it and exit 0, which leaves no gap.
        reasons = {node_key(ref): _CANCELLED for ref in self._signals} | {
            key: gap.reason for gap in self._gaps if is_failure(gap.reason) for key in gap.node_keys or ("",)
        }
        bound: dict[Ref, dict[Ref, None]] = defaultdict(dict)
        for owner, transcript in self._bindings:
            bound[owner][transcript] = None
        failed = []
        for key, reason in reasons.items():
            agent = FailedAgent(ref=None, node_key=key, reason=reason, placements=[], transcripts=[])
            if ref := self._by_key.get(key):
                agent.ref, agent.signal = ref, self._signals.get(ref)
                agent.was_retried = self._was_retried(ref)
                agent.placements = list(self._placements.get(ref, ()))
                agent.transcripts = [ref] if ref.kind == "transcript" else list(bound[ref])
                if (
                    log := Ref("transcript", ref.source_instance_id, ref.local_id, COMMAND.harness)
                ) in self._named:
                    agent.command_log, agent.transcripts = log, agent.transcripts or [log]
            failed.append(agent)
        return failed

    def outcome(self, coverage: Coverage) -> Outcome:
        """How the run ended. `coverage` is that of the same revision."""
        reasons = self._final_reasons()
        has_ended = ENDED in self._labels or coverage not in ("open", "unknown")
        of_any_attempt = set(self.gap_reasons())
        if not has_ended or any(
            each & _UNFINISHED and not each & _CUT_OFF for each in (reasons, of_any_attempt)
        ):
            return "running"
        # A signal also fails the scripts above it, while a failure also cancels the subagents below it.
        if not all(map(self._was_retried, self._signals)):
            return "stopped"
        if any(reason.startswith(_ERRORS) for reason in reasons):
            return "failed"
        return "stopped" if any(map(is_failure, reasons)) else "succeeded"

    def failure_reasons(self) -> list[str]:
        return sorted(filter(is_failure, self._final_reasons()))

    def _final_reasons(self) -> set[str]:
        """Of the gaps, but for those of attempts that were retried."""
        retried = {key for key, ref in self._by_key.items() if self._was_retried(ref)}
        return {gap.reason for gap in self._gaps if not retried.issuperset(gap.node_keys or ("",))}

    def _was_retried(self, ref: Ref) -> bool:
        """Whether it belongs only to attempts that no longer decide the outcome."""
        places = [place for place in self._placements.get(ref, ()) if place.attempt_id]
        return bool(places) and self._retried_attempts.issuperset(places)

    @cached_property
    def _retried_attempts(self) -> set[Placement]:
        """Those that another of their phase is known to follow: by its number, or else by its start."""
        starts: dict[Placement, datetime] = {}
        for ref, start in sorted(self._times[STARTED_MS].items(), key=itemgetter(1), reverse=True):
            starts |= dict.fromkeys(self._placements.get(ref, ()), start)
        phases: dict[str | None, set[Placement]] = defaultdict(set)
        for places in self._placements.values():
            for place in places:
                if place.attempt_id:
                    phases[place.phase_id].add(place)
        retried = set()
        for attempts in phases.values():
            if all(_NUMBER.fullmatch(each.attempt_id or "") for each in attempts):
                retried |= attempts - {max(attempts, key=lambda each: int(each.attempt_id or 0))}
            elif attempts <= starts.keys():
                retried |= attempts - {max(attempts, key=starts.__getitem__)}
        return retried

    def agent_count(self) -> int:
        """The sessions that worked in the run, and the launches of agents that left none."""
        owners = {owner for owner, _ in self._bindings}
        sessions = (ref for ref in self.transcripts() if ref.harness != COMMAND.harness)
        launches = {ref for ref in self.nodes if ref.kind == "invocation"} - owners - self._commands
        return sum(ref not in self._origins for ref in sessions) + len(launches)

    @cached_property
    def _origins(self) -> set[Ref]:
        """The sessions that the run names only because one of its own continues them under another id."""
        continued, spawned = set(), set()
        for child, links in self._parents.items():
            for link in links:
                if link.relation == "spawn":
                    spawned.add(child)
                elif child.kind == "transcript" and child != link.parent:
                    continued.add(link.parent)
        return continued - spawned - {each for _, each in self._bindings} - self._placements.keys()

    @cached_property
    def continued(self) -> set[Ref]:
        """Both ends of each resume and fork."""
        links = ((child, link) for child, links in self._parents.items() for link in links)
        return {end for child, link in links if link.relation != "spawn" for end in (child, link.parent)}

    def period(self) -> tuple[datetime, datetime] | None:
        """From the first start of a recorded command to the last start or exit. A stock run records none."""
        if not (starts := self._times[STARTED_MS].values()):
            return None
        return min(starts), max([*starts, *self._times[EXITED_MS].values()])

    def own_periods(
        self, published_at: datetime, first_published_at: datetime
    ) -> Callable[[Ref], tuple[Period, ...]]:
        """For each session, when the run can have worked on it. What is dated otherwise is inherited history.

        Only a recorded run that resumed or forked a session is limited. It has no part in a fork's origin,
        in what a fork copied, or in what a session did between the commands that used it.
        """
        starts = {ref: in_ms(at) for ref, at in self._times[STARTED_MS].items()}
        forks: dict[Ref, Ref] = {}
        launches: dict[Ref, list[Ref]] = defaultdict(list)
        for child, links in self._parents.items():
            for link in (each for each in links if each.relation != "spawn"):
                if child.kind == "transcript" and child != link.parent:
                    forks[child] = link.parent
                else:
                    launches[link.parent].append(child)
        if not (starts and (launches or forks)) or self._is_backfilled:
            return lambda _: ALWAYS
        busy = self._busy_periods()
        # An agent may outlive its launch, so the run lasts at least until these facts were published.
        # It began before its first revision, so a later start shows how fast the source's clock is.
        fast_ms = max(busy[0].start_ms - in_ms(first_published_at), 0)
        end_ms = max(busy[-1].end_ms, in_ms(published_at) + fast_ms)
        periods = dict.fromkeys(self._origins, tuple[Period, ...]())
        # A command that forks a session captures it again, with all that others have added.
        forked = {each for each in forks.values() if starts.keys() & self._owners.get(each, ())}
        for session in forked.union(forks, launches) - self._origins:
            first_ms, owners = busy[0].start_ms, self._owners.get(session, {})
            if session in forks:
                first_ms = min((starts.get(each, first_ms) for each in owners), default=first_ms)
            begun_ms = (starts[each] for each in (*launches[session], *owners) if each in starts)
            places = {bisect_right(busy, (each, LATEST_MS)) - 1 for each in (first_ms, *begun_ms)}
            used = [Period(max(first_ms, busy[each].start_ms), busy[each].end_ms) for each in sorted(places)]
            if session not in forked or max(places) == len(busy) - 1:
                used[-1] = used[-1]._replace(end_ms=end_ms)
            periods[session] = tuple(used)
        whole = (Period(busy[0].start_ms, end_ms),)
        return lambda session: periods.get(session, whole)

    def _busy_periods(self) -> list[Period]:
        """When some recorded command was running. One that another started records no exit of its own."""
        busy: list[Period] = []
        for ref, start in sorted(self._times[STARTED_MS].items(), key=itemgetter(1)):
            start_ms, exit_at = in_ms(start), self._times[EXITED_MS].get(ref)
            is_nested = any(link.relation == "spawn" for link in self._parents.get(ref, ()))
            is_within = bool(busy) and start_ms <= busy[-1].end_ms
            end_ms = (
                max(start_ms, in_ms(exit_at))
                if exit_at
                else start_ms
                if is_nested and is_within
                else LATEST_MS
            )
            if is_within:
                start_ms, end_ms = busy[-1].start_ms, max(end_ms, busy.pop().end_ms)
            busy.append(Period(start_ms, end_ms))
        return busy

    def resumed_at(self, owner: Ref, transcript: Ref) -> datetime | None:
        """When a later launch of this run took the transcript over, if that was recorded."""
        starts = self._times[STARTED_MS]
        if owner not in starts:
            return None
        owners = (starts[each] for each in self._owners.get(transcript, ()) if each in starts)
        return min((start for start in owners if start > starts[owner]), default=None)

    @cached_property
    def _owners(self) -> dict[Ref, dict[Ref, None]]:
        owners: dict[Ref, dict[Ref, None]] = defaultdict(dict)
        for owner, transcript in self._bindings:
            owners[transcript][owner] = None
        return owners

    def labels(self) -> dict[str, list[str]]:
        """What the recorded commands said of the run. Its phases may give a name several values."""
        return {name: sorted(self._labels[name]) for name in RUN_LABELS if name in self._labels}

    def workflow_id(self) -> str | None:
        """None for a stock run, which names its workflow only in its transcripts' metadata."""
        return min(self._labels.get(WORKFLOW, ()), default=None)

    def shape(self) -> RunShape:
        members: dict[Placement, list[Ref]] = defaultdict(list)
        for ref in self.nodes:
            for placement in self._placements.get(ref, ()):
                members[placement].append(ref)
        return RunShape(
            phases=[
                Phase(placement.phase_id, placement.attempt_id, members[placement])
                for placement in sorted(members, key=_phase_order)
            ],
            unlinked=[ref for ref in self.nodes if ref not in self._placements],
            nodes=self._tree(),
            gaps=self.gaps(),
        )

    def _tree(self) -> list[TreeNode]:
        parents = {ref: sorted(links, key=_link_order) for ref, links in self._parents.items()}
        owners = self._owners
        reasons: dict[str, dict[str, None]] = defaultdict(dict)
        for gap in self._gaps:
            for key in gap.node_keys:
                reasons[key][gap.reason] = None
        above = {ref: next(iter(refs)) for ref, refs in owners.items()}
        above |= {ref: links[0].parent for ref, links in parents.items()}
        return [
            TreeNode(
                ref=ref,
                node_key=(key := node_key(ref)),
                depth=depth,
                parents=parents.get(ref, []),
                represents=list(owners.get(ref, ())),
                placements=list(self._placements.get(ref, ())),
                gap_reasons=list(reasons.get(key, ())),
            )
            for ref, depth in _preorder(self.nodes, above)
        ]


def _preorder(nodes: list[Ref], above: dict[Ref, Ref]) -> Iterator[tuple[Ref, int]]:
    """Every node once, without recursion. A cycle is opened at one of its own nodes."""
    below: dict[Ref, list[Ref]] = defaultdict(list)
    for ref in nodes:
        if ref in above:
            below[above[ref]].append(ref)
    seen: set[Ref] = set()
    for start in sorted(nodes, key=above.__contains__):
        if start in seen:
            continue
        stack = [(_top(start, above), 0)]
        while stack:
            ref, depth = stack.pop()
            if ref not in seen:
                seen.add(ref)
                yield ref, depth
                stack.extend((child, depth + 1) for child in reversed(below[ref]))


def _top(ref: Ref, above: dict[Ref, Ref]) -> Ref:
    climbed = set()
    while ref in above and ref not in climbed:
        climbed.add(ref)
        ref = above[ref]
    return ref


def _link_order(link: Link) -> tuple[int, bool]:
    return -STRENGTH[link.confidence], link.relation != "spawn"


def _phase_order(placement: Placement) -> tuple[bool, str, str]:
    return placement.phase_id is None, placement.phase_id or "", placement.attempt_id or ""
