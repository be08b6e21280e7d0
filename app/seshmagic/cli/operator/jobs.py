"""`seshmagic jobs`."""

from collections.abc import Sequence

import click

from seshmagic.cli import options
from seshmagic.cli.operator.database import operate
from seshmagic.cli.output import print_all, print_table, remark
from seshmagic.hub.admin.queues import Queue, list_queues, retry_parked
from seshmagic.hub.core.jobs import Kind

group = options.Group(help="Background work of the hub. Needs the hub's environment, not a token.")


@group.command("list")
@options.as_json
def list_jobs(as_json: bool) -> None:
    """Show what is pending, failing or parked, by tenant and kind."""
    print_all(operate(list_queues), as_json, _print_queues)


def _print_queues(queues: Sequence[Queue]) -> None:
    if not queues:
        remark("Nothing is pending.")
        return
    print_table(
        ["tenant", "kind", "pending", "failing", "parked", "due since", "errors"],
        [
            (q.tenant, q.kind, q.pending, q.failing, q.parked, q.due_since, ", ".join(q.errors))
            for q in queues
        ],
    )
    if any(queue.parked for queue in queues):
        remark("The hub's log has each failure. Once its cause is gone: seshmagic jobs retry")


@group.command()
@click.option("--tenant", metavar="NAME", help="Default: every tenant.")
@click.option("--kind", type=click.Choice([kind.value for kind in Kind]), help="Default: every kind.")
def retry(tenant: str | None, kind: str | None) -> None:
    """Have parked jobs run again."""
    remark(f"Parked jobs that are due again: {operate(lambda hub: retry_parked(hub, tenant, kind))}")
