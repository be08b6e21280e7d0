"""`seshmagic policy`."""

from datetime import timedelta
from typing import Annotated

import typer

from seshmagic.cli.options import AllowHttp, Json, Token, Url, Yes, connect, new_app, parse_duration
from seshmagic.cli.output import confirm, print_fields, print_json, remark
from seshmagic.cli.text import count
from seshmagic.protocol.administration import Policy

app = new_app("The tenant's policy: how long the hub keeps transcripts.")


@app.command()
def show(as_json: Json = False, url: Url = None, token: Token = None, allow_http: AllowHttp = False) -> None:
    """Show the policy."""
    with connect(url, token, allow_http) as hub:
        _print_policy(hub.admin.policy(), as_json=as_json)


@app.command("set")
def set_policy(
    retention: Annotated[
        str, typer.Option(metavar="AGE|off", help="Expire a version this long after it arrived, such as 90d.")
    ],
    yes: Yes = False,
    as_json: Json = False,
    url: Url = None,
    token: Token = None,
    allow_http: AllowHttp = False,
) -> None:
    """Change the policy. Needs an admin token."""
    policy = Policy(_days(retention))
    with connect(url, token, allow_http, reading=False) as hub:
        if policy.retention_days:
            due = hub.admin.preview_policy(policy)
            remark(f"This expires {count(due.versions, 'version')} of {count(due.sessions, 'session')} now.")
            remark("Sources are not told. One that dropped its copy on the hub's word has none left.")
            if not yes:
                confirm(f"Erase each version {count(policy.retention_days, 'day')} after it arrived?")
        _print_policy(hub.admin.set_policy(policy), as_json=as_json)


def _days(retention: str) -> int | None:
    if retention == "off":
        return None
    days, rest = divmod(parse_duration(retention), timedelta(days=1))
    if rest or not days:
        raise typer.BadParameter("expected off, or whole days such as 90d or 1y", param_hint="--retention")
    return days


def _print_policy(policy: Policy, *, as_json: bool) -> None:
    if as_json:
        print_json(policy)
    else:
        print_fields({"Retention": count(policy.retention_days, "day") if policy.retention_days else "off"})
