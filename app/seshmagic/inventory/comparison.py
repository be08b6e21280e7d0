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
    """The one phase and attempt that each node is charged to: its first, else that of the node above it."""
    placed: dict[Ref, Placement] = {}
    above = [UNPLACED]
    for node in shape.nodes:
        del above[node.depth + 1 :]
        owners = (placed.get(owner, UNPLACED) for owner in node.represents)
        options = (*node.placements, *owners, above[-1])
        placed[node.ref] = next((option for option in options if option != UNPLACED), UNPLACED)
        above.append(placed[node.ref])
    return placed


def compare(before: tuple[RunShape, RunUsage], after: tuple[RunShape, RunUsage]) -> RunComparison:
    earlier, later = _phases(*before), _phases(*after)
    names = sorted(earlier | later, key=lambda name: (name is None, name))
    phases = [PhaseComparison(name, earlier.get(name), later.get(name)) for name in names]
    return RunComparison(_whole(*before), _whole(*after), phases)


def _whole(shape: RunShape, spent: RunUsage) -> ComparedRun:
    outline = _outline(shape.nodes, {place for node in shape.nodes for place in node.placements}, spent.usage)
    # These also count the gaps that name no node.
    for gap in shape.gaps:
        if nameless := len(gap.unresolved_keys) or not gap.nodes:
            outline.gaps[gap.reason] = outline.gaps.get(gap.reason, 0) + nameless
            outline.failed += nameless if is_failure(gap.reason) else 0
    return ComparedRun(spent.run, spent.revision_id, spent.coverage, spent.sessions_not_held, outline)


def _phases(shape: RunShape, spent: RunUsage) -> dict[str | None, Outline]:
    placed = placements_of(shape)
    members: dict[str | None, list[TreeNode]] = {phase.phase_id: [] for phase in shape.phases}
    for node in shape.nodes:
        members.setdefault(placed[node.ref].phase_id, []).append(node)
    attempts: dict[str | None, list[Placement]] = {}
    for phase in shape.phases:
        attempts.setdefault(phase.phase_id, []).append(Placement(phase.phase_id, phase.attempt_id))
    usages: dict[str | None, list[Usage | None]] = {}
    for charged in spent.phases:
        usages.setdefault(charged.phase_id, []).append(charged.usage)
    return {
        name: _outline(nodes, attempts.get(name, ()), add_up(usages.get(name, ()))[0])
        for name, nodes in members.items()
    }


def _outline(nodes: list[TreeNode], attempts: Collection[Placement], usage: Usage | None) -> Outline:
    spawned = {node.ref for node in nodes if any(link.relation == "spawn" for link in node.parents)}
    transcripts = [node for node in nodes if node.ref.kind == "transcript"]
    # An invocation and the transcript that it is bound to are one agent.
    delegates = Counter(
        node.ref.harness or "" for node in transcripts if not spawned.isdisjoint((node.ref, *node.represents))
    )
    represented = {owner for node in transcripts for owner in node.represents}
    delegates.update(ref.kind for ref in spawned - represented if ref.kind != "transcript")
    return Outline(
        attempts=sum(place != UNPLACED for place in attempts),
        sessions=len(transcripts),
        delegates=dict(sorted(delegates.items())),
        failed=sum(any(map(is_failure, node.gap_reasons)) for node in nodes),
        gaps=dict(sorted(Counter(reason for node in nodes for reason in node.gap_reasons).items())),
        usage=usage,
    )
