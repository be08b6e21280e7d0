"""`seshmagic search`: sessions by what was said and done in them."""

from typing import Unpack

import click

from seshmagic.cli import options, text
from seshmagic.cli.actions.display import made_line
from seshmagic.cli.hub import connect, hub_options
from seshmagic.cli.output import bold, print_heading, print_reply, remark
from seshmagic.client.search import SearchFilters
from seshmagic.protocol.search import Hit, Match, SearchPage


@click.command()
@click.argument("words", nargs=-1, help="All must occur. For a phrase: '\"connection refused\"'.")
@click.option("--phrase", is_flag=True, help="The words must follow one another.")
@click.option("--tool", metavar="NAME", help="Only if it called this tool.")
@click.option("--file", metavar="PATH", help="Only if it edited a path that ends so.")
@click.option("--commit", metavar="SHA", help="Only if it made this commit.")
@click.option("--pr", "pull_request", metavar="URL", help="Only if it opened this pull request.")
@click.option("--run", metavar="RUN", help="Only in this run: a unique prefix, or 'last'.")
@options.filters
@options.limit(20)
@options.as_json
@hub_options
def search(
    words: tuple[str, ...],
    phrase: bool,
    run: str | None,
    limit: int,
    as_json: bool,
    **filters: Unpack[SearchFilters],
) -> None:
    """Search prompts, replies, tool arguments, tool output and edited paths. Newest first."""
    query = " ".join(words)
    if not (
        query.strip() or filters["tool"] or filters["file"] or filters["commit"] or filters["pull_request"]
    ):
        raise click.UsageError("give words to search for, or --tool, --file, --commit or --pr")
    if phrase and query:
        query = '"' + query.replace('"', " ") + '"'
    with connect() as hub:
        if run:
            filters["execution_id"] = hub.runs.find(run, filters["source_instance_id"]).execution_id
        print_reply(hub.search(query, limit=limit, **filters), as_json, _print_page)


def _print_page(page: SearchPage) -> None:
    for hit in page.items:
        _print_hit(hit)
    if not page.items:
        remark("No sessions found.")
    elif page.next_cursor:
        remark("There are older ones; raise --limit to see them.")
    if page.unindexed:
        remark(f"Not indexed yet, so perhaps missing here: {text.count(page.unindexed, 'session')}.")


def _print_hit(hit: Hit) -> None:
    place = hit.metadata and (hit.metadata.repo or hit.metadata.project)
    facts = f"{hit.harness} {hit.session_id}", hit.last_activity_at, hit.source_instance_id, place
    print_heading("  ".join(text.cell(fact) for fact in facts if fact))
    for action in hit.made:
        print(f"  {text.one_line(made_line(action))}")
    for snippet in hit.snippets():
        parts = [(text.one_line(part), is_found) for part, is_found in snippet.parts()]
        shown = "".join(bold(part) if is_found else part for part, is_found in parts)
        print(f"  {text.one_line(_origin(snippet.match))}: {shown}")


def _origin(match: Match) -> str:
    if match.side_file:
        return f"{match.side_file}, line {match.line}"
    version = f"version {match.content_hash}, " if match.content_hash else ""
    if match.kind in ("marker", "file_edit"):
        name, number = ("marker", match.marker_id) if match.kind == "marker" else ("edit", match.edit_id)
        return f"{version}{name} {number or ''}".rstrip()
    event = f"event {match.event_id}, " if match.event_id else ""
    tool = match.tool_name or "tool"
    speakers = {"tool_use": f"{tool} call", "tool_result": f"{tool} output", "thinking": "thinking"}
    return f"{version}{event}{speakers.get(match.kind, match.role)}"
