"""`seshmagic run`."""

import shlex
import signal
from collections import Counter
from contextlib import suppress

import click

from seshmagic.cli import options
from seshmagic.cli.output import remark
from seshmagic.cli.source.delivery import (
    deliver,
    delivery_options,
    require_hub,
    undelivered_lines,
)
from seshmagic.cli.text import count
from seshmagic.inventory.wording import gap_meaning
from seshmagic.protocol.inventory import Gap
from seshmagic.source import Source
from seshmagic.source.capture.collect import collect
from seshmagic.source.capture.recording import COLLECTION_FAULTS, Phase, Recording
from seshmagic.source.capture.strays import strays_of
from seshmagic.source.token_source import open_as_token_source

_SIGNAL_BASE = 128


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, required=True, help="With its arguments, after --.")
@click.option("--execution", metavar="ID", help="The run to add to. Default: a new one, which then ends.")
@click.option("--phase", default=Phase().phase_id, metavar="ID", help="The phase of the run.")
@click.option("--attempt", default=Phase().attempt_id, metavar="ID", help="The attempt at it.")
@click.option("--workflow", metavar="NAME", help="The job that this is a run of, which groups its runs.")
@click.option("--tag", "tags", multiple=True, metavar="TAG", help="Tag the run and its sessions. Repeatable.")
@click.option("--end", is_flag=True, help="End the run afterwards.")
@click.option(
    "--interval",
    type=options.Number(min=0.1, max=86_400),
    metavar="SECONDS",
    help="Archive and replicate this often meanwhile.",
)
@delivery_options
@click.option("--quiet", "-q", is_flag=True, help="Report only what is undelivered.")
def run(
    command: tuple[str, ...],
    execution: str | None,
    phase: str,
    attempt: str,
    workflow: str | None,
    tags: tuple[str, ...],
    end: bool,
    interval: float | None,
    require_delivery: bool,
    delivery_timeout: float,
    quiet: bool,
) -> None:
    """Run a command and record every agent that it starts. Exits as the command did."""
    with open_as_token_source() as source:
        placed = Phase(
            execution_id=execution,
            phase_id=phase,
            attempt_id=attempt,
            ends_execution=end,
            workflow_id=workflow,
            tags=tags,
        )
        recording = Recording(source, placed, interval_seconds=interval)
        execution = recording.execution_id
        if require_delivery:
            require_hub(source)
        if not quiet:
            _say(f"recording {execution} (source {source.source_id}), {_destination(source)}")
        _finish_despite_signals(recording)
        try:
            recording.run(list(command))
            # Nothing else may ever run here to collect what a killed wrapper left.
            collect(source, only_abandoned=True)
            backlog = deliver(source, execution, delivery_timeout, persist=require_delivery)
        except COLLECTION_FAULTS as error:
            if recording.exit_code is None:
                raise
            _say(f"the command ran, but its record is unfinished: {error}; 'seshmagic sync' tries again")
            raise SystemExit(_status(recording) or 1) from None
        if not quiet:
            _report(source, execution)
    for line in undelivered_lines(backlog):
        _say(line)
    raise SystemExit(_status(recording) or int(require_delivery and not backlog.empty))


def _destination(source: Source) -> str:
    if (destination := source.replication.destination) is None:
        return "on this machine only"
    return (
        f"sending {'' if destination.capture else 'no transcripts, only its inventory, '}to {destination.url}"
    )


def _report(source: Source, execution_id: str) -> None:
    summary = source.inventory.status(execution_id).summary
    _say(f"{summary.counts_display}; {summary.coverage_display}")
    reasons = Counter(gap.reason.partition(":")[0] for gap in source.inventory.items(execution_id, Gap))
    for reason, amount in reasons.items():
        _say(f"{count(amount, 'gap')} {reason}: {gap_meaning(reason)}")
    if not summary.native_transcripts and summary.coverage_state in ("reconciled", "unsupported"):
        _say("no Claude Code or Codex session was seen; other agents and containers are not recorded")
    if strays := strays_of(source, execution_id):
        remedy = shlex.join(["seshmagic", "execution", "dismiss", execution_id, *strays])
        _say(f"these may be agents, and were not recorded; if they are no agents of this run: {remedy}")
    _say(f"details: {summary.follow_up_command}")


def _finish_despite_signals(recording: Recording) -> None:
    """After the command, a request to stop is best served by delivering. Ctrl-C still interrupts."""

    def stop_unless_finishing(number: int, _frame: object) -> None:
        if recording.exit_code is None:
            raise SystemExit(_SIGNAL_BASE + number)

    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, stop_unless_finishing)


def _status(recording: Recording) -> int:
    exit_code = recording.exit_code or 0
    return exit_code if exit_code >= 0 else _SIGNAL_BASE - exit_code


def _say(text: str) -> None:
    # A reader that has left, or a full disk, must neither stop the command nor replace its exit status.
    with suppress(OSError):
        remark(f"seshmagic: {text}")
