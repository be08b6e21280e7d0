"""The baseline of `pages`: Litestar with no authentication, and nothing to do but return the bytes."""

import socket
import subprocess
import sys
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path

import asyncpg
import uvicorn
from litestar import Litestar, Response, get
from litestar.params import FromPath

TABLE = "CREATE TABLE pages (run int, ordinal int, body bytea NOT NULL, PRIMARY KEY (run, ordinal))"
_RANGE = "SELECT body FROM pages WHERE run = $1 AND ordinal >= 0 ORDER BY ordinal LIMIT 500"


def create_app(database_url, page):
    head = page[: page.index(b'"records":[') + len(b'"records":[')]
    tail = page[page.rindex(b"]") :]
    pool = None

    @asynccontextmanager
    async def connected(_):
        nonlocal pool
        # By default a connection is reset on release, which would be a second round trip.
        async with asyncpg.create_pool(database_url, min_size=16, max_size=16, reset=_keep) as pool:
            yield

    @get("/memory")
    async def from_memory() -> Response[bytes]:
        return Response(page, media_type="application/json")

    @get("/sql/{run:int}")
    async def from_sql(run: FromPath[int]) -> Response[bytes]:
        records = b",".join([row[0] for row in await pool.fetch(_RANGE, run)])
        return Response(b"".join((head, records, tail)), media_type="application/json")

    return Litestar([from_memory, from_sql], lifespan=[connected])


async def _keep(_):
    pass


@contextmanager
def bare_server(database_url, page_file):
    """The URL of the baseline, served in a process of its own."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        command = [sys.executable, "-P", __file__, str(listener.fileno()), database_url, page_file]
        process = subprocess.Popen(command, pass_fds=[listener.fileno()])
    try:
        yield url
    finally:
        process.terminate()
        process.wait()


if __name__ == "__main__":
    app = create_app(sys.argv[2], Path(sys.argv[3]).read_bytes())
    config = uvicorn.Config(app, loop="uvloop", http="httptools", access_log=False, log_level="warning")
    uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
