"""Work that is due by the clock and not by a change. `serve` runs it, or else the arq workers do."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from seshmagic.hub.context import Hub
from seshmagic.hub.log import log_failure


@dataclass(frozen=True)
class Periodic:
    """`run(hub)` is called at start, and then about every `every_seconds`.

    It may be cut off at any moment, and several processes may call it at once.
    """

    name: str
    run: Callable[[Hub], Awaitable[object]]
    every_seconds: float


async def run_once(hub: Hub, periodic: Periodic) -> None:
    try:
        await periodic.run(hub)
    except Exception as error:
        log_failure("periodic work failed", error, name=periodic.name)


async def repeat_forever(hub: Hub, periodic: Periodic) -> None:
    while True:
        await run_once(hub, periodic)
        await asyncio.sleep(periodic.every_seconds)
