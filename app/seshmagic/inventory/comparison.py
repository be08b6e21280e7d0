"""Two different runs side by side. Their ids never match, so they are compared by phase and by kind."""

from collections import Counter
from collections.abc import Collection

from seshmagic.harnesses.model import Usage
from seshmagic.harnesses.usage import add_up
from seshmagic.inventory.spending import ComparedRun, Outline, PhaseComparison, RunComparison, RunUsage
from seshmagic.inventory.view import is_failure
from seshmagic.protocol.inventory import Ref
from seshmagic.protocol.runs import Placement, RunShape, TreeNode

UNPLACED = Placement(None, None)


def placements_of(shape: RunShape) -> dict[Ref, Placement]:
    """The one phase and attempt that each node is charged to.

    Of several, it is the one in which the node was started. With none, it is its owner's or its parent's.
    """
    placed: dict[Ref, Placement] = {}
    above = [UNPLACED]
    for node in shape.nodes:
        del above[node.depth + 1 :]
        owners = (placed.get(owner, UNPLACED) for owner in node.represents)
        options = (*sorted(node.placements, key=lambda place: place != above[-1]), *owners, above[-1])
        placed[node.ref] = next((option for option in options if option != UNPLACED), UNPLACED)
        above.append(placed[node.ref])
    return placed


def compare(before: tuple[RunShape, RunUsage], after: tuple[RunShape, RunUsage]) -> RunComparison:
    earlier, later = _phases(*before), _phases(*after)
    names = sorted(earlier | later, key=lambda name: (name is None, name))
    phases = [PhaseComparison(name, earlier.get(name), later.get(name)) for name in names]
    return RunComparison(_whole(*before), _whole(*after), phases)


def _whole(shape: RunShape, spent: RunUsage) -> ComparedRun:
    attempts = {place for node in shape.nodes for place in node.placements}
    outline = _outline(
        shape.nodes, _delegates(shape), attempts, spent.usage, spent.session_count + spent.sessions_not_held
    )
    # These also count the gaps that name no node.
    for gap in shape.gaps:
        if nameless := len(gap.unresolved_keys) or not gap.nodes:
            outline.gaps[gap.reason] = outline.gaps.get(gap.reason, 0) + nameless
            outline.failed += nameless if is_failure(gap.reason) else 0
    return ComparedRun(spent.run, spent.revision_id, spent.coverage, spent.sessions_not_held, outline)


def _phases(shape: RunShape, spent: RunUsage) -> dict[str | None, Outline]:
    placed, delegates = placements_of(shape), _delegates(shape)
    members: dict[str | None, list[TreeNode]] = {phase.phase_id: [] for phase in shape.phases}
    for node in shape.nodes:
        members.setdefault(placed[node.ref].phase_id, []).append(node)
    attempts: dict[str | None, list[Placement]] = {}
    for phase in shape.phases:
        attempts.setdefault(phase.phase_id, []).append(Placement(phase.phase_id, phase.attempt_id))
    usages: dict[str | None, list[Usage | None]] = {}
    sessions = Counter(agent.phase_id for agent in spent.sessions if agent.state != "present")
    for charged in spent.phases:
        sessions[charged.phase_id] += charged.session_count
        usages.setdefault(charged.phase_id, []).append(charged.usage)
    return {
        name: _outline(
            nodes, delegates, attempts.get(name, ()), add_up(usages.get(name, ()))[0], sessions[name]
        )
        for name, nodes in members.items()
    }


def _delegates(shape: RunShape) -> set[Ref]:
    """Agents that another agent started, and not a script. A transcript and its owners are one agent."""
    owners = {owner for node in shape.nodes for owner in node.represents}
    agents = owners | {node.ref for node in shape.nodes if node.ref.kind != "invocation"}
    spawners = {
        node.ref: {link.parent for link in node.parents if link.relation == "spawn"} & agents
        for node in shape.nodes
    }
    found = set()
    for node in shape.nodes:
        names = {node.ref, *node.represents}
        if node.ref not in owners and any(spawners[name] - names for name in names):
            found.add(node.ref)
    return found


def _outline(
    nodes: list[TreeNode],
    delegates: set[Ref],
    attempts: Collection[Placement],
    usage: Usage | None,
    sessions: int,
) -> Outline:
    return Outline(
        attempts=sum(place != UNPLACED for place in attempts),
        sessions=sessions,
        delegates=dict(
            sorted(
                Counter(ref.harness or ref.kind for node in nodes if (ref := node.ref) in delegates).items()
            )
        ),
        failed=sum(any(map(is_failure, node.gap_reasons)) for node in nodes),
        gaps=dict(sorted(Counter(reason for node in nodes for reason in node.gap_reasons).items())),
        usage=usage,
    )
