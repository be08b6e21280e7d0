"""A session as a person reads it: its title and totals, then one stretch after another."""

from typing import Any

from sqlalchemy import Row

from seshmagic.harnesses.views.stretch import Stretch, Wanted, cut_stretch
from seshmagic.hub.access.caller import Caller
from seshmagic.hub.context import Hub
from seshmagic.hub.indexing.books import open_book
from seshmagic.hub.indexing.model import Overview
from seshmagic.hub.indexing.passages import Run
from seshmagic.hub.transcripts.lookup import Narrowing, locate


async def read_overview(
    hub: Hub, caller: Caller, session_id: str, narrowing: Narrowing
) -> tuple[Row[Any], Overview]:
    version = await _to_be_read(hub, caller, session_id, narrowing)
    async with open_book(hub, version) as book:
        return version, book.overview


async def read_stretch(
    hub: Hub, caller: Caller, session_id: str, narrowing: Narrowing, wanted: Wanted
) -> tuple[Stretch, int]:
    """Also how many events the version has."""
    async with open_book(hub, await _to_be_read(hub, caller, session_id, narrowing)) as book:
        runs, size_bytes = await book.stretch(wanted.after, wanted.limit)
        total = book.overview.totals.events
    return await hub.offload(size_bytes, _cut, runs, wanted), total


async def _to_be_read(hub: Hub, caller: Caller, session_id: str, narrowing: Narrowing) -> Row[Any]:
    async with hub.db.read() as tx:
        version = await locate(tx, caller, session_id, narrowing)
    await hub.read_log.record(caller, version)
    return version


def _cut(runs: list[Run], wanted: Wanted) -> Stretch:
    return cut_stretch([run.rows() for run in runs], wanted)
