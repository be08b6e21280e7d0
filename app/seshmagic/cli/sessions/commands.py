"""`seshmagic sessions`: sessions on the hub."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Unpack

import click
import msgspec

from seshmagic.cli import options, text
from seshmagic.cli.actions.display import print_made
from seshmagic.cli.hub import connect, hub_options
from seshmagic.cli.output import (
    print_bytes,
    print_fields,
    print_heading,
    print_json,
    print_listing,
    print_table,
)
from seshmagic.cli.runs.display import print_runs
from seshmagic.cli.sessions import facts, pages
from seshmagic.cli.sessions.ids import complete_id, one_session, read_by_prefix, session_arguments
from seshmagic.cli.sessions.resume import resume
from seshmagic.client.arguments import Values
from seshmagic.client.sessions import Narrowing, SessionFilters
from seshmagic.protocol.envelope import Metadata, StoredHeader
from seshmagic.protocol.errors import Forbidden, NotFound, Unauthenticated
from seshmagic.protocol.replies import VersionInfo
from seshmagic.protocol.search import Hit
from seshmagic.protocol.units import estimate

group = options.Group(help="Sessions on the hub.")


@group.command("list")
@options.filters
@options.sort
@options.limit(50)
@options.as_json
@hub_options
def list_sessions(sort: str, limit: int, as_json: bool, **filters: Unpack[SessionFilters]) -> None:
    """List sessions, the most recently active first."""
    with connect() as hub:
        sessions = hub.sessions.list_with_costs(limit=limit + 1, sort=sort, **filters)
        print_listing("sessions", sessions, limit, as_json, _print_sessions)


@group.command()
@one_session
@click.option("--raw", is_flag=True, help="Print the transcript's stored bytes, and nothing else.")
@options.as_json
@hub_options
def show(session_id: str, raw: bool, as_json: bool, **narrowing: Unpack[Narrowing]) -> None:
    """Show a session and its versions, or with --raw its transcript."""
    if raw and as_json:
        raise click.UsageError("--raw and --json do not go together")
    with connect() as hub:
        if raw:
            print_bytes(read_by_prefix(hub, hub.sessions.raw, session_id, **narrowing))
            return
        header = read_by_prefix(hub, hub.sessions.header, session_id, **narrowing)
        titled: dict[str, str | None] = {}
        # A title is text, which not every token may read.
        with suppress(Unauthenticated, Forbidden, NotFound):
            titled["title"] = hub.contents.title(header.session_id, **narrowing)
        narrowing["content_hash"] = None
        versions = list(hub.sessions.versions(header.session_id, **narrowing))
        made = hub.actions.list(
            made=True,
            session_id=header.session_id,
            harness=header.harness,
            source_instance_id=header.source_instance_id,
        )
    if as_json:
        print_json({**msgspec.structs.asdict(header), **titled, "versions": versions, "made": made.items})
    else:
        _print_session(header, titled.get("title"), versions)
        print_made(made)


@group.command()
@session_arguments
@options.sources
@options.limit(50)
@options.as_json
@hub_options
def runs(harness: str | None, session_id: str, source_instance_id: Values, limit: int, as_json: bool) -> None:
    """List the runs, on any source, that contain a session."""
    with connect() as hub:
        containing = partial(
            hub.runs.list, limit=limit + 1, harness=harness, source_instance_id=source_instance_id
        )
        found = list(containing(session_id=session_id)) or containing(
            session_id=complete_id(hub, session_id, harness, source_instance_id)
        )
        print_listing("runs", found, limit, as_json, print_runs)


for command in (*pages.COMMANDS, *facts.COMMANDS, resume):
    group.add_command(command)


def _print_sessions(sessions: list[Hit]) -> None:
    print_table(
        ("harness", "id", "source", "last active", "size", "est. cost", "project"),
        (
            (
                session.harness,
                session.session_id,
                session.source_instance_id,
                session.last_activity_at,
                text.size(session.size_bytes),
                estimate(session.estimated_cost_usd, session.unpriced_request_count),
                session.metadata and (session.metadata.repo or session.metadata.project),
            )
            for session in sessions
        ),
    )


def _print_session(session: StoredHeader, title: str | None, versions: list[VersionInfo]) -> None:
    metadata = session.metadata or Metadata()
    fields = {
        "Session": f"{session.harness} {session.session_id}",
        "Title": title,
        "Parent": session.parent_session_id,
        "Source": session.source_instance_id or "none (batch upload)",
        "Host": f"{session.origin.host} ({session.origin.environment})",
        "Started": session.started_at,
        "Last active": session.last_activity_at,
        "Directory": metadata.cwd,
        "Repository": metadata.repo,
        "Model": metadata.model,
        "Workflow": metadata.workflow_id,
        "Tags": metadata.tags,
        "File": metadata.source_path,
        "Format": session.source_format,
        "Size": text.size(session.size_bytes),
        "Version": session.content_hash,
    }
    print_fields({label: value for label, value in fields.items() if value})
    print_heading("Versions")
    _print_versions("latest", [(each, each.latest) for each in versions if not each.side_file])
    if side_files := [(each, each.side_file) for each in versions if each.side_file]:
        print_heading("Side files")
        _print_versions("name", side_files)


def _print_versions(heading: str, versions: Sequence[tuple[VersionInfo, bool | str]]) -> None:
    print_table(
        ("received", "source", "size", "redacted", heading, "content hash"),
        (
            (
                version.received_at,
                version.source_instance_id,
                text.size(version.size_bytes),
                [f"{amount} {kind}" for kind, amount in version.redactions.items()],
                cell,
                version.content_hash,
            )
            for version, cell in versions
        ),
    )
