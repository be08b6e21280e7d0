"""`seshmagic export`: rows for a warehouse or a spreadsheet."""

import csv
import os
import sys
from datetime import datetime
from pathlib import Path
from typing import Unpack, get_args

import click
from msgspec.structs import astuple

from seshmagic.cli import options
from seshmagic.cli.hub import connect, hub_options
from seshmagic.cli.output import print_json, remark
from seshmagic.client.arguments import FilterArguments
from seshmagic.protocol.errors import Problem
from seshmagic.protocol.exports import EVERY_ROW, ROWS, ExportKind
from seshmagic.protocol.units import count, spreadsheet_text


@click.command()
@click.argument("kind", type=click.Choice(get_args(ExportKind)), help="What each row is.")
@click.option("--after", metavar="CURSOR", help="Only what is new, changed or deleted since that export.")
@click.option(
    "--cursor-file",
    type=click.Path(dir_okay=False, path_type=Path),
    metavar="FILE",
    help="Go on after the cursor in this file, if it exists, and save the next one there.",
)
@options.filters
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON lines, which is the default.")
@hub_options
def export(
    kind: ExportKind,
    after: str | None,
    cursor_file: Path | None,
    as_csv: bool,
    as_json: bool,
    **filters: Unpack[FilterArguments],
) -> None:
    """Print sessions, runs, requests, tool calls or actions, one a line.

    The last line on stderr is the cursor for --after.
    """
    if as_json and as_csv:
        raise click.UsageError("choose --json or --csv")
    if after is not None and cursor_file:
        raise click.UsageError("choose --after or --cursor-file")
    if cursor_file:
        after = _saved_cursor(cursor_file)
    writer = csv.writer(sys.stdout, lineterminator="\n")
    with connect() as hub:
        rows = hub.exports.rows(kind, after=after, **filters)
        if as_csv:
            writer.writerow(ROWS[kind].__struct_fields__)
        for row in rows:
            if row.id == EVERY_ROW:
                remark(
                    "The cursor has expired, or the hub was restored. These rows replace all earlier ones."
                )
            writer.writerow(map(_cell, astuple(row))) if as_csv else print_json(row, is_line=True)
    if rows.unindexed:
        remark(f"The hub has yet to read {count(rows.unindexed, 'session')}; a later export brings the rest.")
    remark(str(rows.after))
    if cursor_file:
        with click.open_file(cursor_file, "w", atomic=True) as file:
            print(rows.after, file=file)


def _saved_cursor(path: Path) -> str | None:
    """Fails before any row is printed if the next cursor could not be saved."""
    directory = path.resolve().parent
    if not (directory.is_dir() and os.access(directory, os.W_OK)):
        raise Problem(f"cannot save a cursor in {path.parent}: no writable directory")
    if not path.exists():
        return None
    # Beginning again in silence would leave out the rows that were deleted since the lost cursor.
    if not (cursor := path.read_text("utf-8-sig", "replace").strip()):
        raise Problem(f"{path} is empty; remove it to export every row")
    return cursor


def _cell(value: object) -> object:
    match value:
        case bool():
            return str(value).lower()
        case datetime():
            return value.isoformat()
        case list():
            return _cell(",".join(value))
        case str():
            return spreadsheet_text(value)
    return value
