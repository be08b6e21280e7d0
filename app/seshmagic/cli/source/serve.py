"""`seshmagic source serve`."""

import os
from urllib.parse import urlsplit

import click

from seshmagic.cli.output import remark
from seshmagic.protocol.errors import Problem

DEFAULT_PORT = 8137


@click.command()
@click.option(
    "--port",
    type=click.IntRange(min=0, max=65535),
    metavar="P",
    help=f"Default: that of SYN_API_URL, else {DEFAULT_PORT}.",
)
def serve(port: int | None) -> None:
    """Serve this machine's runs on loopback, and keep syncing them."""
    from seshmagic.servers.local import serve_locally
    from seshmagic.source import Source
    from seshmagic.source.local_api.gate import find_credentials

    with Source() as source:
        credentials = find_credentials(source.home)

        def announce(url: str) -> None:
            remark(f"Source {source.source_id} is served at {url}")
            place = credentials.kept_in or "SYN_API_PASSWORD"
            remark(f"The user is {credentials.user}, and the password is in {place}")
            remark(
                f"Replicating to {source.replication.url}" if source.replication.url else "Replication is off"
            )

        serve_locally(source, credentials, _configured_port() if port is None else port, announce)


def _configured_port() -> int:
    try:
        return urlsplit(os.environ.get("SYN_API_URL", "")).port or DEFAULT_PORT
    except ValueError:
        raise Problem(f"SYN_API_URL must be a URL such as http://127.0.0.1:{DEFAULT_PORT}") from None
