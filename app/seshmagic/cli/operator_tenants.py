"""`seshmagic tenant`."""

import shlex
from typing import Annotated

import typer

from seshmagic.cli.operator import operate
from seshmagic.cli.options import Json, new_app
from seshmagic.cli.output import print_json, print_table, remark
from seshmagic.hub.access import service

app = new_app("Tenants of the hub. Needs the hub's environment, not a token.")


@app.command()
def create(name: Annotated[str, typer.Argument(metavar="NAME")]) -> None:
    """Add a tenant, with an encryption key of its own."""
    operate(lambda hub: service.create_tenant(hub, name), create=True)
    remark(f"Created tenant {name}. Next: seshmagic token create --tenant {shlex.quote(name)} --scope admin")


@app.command("list")
def list_tenants(as_json: Json = False) -> None:
    """List tenants, oldest first."""
    tenants = operate(service.list_tenants)
    if as_json:
        print_json({"items": tenants, "next_cursor": None})
    else:
        print_table(["name", "created"], [(tenant.name, tenant.created_at) for tenant in tenants])
