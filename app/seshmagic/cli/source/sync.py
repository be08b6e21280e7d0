"""`seshmagic sync`."""

import click

from seshmagic.cli import options
from seshmagic.cli.output import print_json, print_text, remark
from seshmagic.cli.text import count
from seshmagic.source.sync import SyncReport
from seshmagic.source.token_source import open_as_token_source


@click.command()
@click.option(
    "--timeout", type=options.Number(min=0), metavar="SECONDS", help="Stop sending after this long."
)
@click.option("--resend", is_flag=True, help="Send everything again, to a hub that has lost data.")
@click.option("--abandon", metavar="EXECUTION", help="Stop sending this run's inventory to the hub.")
@options.as_json
def sync(timeout: float | None, resend: bool, abandon: str | None, as_json: bool) -> None:
    """Capture, reconstruct, replicate and follow the hub's deletions, once. Exits 1 if work remains."""
    with open_as_token_source() as source:
        if resend:
            source.replication.resend()
        if abandon is not None:
            source.replication.abandon(abandon)
        report = source.sync(seconds=timeout)
        if as_json:
            print_json(report)
        else:
            _summarise(report, source.replication.url)
    for reason, bodies in report.held.items():
        remark(f"{count(bodies, 'transcript')} kept past retention: {reason}")
    for run in report.unresolved:
        remark(f"{run.execution_id} is not reconstructed: {run.reason}")
    for line in report.backlog.lines():
        remark(line)
    if not report.done:
        raise SystemExit(1)


def _summarise(report: SyncReport, url: str | None) -> None:
    done = [
        (report.expired, "transcript", "expired"),
        (report.pruned_revisions, "old revision", "pruned"),
        (report.recording, "command", "still running"),
    ]
    if sent := report.backlog.sent:
        amounts = {
            "revision": sent.revisions,
            "record": sent.records,
            "transcript": sent.transcripts,
            "deletion": sent.deletions,
        }
        if listed := ", ".join(count(amount, noun) for noun, amount in amounts.items() if amount):
            print_text(f"Sent {listed} to {url}")
        elif report.done:
            print_text(f"Up to date with {url}")
        done += [
            (sent.barred, "transcript", "refused as deleted on the hub"),
            (sent.withheld, "transcript", "withheld as excluded, revoked or deleted"),
            (sent.erased, "transcript", "deleted on the hub, and now erased here"),
        ]
    elif report.done:
        print_text("Up to date; replication is off")
    for amount, noun, what in done:
        if amount:
            print_text(f"{count(amount, noun)} {what}")
