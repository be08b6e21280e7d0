"""`seshmagic connect`, `disconnect` and `status`."""

import sys
from contextlib import closing, suppress
from pathlib import Path

import click

from seshmagic.cli import options
from seshmagic.cli.login import ask_hub, given_token, remember
from seshmagic.cli.output import print_fields, print_json, print_reply, print_text, remark
from seshmagic.cli.source import push_display
from seshmagic.cli.source.push import PARALLEL, exclude_option, send
from seshmagic.cli.text import cell, command_line, count
from seshmagic.client.login import (
    Login,
    checked_url,
    http_allowed_by_environment,
    login_path,
    resolve_login,
    saved_login,
)
from seshmagic.protocol.errors import Problem, Unauthenticated
from seshmagic.protocol.replies import TokenInfo
from seshmagic.source.connect import connection as connections
from seshmagic.source.connect.connection import ServiceSettings
from seshmagic.source.connect.services import user_service
from seshmagic.source.connect.status import MachineStatus, machine_status
from seshmagic.source.home import home_path, open_home
from seshmagic.source.push.changes import Selection
from seshmagic.source.push.exclusions import Exclusions
from seshmagic.source.push.pusher import Pusher
from seshmagic.source.push.state import PushState

_CLAUDE_DELETES = (
    "Claude Code deletes its transcripts after 30 days (its setting cleanupPeriodDays), so older sessions "
    "may be gone already. The hub keeps what it receives."
)


@click.command()
@click.argument("url", required=False)
@click.option(
    "--token", metavar="TOKEN", help="Default: SESHMAGIC_TOKEN, the login, your browser, or asked for."
)
@click.option("--allow-http", is_flag=True, help="Allow plain HTTP to another machine, from now on.")
@exclude_option
@click.option("--no-service", is_flag=True, help="Print the service's command, for a supervisor of your own.")
@options.yes
@options.as_json
def connect(
    url: str | None,
    token: str | None,
    allow_http: bool,
    exclude: tuple[str, ...],
    no_service: bool,
    yes: bool,
    as_json: bool,
) -> None:
    """Send this user's agent transcripts to the hub at URL, and install a service that keeps sending them."""
    login, info = _log_in(url, token, allow_http)
    home = open_home()
    exclusions = Exclusions.load(home)
    if exclude:
        exclusions = exclusions.edited(home, exclude, ())
    selection = Selection((), exclusions)
    with closing(PushState(home, login)) as state:
        pusher = Pusher(login, home, selection, state, PARALLEL, push_display.progress_bar)
        source_id, changes = pusher.source_id, pusher.scan()
        remark(_CLAUDE_DELETES)
        if not yes:
            remark("A service will then send new transcripts and recorded runs, until you disconnect.")
            push_display.ask(changes, selection, login)
        state.record_consent()
        made_login = _saved_login() != login or _made_login(home)
        _stop_following(home)
        remember(login, info)
        connection = ServiceSettings(*login, source_id, connections.shell_settings(), made_login)
        connections.save(home, connection)
        send(pusher, changes)
    report = changes.report
    if not as_json:
        push_display.print_report(report, login, as_json)
    service = None if no_service else _install(home)
    if as_json:
        about = {"source_instance_id": source_id, "service": service}
        print_json(
            push_display.report_fields(report, login) | about | {"command": connections.service_command(home)}
        )
    elif service:
        print_text(
            f"Connected as {source_id}. '{service}' keeps sending; 'seshmagic status' says how it goes."
        )
    else:
        print_text(
            f"Connected as {source_id}. Keep this running: {command_line(connections.service_command(home))}"
        )
    if report.failed or report.alarm or report.resend_due:
        raise SystemExit(1)


@click.command()
@options.as_json
def disconnect(as_json: bool) -> None:
    """Stop sending, and remove the service and the login that 'connect' made. The hub keeps what it has."""
    home = home_path()
    was_connected, logs_out = connections.exists(home), _made_login(home)
    _stop_following(home)
    if logs_out:
        login_path().unlink(missing_ok=True)
    if as_json:
        print_json({"disconnected": was_connected, "logged_out": logs_out})
    elif was_connected:
        print_text(f"Disconnected{' and logged out' if logs_out else ''}.")
        remark("The hub keeps what it has, and the token stays valid until an admin retires the source.")
    else:
        print_text("This machine is not connected.")


@click.command()
@options.as_json
def status(as_json: bool) -> None:
    """Show what is connected, what is waiting and what last failed. Makes no request."""
    print_reply(machine_status(home_path()), as_json, _print_status)


def _log_in(url: str | None, token: str | None, allow_http: bool) -> tuple[Login, TokenInfo]:
    if not url:
        return (login := resolve_login(token=token, allow_http=allow_http)), ask_hub(login)
    saved = _saved_login()
    if not (saved and saved.url == checked_url(url, allow_http=True)):
        saved = None
    allow_http = allow_http or http_allowed_by_environment() or bool(saved and saved.allow_http)
    url = checked_url(url, allow_http)
    if saved and not token:
        with suppress(Unauthenticated):
            login = Login(url, given_token(url, allow_http, default=saved.token), allow_http).checked()
            info = ask_hub(login)
            if any(grant.scope in ("capture", "admin") for grant in info.grants):
                return login, info
        remark("The saved token cannot send to this hub.")
    login = Login(url, token or given_token(url, allow_http, enrols=True), allow_http).checked()
    return login, ask_hub(login)


def _saved_login() -> Login | None:
    with suppress(Problem):  # A damaged one is about to be replaced.
        return saved_login()
    return None


def _made_login(home: Path) -> bool:
    """Whether the saved login is one that `connect` made. Another may be the only copy of its token."""
    with suppress(Problem):
        if connection := connections.load(home):
            return connection.made_login and connection.login == _saved_login()
    return False


def _stop_following(home: Path) -> None:
    if connections.exists(home):
        user_service().remove()
        connections.remove(home)


def _install(home: Path) -> str:
    service, command = user_service(), connections.service_command(home)
    service.remove()  # One that follows another state directory.
    try:
        service.install(command)
    except Problem as problem:
        service.remove()
        raise Problem(
            f"no service was installed, since {problem}. Have a supervisor of your own keep this running: "
            f"{command_line(command)}"
        ) from None
    if sys.platform == "linux":
        remark("systemd stops the service when you log out. On a server, run 'loginctl enable-linger'.")
    return service.name


def _print_status(found: MachineStatus) -> None:
    if not found.url:
        print_text("Not connected. Run 'seshmagic connect URL'.")
        return
    following = {
        "running": "running",
        "stopped": "not running; 'seshmagic connect' starts it again",
        None: "none: this machine is not connected, and sends only when you push or run",
    }
    waiting = [count(found.waiting_transcripts, "transcript")] * bool(found.waiting_transcripts)
    failure = found.last_failure
    fields = {
        "Hub": f"{found.url}, as {found.source_instance_id}" if found.connected else found.url,
        "Service": following[found.service],
        "Last contact": found.last_contact_at or "never",
        "Waiting": "; ".join(waiting + found.waiting_runs) or "nothing",
        "Excluded": found.exclusions,
        "Last failure": f"{cell(failure.at)}  {failure.reason}" if failure else "none",
    }
    print_fields({label: value for label, value in fields.items() if value})
