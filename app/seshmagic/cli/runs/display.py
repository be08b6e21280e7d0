"""Runs as text for people."""

import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from seshmagic.cli import text
from seshmagic.cli.output import (
    print_fields,
    print_heading,
    print_quoted,
    print_table,
    print_text,
    print_tree,
    remark,
)
from seshmagic.harnesses.formats import COMMAND
from seshmagic.inventory.agents import Agent, agents_by_node, as_tree
from seshmagic.inventory.spending import ExplainedFailure
from seshmagic.inventory.wording import (
    FOLLOWS_LATEST,
    fact_text,
    gap_meaning,
    label_fields,
    outcome_text,
    place_text,
    ref_text,
)
from seshmagic.protocol.inventory import Ref, Revision
from seshmagic.protocol.runs import (
    Body,
    GapView,
    ListedRun,
    Placement,
    RevisionInfo,
    RunDiff,
    RunSummary,
    RunTree,
)
from seshmagic.protocol.units import estimate

if TYPE_CHECKING:
    from seshmagic.client.export.manifest import Manifest

_ARRIVAL = "when the inventory arrived; the hub has received none of the run's sessions"
_WORTH_SAYING = ("resume", "fork", "candidate", "conflicting")


def print_runs(runs: list[ListedRun]) -> None:
    print_table(
        (
            *("run", "source", "workflow", "started", "took", "outcome", "coverage", "agents", "failed"),
            *("est. cost", "gaps"),
        ),
        (
            (
                run.execution_id,
                run.source_instance_id,
                run.workflow_id,
                text.cell(run.started_at) + ("*" if run.times_from == "arrival" else ""),
                text.span(run.ended_at - run.started_at) if run.times_from == "activity" else None,
                run.outcome,
                run.coverage,
                run.agent_count,
                run.failed_count,
                estimate(run.estimated_cost_usd, run.unpriced_request_count),
                run.gap_reasons,
            )
            for run in runs
        ),
    )
    if any(run.times_from == "arrival" for run in runs):
        remark(f"* {_ARRIVAL}")


def print_revisions(revisions: list[RevisionInfo]) -> None:
    print_table(
        ("number", "id", "published", "coverage", "records"),
        (
            (str(r.revision_sequence), r.revision_id, r.published_at, r.coverage, r.expected_record_count)
            for r in revisions
        ),
    )


def print_run(run: RunSummary, tree: RunTree, command_failures: list[str]) -> None:
    held = run.body_counts
    withheld = sum(body.withheld for body in run.bodies)
    absent = f"{held.not_received - withheld:,} not received, {held.deleted:,} deleted"
    absent += f", {withheld:,} withheld by the source" if withheld else ""
    absent += f", {held.expired:,} expired" if held.expired else ""
    outdated = sum(body.outdated for body in run.bodies)
    present = f"{held.present:,} present" + (f" ({outdated:,} outdated)" if outdated else "")
    timing = text.span(run.ended_at - run.started_at) if run.times_from == "activity" else _ARRIVAL
    print_fields(
        {
            "Run": run.execution_id,
            "Source": run.source_instance_id,
            "Workflow": run.workflow_id,
            **label_fields(run.labels),
            "Outcome": outcome_text(run.outcome, run.failed_agents),
            "Coverage": f"{run.coverage}, as the producer claims",
            "Time": f"{text.cell(run.started_at)} to {text.cell(run.ended_at)} ({timing})",
            "Revision": f"{_revision(run.revision)}, {'the head' if run.is_head else 'not the head'}",
            "Transcripts": f"{present}, {absent}",
            "Agents": run.agent_count,
            "Failed agents": run.failed_count,
        }
    )
    agents = agents_by_node(tree.nodes, Agent)
    if agents:
        print_heading("Agents")
        bodies = {(body.harness, body.native_session_id): body for body in run.bodies}
        print_tree(
            (agent.depth, _agent(agent, bodies.get((agent.ref.harness or "", agent.ref.local_id))))
            for agent in as_tree([*agents.values()])
        )
    if run.failed_agents:
        print_heading("Failed agents")
        print_table(
            ("agent", "reason", "phase"),
            (
                (
                    _names(a.transcripts or [*filter(None, [a.ref])], agents) or a.node_key,
                    text.noted(a.reason, [a.signal] if a.signal else []),
                    _places(a.placements),
                )
                for a in run.failed_agents
            ),
        )
    for agent in run.failed_agents:
        if (
            isinstance(agent, ExplainedFailure)
            and (error := agent.last_error)
            and error.harness != COMMAND.harness
        ):
            tool = f", from {error.tool_name}" if error.tool_name else ""
            print_heading(f"Last error of {error.harness} {error.session_id}{tool}")
            print_quoted(error.text)
    for failure in command_failures:
        print_heading("Failed command")
        print_quoted(failure)
    if run.gaps:
        print_heading("Gaps")
        print_table(
            ("reason", "concerns", "meaning"),
            ((gap.reason, _concerns(gap, agents), gap_meaning(gap.reason)) for gap in run.gaps),
        )
    if run.follows_latest:
        remark(FOLLOWS_LATEST)
    if failed := [ref for agent in run.failed_agents for ref in agent.transcripts]:
        remark(f"To read a failed agent: seshmagic events {shlex.quote(failed[0].local_id)}")


def print_diff(difference: RunDiff) -> None:
    before, after = difference.from_revision, difference.to_revision
    changed = before and before.coverage != after.coverage
    print_fields(
        {
            "Run": difference.run.execution_id,
            "Source": difference.run.source_instance_id,
            "From": _revision(before) if before else "nothing",
            "To": _revision(after),
            "Coverage": f"{before.coverage} -> {after.coverage}" if before and changed else after.coverage,
            "Facts": f"{len(difference.added):,} added, {len(difference.removed):,} removed",
        }
    )
    if difference.added or difference.removed:
        print_text()
    for sign, facts in (("-", difference.removed), ("+", difference.added)):
        for fact in facts:
            print_text(
                text.one_line(f"{sign} {type(fact).__struct_config__.tag:10}  {fact_text(fact.payload)}")
            )


def print_export(folder: Path, manifest: "Manifest") -> None:
    print_fields(
        {
            "Folder": str(folder),
            "Run": manifest.run.execution_id,
            "Coverage": manifest.coverage,
            "Transcripts": f"{len(manifest.transcripts):,} saved, {len(manifest.unavailable):,} unavailable",
            "Proofs": f"{manifest.missing_proofs:,} missing; run 'seshmagic audit verify'"
            if manifest.missing_proofs
            else "included; README.md says how to check them",
        }
    )
    if manifest.unavailable:
        print_heading("Unavailable")
        print_table(
            ("harness", "id", "why"),
            ((a.harness, a.native_session_id, a.detail) for a in manifest.unavailable),
        )


def _revision(revision: Revision) -> str:
    return f"{revision.revision_sequence} ({revision.revision_id})"


def _places(placements: Iterable[Placement]) -> list[str]:
    return [name for p in placements if (name := place_text(p.phase_id, p.attempt_id))]


def _agent(agent: Agent, body: Body | None) -> str:
    """Its phase is named only where that is not its parent's."""
    parents = list(agent.parents.items())
    inherits = agent.depth and agent.placements == parents[0][0].placements
    notes = [] if inherits else [f"phase {name}" for name in _places(agent.placements)]
    if parents:
        (_, first), *others = parents
        notes += [word for word in (first.relation, first.confidence) if word in _WORTH_SAYING]
        notes += [f"also {link.relation} of {ref_text(parent.ref)}" for parent, link in others]
    if body:
        notes.append(
            body.shown_state.replace("_", " ") if body.size_bytes is None else text.size(body.size_bytes)
        )
        notes += [body.shown_state] if body.outdated else []
    for node in agent.nodes:
        is_one_of_several = len(agent.launches) > 1 and node.ref != agent.ref and _places(node.placements)
        where = f" in {', '.join(_places(node.placements))}" if is_one_of_several else ""
        notes += [reason + where for reason in node.gap_reasons]
    return text.noted(ref_text(agent.ref), list(dict.fromkeys(notes)))


def _names(refs: Iterable[Ref], agents: dict[Ref, Agent]) -> list[str]:
    """As the tree names them: a launch goes by its transcript."""
    return list(dict.fromkeys(ref_text(agents[ref].ref if ref in agents else ref) for ref in refs))


def _concerns(gap: GapView, agents: dict[Ref, Agent]) -> list[str]:
    unknown = [f"unknown node {key[:12]}" for key in gap.unresolved_keys]
    return _names(gap.nodes, agents) + unknown or ["the whole run"]
