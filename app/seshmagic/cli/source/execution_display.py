"""A run's inventory as lines of text."""

from collections import defaultdict
from collections.abc import Iterator

from seshmagic.cli.text import one_line
from seshmagic.inventory.view import run_shape
from seshmagic.protocol.inventory import (
    Binding,
    Capture,
    Edge,
    Gap,
    Membership,
    Node,
    Payload,
    Ref,
    Retraction,
)
from seshmagic.protocol.runs import Phase
from seshmagic.source.reads.model import Page, Summary
from seshmagic.source.reads.summary import namespace_of
from seshmagic.source.reads.traversal import Request, Traversal


def summary_lines(summary: Summary) -> Iterator[str]:
    yield f"Session inventory: {one_line(summary.counts_display)}"
    yield f"  Coverage:   {summary.coverage_display}{'' if summary.complete else ' (incomplete)'}"
    yield f"  Details:    {one_line(summary.follow_up_command)}"


def why_incomplete(read: Traversal) -> str:
    reasons = []
    if read.summary.coverage_state != "reconciled":
        reasons.append(f"coverage is {read.summary.coverage_display}")
    elif not read.coverage_complete:
        reasons.append("the revision that was read is not the current one")
    if read.filters:
        reasons.append("a filtered read is never complete")
    elif read.pending_sections:
        reasons.append(f"not read to the end: {', '.join(read.pending_sections)} (use --all)")
    return "; ".join(reasons)


def listing_lines(read: Traversal, request: Request) -> Iterator[str]:
    yield from map(one_line, _header(read))
    if read.snapshot_id is None:
        yield "No published inventory yet."
        return
    if request.every_section:
        yield from map(one_line, _grouped(read))
    else:
        yield ""
        for page in read.pages:
            overrides = _overrides([page])
            for item in page.items:
                for columns in _item_lines(item, overrides, read.summary):
                    yield "\t".join(map(one_line, columns))
    yield from map(one_line, _footer(read, request))


def _header(read: Traversal) -> Iterator[str]:
    status, summary = read.status, read.summary
    if read.refresh:
        yield f"Refresh job: {read.refresh.job_id}; status: {read.refresh.stage}"
    yield f"Execution: {status.run.execution_id} (source {status.run.source_instance_id})"
    if read.snapshot_id:
        yield f"Revision: {read.revision} (snapshot {read.snapshot_id})"
    waiting = " (newer evidence awaiting reconstruction)" if status.later_evidence_pending else ""
    yield f"Reconstruction: {status.reconstruction_status}{waiting}"
    yield f"Coverage: {summary.coverage_display}"
    yield f"Sessions: {summary.counts_display}"
    yield f"Remote replication: {summary.remote_replication}"


def _footer(read: Traversal, request: Request) -> Iterator[str]:
    if read.traversal_complete:
        return
    yield ""
    causes = [f"filtered by {name} {value}" for name, value in read.filters.items()]
    if read.page_budget_exhausted:
        causes.append(f"stopped at --max-pages {request.max_pages}")
    if read.pending_sections:
        causes.append(f"sections not fully read: {', '.join(read.pending_sections)}")
    yield f"Partial listing: {'; '.join(causes)}"
    if read.next_cursor:
        yield f"More results: --cursor {read.next_cursor}"
    elif not request.everything:
        yield f"Full inventory: {read.summary.follow_up_command}"


def _item_lines(
    item: Payload, overrides: dict[str | None, str], summary: Summary
) -> Iterator[tuple[str, ...]]:
    match item:
        case Node():
            yield namespace_of(item.ref), item.ref.local_id
        case Membership():
            phase, attempt = f"phase={item.phase_id or '-'}", f"attempt={item.attempt_id or '-'}"
            yield _name(item.node), phase, attempt, item.confidence
        case Edge():
            yield f"{_name(item.parent)} -> {_name(item.child)}", item.relation, item.confidence
        case Capture():
            where = (
                "local"
                if item.destination == "local"
                else f"remote (replication {summary.remote_replication})"
            )
            current = _override(item, overrides) or "unchecked"
            yield _name(item.node), f"{where}: recorded={item.availability}; current={current}"
            if item.archived_byte_hash:
                yield (f"Archived bytes SHA-256: {item.archived_byte_hash}",)
        case Gap():
            yield item.reason, f"affected={len(item.node_keys)}", f"evidence={len(item.evidence_ids)}"
        case Binding():
            yield f"{_name(item.owner)} represents {_name(item.transcript)}", item.confidence
        case Retraction():
            yield (f"correction: {item.target.evidence_id} corrected by {item.evidence.evidence_id}",)


def _grouped(read: Traversal) -> Iterator[str]:
    items = [item for page in read.pages for item in page.items]
    shape, overrides = run_shape(items), _overrides(read.pages)
    details: defaultdict[Ref, list[str]] = defaultdict(list)
    receipts: defaultdict[Ref, list[Capture]] = defaultdict(list)
    for node in shape.nodes:
        for link in node.parents:
            details[node.ref].append(f"parent: {_name(link.parent)} ({link.relation}, {link.confidence})")
    for item in items:
        if isinstance(item, Binding):
            details[item.transcript].append(f"represents: {_name(item.owner)} ({item.confidence})")
        elif isinstance(item, Capture):
            receipts[item.node].append(item)

    # A filtered read names the far ends of edges and bindings without listing them.
    listed = {item.ref for item in items if isinstance(item, Node)}
    groups = sorted(((_label(phase), phase.nodes) for phase in shape.phases), key=lambda group: group[0])
    if unlinked := [ref for ref in shape.unlinked if ref in listed]:
        read_all = "membership" not in read.pending_sections
        groups.append(("Unlinked (no phase membership)" if read_all else "Membership not read", unlinked))
    for label, refs in groups:
        yield from ("", label)
        for ref in sorted(refs, key=_name):
            yield f"  {_name(ref)}"
            yield f"    harness: {ref.harness or '-'}; kind: {ref.kind}; source: {ref.source_instance_id}"
            yield from (f"    {line}" for line in details[ref])
            if (ref.kind == "transcript" or receipts[ref]) and "capture" not in read.pending_sections:
                yield f"    {_bodies(receipts[ref], overrides, read.summary)}"
    if shape.gaps:
        yield from ("", "Gaps")
    for gap in shape.gaps:
        names = ", ".join([*map(_name, gap.nodes), *gap.unresolved_keys])
        yield f"  {gap.reason}: {names}" if names else f"  {gap.reason} (run-level)"


def _bodies(receipts: list[Capture], overrides: dict[str | None, str], summary: Summary) -> str:
    states: dict[str, list[str]] = {"local": [], "remote": []}
    for receipt in sorted(receipts, key=lambda receipt: receipt.receipt_sequence):
        now = _override(receipt, overrides)
        states[receipt.destination].append(receipt.availability + (f" (now {now})" if now else ""))
    absent = "not replicated" if summary.remote_replication == "enabled" else "remote replication disabled"
    local, remote = ", ".join(states["local"]) or "not captured", ", ".join(states["remote"]) or absent
    return f"local: {local}; replication: {remote}"


def _overrides(pages: list[Page]) -> dict[str | None, str]:
    return {
        digest: override.status
        for page in pages
        for override in page.body_overrides
        for digest in (override.archive_sha256, override.source_content_hash)
        if digest
    }


def _override(receipt: Capture, overrides: dict[str | None, str]) -> str | None:
    local = receipt.destination == "local"
    return overrides.get(receipt.archived_byte_hash if local else receipt.transcript_revision)


def _label(phase: Phase) -> str:
    return f"Phase {phase.phase_id or '(unassigned)'} / attempt {phase.attempt_id or '(unknown)'}"


def _name(ref: Ref) -> str:
    return f"{namespace_of(ref)}/{ref.local_id}"
