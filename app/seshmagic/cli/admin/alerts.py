"""`seshmagic alerts`: webhooks and Slack messages about what needs attention."""

from collections.abc import Sequence

import click

from seshmagic.cli import options
from seshmagic.cli.hub import connect, hub_options
from seshmagic.cli.output import print_all, print_json, print_outcome, print_table, remark
from seshmagic.protocol.alerts import GROUPS, KINDS, Alert
from seshmagic.protocol.errors import Problem
from seshmagic.protocol.queries import split_at_commas

group = options.Group(help="Tell a webhook or a Slack channel what needs attention. Needs an admin token.")

_NAMES = [*GROUPS, *KINDS]


@group.command()
@click.argument("receiver", metavar="URL", help="Where to send messages.")
@click.argument("more", nargs=-1, metavar="[KIND]...", help="More kinds, after --on.")
@click.option("--on", multiple=True, required=True, metavar="KIND", help=f"Any of {', '.join(_NAMES)}.")
@click.option("--slack", is_flag=True, help="The URL is an incoming webhook of Slack.")
@click.option("--dashboard-url", metavar="URL", help="Where links lead. Default: the hub's URL.")
@options.as_json
@hub_options
def add(
    receiver: str,
    more: tuple[str, ...],
    on: tuple[str, ...],
    slack: bool,
    dashboard_url: str | None,
    as_json: bool,
) -> None:
    """Add an alert, and print its signing secret."""
    kinds = [name.strip().replace("-", "_") for name in split_at_commas(on + more)]
    for name in set(kinds).difference(_NAMES):
        raise click.BadParameter(f"{name!r} is none of {', '.join(_NAMES)}", param_hint="--on")
    if not receiver.startswith(("http://", "https://")):
        raise click.BadParameter("it must begin with https:// or http://", param_hint="URL")
    with connect(reading=False) as hub:
        added = hub.alerts.add(receiver, kinds, slack=slack, dashboard_url=dashboard_url)
    print_json(added) if as_json else click.echo(added.secret)
    remark(f"Added alert {added.alert.id}. Its secret is shown only this once. Try 'seshmagic alerts test'.")


@group.command("list")
@options.as_json
@hub_options
def list_alerts(as_json: bool) -> None:
    """List the alerts, each with the result of its last delivery."""
    with connect(reading=False) as hub:
        print_all(hub.alerts.list(), as_json, _print_alerts)


def _print_alerts(alerts: Sequence[Alert]) -> None:
    if alerts:
        headers = "id", "to", "format", "on", "waiting", "last attempt", "result", "next attempt"
        print_table(headers, map(_row, alerts))
    else:
        remark("No alerts. Add one with 'seshmagic alerts add URL --on run_failed'.")


def _row(alert: Alert) -> tuple[object, ...]:
    last = alert.last_result
    waiting = f"{alert.pending_count:,}" + (
        f" ({alert.dropped_count:,} given up)" if alert.dropped_count else ""
    )
    next_attempt = "disabled until a test arrives" if alert.is_disabled else alert.next_attempt_at
    return (
        alert.id,
        alert.host,
        alert.format,
        ", ".join(alert.kinds),
        waiting,
        last and last.at,
        last and str(last),
        next_attempt,
    )


@group.command()
@click.argument("alert_id", metavar="[ID]", required=False, help="Default: every alert.")
@options.as_json
@hub_options
def test(alert_id: str | None, as_json: bool) -> None:
    """Send a test message, and exit 1 if it does not arrive."""
    with connect(reading=False) as hub:
        ids = [alert_id] if alert_id else [alert.id for alert in hub.alerts.list()]
        results = {each: hub.alerts.test(each) for each in ids}
    if not results:
        raise Problem("there are no alerts to test")
    if as_json:
        print_json(results[alert_id] if alert_id else results)
    else:
        print_table(["id", "result"], ((each, str(result)) for each, result in results.items()))
    if not all(result.is_delivered for result in results.values()):
        raise SystemExit(1)


@group.command()
@click.argument("alert_id", metavar="ID", help="As 'alerts list' shows it.")
@options.as_json
@hub_options
def remove(alert_id: str, as_json: bool) -> None:
    """Remove an alert, with what it has not delivered."""
    with connect(reading=False) as hub:
        hub.alerts.remove(alert_id)
    print_outcome({"removed": alert_id}, as_json, f"Removed alert {alert_id}.")
