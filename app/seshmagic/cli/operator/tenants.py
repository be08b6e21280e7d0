"""`seshmagic tenant`."""

import shlex
from collections.abc import Sequence

import click

from seshmagic.cli import options
from seshmagic.cli.operator.database import operate
from seshmagic.cli.output import confirm, print_all, print_table, remark
from seshmagic.cli.text import count
from seshmagic.hub.admin import tenants
from seshmagic.hub.core.context import Hub
from seshmagic.hub.core.environment import is_place_named
from seshmagic.hub.read.sources import get_status
from seshmagic.hub.read.view import View
from seshmagic.protocol.replies import HubStatus

group = options.Group(help="Tenants of the hub. Needs the hub's environment, not a token.")


@group.command()
@click.argument("name")
def create(name: str) -> None:
    """Add a tenant, with an encryption key of its own.

    If SESHMAGIC_DATA_DIR or SESHMAGIC_DATABASE_URL names a place that has no hub, this makes one there.
    """
    operate(lambda hub: tenants.create_tenant(hub, name), create=is_place_named())
    remark(f"Created tenant {name}. Next: seshmagic token create --tenant {shlex.quote(name)} --scope admin")


@group.command("list")
@options.as_json
def list_tenants(as_json: bool) -> None:
    """List tenants, oldest first."""
    print_all(operate(tenants.list_tenants), as_json, _print_tenants)


def _print_tenants(found: Sequence[tenants.TenantInfo]) -> None:
    print_table(["name", "created"], [(tenant.name, tenant.created_at) for tenant in found])


@group.command()
@click.argument("name")
@options.yes
def remove(name: str, yes: bool) -> None:
    """Delete a tenant for good: its key, tokens, transcripts, inventories and audit log."""
    if not yes:
        held = operate(lambda hub: _status(hub, name))
        amounts = f"{count(held.sessions, 'session')} and {count(held.runs, 'run')}"
        confirm(f"Remove tenant {name}, with {amounts} and its audit log? This cannot be undone.")
    operate(lambda hub: tenants.remove_tenant(hub, name))
    remark(f"Removed tenant {name}. Its sources' archives and older backups still hold its data.")


async def _status(hub: Hub, name: str) -> HubStatus:
    return await get_status(View(hub, await tenants.operator_of(hub, name)))
