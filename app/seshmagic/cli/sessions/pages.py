"""Commands that page through a session: `events`, and `sessions tools|edits|markers|requests`."""

from collections.abc import Callable
from itertools import islice
from typing import Any

import click
import msgspec

from seshmagic.cli import options
from seshmagic.cli.hub import connect, hub_options
from seshmagic.cli.output import print_json, remark
from seshmagic.cli.sessions import display, facts
from seshmagic.cli.sessions.ids import id_argument, one_session, read_by_prefix, version_option
from seshmagic.client.contents import pages
from seshmagic.client.hub import HubClient
from seshmagic.harnesses.views.paging import DEFAULT_ROWS, MAX_CHARACTERS, MAX_ROWS
from seshmagic.harnesses.views.replies import Cursor, RowPage
from seshmagic.protocol.decoding import decode
from seshmagic.protocol.errors import Malformed

_PARTS: dict[str, tuple[str, Callable[[list[Any], bool], None]]] = {
    "events": ("events", display.print_events),
    "tools": ("tool_calls", display.print_tool_calls),
    "edits": ("file_edits", display.print_file_edits),
    "markers": ("markers", display.print_markers),
    "requests": ("requests", display.print_requests),
}
"""Command -> the field of a page that holds its rows, and their printer."""


def _parse_cursor(given: str) -> Cursor:
    try:
        return decode((f'{{"id":{given}}}' if given.isdecimal() else given).encode(errors="replace"), Cursor)
    except Malformed:
        raise click.BadParameter("expected the next_cursor of the page before, or a row's id") from None


_page_options = options.together(
    click.option(
        "--limit",
        "-n",
        type=click.IntRange(1, MAX_ROWS),
        default=DEFAULT_ROWS,
        metavar="N",
        help="The most rows in a page.",
    ),
    click.option("--after", type=_parse_cursor, metavar="JSON", help="The next_cursor of the page before."),
    click.option("--all", "every_page", is_flag=True, help="Go on to the last page."),
    click.option("--full", is_flag=True, help="Shorten nothing; for edits, show the patches."),
    options.as_json,
    hub_options,
)


@click.command()
@id_argument
@click.option("--harness", metavar="NAME", help="Needed if two share the id.")
@click.option(
    "--source",
    "source_instance_id",
    multiple=True,
    metavar="ID",
    help="Only this source. Repeatable. A harness's name means --harness.",
)
@version_option
@click.option("--errors", is_flag=True, help="Only failed calls and other errors.")
@_page_options
def events(harness: str | None, source_instance_id: tuple[str, ...], **rest: Any) -> None:
    """Show a session's timeline: prompts, replies, tool calls and their results."""
    source = source_instance_id
    if harness is None and len(source) == 1 and source[0] in options.HARNESSES:
        harness, source = source[0], ()
    with connect() as hub:
        _show(hub, "events", harness=harness, source_instance_id=source or None, **rest)


def _listing(part: str, summary: str) -> click.Command:
    @click.command(part, help=summary)
    @one_session
    @_page_options
    def list_rows(**given: Any) -> None:
        with connect() as hub:
            _show(hub, part, **given)

    return list_rows


COMMANDS = (
    _listing("tools", "List a session's tool calls."),
    _listing("edits", "List a session's file edits."),
    _listing("markers", "List a session's records that are not events."),
    _listing("requests", "List a session's model requests."),
)


def _show(
    hub: HubClient, part: str, session_id: str, every_page: bool, full: bool, as_json: bool, **query: Any
) -> None:
    field, print_rows = _PARTS[part]
    if full and part != "requests":
        query["max_characters"] = MAX_CHARACTERS

    def read(whole_id: str, **query: Any) -> list[RowPage]:
        following = pages(getattr(hub.contents, part), whole_id, **query)
        return list(islice(following, None if every_page else 1))

    found = read_by_prefix(hub, read, session_id, **query)
    page, rows = found[-1], [row for each in found for row in getattr(each, field)]
    noun = "errors" if query.get("errors") else field.replace("_", " ")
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
