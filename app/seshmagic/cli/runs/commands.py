"""`seshmagic runs`: workflow runs on the hub."""

from pathlib import Path
from typing import Annotated

import typer

from seshmagic.cli.options import AllowHttp, Json, Limit, Since, Source, Token, Until, Url, connect, new_app
from seshmagic.cli.output import print_json, print_listing, remark
from seshmagic.cli.runs import display
from seshmagic.cli.usage import display as usage_display
from seshmagic.client.hub import HubClient
from seshmagic.protocol.errors import NotFound
from seshmagic.protocol.inventory import Coverage, Run
from seshmagic.protocol.runs import RunSummary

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
        print_listing("runs", runs, limit, as_json, display.print_runs)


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
        _explain_failures(hub, run, summary)
        if as_json:
            print_json(summary)
        else:
            display.print_run(summary, hub.runs.tree(run, summary.revision_id))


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
        print_listing("revisions", found, limit, as_json, display.print_revisions)


@app.command()
def diff(
    name: RunName,
    other: Annotated[
        str | None, typer.Argument(metavar="[OTHER]", help="A later run to compare with RUN.")
    ] = None,
    source: Source = None,
    earlier: Annotated[
        str | None,
        typer.Option(
            "--from", metavar="REVISION", help="Default: the parent of --to; with OTHER, the head of RUN."
        ),
    ] = None,
    to: RevisionName = None,
    other_source: Annotated[
        str | None, typer.Option(metavar="ID", help="The source of OTHER. Default: --source.")
    ] = None,
    as_json: Json = False,
    url: Url = None,
    token: Token = None,
    allow_http: AllowHttp = False,
) -> None:
    """Show what changed between two revisions of a run, or compare two runs by phase."""
    with connect(url, token, allow_http) as hub:
        run = hub.runs.find(name, source)
        if other is not None:
            later = hub.runs.find(other, other_source or source)
            compared = hub.usage.compare(
                run, later, revision_id(hub, run, earlier), revision_id(hub, later, to)
            )
            (print_json if as_json else usage_display.print_comparison)(compared)
            return
        difference = hub.runs.diff(run, revision_id(hub, run, earlier), revision_id(hub, run, to))
    (print_json if as_json else display.print_diff)(difference)


@app.command()
def usage(
    name: RunName,
    source: Source = None,
    revision: RevisionName = None,
    as_json: Json = False,
    url: Url = None,
    token: Token = None,
    allow_http: AllowHttp = False,
) -> None:
    """Show what a run spent, by phase, model and session."""
    with connect(url, token, allow_http) as hub:
        run = hub.runs.find(name, source)
        spent = hub.usage.of_run(run, revision_id(hub, run, revision))
    (print_json if as_json else usage_display.print_run_usage)(spent)


@app.command()
def export(
    name: RunName,
    folder: Annotated[Path | None, typer.Argument(metavar="[FOLDER]", help="The same as --out.")] = None,
    out: Annotated[
        Path | None,
        typer.Option(
            "--out", "-o", metavar="FOLDER", help="A new or empty folder. Default: named after the run."
        ),
    ] = None,
    source: Source = None,
    revision: RevisionName = None,
    require_complete: Annotated[
        bool,
        typer.Option(
            "--require-complete", help="Exit 1 unless the run is reconciled and nothing is unavailable."
        ),
    ] = False,
    as_json: Json = False,
    url: Url = None,
    token: Token = None,
    allow_http: AllowHttp = False,
) -> None:
    """Save a run for review: its inventory, gaps, tree, and each transcript as raw bytes and Markdown."""
    from seshmagic.cli.runs import export as run_export

    if folder and out:
        raise typer.BadParameter("name the folder once")
    with connect(url, token, allow_http) as hub:
        run = hub.runs.find(name, source)
        manifest = run_export.export(
            hub, run, revision_id(hub, run, revision), folder or out, as_json=as_json
        )
    if require_complete:
        run_export.require_complete(manifest)


def _explain_failures(hub: HubClient, run: Run, summary: RunSummary) -> None:
    if not summary.failed_agents:
        return
    # Asking without the scope would show up as a refusal in the health of the token's source.
    if any(grant.scope in ("read", "admin") for grant in hub.whoami().grants):
        summary.failed_agents = [*hub.usage.failures(run, summary.revision_id).items]
    else:
        remark("The agents' last errors are transcript text, which needs a token with the scope `read`.")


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
