"""Options that several commands share."""

import re
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Annotated

import typer

from seshmagic.client.login import resolve_login

if TYPE_CHECKING:
    from seshmagic.client.hub import HubClient

_UNIT_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400, "y": 365 * 86400}
_DURATION_PART = re.compile(r"([0-9]{1,9})([smhdwy])")
_LONGEST_SECONDS = 1000 * _UNIT_SECONDS["y"]


def new_app(summary: str | None = None) -> typer.Typer:
    """A command, or with `summary` a group of commands."""
    app = typer.Typer(
        help=summary,
        no_args_is_help=summary is not None,
        add_completion=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["--help", "-h"]},
    )
    if summary is not None:
        app.callback()(lambda: None)  # Without it, Typer folds a group of one into that command.
    return app


def parse_duration(text: str) -> timedelta:
    """Read `90d`, `12h` or `1h30m`."""
    seconds = sum(int(amount) * _UNIT_SECONDS[unit] for amount, unit in _DURATION_PART.findall(text))
    if not text or _DURATION_PART.sub("", text) or seconds > _LONGEST_SECONDS:
        raise typer.BadParameter("expected a duration such as 30m, 12h or 90d")
    return timedelta(seconds=seconds)


def parse_moment(text: str) -> datetime:
    """Read a duration back from now, or an ISO date or time (local, unless it has an offset)."""
    if _DURATION_PART.match(text):
        return datetime.now(UTC) - parse_duration(text)
    try:
        return datetime.fromisoformat(text).astimezone(UTC)
    except (ValueError, OverflowError):
        raise typer.BadParameter("expected a duration such as 12h, or a date such as 2026-05-01") from None


Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]
Url = Annotated[
    str | None, typer.Option("--url", metavar="URL", help="The hub. Default: SESHMAGIC_URL, then the login.")
]
Token = Annotated[
    str | None, typer.Option("--token", metavar="TOKEN", help="Default: SESHMAGIC_TOKEN, then the login.")
]
AllowHttp = Annotated[bool, typer.Option("--allow-http", help="Allow plain HTTP to another machine.")]
Source = Annotated[str | None, typer.Option("--source", metavar="ID", help="Only this source.")]
Limit = Annotated[int, typer.Option("--limit", "-n", min=1, metavar="N", help="Show at most this many.")]
Since = Annotated[
    datetime | None,
    typer.Option("--since", parser=parse_moment, metavar="WHEN", help="From then on: 12h, 7d, 2026-05-01."),
]
Until = Annotated[
    datetime | None, typer.Option("--until", parser=parse_moment, metavar="WHEN", help="Up to then.")
]
ProjectFilter = Annotated[str | None, typer.Option(metavar="NAME", help="Only this project.")]
HostFilter = Annotated[str | None, typer.Option(metavar="NAME", help="Only from this machine.")]
HarnessFilter = Annotated[str | None, typer.Option(metavar="NAME", help="Only this harness.")]
RepoFilter = Annotated[str | None, typer.Option(metavar="OWNER/NAME", help="Only this repository.")]
ModelFilter = Annotated[str | None, typer.Option(metavar="NAME", help="Only this model.")]
WorkflowFilter = Annotated[str | None, typer.Option(metavar="ID", help="Only this workflow.")]
TagFilter = Annotated[
    list[str] | None, typer.Option("--tag", metavar="TAG", help="Only with all these tags.")
]
Harness = Annotated[
    str, typer.Argument(metavar="HARNESS", help="claude, codex, cursor, grok, gemini, opencode.")
]
SessionId = Annotated[str, typer.Argument(metavar="ID", help="The session's id, or its start.")]
Version = Annotated[
    str | None, typer.Option(metavar="HASH", help="A version's content hash. Default: the latest.")
]


def connect(url: str | None, token: str | None, allow_http: bool, *, reading: bool = True) -> "HubClient":
    """The hub that the flags, the environment or the saved login name."""
    from seshmagic.client.hub import HubClient

    # A person is waiting, so give up on a hub that is down sooner than a background sender would.
    return HubClient(resolve_login(url, token, allow_http=allow_http, reading=reading), attempts=3)
