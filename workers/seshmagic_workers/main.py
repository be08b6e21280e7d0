"""`seshmagic-worker`."""

import sys

import click

from seshmagic.cli.main import guarded


@click.command()
@click.option(
    "--jobs",
    type=click.IntRange(min=1, max=8),
    default=4,
    help="Jobs of one tenant to run at once.",
    metavar="N",
)
def worker(jobs: int) -> None:
    """Run the hub's background work. Needs the hub's environment, with SESHMAGIC_REDIS_URL."""
    from seshmagic_workers.process import work

    work(jobs)


def main() -> None:
    sys.exit(guarded(lambda: worker, sys.argv[1:], "seshmagic-worker"))
