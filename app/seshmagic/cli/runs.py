"""`seshmagic runs`: workflow runs on the hub."""

from typing import Annotated

import typer

from seshmagic.cli import run_display
from seshmagic.cli.options import AllowHttp, Json, Limit, Since, Source, Token, Until, Url, connect, new_app
from seshmagic.cli.output import print_json, print_listing
from seshmagic.client.hub import HubClient
from seshmagic.protocol.errors import NotFound
from seshmagic.protocol.inventory import Coverage, Run

app = new_app("Workflow runs on the hub. RUN is an execution id, a unique prefix of one, or 'last'.")

RunName = Annotated[str, typer.Argument(metavar="RUN", help="An execution id, a unique prefix, or 'last'.")]
RevisionName = Annotated[
    str | None, typer.Option(metavar="REVISION", help="Its number or id. Default: the head.")
]


@app.command("list")
def list_runs(
    source: Source = None,
    workflow: Annotated[str | None, typer.Option(metavar="ID", help="Only this workflow.")] = None,
    failed: Annotated[bool, typer.Option("--failed", help="Only runs in which an agent failed.")] = False,
    coverage: Annotated[Coverage | None, typer.Option(help="Only this coverage.")] = None,
    gap: Annotated[str | None, typer.Option(metavar="REASON", help="Only runs with this gap.")] = None,
    since: Since = None,
    until: Until = None,
    limit: Limit = 50,
    as_json: Json = False,
    url: Url = None,
    token: Token = None,
    allow_http: AllowHttp = False,
) -> None:
    """List runs, newest first."""
    with connect(url, token, allow_http) as hub:
        runs = hub.runs.list(
            limit=limit + 1,
            source_instance_id=source,
            workflow_id=workflow,
            failed=failed or None,
            coverage=coverage,
            gap=gap,
            since=since,
            until=until,
        )
        print_listing("runs", runs, limit, as_json, run_display.print_runs)


@app.command()
def show(
    name: RunName,
    source: Source = None,
    revision: RevisionName = None,
    as_json: Json = False,
    url: Url = None,
    token: Token = None,
    allow_http: AllowHttp = False,
) -> None:
    """Show a run: its agents, what failed, what is missing, and which transcripts the hub holds."""
    with connect(url, token, allow_http) as hub:
        run = hub.runs.find(name, source)
        summary = hub.runs.summary(run, revision_id(hub, run, revision))
        if as_json:
            print_json(summary)
        else:
            run_display.print_run(summary, hub.runs.tree(run, summary.revision_id))


@app.command()
def revisions(
    name: RunName,
    source: Source = None,
    limit: Limit = 50,
    as_json: Json = False,
    url: Url = None,
    token: Token = None,
    allow_http: AllowHttp = False,
) -> None:
    """List a run's revisions, newest first."""
    with connect(url, token, allow_http) as hub:
        found = hub.runs.revisions(hub.runs.find(name, source), limit + 1)
        print_listing("revisions", found, limit, as_json, run_display.print_revisions)


@app.command()
def diff(
    name: RunName,
    source: Source = None,
    earlier: Annotated[
        str | None, typer.Option("--from", metavar="REVISION", help="Default: the parent of --to.")
    ] = None,
    to: RevisionName = None,
    as_json: Json = False,
    url: Url = None,
    token: Token = None,
    allow_http: AllowHttp = False,
) -> None:
    """Show the facts that were added and removed between two revisions of a run."""
    with connect(url, token, allow_http) as hub:
        run = hub.runs.find(name, source)
        difference = hub.runs.diff(run, revision_id(hub, run, earlier), revision_id(hub, run, to))
    (print_json if as_json else run_display.print_diff)(difference)


def revision_id(hub: HubClient, run: Run, name: str | None) -> str | None:
    """A revision's id, from that id or else from its number."""
    if name is None or not name.isdecimal():
        return name
    numbered = None
    for revision in hub.runs.revisions(run):
        if revision.revision_id == name:
            return name
        if str(revision.revision_sequence) == name:
            numbered = revision.revision_id
    if numbered is None:
        raise NotFound(f"{run.execution_id} has no revision {name}; see 'seshmagic runs revisions'")
    return numbered
