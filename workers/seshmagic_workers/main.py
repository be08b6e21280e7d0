"""`seshmagic-worker`."""

import sys
from typing import Annotated

import typer

from seshmagic.cli.main import guarded
from seshmagic.cli.options import new_app

app = new_app()


@app.command()
def worker(
    jobs: Annotated[int, typer.Option(min=1, max=8, help="Jobs of one tenant to run at once.")] = 4,
) -> None:
    """Run the hub's background work. Needs the hub's environment, with SESHMAGIC_REDIS_URL."""
    from seshmagic_workers.process import work

    work(jobs)


def main() -> None:
    sys.exit(guarded(lambda: app, sys.argv[1:], "seshmagic-worker"))
