"""What is inside a session, as text for people."""

from collections.abc import Iterable
from datetime import UTC, datetime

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
from seshmagic.cli.usage.display import USAGE_HEADERS, usage_cells
from seshmagic.harnesses.capabilities import Capabilities, Diagnostic
from seshmagic.harnesses.model import Counts, Event, FileEdit, Hunk, Marker, Relationship, ToolCall
from seshmagic.harnesses.views import replies
from seshmagic.harnesses.views.markdown import title

_CELL_CHARACTERS = 100


def print_events(events: list[Event], full: bool) -> None:
    for event in events:
        print_heading(title(event, _time(event.ts_ms)))
        print_quoted(event.text, full=full)
        if full and event.clipped:
            remark(f"Event {event.id} was cut short; 'seshmagic sessions show --raw' has all of it.")


def print_tool_calls(calls: list[ToolCall], full: bool) -> None:
    print_table(
        ("id", "time", "tool", "outcome", "target"),
        (
            (
                str(call.id),
                _time(call.ts_ms),
                call.name,
                _outcome(call.is_error),
                call.args_json
                if full
                else text.shorten(call.target or call.args_json or "", _CELL_CHARACTERS),
            )
            for call in calls
        ),
    )


def print_file_edits(edits: list[FileEdit], full: bool) -> None:
    if not full:
        print_table(
            ("id", "time", "tool", "outcome", "added", "removed", "file"),
            (
                (
                    str(e.id),
                    _time(e.ts_ms),
                    e.tool_name,
                    _outcome(e.is_error),
                    e.lines_added,
                    e.lines_removed,
                    _path(e),
                )
                for e in edits
            ),
        )
        return
    for edit in edits:
        print_heading(f"{edit.id}. {_path(edit)} ({edit.tool_name}, {_outcome(edit.is_error)})")
        lines = (line for hunk in edit.structured_patch or () for line in (_position(hunk), *hunk.lines))
        print_quoted("\n".join(lines), full=True)


def print_markers(markers: list[Marker], full: bool) -> None:
    print_table(
        ("id", "time", "kind", "subkind", "text"),
        (
            (
                str(marker.id),
                _time(marker.ts_ms),
                marker.kind,
                marker.subkind,
                marker.text or marker.payload_json
                if full
                else text.shorten(marker.text or "", _CELL_CHARACTERS),
            )
            for marker in markers
        ),
    )


def print_requests(requests: list[replies.RequestRow], full: bool) -> None:
    print_table(
        ("id", "time", "model", *USAGE_HEADERS, "tool calls", "note"),
        (
            (
                str(request.id),
                _time(request.first_ts_ms),
                request.model,
                *usage_cells(request.usage),
                len(request.tool_use_ids),
                request.usage_error
                or (request.usage and request.usage.accounting == "context-proxy" and "context size only")
                or None,
            )
            for request in requests
        ),
    )


def print_relationships(found: replies.Relationships) -> None:
    sections = {"Parents": found.as_child, "Children": found.as_parent, "Forks and resumes": found.continuity}
    for heading, links in sections.items():
        if links:
            print_heading(heading)
            _print_links(links, found.session_id)
    if not any(sections.values()):
        print_text("No parents or children are recorded.")
    _print_diagnostics(found.diagnostics)


def print_session_tree(tree: replies.SessionTree) -> None:
    unlinked: dict[str | None, list[Relationship]] = {}
    for link in tree.unlinked:
        unlinked.setdefault(link.parent_session_id, []).append(link)
    labels = []
    for node in tree.nodes:
        link_above = node.relationship
        notes = [
            link_above and link_above.relationship != "delegated" and link_above.relationship,
            link_above and link_above.child_agent_type,
            link_above and link_above.child_agent_name,
            not node.has_events and "no events on the hub",
            node.truncated and "more below",
        ]
        labels.append((node.depth, text.noted(node.session_id, notes)))
        labels += [
            (
                node.depth + 1,
                text.noted("unlinked delegation", [link.child_agent_type, link.evidence_locator]),
            )
            for link in unlinked.get(node.session_id, ())
        ]
    print_tree(labels)
    _print_diagnostics(tree.diagnostics)


def print_capabilities(abilities: Capabilities) -> None:
    print_fields(
        {
            "Harness": abilities.source,
            "Format": abilities.source_format,
            "Capability": abilities.capability,
            "Records": abilities.evidence_kinds,
            "Missing": abilities.missing_evidence_kinds,
            "Unavailable": abilities.unavailable,
            "Names children": abilities.relationships.stable_child_identity,
        }
        | ({"Holds": _held(abilities.evidence)} if isinstance(abilities, replies.SessionCapabilities) else {})
    )
    _print_diagnostics(getattr(abilities, "diagnostics", ()))


def print_hydration(hydration: replies.Hydration) -> None:
    print_fields(
        {
            "Session": f"{hydration.source} {hydration.session_id}",
            "Status": hydration.status,
            "Capability": hydration.capability,
            "Records": hydration.coverage,
            "Holds": _held(hydration.evidence),
            "Related": hydration.related_session_ids,
        }
    )
    _print_diagnostics(hydration.diagnostics)


def _print_links(links: list[Relationship], session_id: str) -> None:
    print_table(
        ("session", "relationship", "identity", "agent", "started", "evidence"),
        (
            (
                link.parent_session_id if link.child_session_id == session_id else link.child_session_id,
                link.relationship + (" from" if link.child_session_id == session_id else " to"),
                link.identity_status,
                link.child_agent_type or link.child_agent_name,
                _time(link.spawned_at_ms),
                f"{link.evidence_kind}, {link.evidence_locator}",
            )
            for link in links
        ),
    )


def _print_diagnostics(diagnostics: Iterable[Diagnostic]) -> None:
    for diagnostic in diagnostics:
        remark(diagnostic.message)


def _held(counts: Counts) -> list[str]:
    amounts = {
        "event": counts.events,
        "prompt": counts.prompts,
        "tool call": counts.tool_calls,
        "error": counts.error_events,
        "file edit": counts.file_edits,
        "marker": counts.markers,
    }
    return [text.count(amount, noun) for noun, amount in amounts.items()]


def _position(hunk: Hunk) -> str:
    if hunk.old_start is None or hunk.new_start is None:
        return "@@"
    return f"@@ -{hunk.old_start},{hunk.old_lines} +{hunk.new_start},{hunk.new_lines} @@"


def _path(edit: FileEdit) -> str:
    return " -> ".join(filter(None, (edit.file_path, edit.moved_to)))


def _outcome(is_error: bool | None) -> str:
    return {None: "unknown", False: "ok", True: "failed"}[is_error]


def _time(ts_ms: int | None) -> str | None:
    return f"{datetime.fromtimestamp(ts_ms // 1000, UTC).astimezone():%Y-%m-%d %H:%M:%S}" if ts_ms else None
