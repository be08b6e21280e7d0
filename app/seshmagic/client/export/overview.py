"""An export's `README.md`: where a reviewer starts."""

from collections.abc import Iterator

from seshmagic.client.export.manifest import Manifest
from seshmagic.harnesses.model import Usage
from seshmagic.harnesses.views.markdown import fenced, span
from seshmagic.inventory.agents import Agent, agents_by_node, as_tree
from seshmagic.inventory.spending import RunFailures, RunUsage
from seshmagic.inventory.wording import place_text, ref_text
from seshmagic.protocol.inventory import Ref
from seshmagic.protocol.runs import Placement, RunTree

_DEEPEST_INDENT = 32
_HOW_TO_CHECK = """\
`seshmagic audit verify FOLDER --key KEY` needs no hub. `KEY` is what `seshmagic audit key` prints:
get it from the hub's operator, and never with this folder.
"""


def overview(manifest: Manifest, tree: RunTree, failures: RunFailures, spent: RunUsage) -> Iterator[str]:
    yield f"# Run {span(manifest.run.execution_id)}\n\n"
    yield f"- Source: {span(manifest.run.source_instance_id)}\n- Revision: {span(manifest.revision_id)}\n"
    yield f"- Coverage: {manifest.coverage}\n"
    yield f"- Transcripts: {len(manifest.transcripts)} saved, {len(manifest.unavailable)} unavailable\n"
    yield f"- Tokens: {_tokens(spent.usage)}\n"
    if not manifest.complete:
        yield "\n**This export is partial.** Report its gaps and unavailable transcripts with any finding.\n"

    agents = agents_by_node(tree.nodes, Agent)

    def name(ref: Ref) -> str:
        return span(ref_text(agents[ref].ref if ref in agents else ref))

    pages = {(each.harness, each.native_session_id): each.markdown for each in manifest.transcripts}
    yield from _section("Agents", [_agent(agent, pages) for agent in as_tree([*agents.values()])])
    yield from _section(
        "Failed agents",
        [
            f"{name(agent.ref) if agent.ref else 'An unnamed agent'}: {span(agent.reason)}\n\n"
            + (f"{fenced(agent.last_error.text)}\n\n" if agent.last_error else "")
            for agent in failures.items
        ],
    )
    yield from _section(
        "Gaps",
        [
            f"- {span(gap.reason)}: "
            + (", ".join([*map(name, gap.nodes), *map(span, gap.unresolved_keys)]) or "the whole run")
            + "\n"
            for gap in tree.gaps
        ],
    )
    yield from _section(
        "Unavailable transcripts",
        [f"- {span(f'{a.harness} {a.native_session_id}')}: {a.detail}\n" for a in manifest.unavailable],
    )
    yield from _section(
        "Tokens by phase",
        [f"- {_phase(Placement(p.phase_id, p.attempt_id))}: {_tokens(p.usage)}\n" for p in spent.phases],
    )
    yield from _section("Checking this folder", [_HOW_TO_CHECK])


def _section(title: str, lines: list[str]) -> list[str]:
    return [f"\n## {title}\n\n", *lines] if lines else []


def _agent(agent: Agent, pages: dict[tuple[str, str], str]) -> str:
    page = pages.get((agent.ref.harness or "", agent.ref.local_id))
    notes = [span(ref_text(agent.ref)), *map(_phase, agent.placements), *map(span, agent.gap_reasons)]
    notes += [f"[transcript]({page})"] if page else []
    return f"{'  ' * min(agent.depth, _DEEPEST_INDENT)}- {', '.join(notes)}\n"


def _phase(placement: Placement) -> str:
    name = place_text(placement.phase_id, placement.attempt_id)
    return f"phase {span(name)}" if name else "no phase"


def _tokens(usage: Usage | None) -> str:
    if usage is None:
        return "none recorded"
    counts = {
        "input": usage.input_tokens,
        "output": usage.output_tokens,
        "cache read": usage.cache_read_tokens,
        "cache write": usage.cache_write_tokens,
    }
    return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count is not None)
