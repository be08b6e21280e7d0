"""`seshmagic login`."""

import os
import sys
from getpass import getpass

import click

from seshmagic.cli import options
from seshmagic.cli.approval import approved_token
from seshmagic.cli.output import print_fields, print_json, remark
from seshmagic.client.hub import HubClient
from seshmagic.client.login import (
    Login,
    checked_url,
    http_allowed_by_environment,
    login_path,
    resolve_login,
    save_login,
)
from seshmagic.protocol.errors import NotFound, Problem
from seshmagic.protocol.replies import Grant, TokenInfo
from seshmagic.source.connect import connection
from seshmagic.source.home import configured_source_id, home_path, open_home, source_id


@click.command()
@click.argument("url", required=False)
@click.option("--token", metavar="TOKEN", help="Default: SESHMAGIC_TOKEN, stdin, your browser, or asked for.")
@click.option("--allow-http", is_flag=True, help="Allow plain HTTP to another machine, from now on.")
@options.as_json
def login(url: str | None, token: str | None, allow_http: bool, as_json: bool) -> None:
    """Check a token with the hub at URL, and save both. Without URL, show the login in force."""
    if url:
        allow_http = allow_http or http_allowed_by_environment()
        url = checked_url(url, allow_http)
        credentials = Login(url, token or given_token(url, allow_http), allow_http)
    else:
        credentials = resolve_login(token=token, allow_http=allow_http)
    info = ask_hub(credentials)
    if url or token:
        remember(credentials, info)
        if connection.exists(home_path()):
            remark("The service keeps to the hub and token that it has; 'seshmagic connect' gives it these.")
    if as_json:
        print_json({"url": credentials.url, "token": info})
        return
    print_fields(
        {
            "Hub": credentials.url,
            "Tenant": info.tenant,
            "Token": f"{info.id} ({info.name})" if info.name else info.id,
            **({"Person": info.person} if info.person else {}),
            "Scopes": sorted({grant.scope for grant in info.grants}),
            "Source": sorted({_reach(grant) for grant in info.grants}),
            "Expires": info.expires_at or "never",
        }
    )


@click.command()
def logout() -> None:
    """Forget the saved URL and token. The token stays valid until it is revoked."""
    login_path().unlink(missing_ok=True)
    remark("Logged out.")
    if connection.exists(home_path()):
        remark("This machine is still connected, and keeps sending; 'seshmagic disconnect' stops that.")


def _reach(grant: Grant) -> str:
    of_people = f"{grant.owner}'s" if grant.owner else grant.team and f"team {grant.team}'s"
    return grant.source_instance_id or of_people or "any"


def ask_hub(credentials: Login) -> TokenInfo:
    with HubClient(credentials, attempts=2, timeout_seconds=30) as hub:
        try:
            return hub.whoami()
        except NotFound:
            raise Problem(
                f"no hub answers at {credentials.url}; give its root, without /v1 or a page"
            ) from None


def remember(credentials: Login, info: TokenInfo) -> None:
    remark(f"Logged in; saved in {save_login(credentials)}")
    if _environment_names_another_hub(credentials.url):
        remark("SESHMAGIC_URL names another hub, and comes before this login: unset it.")
    _take_source_id(info)


def _environment_names_another_hub(url: str) -> bool:
    named = os.environ.get("SESHMAGIC_URL", "").strip().rstrip("/")
    return bool(named) and named.lower() != url.lower()


def given_token(url: str, allow_http: bool, default: str | None = None, *, enrols: bool = False) -> str:
    """The environment's token is sent only to the environment's hub."""
    if (token := os.environ.get("SESHMAGIC_TOKEN")) and not _environment_names_another_hub(url):
        return token
    if default:
        return default
    token = "" if sys.stdin.isatty() else sys.stdin.readline().removeprefix("\ufeff").strip()
    token = token or approved_token(url, allow_http, enrols=enrols) or ""
    if not token and sys.stdin.isatty():
        token = getpass(f"Token for {url}: ")
    if not token.strip():
        raise Problem("no token given; type it, pipe it in, or set SESHMAGIC_TOKEN")
    return token


def _take_source_id(info: TokenInfo) -> None:
    """A fresh installation takes the source that its token is bound to, so that runs replicate too."""
    sources = {
        grant.source_instance_id for grant in info.grants if grant.scope in ("capture", "inventory", "admin")
    }
    if len(sources) == 1 and (bound := sources.pop()):
        own = configured_source_id() or source_id(open_home(), proposed=bound)
        if own != bound and configured_source_id():
            remark(f"Runs here are recorded as {own}, but the token is for {bound}; set SESHMAGIC_SOURCE.")
        elif own != bound:
            remark(f"The token is for {bound}, so new runs are recorded as that, and no longer as {own}.")
