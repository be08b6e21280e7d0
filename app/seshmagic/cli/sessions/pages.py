"""Commands that page through a session: `events`, and `sessions tools|edits|markers|requests`."""

from collections.abc import Callable
from itertools import islice
from typing import Annotated, Any

import msgspec
import typer

from seshmagic.cli.options import (
    AllowHttp,
    Harness,
    Json,
    SessionId,
    Source,
    Token,
    Url,
    Version,
    connect,
    new_app,
)
from seshmagic.cli.output import print_json, remark
from seshmagic.cli.sessions import display, facts
from seshmagic.cli.sessions.ids import read_by_prefix
from seshmagic.client.contents import pages
from seshmagic.client.hub import HubClient
from seshmagic.harnesses.formats import FORMATS
from seshmagic.harnesses.views.paging import DEFAULT_ROWS, MAX_CHARACTERS, MAX_ROWS
from seshmagic.harnesses.views.replies import Cursor, RowPage
from seshmagic.protocol.decoding import decode
from seshmagic.protocol.errors import Malformed

events_app = new_app()


def _parse_cursor(given: str) -> Cursor:
    try:
        return decode((f'{{"id":{given}}}' if given.isdecimal() else given).encode(errors="replace"), Cursor)
    except Malformed:
        raise typer.BadParameter("expected the next_cursor of the page before, or a row's id") from None


Rows = Annotated[
    int, typer.Option("--limit", "-n", min=1, max=MAX_ROWS, metavar="N", help="The most rows in a page.")
]
After = Annotated[
    Cursor | None,
    typer.Option("--after", parser=_parse_cursor, metavar="JSON", help="The next_cursor of the page before."),
]
All = Annotated[bool, typer.Option("--all", help="Go on to the last page.")]
Full = Annotated[bool, typer.Option("--full", help="Shorten nothing; for edits, show the patches.")]

_PARTS: dict[str, tuple[str, Callable[[list[Any], bool], None], str]] = {
    "events": ("events", display.print_events, ""),
    "tools": ("tool_calls", display.print_tool_calls, "List a session's tool calls."),
    "edits": ("file_edits", display.print_file_edits, "List a session's file edits."),
    "markers": ("markers", display.print_markers, "List a session's records that are not events."),
    "requests": ("requests", display.print_requests, "List a session's model requests."),
}
"""Command -> the field that holds its rows, their printer, and its help."""


@events_app.command()
def events(
    session_id: SessionId,
    harness: Annotated[str | None, typer.Option(metavar="NAME", help="Needed if two share the id.")] = None,
    source: Annotated[
        str | None, typer.Option(metavar="ID", help="Only this source. A harness's name means --harness.")
    ] = None,
    version: Version = None,
    errors: Annotated[bool, typer.Option("--errors", help="Only failed calls and other errors.")] = False,
    limit: Rows = DEFAULT_ROWS,
    after: After = None,
    every_page: All = False,
    full: Full = False,
    as_json: Json = False,
    url: Url = None,
    token: Token = None,
    allow_http: AllowHttp = False,
) -> None:
    """Show a session's timeline: prompts, replies, tool calls and their results."""
    if harness is None and source in {form.harness for form in FORMATS.values()}:
        harness, source = source, None
    options = {"harness": harness, "source_instance_id": source, "content_hash": version, "errors": errors}
    with connect(url, token, allow_http) as hub:
        paging = {"limit": limit, "after": after}
        _show(hub, "events", session_id, options | paging, every_page, full, as_json)


def add_commands(app: typer.Typer) -> None:
    for part, (_, _, summary) in _PARTS.items():
        if summary:
            app.command(part, help=summary)(_command(part))


def _command(part: str) -> Callable[..., None]:
    def list_rows(
        harness: Harness,
        session_id: SessionId,
        source: Source = None,
        version: Version = None,
        limit: Rows = DEFAULT_ROWS,
        after: After = None,
        every_page: All = False,
        full: Full = False,
        as_json: Json = False,
        url: Url = None,
        token: Token = None,
        allow_http: AllowHttp = False,
    ) -> None:
        options = {"harness": harness, "source_instance_id": source, "content_hash": version}
        with connect(url, token, allow_http) as hub:
            paging = {"limit": limit, "after": after}
            _show(hub, part, session_id, options | paging, every_page, full, as_json)

    return list_rows


def _show(
    hub: HubClient,
    part: str,
    session_id: str,
    options: dict[str, Any],
    every_page: bool,
    full: bool,
    as_json: bool,
) -> None:
    field, print_rows, _ = _PARTS[part]
    if full and part != "requests":
        options["max_characters"] = MAX_CHARACTERS

    def read(whole_id: str, **options: Any) -> list[RowPage]:
        following = pages(getattr(hub.contents, part), whole_id, **options)
        return list(islice(following, None if every_page else 1))

    found = read_by_prefix(hub, read, session_id, **options)
    page, rows = found[-1], [row for each in found for row in getattr(each, field)]
    noun = "errors" if options.get("errors") else field.replace("_", " ")
    if as_json:
        print_json(msgspec.structs.replace(page, **{field: rows}))
    elif not rows:
        remark(f"No {'more ' if page.total else ''}{noun} in this session.")
    else:
        print_rows(rows, full)
        if page.next_cursor:
            cursor = msgspec.json.encode(page.next_cursor).decode()
            remark(f"{len(rows):,} of {page.total:,} {noun}. For more, add --all or --after '{cursor}'")
    if not as_json:
        facts.report_unread(hub, page)
