"""Options that several commands share."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import wraps
from math import isnan
from typing import Any

import click

from seshmagic.cli.flags import with_flags
from seshmagic.cli.output import remark
from seshmagic.harnesses.formats import FORMATS
from seshmagic.periods import EXAMPLES, duration_of, parse_moment, window_text, zone_of
from seshmagic.protocol.errors import Malformed

Function = Callable[..., Any]
Decorator = Callable[[Function], Function]

HARNESSES = sorted({form.harness for form in FORMATS.values()})
_WINDOW = ("since", "until", "period", "timezone")


class Group(click.Group):
    """Lists its commands in the order of their declaration, each with its whole first sentence."""

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        rows = [(name, command.get_short_help_str(limit=200)) for name, command in self.commands.items()]
        with formatter.section("Commands"):
            formatter.write_dl(rows)


class Number(click.FloatRange):
    """Click would take `nan`, which no bound excludes."""

    name = "number"

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if isnan(number := super().convert(value, param, ctx)):
            self.fail(f"{value!r} is not a valid number.", param, ctx)
        return number


def together(*decorators: Decorator) -> Decorator:
    """Several options or arguments as one decorator."""

    def decorate(function: Function) -> Function:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def parse_duration(text: str) -> timedelta:
    if (duration := timedelta() if text == "0" else duration_of(text)) is None:
        raise click.BadParameter("expected a duration such as 30m, 12h or 90d")
    return duration


def parse_email(text: str) -> str:
    import msgspec

    from seshmagic.protocol.ids import Email, normal_email

    try:
        return str(msgspec.convert(normal_email(text.strip()), Email))
    except msgspec.ValidationError:
        raise click.BadParameter("expected an email address, such as ada@example.com") from None


def parse_time(text: str) -> datetime:
    try:
        return parse_moment(text, None, datetime.now(UTC), "since")
    except Malformed:
        raise click.BadParameter("expected a duration such as 12h, or a date such as 2026-05-01") from None


def limit(default: int) -> Decorator:
    return click.option(
        "--limit",
        "-n",
        type=click.IntRange(min=1),
        default=default,
        metavar="N",
        help="Show at most this many.",
    )


as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
sort = click.option(
    "--sort",
    type=click.Choice(["recent", "cost"]),
    default="recent",
    help="What comes first. Cost is at list prices.",
)
yes = click.option("--yes", "-y", is_flag=True, help="Do not ask.")


def _filter(flag: str, name: str, metavar: str, text: str, parse: Callable[[str], str] = str) -> Decorator:
    """It arrives under the name that the client and the hub know it by, as a list or None."""
    return click.option(
        flag,
        name,
        multiple=True,
        type=parse,
        callback=lambda _context, _option, values: list(values) or None,
        metavar=metavar,
        help=f"{text} Repeatable.",
    )


def _with_window(command: Function) -> Function:
    """Gives the command what to ask the hub for, and says which moments that lies between."""

    @wraps(command)
    def run(**given: Any) -> Any:
        try:
            window = _read_window(given)
        except Malformed as error:
            flags = {name: f"--{name}" for name in _WINDOW}
            raise click.UsageError(with_flags(str(error), flags), click.get_current_context()) from None
        if window and not given.get("as_json"):
            remark(window)
        return command(**given)

    return run


def _read_window(given: dict[str, Any]) -> str | None:
    """One zone reads the dates and cuts the days: this machine's, unless another is named."""
    if not any(given[name] is not None for name in _WINDOW):
        return None
    from seshmagic.filters import Window
    from seshmagic.protocol.queries import parse  # A push with nothing to send is spared msgspec.

    given["timezone"] = given["timezone"] or _local_zone_name()
    zone, now = zone_of(given["timezone"]), datetime.now(UTC)
    for name in ("since", "until"):
        given[name] = None if given[name] is None else parse_moment(given[name], zone, now, name)
    window = parse(((name, given[name]) for name in _WINDOW), Window)
    return window_text(window.since, window.until, zone)


def _local_zone_name() -> str:
    """The hub can cut days only in a zone that has a name. The remark on the window shows which it is."""
    from tzlocal import get_localzone_name

    try:
        return str(zone_of(get_localzone_name() or "UTC"))
    except (LookupError, ValueError, Malformed):
        return "UTC"


window = together(
    click.option("--since", metavar="WHEN", help="From then on: 12h, 7d, 2026-05-01."),
    click.option("--until", metavar="WHEN", help="Before then. A date means its start."),
    click.option("--period", metavar="NAME", help=f"Instead of those: {EXAMPLES}."),
    click.option("--timezone", metavar="NAME", help="Where days begin, such as Europe/Paris."),
    _with_window,
)
sources = _filter("--source", "source_instance_id", "ID", "Only this source.")
_whose = together(
    sources,
    _filter("--owner", "owner", "EMAIL", "Only this person's.", parse_email),
    _filter("--team", "team", "NAME", "Only this team's."),
)
of_sources = together(_whose, window)
workflow = _filter("--workflow", "workflow_id", "ID", "Only this workflow.")
filters = together(
    _whose,
    _filter("--harness", "harness", "NAME", "Only this harness."),
    _filter("--repo", "repo", "[OWNER/]NAME", "Only this repository, in any case."),
    _filter("--model", "model", "NAME", "Only this model."),
    workflow,
    _filter("--tag", "tags", "TAG", "Only with all these tags."),
    _filter("--project", "project", "NAME", "Only this project."),
    _filter("--host", "origin_host", "NAME", "Only from this machine."),
    window,
)
"""The fields of a `Filter`."""
