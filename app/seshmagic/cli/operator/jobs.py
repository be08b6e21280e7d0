"""`seshmagic jobs`."""

from typing import Annotated

import typer

from seshmagic.cli.operator.database import operate
from seshmagic.cli.options import Json, new_app
from seshmagic.cli.output import print_json, print_table, remark
from seshmagic.hub.jobs import parked
from seshmagic.hub.jobs.queue import Kind

app = new_app("Background work of the hub. Needs the hub's environment, not a token.")


@app.command("list")
def list_jobs(as_json: Json = False) -> None:
    """Show what is pending, failing or parked, by tenant and kind."""
    queues = operate(parked.list_queues)
    if as_json:
        print_json({"items": queues, "next_cursor": None})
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


@app.command()
def retry(
    tenant: Annotated[str | None, typer.Option(metavar="NAME", help="Default: every tenant.")] = None,
    kind: Annotated[Kind | None, typer.Option(help="Default: every kind.")] = None,
) -> None:
    """Have parked jobs run again."""
    remark(f"Parked jobs that are due again: {operate(lambda hub: parked.retry_parked(hub, tenant, kind))}")
