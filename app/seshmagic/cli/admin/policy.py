"""`seshmagic policy`."""

from datetime import timedelta

import click

from seshmagic.cli import options
from seshmagic.cli.hub import connect, hub_options
from seshmagic.cli.options import parse_duration
from seshmagic.cli.output import confirm, print_fields, print_json, remark
from seshmagic.cli.text import count
from seshmagic.client.hub import HubClient
from seshmagic.protocol.administration import Policy, RecoveryPolicy
from seshmagic.protocol.units import span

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
        _print_policy(hub, as_json=as_json)


@group.command("set")
@click.option(
    "--retention",
    "days",
    type=_parse_days,
    metavar="AGE|off",
    help="Expire a version this long after it arrived, such as 90d.",
)
@click.option(
    "--recovery-window",
    "window",
    type=parse_duration,
    metavar="AGE|0",
    help="How long an admin can restore what a source deletes. Default: 14d.",
)
@options.yes
@options.as_json
@hub_options
def set_policy(days: int | None, window: timedelta | None, yes: bool, as_json: bool) -> None:
    """Change the policy. What is not named stays. Needs an admin token."""
    if days is None and window is None:
        raise click.UsageError("give --retention or --recovery-window")
    with connect(reading=False) as hub:
        if days:
            due = hub.admin.preview_policy(Policy(days))
            remark(f"This expires {count(due.versions, 'version')} of {count(due.sessions, 'session')} now.")
            remark("Sources are not told. One that dropped its copy on the hub's word has none left.")
            if not yes:
                confirm(f"Erase each version {count(days, 'day')} after it arrived?")
        if window is not None:
            hub.admin.set_recovery_policy(RecoveryPolicy(int(window.total_seconds())))
        # Last, since it erases: a command that fails must not have done so.
        if days is not None:
            hub.admin.set_policy(Policy(days or None))
        _print_policy(hub, as_json=as_json)


def _print_policy(hub: HubClient, *, as_json: bool) -> None:
    days, seconds = hub.admin.policy().retention_days, hub.admin.recovery_policy().recovery_window_seconds
    if as_json:
        print_json({"retention_days": days, "recovery_window_seconds": seconds})
    else:
        window = span(timedelta(seconds=seconds)) if seconds else "none"
        print_fields({"Retention": count(days, "day") if days else "off", "Recovery window": window})
