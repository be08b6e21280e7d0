"""One process that answers requests. `serve_pool` starts it, and speaks to it over a socket pair.

The hub's process pool imports this module anew in each of its processes, so the top of it stays light.
"""

import asyncio
import os
import signal
import socket
import sys
import threading
from contextlib import suppress
from multiprocessing.connection import Connection

GRACE_SECONDS = 10
"""How long a stopping worker waits for the requests in progress."""


def main(listener: socket.socket, supervisor: Connection) -> None:
    import uvicorn
    import uvloop

    from seshmagic.servers.hub import create_app

    settings = supervisor.recv()
    threading.Thread(target=_die_with, args=(supervisor,), daemon=True).start()
    server = uvicorn.Server(
        uvicorn.Config(
            create_app(settings),
            http="httptools",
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


def _die_with(supervisor: Connection) -> None:
    """After `kill -9` of the hub, nothing may keep its port: end this process and all that it started."""
    with suppress(EOFError, OSError):
        supervisor.recv()
    os.killpg(0, signal.SIGKILL)


if __name__ == "__main__":
    main(socket.socket(fileno=int(sys.argv[1])), Connection(int(sys.argv[2])))
