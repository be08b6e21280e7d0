"""`seshmagic sessions relationships|tree|usage|capabilities|hydrate`."""

from typing import Annotated, cast, get_args

import typer

from seshmagic.cli.options import AllowHttp, Harness, Json, SessionId, Source, Token, Url, Version, connect
from seshmagic.cli.output import print_json, remark
from seshmagic.cli.sessions import display
from seshmagic.cli.sessions.ids import read_by_prefix
from seshmagic.cli.usage.display import print_session_usage
from seshmagic.client.hub import HubClient
from seshmagic.harnesses.capabilities import Capabilities
from seshmagic.harnesses.model import Relation
from seshmagic.harnesses.views import lineage
from seshmagic.harnesses.views.replies import About, SessionUsage


def relationships(
    harness: Harness,
    session_id: SessionId,
    source: Source = None,
    version: Version = None,
    as_json: Json = False,
    url: Url = None,
    token: Token = None,
    allow_http: AllowHttp = False,
) -> None:
    """Show a session's direct parents and children."""
    with connect(url, token, allow_http) as hub:
        found = read_by_prefix(
            hub,
            hub.contents.relationships,
            session_id,
            harness=harness,
            source_instance_id=source,
            content_hash=version,
        )
    (print_json if as_json else display.print_relationships)(found)


def tree(
    harness: Harness,
    session_id: SessionId,
    source: Source = None,
    version: Version = None,
    max_depth: Annotated[
        int, typer.Option(min=0, max=lineage.MAX_DEPTH, metavar="N", help="Levels below the session.")
    ] = lineage.DEFAULT_DEPTH,
    max_nodes: Annotated[
        int, typer.Option(min=1, max=lineage.MAX_NODES, metavar="N", help="Sessions in all.")
    ] = lineage.DEFAULT_NODES,
    follow: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KIND", help=f"Links to follow: {', '.join(get_args(Relation))}. Default: delegated."
        ),
    ] = None,
    as_json: Json = False,
    url: Url = None,
    token: Token = None,
    allow_http: AllowHttp = False,
) -> None:
    """Draw the subagents below a session."""
    with connect(url, token, allow_http) as hub:
        found = read_by_prefix(
            hub,
            hub.contents.tree,
            session_id,
            max_depth=max_depth,
            max_nodes=max_nodes,
            relationship_kinds=cast("list[Relation] | None", follow or None),
            harness=harness,
            source_instance_id=source,
            content_hash=version,
        )
    (print_json if as_json else display.print_session_tree)(found)


def usage(
    harness: Harness,
    session_id: SessionId,
    source: Source = None,
    version: Version = None,
    with_tree: Annotated[bool, typer.Option("--tree", help="Add its subagents' usage.")] = False,
    as_json: Json = False,
    url: Url = None,
    token: Token = None,
    allow_http: AllowHttp = False,
) -> None:
    """Show the tokens that a session spent."""
    with connect(url, token, allow_http) as hub:
        spent = read_by_prefix(
            hub,
            hub.contents.usage,
            session_id,
            tree=with_tree,
            harness=harness,
            source_instance_id=source,
            content_hash=version,
        )
        (print_json if as_json else print_session_usage)(spent)
        if not as_json:
            report_unread(hub, spent)


def capabilities(
    harness: Harness,
    session_id: Annotated[str | None, typer.Argument(metavar="[ID]", help="One session of it.")] = None,
    source: Source = None,
    version: Version = None,
    as_json: Json = False,
    url: Url = None,
    token: Token = None,
    allow_http: AllowHttp = False,
) -> None:
    """Show what a harness can record, or what one session holds."""
    with connect(url, token, allow_http) as hub:
        abilities: Capabilities = (
            hub.contents.harness_capabilities(harness)
            if session_id is None
            else read_by_prefix(
                hub,
                hub.contents.capabilities,
                session_id,
                harness=harness,
                source_instance_id=source,
                content_hash=version,
            )
        )
    (print_json if as_json else display.print_capabilities)(abilities)


def hydrate(
    harness: Harness,
    session_id: SessionId,
    source: Source = None,
    version: Version = None,
    related: Annotated[bool, typer.Option(help="Its parents and children too.")] = True,
    as_json: Json = False,
    url: Url = None,
    token: Token = None,
    allow_http: AllowHttp = False,
) -> None:
    """Have the hub index a session now, and report what it found."""
    with connect(url, token, allow_http) as hub:
        hydration = read_by_prefix(
            hub,
            hub.contents.hydrate,
            session_id,
            include_related=related,
            harness=harness,
            source_instance_id=source,
            content_hash=version,
        )
    (print_json if as_json else display.print_hydration)(hydration)


def report_unread(hub: HubClient, about: About | SessionUsage) -> None:
    """Without this, what a broken line held would seem never to have happened."""
    abilities = hub.contents.capabilities(
        about.session_id,
        harness=about.source,
        source_instance_id=about.source_instance_id,
        content_hash=about.content_hash,
    )
    for diagnostic in abilities.diagnostics:
        remark(diagnostic.message)


def add_commands(app: typer.Typer) -> None:
    for command in (relationships, tree, usage, capabilities, hydrate):
        app.command()(command)
