"""`seshmagic push`. A push with nothing to send imports no HTTP client and makes no request."""

import sys
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import typer

from seshmagic.cli.options import AllowHttp, Json, Since, Token, Url, Yes, new_app
from seshmagic.cli.output import remark
from seshmagic.cli.source import push_display
from seshmagic.client.login import resolve_login
from seshmagic.harnesses.formats import FORMATS
from seshmagic.source.home import open_home
from seshmagic.source.push.changes import Selection
from seshmagic.source.push.exclusions import Exclusions
from seshmagic.source.push.pusher import Pusher
from seshmagic.source.push.state import PushState

app = new_app()

_HARNESSES = sorted({layout.harness for layout in FORMATS.values()})


@app.command()
def push(
    paths: Annotated[
        list[Path] | None, typer.Argument(metavar="PATH", readable=False, help="Files or directories.")
    ] = None,
    watch: Annotated[
        bool, typer.Option("--watch", help="Keep running, and send changes as they come.")
    ] = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List what would be sent.")] = False,
    yes: Yes = False,
    since: Since = None,
    harness: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help=f"Only: {', '.join(_HARNESSES)}.")
    ] = None,
    exclude: Annotated[
        list[str] | None,
        typer.Option(metavar="PATTERN", help="Never send this directory, name or glob. Saved."),
    ] = None,
    unexclude: Annotated[
        list[str] | None, typer.Option(metavar="PATTERN", help="Drop a saved exclusion.")
    ] = None,
    resend: Annotated[
        bool, typer.Option("--resend", help="Repeat deletions, then offer even what was sent before.")
    ] = False,
    parallel: Annotated[int, typer.Option(min=1, max=16, metavar="N", help="Uploads at a time.")] = 8,
    as_json: Json = False,
    url: Url = None,
    token: Token = None,
    allow_http: AllowHttp = False,
) -> None:
    """Send agent transcripts to the hub: those under each PATH, or else all in the harnesses' usual homes."""
    if watch and dry_run:
        raise typer.BadParameter("--watch and --dry-run do not go together")
    if not {*(harness or ())} <= {*_HARNESSES}:
        raise typer.BadParameter(f"expected one of {', '.join(_HARNESSES)}", param_hint="--harness")
    home = open_home()
    exclusions = Exclusions.load(home)
    if exclude or unexclude:
        exclusions = exclusions.edited(home, exclude or (), unexclude or ())
        remark(f"Saved exclusions: {', '.join(exclusions.patterns) or 'none'}")
    login = resolve_login(url, token, allow_http=allow_http)
    selection = Selection(paths or (), exclusions, harness or (), since)

    with closing(PushState(home, login)) as state:
        pusher = Pusher(login, home, selection, state, parallel, push_display.progress_bar)
        repeated = 0
        if resend and dry_run:
            state.forget(for_good=False)
        elif resend:
            repeated = pusher.begin_resend()
        changes = pusher.scan()
        changes.report.deletions_repeated = repeated
        if dry_run:
            push_display.print_plan(changes, selection, login, as_json)
        else:
            if not paths and not state.has_consent() and (changes.pending or watch):
                if not yes:
                    push_display.ask(changes, selection, login)
                state.record_consent()
            if watch:
                return _watch(pusher, as_json)
            pusher.send(changes)
            push_display.print_report(changes.report, login, as_json)
        if not changes.seen and not changes.report.failed:
            remark(f"No transcripts found {'there' if paths else 'in the usual places; name a PATH'}.")
    if changes.report.failed or changes.report.alarm or changes.report.resend_due:
        raise typer.Exit(1)
    return None


def _watch(pusher: Pusher, as_json: bool) -> None:
    from seshmagic.source.push.watching import watch

    remark(f"Watching for changes to send to {pusher.login.url}. Ctrl-C stops.")
    outage = None
    with suppress(KeyboardInterrupt):
        for report in watch(pusher):
            if report.stopped and not outage:
                remark(f"{report.stopped}; will keep trying")
            outage = report.stopped
            if report.counts["sent"] or report.failed or report.warnings or report.alarm:
                push_display.print_report(
                    report, pusher.login, as_json, prefix=f"{datetime.now(UTC).astimezone():%X} "
                )
                sys.stdout.flush()
