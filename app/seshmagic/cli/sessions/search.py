"""`seshmagic search`: sessions by what was said and done in them."""

from typing import Annotated

import typer

from seshmagic.cli import text
from seshmagic.cli.options import (
    AllowHttp,
    HarnessFilter,
    HostFilter,
    Json,
    Limit,
    ModelFilter,
    ProjectFilter,
    RepoFilter,
    Since,
    Source,
    TagFilter,
    Token,
    Until,
    Url,
    WorkflowFilter,
    connect,
    new_app,
)
from seshmagic.cli.output import bold, print_heading, print_json, remark
from seshmagic.protocol.search import Hit, Match, SearchPage

app = new_app()


@app.command()
def search(
    words: Annotated[
        list[str] | None,
        typer.Argument(metavar="WORDS", help="All must occur. For a phrase: '\"connection refused\"'."),
    ] = None,
    phrase: Annotated[bool, typer.Option("--phrase", help="The words must follow one another.")] = False,
    tool: Annotated[str | None, typer.Option(metavar="NAME", help="Only if it called this tool.")] = None,
    file: Annotated[
        str | None, typer.Option(metavar="PATH", help="Only if it edited a path that ends so.")
    ] = None,
    run: Annotated[
        str | None, typer.Option("--run", metavar="RUN", help="Only in this run: a unique prefix, or `last`.")
    ] = None,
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
    limit: Limit = 20,
    as_json: Json = False,
    url: Url = None,
    token: Token = None,
    allow_http: AllowHttp = False,
) -> None:
    """Search prompts, replies, tool arguments, tool output and edited paths. Newest first."""
    query = " ".join(words or ())
    if not (query.strip() or tool or file):
        raise typer.BadParameter("give words to search for, or --tool or --file")
    with connect(url, token, allow_http) as hub:
        page = hub.search(
            '"' + query.replace('"', " ") + '"' if phrase and query else query,
            limit=limit,
            tool=tool,
            file=file,
            execution_id=run and hub.runs.find(run, source).execution_id,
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
    if as_json:
        print_json(page)
    else:
        _print_page(page)


def _print_page(page: SearchPage) -> None:
    for hit in page.items:
        _print_hit(hit)
    if not page.items:
        remark("No sessions found.")
    elif page.next_cursor:
        remark(f"These are the newest {text.count(len(page.items), 'session')}; raise --limit for more.")
    if page.unindexed:
        remark(f"Not indexed yet, so perhaps missing here: {text.count(page.unindexed, 'session')}.")


def _print_hit(hit: Hit) -> None:
    place = hit.metadata and (hit.metadata.repo or hit.metadata.project)
    facts = f"{hit.harness} {hit.session_id}", hit.last_activity_at, hit.source_instance_id, place
    print_heading("  ".join(text.cell(fact) for fact in facts if fact))
    for match in hit.matches:
        snippet, (low, high) = match.snippet, match.highlight
        before, found, after = map(text.one_line, (snippet[:low], snippet[low:high], snippet[high:]))
        print(f"  {text.one_line(_origin(match))}: {before}{bold(found)}{after}")


def _origin(match: Match) -> str:
    if match.event_id is None:
        return f"marker {match.marker_id}" if match.marker_id else f"edit {match.edit_id}"
    tool = match.tool_name or "tool"
    speakers = {"tool_use": f"{tool} call", "tool_result": f"{tool} output", "thinking": "thinking"}
    return f"event {match.event_id}, {speakers.get(match.kind, match.role)}"
