"""`seshmagic demo`: a hub in a temporary directory, which goes when the hub stops."""

import asyncio
import os
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from seshmagic.hub.access import service as access
from seshmagic.hub.context import open_hub
from seshmagic.hub.db.migrations import migrate
from seshmagic.hub.embedded.cluster import embedded_cluster
from seshmagic.hub.log import configure_logging
from seshmagic.hub.settings import HubSettings
from seshmagic.protocol.replies import Grant
from seshmagic.servers.demo.fleet import fill
from seshmagic.servers.serve import interrupt_on_signals, listen
from seshmagic.servers.serve_pool import running_workers
from seshmagic.web.hub.sign_in import one_time_link

HOST = "127.0.0.1"
TENANT = "demo"


def serve_demo(port: int) -> None:
    """Run until Ctrl-C or SIGTERM. Reads no hub's settings, and saves no login."""
    os.environ.setdefault("SESHMAGIC_LOG_LEVEL", "warning")  # The refusal that it stages is no news.
    configure_logging()
    interrupt_on_signals()
    with suppress(KeyboardInterrupt), listen(HOST, port) as listener, _scratch_hub() as (directory, settings):
        url = f"http://{HOST}:{listener.getsockname()[1]}"
        token = asyncio.run(_admin_token(settings))
        with running_workers(listener, settings, 1, None, 0):
            print("Sending made-up runs from four installations ...", file=sys.stderr)
            fill(url, token, directory)
            print(f"\nOpen the dashboard:\n\n  {one_time_link(settings.master_key, url, token)}\n")
            print("That link signs in once. To sign in again, or to try the CLI, use this token:\n")
            print(f"  export SESHMAGIC_URL={url} SESHMAGIC_TOKEN={token}\n  seshmagic runs list\n")
            print("Ctrl-C stops the demo and deletes its data.", flush=True)
            while True:
                signal.pause()


@contextmanager
def _scratch_hub() -> Iterator[tuple[Path, HubSettings]]:
    with TemporaryDirectory(prefix="seshmagic-demo-") as name:
        directory = Path(name)
        directory.chmod(0o711)  # Root's PostgreSQL runs as another user, who must pass through.
        with embedded_cluster(directory, durable=False) as cluster:
            asyncio.run(migrate(cluster.url))
            yield directory, HubSettings(database_url=cluster.url, master_key=os.urandom(32))


async def _admin_token(settings: HubSettings) -> str:
    async with open_hub(settings) as hub:
        await access.create_tenant(hub, TENANT)
        return (await access.create_token(hub, TENANT, [Grant("admin")], "demo admin")).secret
