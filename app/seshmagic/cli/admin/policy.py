"""`seshmagic policy`."""

from datetime import timedelta

import click

from seshmagic.cli import options
from seshmagic.cli.hub import connect, hub_options
from seshmagic.cli.options import parse_duration
from seshmagic.cli.output import confirm, print_fields, print_json, remark
from seshmagic.cli.text import count
from seshmagic.protocol.administration import Policy

group = options.Group(help="The tenant's policy: how long the hub keeps transcripts.")


def _parse_days(retention: str) -> int:
    if retention == "off":
        return 0
    days, rest = divmod(parse_duration(retention), timedelta(days=1))
    if rest or not days:
        raise click.BadParameter("expected off, or whole days such as 90d or 1y")
    return days


@group.command()
@options.as_json
@hub_options
def show(as_json: bool) -> None:
    """Show the policy."""
    with connect() as hub:
        _print_policy(hub.admin.policy(), as_json=as_json)


@group.command("set")
@click.option(
    "--retention",
    "days",
    type=_parse_days,
    required=True,
    metavar="AGE|off",
    help="Expire a version this long after it arrived, such as 90d.",
)
@options.yes
@options.as_json
@hub_options
def set_policy(days: int, yes: bool, as_json: bool) -> None:
    """Change the policy. Needs an admin token."""
    policy = Policy(days or None)
    with connect(reading=False) as hub:
        if policy.retention_days:
            due = hub.admin.preview_policy(policy)
            remark(f"This expires {count(due.versions, 'version')} of {count(due.sessions, 'session')} now.")
            remark("Sources are not told. One that dropped its copy on the hub's word has none left.")
            if not yes:
                confirm(f"Erase each version {count(policy.retention_days, 'day')} after it arrived?")
        _print_policy(hub.admin.set_policy(policy), as_json=as_json)


def _print_policy(policy: Policy, *, as_json: bool) -> None:
    if as_json:
        print_json(policy)
    else:
        print_fields({"Retention": count(policy.retention_days, "day") if policy.retention_days else "off"})
