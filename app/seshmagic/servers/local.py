"""The source's own server: `/api/v1` and the Sessions panel, behind Basic authentication, on loopback."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, nullcontext

import uvicorn
from litestar import Litestar

from seshmagic.servers.bounded_http import BoundedHttp
from seshmagic.servers.listening import LOOPBACK, listen, local_url
from seshmagic.servers.panel import failure_handlers, panel
from seshmagic.source import Source
from seshmagic.source.local_api.background import Background
from seshmagic.source.local_api.gate import Credentials, Gate
from seshmagic.source.local_api.routes import api_router


def local_app(source: Source, credentials: Credentials, background: Background | None = None) -> Gate:
    """Without `background`, queued work waits for someone else to call `reconstruct` or `sync`."""

    @asynccontextmanager
    async def working(_: Litestar) -> AsyncIterator[None]:
        with background.running() if background else nullcontext():
            yield

    app = Litestar(
        [api_router(source, background.wake if background else lambda: None), *panel(source)],
        exception_handlers=failure_handlers(source),
        lifespan=[working],
        logging_config=None,
        openapi_config=None,
    )
    return Gate(app, credentials)


def serve_locally(
    source: Source, credentials: Credentials, port: int, announce: Callable[[str], None]
) -> None:
    """Serve until a signal. `announce` gets the URL once connections are accepted."""
    with listen(LOOPBACK, port) as listener:
        app = local_app(source, credentials, Background(source))
        config = uvicorn.Config(
            app,
            http=BoundedHttp,
            ws="none",
            lifespan="on",
            log_level="warning",
            access_log=False,
            timeout_graceful_shutdown=5,
        )
        announce(local_url(listener))
        uvicorn.Server(config).run([listener])
