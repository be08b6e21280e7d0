"""`seshmagic tenant`."""

import shlex
from typing import Annotated

import typer

from seshmagic.cli.operator.database import operate
from seshmagic.cli.options import Json, Yes, new_app
from seshmagic.cli.output import confirm, print_json, print_table, remark
from seshmagic.cli.text import count
from seshmagic.hub.access import removal, service
from seshmagic.hub.context import Hub
from seshmagic.hub.sources.status import hub_status
from seshmagic.protocol.replies import HubStatus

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


@app.command()
def remove(name: Annotated[str, typer.Argument(metavar="NAME")], yes: Yes = False) -> None:
    """Delete a tenant for good: its key, tokens, transcripts, inventories and audit log."""
    if not yes:
        held = operate(lambda hub: _status(hub, name))
        amounts = f"{count(held.sessions, 'session')} and {count(held.runs, 'run')}"
        confirm(f"Remove tenant {name}, with {amounts} and its audit log? This cannot be undone.")
    operate(lambda hub: removal.remove_tenant(hub, name))
    remark(f"Removed tenant {name}. Its sources' archives and older backups still hold its data.")


async def _status(hub: Hub, name: str) -> HubStatus:
    return await hub_status(hub, await service.operator_of(hub, name))
