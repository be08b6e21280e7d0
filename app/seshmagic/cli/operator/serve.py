"""`seshmagic serve`."""

from pathlib import Path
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
    tls_cert: Annotated[
        Path | None, typer.Option(envvar="SESHMAGIC_TLS_CERT", help="Speak HTTPS, with this PEM chain.")
    ] = None,
    tls_key: Annotated[
        Path | None,
        typer.Option(envvar="SESHMAGIC_TLS_KEY", help="Its key, unless that is in the same file."),
    ] = None,
    drain_seconds: Annotated[
        int, typer.Option(min=0, help="On stopping, fail /readyz but keep serving for this long.")
    ] = 0,
) -> None:
    """Run the hub, on its own PostgreSQL unless SESHMAGIC_DATABASE_URL names another."""
    from seshmagic.servers.serve import supervisor
    from seshmagic.servers.serve.tls import Tls

    if tls_key and not tls_cert:
        raise typer.BadParameter("--tls-key needs --tls-cert")
    tls = Tls(tls_cert, tls_key or tls_cert) if tls_cert else None
    supervisor.serve(host, port, workers, tls, drain_seconds)
