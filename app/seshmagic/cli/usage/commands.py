"""`seshmagic usage`: token totals on the hub."""

from typing import Annotated

import typer

from seshmagic.cli.options import (
    AllowHttp,
    HarnessFilter,
    Json,
    ModelFilter,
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
from seshmagic.cli.output import print_json
from seshmagic.cli.usage.display import print_report
from seshmagic.inventory.spending import Grouping

app = new_app()


@app.command()
def usage(
    group_by: Annotated[Grouping, typer.Option("--by", "--group-by", help="What each row is.")] = "model",
    source: Source = None,
    harness: HarnessFilter = None,
    repo: RepoFilter = None,
    model: ModelFilter = None,
    workflow: WorkflowFilter = None,
    tag: TagFilter = None,
    since: Since = None,
    until: Until = None,
    timezone: Annotated[
        str, typer.Option(metavar="NAME", help="Where days begin, such as Europe/Paris.")
    ] = "UTC",
    as_json: Json = False,
    url: Url = None,
    token: Token = None,
    allow_http: AllowHttp = False,
) -> None:
    """Show what was spent, with each request counted once."""
    with connect(url, token, allow_http) as hub:
        report = hub.usage.totals(
            group_by,
            source_instance_id=source,
            harness=harness,
            repo=repo,
            model=model,
            workflow_id=workflow,
            tags=tag or None,
            since=since,
            until=until,
            timezone=timezone,
        )
    (print_json if as_json else print_report)(report)
