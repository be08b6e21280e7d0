"""`seshmagic evidence`: the journal, for orchestrators that do not embed the Python API."""

import sys
from pathlib import Path

import click

from seshmagic.cli import options
from seshmagic.cli.output import print_json, print_text
from seshmagic.cli.text import count, one_line
from seshmagic.protocol.errors import Problem
from seshmagic.source import Source

group = options.Group(help="Evidence about runs on this machine.")


@group.command()
@click.argument("file", type=Path, default=Path("-"), help="One JSON batch a line; - is stdin.")
@click.option("--defer", is_flag=True, help="Leave reconstruction to a later command.")
@options.as_json
def append(file: Path, defer: bool, as_json: bool) -> None:
    """Append batches to the journal, all or none, and reconstruct their runs."""
    with Source() as source:
        if file == Path("-"):
            results = source.append_lines(sys.stdin.buffer)
        else:
            with file.open("rb") as lines:
                results = source.append_lines(lines)
        executions = dict.fromkeys(result.execution_id for result in results)
        if as_json:
            print_json({"results": results})
        else:
            repeated = sum(result.duplicate for result in results)
            print_text(
                f"Appended {len(results) - repeated:,} of {len(results):,} batches"
                f" to {count(len(executions), 'execution')}; {repeated:,} were already there."
            )
        if defer:
            return
        failures = []
        for execution_id in executions:
            source.reconstruct(execution_id)
            if job := source.jobs.failure(execution_id):
                failures.append(f"{one_line(execution_id)}: {job.failure_code}: {job.failure_detail}")
        if failures:
            raise Problem(f"the batches are stored, but reconstruction failed for {'; '.join(failures)}")
