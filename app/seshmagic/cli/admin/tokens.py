"""`seshmagic token`."""

import os
from datetime import UTC, datetime
from typing import Annotated

import msgspec
import typer

from seshmagic.cli.admin.administrator import administrator
from seshmagic.cli.admin.token_import import grants_by_token, read_env_file
from seshmagic.cli.operator.database import Expires, Tenant, chosen_tenant, operate
from seshmagic.cli.options import AllowHttp, Json, Token, Url, new_app
from seshmagic.cli.output import print_json, print_table, remark
from seshmagic.cli.text import cell
from seshmagic.hub.access import service
from seshmagic.hub.access.caller import SCOPES
from seshmagic.hub.context import Hub
from seshmagic.protocol.administration import NewToken
from seshmagic.protocol.decoding import convert
from seshmagic.protocol.errors import Conflict, Problem
from seshmagic.protocol.replies import Grant, TokenInfo

app = new_app("Tokens of the hub. Uses the hub's environment if it is at hand, else an admin token.")

_NARROWS = {"producer_id": "inventory", "harness": "capture"}
"""The one scope that each of these bindings limits."""


@app.command()
def create(
    scopes: Annotated[
        list[str], typer.Option("--scope", metavar="SCOPE", help=f"{', '.join(SCOPES)}. Repeatable.")
    ],
    tenant: Tenant = None,
    source: Annotated[str | None, typer.Option(metavar="ID", help="Only this source, for reads too.")] = None,
    producer: Annotated[str | None, typer.Option(metavar="ID", help="Limits the inventory scope.")] = None,
    harness: Annotated[str | None, typer.Option(metavar="NAME", help="Limits the capture scope.")] = None,
    name: Annotated[str | None, typer.Option(help="What the token is for.")] = None,
    expires: Expires = None,
    as_json: Json = False,
    url: Url = None,
    token: Token = None,
    allow_http: AllowHttp = False,
) -> None:
    """Mint a token and print it. The hub keeps only its hash, so it is shown this once."""
    grants = _grants(scopes, source, producer_id=producer, harness=harness)
    with administrator(tenant, url, token, allow_http) as admin:
        issued = admin.issue_token(NewToken(grants, name, expires))
    if as_json:
        print_json({"token": issued.secret, **msgspec.structs.asdict(issued.info)})
    else:
        print(issued.secret)
        until = f", until {cell(expires)}" if expires else ""
        remark(f"Created token {issued.info.id} of tenant {issued.info.tenant}{until}.")


def _grants(scopes: list[str], source: str | None, **bindings: str | None) -> list[Grant]:
    if unknown := set(scopes) - set(SCOPES):
        raise typer.BadParameter(f"{min(unknown)!r} is not one of {', '.join(SCOPES)}", param_hint="--scope")
    for field, value in bindings.items():
        if value is not None and _NARROWS[field] not in scopes:
            flag = "--" + field.removesuffix("_id")
            raise typer.BadParameter(f"it limits only --scope {_NARROWS[field]}", param_hint=flag)
    return [
        convert(
            {"scope": scope, "source_instance_id": source}
            | {field: value for field, value in bindings.items() if _NARROWS[field] == scope},
            Grant,
        )
        for scope in scopes
    ]


@app.command("list")
def list_tokens(
    tenant: Annotated[str | None, typer.Option(metavar="NAME", help="Default: all in reach.")] = None,
    as_json: Json = False,
    url: Url = None,
    token: Token = None,
    allow_http: AllowHttp = False,
) -> None:
    """List tokens, revoked and expired ones too."""
    with administrator(tenant, url, token, allow_http) as admin:
        _print_tokens(admin.list_tokens(), as_json=as_json)


@app.command()
def revoke(
    revoked: Annotated[str, typer.Argument(metavar="ID_OR_TOKEN")],
    as_json: Json = False,
    url: Url = None,
    token: Token = None,
    allow_http: AllowHttp = False,
) -> None:
    """Revoke a token. Every hub process refuses it within a second."""
    with administrator(None, url, token, allow_http) as admin:
        info = admin.revoke_token(revoked.strip())
    if as_json:
        print_json(info)
    else:
        remark(f"Token {info.id} of tenant {info.tenant} is revoked.")


@app.command("import")
def import_tokens(
    file: Annotated[
        typer.FileText | None,
        typer.Argument(metavar="[FILE]", encoding="utf-8-sig", help="A .env file, or - for stdin."),
    ] = None,
    tenant: Tenant = None,
    as_json: Json = False,
) -> None:
    """Keep the tokens of the store that this hub replaces. Safe to repeat.

    Reads SESSIONS_WRITE_TOKEN, SESSIONS_READ_TOKEN, SESSIONS_RAW_READ_TOKEN, INVENTORY_WRITE_GRANTS and
    CAPTURE_WRITE_GRANTS from FILE, or else from the environment. Needs the hub's environment.
    """
    wanted = grants_by_token(read_env_file(file) if file else os.environ)
    imported, refused = [], []

    async def adopt(hub: Hub) -> None:
        name = await chosen_tenant(hub, tenant)
        for secret, grants in wanted.items():
            try:
                imported.append(
                    (await service.create_token(hub, name, grants, "imported", secret=secret)).info
                )
            except Conflict as conflict:
                refused.append(f"{cell([_describe(grant) for grant in grants])} ({conflict})")

    operate(adopt)
    _print_tokens(imported, as_json=as_json)
    if refused:
        raise Problem(f"not imported: {'; '.join(refused)}")


def _print_tokens(tokens: list[TokenInfo], *, as_json: bool) -> None:
    if as_json:
        print_json({"items": tokens, "next_cursor": None})
        return
    print_table(
        ["id", "tenant", "name", "state", "created", "expires", "scopes"],
        [
            (t.id, t.tenant, t.name, _state(t), t.created_at, t.expires_at, [_describe(g) for g in t.grants])
            for t in tokens
        ],
    )


def _state(token: TokenInfo) -> str:
    if token.revoked_at:
        return "revoked"
    return "expired" if token.expires_at and token.expires_at <= datetime.now(UTC) else "active"


def _describe(grant: Grant) -> str:
    bindings = {"source": grant.source_instance_id, "producer": grant.producer_id, "harness": grant.harness}
    bound = " ".join(f"{label}={value}" for label, value in bindings.items() if value)
    return f"{grant.scope}[{bound}]" if bound else grant.scope
