"""`seshmagic backup`, `restore` and `recover`."""

import os
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING

import click

from seshmagic.cli import options
from seshmagic.cli.operator.database import operate
from seshmagic.cli.output import print_fields, print_json, print_reply, print_text, remark
from seshmagic.cli.text import count, one_line, size
from seshmagic.protocol.errors import Problem

if TYPE_CHECKING:
    from seshmagic.hub.admin.recovery.archive import Manifest
    from seshmagic.hub.core.context import Hub
    from seshmagic.hub.core.ledger_entries import Recovery


_directory = click.argument("directory", type=Path)


@click.command()
@_directory
@options.as_json
def backup(directory: Path, as_json: bool) -> None:
    """Write the database and every body to a new directory. The hub may keep running."""
    from seshmagic.hub.admin.recovery.backup import back_up
    from seshmagic.hub.core import environment, master_key

    manifest = operate(lambda hub: back_up(hub, directory))
    _print_backup(directory, manifest, as_json)
    in_variable = os.environ.get(master_key.VARIABLE)
    key = master_key.VARIABLE if in_variable else master_key.key_path(environment.data_directory())
    remark(f"The master key is NOT in it, and a restore needs it: keep a copy of {key} in another place.")
    if manifest.missing_objects:
        raise Problem(
            f"the backup is written, but the bucket lacked {count(manifest.missing_objects, 'object')}: "
            "'seshmagic check --deep' names the transcripts"
        )


@click.command()
@_directory
@click.option(
    "--key-file", type=Path, metavar="PATH", help="The backup's master key, unless this hub has it already."
)
@click.option("--verify", is_flag=True, help="Only check the backup's files.")
@options.as_json
def restore(directory: Path, key_file: Path | None, verify: bool, as_json: bool) -> None:
    """Load a backup into an empty hub, and repeat the deletions and revocations made since."""
    from seshmagic.hub.admin.recovery import backup as restoring

    if verify:
        _print_backup(directory, restoring.verified(directory), as_json)
    else:
        print_reply(recovery := restoring.restore(directory, key_file), as_json, _print_recovery)
        if recovery and recovery.failures:
            raise Problem(f"the hub is restored and can run, with {count(len(recovery.failures), 'failure')}")


@click.command()
@click.option(
    "--drop-unreadable",
    is_flag=True,
    help="Remove versions that the bucket has lost, so that a resend stores them.",
)
@options.as_json
def recover(drop_unreadable: bool, as_json: bool) -> None:
    """After pg_restore or the like, do what the hub would do at its start; then show the last recovery."""
    from seshmagic.hub.admin.recovery import lost_bodies, service

    async def act(hub: "Hub") -> "Recovery | None":
        if not await service.recover_at_start(hub):
            raise Problem(f"the ledger in {hub.ledger.place} cannot be used")
        if drop_unreadable:
            remark(f"Dropped {count(await lost_bodies.drop_unreadable(hub), 'unreadable version')}.")
        return await service.last_recovery(hub)

    print_reply(operate(act), as_json, _print_recovery)


def _print_backup(directory: Path, manifest: "Manifest", as_json: bool) -> None:
    if as_json:
        print_json(manifest)
    else:
        print_text(
            f"{directory} holds the hub as of {_moment(manifest.taken_at)}, in {size(manifest.size_bytes)}."
        )


def _print_recovery(recovery: "Recovery | None") -> None:
    if recovery is None:
        print_text("There is no sign that this database ever went back in time.")
        return
    until = recovery.ledger_until
    replayed = (f"{kind.replace('_', ' ')} {amount:,}" for kind, amount in recovery.replayed.items())
    print_fields(
        {
            "Recovered": _moment(recovery.at),
            "Data as of": _moment(recovery.restored_to),
            "Ledger": f"{recovery.ledger}: " + (f"complete up to {_moment(until)}" if until else "NOT FOUND"),
            "Replayed": ", ".join(replayed) or "nothing",
            "New epoch": ", ".join(f"{tenant} {epoch}" for tenant, epoch in recovery.epochs.items()),
        }
    )
    print_text()
    for failure in recovery.failures:
        print_text(one_line(f"FAILED: {failure}."))
    for window in recovery.uncovered:
        print_text(f"Not covered: {_moment(window.since)} to {_moment(window.until)}.")
    print_text(
        "If the hub ran during that time, repeat the erasures, revocations and redaction rules made then.\n"
        "Tokens issued after the backup are unknown: issue them again.\n"
        "On each source, run 'seshmagic audit verify --accept-epoch N' with its tenant's new epoch,\n"
        "and then 'seshmagic sync --resend' or 'seshmagic push --resend'.\n"
        "Give each stock installation a new replication URL, such as HUB_URL/replay/1."
    )


def _moment(moment: datetime) -> str:
    return f"{moment:%Y-%m-%d %H:%M:%S %Z}"
