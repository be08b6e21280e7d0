"""One process that answers requests. `pool` starts it, and sends it orders over a socket pair.

Each process that `Offloader` starts imports this module anew, so the top of it stays light.
"""

import gc
import os
import pkgutil
import signal
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import TYPE_CHECKING, Any

from seshmagic.protocol.errors import Problem, Refusal

if TYPE_CHECKING:
    from seshmagic.hub.core.settings import HubSettings
    from seshmagic.servers.serve.tls import Tls

GRACE_SECONDS = 10
"""How long a stopping worker waits for the requests in progress."""


def main(listener: socket.socket, supervisor: Connection) -> None:
    gc.disable()  # Imports make many objects, and no garbage.
    # These load while the supervisor starts the database, and so hold up no request.
    import genai_prices.data  # noqa: F401

    import seshmagic.servers.hub  # noqa: F401
    from seshmagic.hub.core.log import configure_logging
    from seshmagic.redaction import redact

    redact(b'{"first use":"compiles the rules"}\n')
    gc.freeze()
    gc.enable()
    configure_logging()
    with suppress(EOFError, BrokenPipeError):  # The supervisor was killed.
        kind, *details = supervisor.recv()
        while kind == "call":
            supervisor.send(_outcome_of(*details))
            kind, *details = supervisor.recv()
        _serve(listener, supervisor, *details)


def _outcome_of(function: str, arguments: tuple[Any, ...]) -> object:
    from seshmagic.hub.core.log import log_failure

    try:
        return pkgutil.resolve_name(function)(*arguments)
    except (Problem, Refusal, OSError) as error:
        return Problem(str(error))
    except Exception as error:
        log_failure("cannot start", error)
        sys.exit(1)


def _serve(
    listener: socket.socket, supervisor: Connection, settings: "HubSettings", tls: "Tls | None"
) -> None:
    import asyncio

    import uvicorn
    import uvloop

    from seshmagic.servers.bounded_http import BoundedHttp
    from seshmagic.servers.hub import create_litestar, exposed

    app = create_litestar(settings)
    threading.Thread(
        target=_follow, args=(supervisor, lambda: app.state.update(draining=True)), daemon=True
    ).start()
    server = uvicorn.Server(
        uvicorn.Config(
            exposed(app, settings),
            ssl_certfile=tls and tls.certificate,
            ssl_keyfile=tls and tls.key,
            http=BoundedHttp,
            ws="none",
            lifespan="on",
            log_config=None,
            log_level="warning",
            # Queries hold search words and ids.
            access_log=False,
            server_header=False,
            # Longer than the idle timeout of common proxies, which otherwise reuse a closing connection.
            timeout_keep_alive=75,
            timeout_graceful_shutdown=GRACE_SECONDS,
        )
    )

    async def serve() -> None:
        serving = asyncio.create_task(server.serve([listener]))
        while not (server.started or serving.done()):
            await asyncio.wait([serving], timeout=0.01)
        if server.started:
            supervisor.send("ready")
        await serving

    # uvicorn raises the signal again once it has stopped, which would skip the interpreter's clean-up.
    signal.signal(signal.SIGTERM, lambda *_: setattr(server, "should_exit", True))
    uvloop.run(serve())


def _follow(supervisor: Connection, drain: Callable[[], None]) -> None:
    """After `kill -9` of the hub, nothing may keep its port: end this process and all that it started."""
    with suppress(EOFError, OSError):
        while supervisor.recv():
            drain()
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main(socket.socket(fileno=int(sys.argv[1])), Connection(int(sys.argv[2])))
