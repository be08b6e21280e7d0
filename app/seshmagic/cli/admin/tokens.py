"""`seshmagic token`."""

import os
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import TYPE_CHECKING, TextIO

import click
import msgspec

from seshmagic.cli import options
from seshmagic.cli.admin.administrator import administrator
from seshmagic.cli.hub import hub_options
from seshmagic.cli.operator.database import chosen_tenant, expires_option, operate, tenant_option
from seshmagic.cli.output import print_all, print_json, print_outcome, print_table, remark
from seshmagic.cli.text import cell
from seshmagic.protocol.administration import NewToken
from seshmagic.protocol.decoding import convert
from seshmagic.protocol.errors import Conflict, Problem
from seshmagic.protocol.replies import PRODUCER_SCOPES, SCOPES, Grant, TokenInfo

if TYPE_CHECKING:
    from seshmagic.hub.core.context import Hub

group = options.Group(
    help="Tokens of the hub. Uses the hub's environment if it is at hand, else an admin token."
)

_NARROWS = {"producer_id": "inventory", "harness": "capture"}
"""The one scope that each of these bindings limits."""


@group.command()
@click.option(
    "--scope",
    "scopes",
    multiple=True,
    metavar="SCOPE",
    help=f"{', '.join(SCOPES)}. Repeatable.",
)
@click.option(
    "--for",
    "person",
    type=options.parse_email,
    metavar="EMAIL",
    help="Whose it is. Without --scope, it reads their own sessions.",
)
@tenant_option
@click.option("--source", "sources", multiple=True, metavar="ID", help="Only this source, for reads too.")
@click.option(
    "--owner",
    "owners",
    multiple=True,
    type=options.parse_email,
    metavar="EMAIL",
    help="Reads only this person's sessions.",
)
@click.option("--team", "teams", multiple=True, metavar="NAME", help="Reads only this team's sources.")
@click.option("--producer", metavar="ID", help="Limits the inventory scope.")
@click.option("--harness", metavar="NAME", help="Limits the capture scope.")
@click.option("--name", help="What the token is for.")
@expires_option
@options.as_json
@hub_options
def create(
    scopes: tuple[str, ...],
    person: str | None,
    tenant: str | None,
    sources: tuple[str, ...],
    owners: tuple[str, ...],
    teams: tuple[str, ...],
    producer: str | None,
    harness: str | None,
    name: str | None,
    expires: datetime | None,
    as_json: bool,
) -> None:
    """Mint a token and print it. The hub keeps only its hash, so it is shown this once.

    --source, --owner and --team are repeatable, and the token reaches what any of them names.
    """
    limits = [{"source_instance_id": name} for name in sources]
    limits += [{"owner": email} for email in owners] + [{"team": name} for name in teams]
    if not scopes:
        if person is None:
            raise click.UsageError("Missing option '--scope'.")
        scopes, limits = ("read",), limits or [{"owner": person}]
    grants = _grants(scopes, limits, producer_id=producer, harness=harness)
    with administrator(tenant) as admin:
        issued = admin.issue_token(NewToken(grants, name, expires, person))
    if as_json:
        print_json({"token": issued.secret, **msgspec.structs.asdict(issued.info)})
    else:
        print(issued.secret)
        until = f", until {cell(expires)}" if expires else ""
        remark(f"Created token {issued.info.id} of tenant {issued.info.tenant}{until}.")


def _grants(scopes: tuple[str, ...], limits: list[dict[str, str]], **bindings: str | None) -> list[Grant]:
    if unknown := set(scopes) - set(SCOPES):
        raise click.BadParameter(f"{min(unknown)!r} is not one of {', '.join(SCOPES)}", param_hint="--scope")
    for field, value in bindings.items():
        if value is not None and _NARROWS[field] not in scopes:
            flag = "--" + field.removesuffix("_id")
            raise click.BadParameter(f"it limits only --scope {_NARROWS[field]}", param_hint=flag)
    of_sources = [limit for limit in limits if "source_instance_id" in limit]
    return [
        convert(
            {"scope": scope}
            | limit
            | {field: value for field, value in bindings.items() if _NARROWS[field] == scope},
            Grant,
        )
        for scope in scopes
        # The hub refuses to limit writing by an owner or a team, so a source does that if one is given.
        for limit in (of_sources if scope in PRODUCER_SCOPES and of_sources else limits or [{}])
    ]


@group.command("list")
@click.option("--tenant", metavar="NAME", help="Default: all in reach.")
@options.as_json
@hub_options
def list_tokens(tenant: str | None, as_json: bool) -> None:
    """List tokens, revoked and expired ones too."""
    with administrator(tenant) as admin:
        print_all(admin.list_tokens(), as_json, _print_tokens)


@group.command()
@click.argument("revoked", metavar="ID_OR_TOKEN")
@options.as_json
@hub_options
def revoke(revoked: str, as_json: bool) -> None:
    """Revoke a token. Every hub process refuses it within a second."""
    with administrator(None) as admin:
        info = admin.revoke_token(revoked.strip())
    print_outcome(info, as_json, f"Token {info.id} of tenant {info.tenant} is revoked.")


@group.command("import")
@click.argument(
    "file", required=False, type=click.File(encoding="utf-8-sig"), help="A .env file, or - for stdin."
)
@tenant_option
@options.as_json
def import_tokens(file: TextIO | None, tenant: str | None, as_json: bool) -> None:
    """Keep the tokens of the store that this hub replaces. Safe to repeat.

    Reads SESSIONS_WRITE_TOKEN, SESSIONS_READ_TOKEN, SESSIONS_RAW_READ_TOKEN, INVENTORY_WRITE_GRANTS and
    CAPTURE_WRITE_GRANTS from FILE, or else from the environment. Needs the hub's environment.
    """
    from seshmagic.cli.admin.token_import import grants_by_token, read_env_file
    from seshmagic.hub.admin import tokens as service

    wanted = grants_by_token(read_env_file(file) if file else os.environ)
    imported, refused = [], []

    async def adopt(hub: "Hub") -> None:
        name = await chosen_tenant(hub, tenant)
        for secret, grants in wanted.items():
            try:
                imported.append(
                    (await service.create_token(hub, name, grants, "imported", secret=secret)).info
                )
            except Conflict as conflict:
                refused.append(f"{cell([_describe(grant) for grant in grants])} ({conflict})")

    operate(adopt)
    print_all(imported, as_json, _print_tokens)
    if refused:
        raise Problem(f"not imported: {'; '.join(refused)}")


def _print_tokens(tokens: Sequence[TokenInfo]) -> None:
    print_table(
        ["id", "tenant", "name", "state", "for", "created", "expires", "scopes"],
        [
            (
                t.id,
                t.tenant,
                t.name,
                t.state_at(datetime.now(UTC)),
                t.person or t.machine,
                t.created_at,
                t.expires_at,
                [_describe(g) for g in t.grants],
            )
            for t in tokens
        ],
    )


def _describe(grant: Grant) -> str:
    bindings = {"source": grant.source_instance_id, "producer": grant.producer_id, "harness": grant.harness}
    bindings |= {"owner": grant.owner, "team": grant.team}
    bound = " ".join(f"{label}={value}" for label, value in bindings.items() if value)
    return f"{grant.scope}[{bound}]" if bound else grant.scope
