"""`seshmagic sso`."""

import re

import click

from seshmagic.cli import options
from seshmagic.cli.operator.database import chosen_tenant, operate, tenant_option
from seshmagic.cli.output import print_fields, print_outcome, print_reply, remark
from seshmagic.client.login import normal_url
from seshmagic.hub.admin import oidc, sign_ins
from seshmagic.hub.admin.tenants import operator_of
from seshmagic.hub.core.context import Hub
from seshmagic.protocol.decoding import convert
from seshmagic.protocol.errors import Problem, Refusal
from seshmagic.protocol.ids import EMAIL_PATTERN, normal_email, normal_team
from seshmagic.protocol.people import Provider

group = options.Group(help="Sign-in by OpenID Connect. Needs the hub's environment, not a token.")


def _parse_pair(text: str) -> tuple[str, str]:
    """A group's name may itself hold `=`, as a directory's names do."""
    name, _, value = text.rpartition("=")
    if not (name and value):
        raise click.BadParameter("expected GROUP=VALUE")
    return name, value.strip()


def _parse_domain(text: str) -> str:
    """One that no address can have would lock everyone out."""
    if (name := normal_email(text.strip()).removeprefix("@")) != "*" and not re.match(
        EMAIL_PATTERN, f"a@{name}"
    ):
        raise click.BadParameter("expected one domain, such as example.com; repeat the option for more")
    return name


@group.command("set")
@tenant_option
@click.option("--issuer", required=True, metavar="URL", help="Exactly as the provider's tokens name it.")
@click.option("--client-id", required=True, metavar="ID", help="The hub's, at the provider.")
@click.option(
    "--client-secret",
    envvar="SESHMAGIC_SSO_CLIENT_SECRET",
    metavar="SECRET",
    help="Default: SESHMAGIC_SSO_CLIENT_SECRET, else the stored one, else none.",
)
@click.option("--hub-url", metavar="URL", help="The hub, as browsers reach it. Needed behind a proxy.")
@click.option(
    "--domain",
    "domains",
    multiple=True,
    required=True,
    type=_parse_domain,
    metavar="NAME",
    help="Admit emails in this domain. '*' admits everyone who has an account with the provider.",
)
@click.option(
    "--grant",
    "grants",
    multiple=True,
    type=_parse_pair,
    metavar="GROUP=SCOPE[:TEAM]",
    help="Give a group's members read, metadata, audit or admin; with TEAM, only of that team.",
)
@click.option(
    "--team",
    "teams",
    multiple=True,
    type=_parse_pair,
    metavar="GROUP=TEAM",
    help="The team of the machines that a group's members connect.",
)
@click.option(
    "--groups-claim", default="groups", metavar="NAME", help="The claim that lists a person's groups."
)
@click.option("--scope", "scopes", multiple=True, metavar="NAME", help="Ask the provider for this scope too.")
@options.as_json
def set_provider(
    tenant: str | None,
    client_secret: str | None,
    hub_url: str | None,
    domains: tuple[str, ...],
    grants: tuple[tuple[str, str], ...],
    teams: tuple[tuple[str, str], ...],
    as_json: bool,
    **given: object,
) -> None:
    """Set a tenant's provider and what its groups may do, in place of any earlier settings."""
    by_group: dict[str, list[dict[str, str | None]]] = {}
    for name, granted in grants:
        scope, has_team, team = granted.partition(":")
        by_group.setdefault(name, []).append(
            {"scope": scope, "team": normal_team(team) if has_team else None}
        )
    team_of = {name: normal_team(team) for name, team in teams}
    given |= {"hub_url": hub_url and normal_url(hub_url), "grants": by_group, "teams": team_of}
    admitted = [] if "*" in domains else list(domains)
    provider = convert(given | {"domains": admitted}, Provider)

    async def save(hub: Hub) -> None:
        operator = await operator_of(hub, await chosen_tenant(hub, tenant))
        await sign_ins.set_provider(hub, operator, provider, client_secret)
        try:
            await oidc.check_provider(provider)
        except Refusal as refusal:
            remark(f"Saved, but nobody can sign in yet: {refusal}.")

    operate(save)
    print_reply(provider, as_json, _print_provider)


@group.command()
@tenant_option
@options.as_json
def show(tenant: str | None, as_json: bool) -> None:
    """Show a tenant's provider, without its secret."""
    print_reply(operate(lambda hub: _configured(hub, tenant)).provider, as_json, _print_provider)


@group.command()
@tenant_option
@options.as_json
def remove(tenant: str | None, as_json: bool) -> None:
    """End all of a tenant's sign-ins and logins by its provider. Connected machines keep sending."""

    async def forget(hub: Hub) -> str:
        name = (await _configured(hub, tenant)).tenant
        await sign_ins.save_provider(hub, await operator_of(hub, name), None, None)
        return name

    name = operate(forget)
    print_outcome({"tenant": name}, as_json, f"Tenant {name} now signs in only with tokens.")


async def _configured(hub: Hub, tenant: str | None) -> sign_ins.Configured:
    name = await chosen_tenant(hub, tenant)
    async with hub.db.read() as tx:
        for found in await sign_ins.find_providers(tx, name):
            return found
    raise Problem(f"tenant {name} has no provider: see 'seshmagic sso set --help'")


def _print_provider(provider: Provider) -> None:
    print_fields(
        {
            "Issuer": provider.issuer,
            "Client": provider.client_id,
            "Redirect URI": f"{provider.hub_url or 'HUB_URL'}/sign-in/callback",
            "Domains": provider.domains or "any",
            "Grants": [
                f"{name}={grant.scope}" + (f":{grant.team}" if grant.team else "")
                for name, grants in provider.grants.items()
                for grant in grants
            ],
            "Teams": [f"{name}={team}" for name, team in provider.teams.items()],
        }
    )
