"""`seshmagic usage`: token totals on the hub."""

from typing import Unpack, get_args

import click

from seshmagic.cli import options
from seshmagic.cli.hub import connect, hub_options
from seshmagic.cli.output import print_reply
from seshmagic.cli.usage.display import print_report
from seshmagic.client.usage import UsageFilters
from seshmagic.inventory.spending import Grouping


@click.command()
@click.option(
    "--by",
    "--group-by",
    "group_by",
    type=click.Choice(get_args(Grouping)),
    default="model",
    help="What each row is.",
)
@options.usage_filters
@click.option("--timezone", default="UTC", metavar="NAME", help="Where days begin, such as Europe/Paris.")
@options.as_json
@hub_options
def usage(group_by: Grouping, as_json: bool, **filters: Unpack[UsageFilters]) -> None:
    """Show what was spent, with each request counted once."""
    with connect() as hub:
        print_reply(hub.usage.totals(group_by, **filters), as_json, print_report)
