"""An export's `README.md`: where a reviewer starts."""

from collections.abc import Iterator

from seshmagic.client.export.manifest import Manifest
from seshmagic.harnesses.model import Usage
from seshmagic.harnesses.views.markdown import fenced, span
from seshmagic.inventory.spending import RunFailures, RunUsage
from seshmagic.protocol.inventory import Ref
from seshmagic.protocol.runs import Placement, RunTree, TreeNode

_DEEPEST_INDENT = 32


def overview(manifest: Manifest, tree: RunTree, failures: RunFailures, spent: RunUsage) -> Iterator[str]:
    yield f"# Run {span(manifest.run.execution_id)}\n\n"
    yield f"- Source: {span(manifest.run.source_instance_id)}\n- Revision: {span(manifest.revision_id)}\n"
    yield f"- Coverage: {manifest.coverage}\n"
    yield f"- Transcripts: {len(manifest.transcripts)} saved, {len(manifest.unavailable)} unavailable\n"
    yield f"- Tokens: {_tokens(spent.usage)}\n"
    if not manifest.complete:
        yield "\n**This export is partial.** Report its gaps and unavailable transcripts with any finding.\n"

    pages = {(each.harness, each.native_session_id): each.markdown for each in manifest.transcripts}
    yield from _section("Sessions", [_node(node, pages) for node in tree.nodes])
    yield from _section(
        "Failed agents",
        [
            f"{_ref(agent.ref) if agent.ref else 'An unnamed agent'}: {span(agent.reason)}\n\n"
            + (f"{fenced(agent.last_error.text)}\n\n" if agent.last_error else "")
            for agent in failures.items
        ],
    )
    yield from _section(
        "Gaps",
        [
            f"- {span(gap.reason)}: "
            + (", ".join([*map(_ref, gap.nodes), *map(span, gap.unresolved_keys)]) or "the whole run")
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


def _section(title: str, lines: list[str]) -> list[str]:
    return [f"\n## {title}\n\n", *lines] if lines else []


def _node(node: TreeNode, pages: dict[tuple[str, str], str]) -> str:
    page = pages.get((node.ref.harness or "", node.ref.local_id))
    notes = [_ref(node.ref), *map(_phase, node.placements), *map(span, node.gap_reasons)]
    notes += [f"[transcript]({page})"] if page else []
    return f"{'  ' * min(node.depth, _DEEPEST_INDENT)}- {', '.join(notes)}\n"


def _ref(ref: Ref) -> str:
    return span(f"{ref.harness or ref.kind} {ref.local_id}")


def _phase(placement: Placement) -> str:
    name = "/".join(filter(None, (placement.phase_id, placement.attempt_id)))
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
