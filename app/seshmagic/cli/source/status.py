"""`seshmagic source status`."""

import click

from seshmagic.cli import options
from seshmagic.cli.output import print_fields, print_heading, print_json, print_table, print_text
from seshmagic.cli.text import count, size
from seshmagic.source import Source
from seshmagic.source.notices import WENT_BACK
from seshmagic.source.status import SourceStatus
from seshmagic.source.status import status as read_status

_ROWS_SHOWN = 20


@click.command()
@options.as_json
def status(as_json: bool) -> None:
    """Show where this source replicates to, what waits, and why. Makes no request."""
    with Source() as source:
        found = read_status(source)
    if as_json:
        print_json(found)
        return
    archive = found.archive
    print_fields(
        {
            "Source": found.source_instance_id,
            "Producer": found.producer_id,
            "State": found.home,
            "Replication": _replication(found),
            "Last delivery": found.last_delivered_at,
            "Runs": found.runs,
            "Archive": f"{count(archive.bodies, 'transcript')}, {size(archive.size_bytes)} "
            f"({size(archive.disk_bytes)} on disk)",
            "Waiting": len(found.waiting) + len(found.unresolved) + archive.erasures_pending or "nothing",
        }
    )
    if found.resend_due:
        print_heading(WENT_BACK.format(command="sync"))
    if found.never_sent:
        print_heading(f"{count(found.never_sent, 'transcript')} revoked or expired before reaching the hub")
    if archive.erasures_pending:
        print_heading(f"{count(archive.erasures_pending, 'erasure')} unfinished; run 'seshmagic sync'")
    if found.unresolved:
        print_heading("Not reconstructed")
        print_table(["execution", "why"], [(run.execution_id, run.reason) for run in found.unresolved])
    for reason in dict.fromkeys(item.reason for item in found.waiting):
        items = [item for item in found.waiting if item.reason == reason]
        print_heading(f"Undelivered: {reason}")
        print_table(
            ["kind", "what", "execution", "attempts", "next try"],
            [(it.kind, it.subject, it.execution_id, it.attempts, it.retry_at) for it in items[:_ROWS_SHOWN]],
        )
        if rest := items[_ROWS_SHOWN:]:
            print_text(f"and {len(rest):,} more; --json lists them all")


def _replication(found: SourceStatus) -> str:
    if found.hub_url is None:
        return f"cannot start: {found.problem}" if found.problem else "off"
    return f"inventories{' and transcripts' if found.replicates_transcripts else ''} to {found.hub_url}"
