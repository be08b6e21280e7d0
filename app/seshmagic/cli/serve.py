"""`seshmagic serve`."""

from typing import Annotated

import typer

from seshmagic.cli.options import new_app

DEFAULT_HOST = "127.0.0.1"
DEFAULT_PORT = 18090

app = new_app()


@app.command()
def serve(
    host: Annotated[str, typer.Option(help="Address to listen on; 0.0.0.0 for every one.")] = DEFAULT_HOST,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = DEFAULT_PORT,
    workers: Annotated[int, typer.Option(min=1, help="Processes that answer requests.")] = 1,
) -> None:
    """Run the hub, on its own PostgreSQL unless SESHMAGIC_DATABASE_URL names another."""
    from seshmagic.servers import serve as server

    server.serve(host, port, workers)
