"""A run's nodes as agents: a launch and the transcript that it wrote are one piece of work."""

from dataclasses import dataclass, field
from datetime import UTC, datetime

from seshmagic.harnesses.model import Usage
from seshmagic.inventory.spending import LastError
from seshmagic.inventory.view import is_failure
from seshmagic.protocol.inventory import Ref
from seshmagic.protocol.runs import Link, Placement, TreeNode
from seshmagic.web.reads import HeldBody, RunRecord

_UNDATED = datetime.max.replace(tzinfo=UTC)


@dataclass(eq=False)
class Agent:
    """`ref` is its transcript, if it has one. `parents` has the strongest link to each parent first."""

    ref: Ref
    nodes: list[TreeNode] = field(default_factory=list)
    parents: dict["Agent", Link] = field(default_factory=dict)
    depth: int = 0
    body: HeldBody | None = None
    usage: Usage | None = None
    last_error: LastError | None = None

    @property
    def others(self) -> list[Ref]:
        return [node.ref for node in self.nodes if node.ref != self.ref]

    @property
    def gap_reasons(self) -> list[str]:
        return list(dict.fromkeys(reason for node in self.nodes for reason in node.gap_reasons))

    @property
    def placements(self) -> list[Placement]:
        return list(dict.fromkeys(placement for node in self.nodes for placement in node.placements))

    @property
    def failed(self) -> bool:
        return any(map(is_failure, self.gap_reasons))


@dataclass
class Group:
    """The agents of one attempt at a phase, or with no `placement` the unlinked ones."""

    placement: Placement | None
    agents: list[Agent]


@dataclass
class GapGroup:
    """`unlisted` counts the sessions that it names but the revision does not have."""

    reason: str
    details: list[str] = field(default_factory=list)
    agents: dict[Agent, None] = field(default_factory=dict)
    unlisted: int = 0


def agents_of(record: RunRecord) -> dict[Ref, Agent]:
    """The agent of every node, in the order of the tree."""
    nodes = record.shape.nodes
    standing_for: dict[Ref, Ref] = {}
    for node in nodes:
        for owner in node.represents:
            standing_for.setdefault(owner, node.ref)
    spent = record.spending.sessions if record.spending else {}
    agents: dict[Ref, Agent] = {}
    for node in nodes:
        ref = standing_for.get(node.ref, node.ref)
        if ref not in agents:
            agents[ref] = Agent(ref, body=record.bodies.get(ref))
            agents[ref].usage = spent.get((ref.harness or "", ref.local_id))
        agent = agents[node.ref] = agents[ref]
        agent.nodes.append(node)
        agent.last_error = agent.last_error or record.last_errors.get(node.node_key)
    for node in nodes:
        agent = agents[node.ref]
        for link in node.parents:
            if (parent := agents[link.parent]) is not agent:
                agent.parents.setdefault(parent, link)
    return agents


def in_tree_order(agents: list[Agent]) -> list[Agent]:
    """Each under its first parent, oldest first, setting `depth`. A cycle is opened where it is first met."""
    agents = sorted(agents, key=lambda agent: (agent.body and agent.body.started_at) or _UNDATED)
    members = set(agents)
    below: dict[Agent | None, list[Agent]] = {}
    for agent in agents:
        parent = next(iter(agent.parents), None)
        below.setdefault(parent if parent in members else None, []).append(agent)
    ordered: dict[Agent, None] = {}
    stack = [(agent, 0) for agent in reversed([*below.get(None, ()), *agents])]
    while stack:
        agent, depth = stack.pop()
        if agent not in ordered:
            ordered[agent], agent.depth = None, depth
            stack += [(child, depth + 1) for child in reversed(below.get(agent, ()))]
    return list(ordered)


def grouped(agents: list[Agent], phase_id: str | None, attempt_id: str | None) -> list[Group]:
    """By phase and attempt, then the unlinked. Both filters must match within one placement."""
    groups: dict[Placement | None, list[Agent]] = {}
    for agent in agents:
        for placement in agent.placements:
            if phase_id in (None, placement.phase_id) and attempt_id in (None, placement.attempt_id):
                groups.setdefault(placement, []).append(agent)
    if not (phase_id or attempt_id) and (unlinked := [agent for agent in agents if not agent.placements]):
        groups[None] = unlinked
    return [Group(placement, members) for placement, members in groups.items()]


def gap_groups(record: RunRecord, agents: dict[Ref, Agent]) -> list[GapGroup]:
    """Gaps that differ only in a detail, such as a line number, are one."""
    groups: dict[str, GapGroup] = {}
    for gap in record.shape.gaps:
        reason = gap.reason.partition(":")[0]
        group = groups.setdefault(reason, GapGroup(reason))
        group.details += [gap.reason.partition(":")[2]] if ":" in gap.reason else []
        group.agents |= dict.fromkeys(agents[ref] for ref in gap.nodes)
        group.unlisted += len(gap.unresolved_keys)
    return list(groups.values())
