"""The hub as an ASGI application."""

import asyncio
import gc
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache

import msgspec
from litestar import Litestar, Response, get
from litestar.datastructures import State
from litestar.types import ASGIApp
from sqlalchemy import select

from seshmagic.hub.context import open_hub
from seshmagic.hub.features import JOBS, PERIODIC, ROUTES
from seshmagic.hub.http.errors import answer_failure
from seshmagic.hub.http.openapi import openapi_document
from seshmagic.hub.http.routing import route_by_raw_path
from seshmagic.hub.indexing.service import schedule_rebuilds
from seshmagic.hub.jobs.periodic import repeat_forever
from seshmagic.hub.jobs.runner import run_forever
from seshmagic.hub.settings import HubSettings
from seshmagic.hub.transcripts.resanitising import schedule_outdated


def create_app(settings: HubSettings) -> ASGIApp:
    """The database must be migrated already."""
    return route_by_raw_path(create_litestar(settings))


def create_litestar(settings: HubSettings) -> Litestar:
    @asynccontextmanager
    async def lifespan(app: Litestar) -> AsyncIterator[None]:
        async with open_hub(settings) as hub:
            app.state.hub = hub
            await schedule_outdated(hub)
            await schedule_rebuilds(hub)
            gc.freeze()  # What exists by now lasts, and scanning it again would only stall requests.
            loops = [asyncio.create_task(hub.activity.flush_forever())]
            if settings.run_jobs:
                loops.append(asyncio.create_task(run_forever(hub, JOBS)))
                loops += [asyncio.create_task(repeat_forever(hub, periodic)) for periodic in PERIODIC]
            try:
                yield
            finally:
                for loop in loops:
                    loop.cancel()
                await asyncio.wait(loops)
                await asyncio.gather(hub.activity.flush(), return_exceptions=True)

    return Litestar(
        [_healthz, _readyz, _schema, *(route.handler() for route in ROUTES)],
        lifespan=[lifespan],
        exception_handlers={Exception: answer_failure},
        openapi_config=None,
        logging_config=None,
    )


@get("/healthz")
async def _healthz() -> str:
    return "ok"


@get("/readyz")
async def _readyz(state: State) -> str:
    async with state.hub.db.read() as tx:
        await tx.execute(select(1))
    return "ok"


@get("/schema")
async def _schema() -> Response[bytes]:
    return Response(_openapi_json(), media_type="application/json")


@cache
def _openapi_json() -> bytes:
    return msgspec.json.encode(openapi_document(ROUTES))
