"""`seshmagic sessions`: sessions on the hub."""

from functools import partial
from typing import Annotated

import msgspec
import typer

from seshmagic.cli import text
from seshmagic.cli.options import (
    AllowHttp,
    Harness,
    HarnessFilter,
    HostFilter,
    Json,
    Limit,
    ModelFilter,
    ProjectFilter,
    RepoFilter,
    SessionId,
    Since,
    Source,
    TagFilter,
    Token,
    Until,
    Url,
    Version,
    WorkflowFilter,
    connect,
    new_app,
)
from seshmagic.cli.output import (
    print_bytes,
    print_fields,
    print_heading,
    print_json,
    print_listing,
    print_table,
)
from seshmagic.cli.runs import display as run_display
from seshmagic.cli.sessions import facts, pages
from seshmagic.cli.sessions.ids import complete_id, read_by_prefix
from seshmagic.client.sessions import Narrowing
from seshmagic.protocol.envelope import Metadata, StoredHeader
from seshmagic.protocol.replies import VersionInfo

app = new_app("Sessions on the hub.")


@app.command("list")
def list_sessions(
    source: Source = None,
    harness: HarnessFilter = None,
    project: ProjectFilter = None,
    repo: RepoFilter = None,
    model: ModelFilter = None,
    workflow: WorkflowFilter = None,
    host: HostFilter = None,
    tag: TagFilter = None,
    since: Since = None,
    until: Until = None,
    limit: Limit = 50,
    as_json: Json = False,
    url: Url = None,
    token: Token = None,
    allow_http: AllowHttp = False,
) -> None:
    """List sessions, the most recently active first."""
    with connect(url, token, allow_http) as hub:
        sessions = hub.sessions.list(
            limit=limit + 1,
            source_instance_id=source,
            harness=harness,
            project=project,
            repo=repo,
            model=model,
            workflow_id=workflow,
            origin_host=host,
            tags=tag or None,
            since=since,
            until=until,
        )
        print_listing("sessions", sessions, limit, as_json, _print_sessions)


@app.command()
def show(
    harness: Harness,
    session_id: SessionId,
    source: Source = None,
    version: Version = None,
    raw: Annotated[
        bool, typer.Option("--raw", help="Print the transcript's stored bytes, and nothing else.")
    ] = False,
    as_json: Json = False,
    url: Url = None,
    token: Token = None,
    allow_http: AllowHttp = False,
) -> None:
    """Show a session and its versions, or with --raw its transcript."""
    if raw and as_json:
        raise typer.BadParameter("--raw and --json do not go together")
    copy = Narrowing(harness=harness, source_instance_id=source)
    pinned: Narrowing = {**copy, "content_hash": version}
    with connect(url, token, allow_http) as hub:
        if raw:
            print_bytes(read_by_prefix(hub, hub.sessions.raw, session_id, **pinned))
            return
        header = read_by_prefix(hub, hub.sessions.header, session_id, **pinned)
        versions = list(hub.sessions.versions(header.session_id, **copy))
    if as_json:
        print_json({**msgspec.structs.asdict(header), "versions": versions})
    else:
        _print_session(header, versions)


@app.command()
def runs(
    harness: Harness,
    session_id: SessionId,
    source: Source = None,
    limit: Limit = 50,
    as_json: Json = False,
    url: Url = None,
    token: Token = None,
    allow_http: AllowHttp = False,
) -> None:
    """List the runs, on any source, that contain a session."""
    with connect(url, token, allow_http) as hub:
        containing = partial(hub.runs.list, limit=limit + 1, harness=harness, source_instance_id=source)
        found = list(containing(session_id=session_id)) or containing(
            session_id=complete_id(hub, session_id, harness, source)
        )
        print_listing("runs", found, limit, as_json, run_display.print_runs)


pages.add_commands(app)
facts.add_commands(app)


def _print_sessions(sessions: list[StoredHeader]) -> None:
    print_table(
        ("harness", "id", "source", "last active", "size", "project"),
        (
            (
                session.harness,
                session.session_id,
                session.source_instance_id,
                session.last_activity_at,
                text.size(session.size_bytes),
                session.metadata and (session.metadata.repo or session.metadata.project),
            )
            for session in sessions
        ),
    )


def _print_session(session: StoredHeader, versions: list[VersionInfo]) -> None:
    metadata = session.metadata or Metadata()
    fields = {
        "Session": f"{session.harness} {session.session_id}",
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
    print_table(
        ("received", "source", "size", "redacted", "latest", "content hash"),
        (
            (
                version.received_at,
                version.source_instance_id,
                text.size(version.size_bytes),
                [f"{amount} {kind}" for kind, amount in version.redactions.items()],
                version.latest,
                version.content_hash,
            )
            for version in versions
        ),
    )
