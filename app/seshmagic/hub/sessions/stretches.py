"""A session as a person reads it: its title and totals, then one stretch after another."""

from functools import partial

from seshmagic.harnesses.views.stretch import Stretch, Wanted, cut_stretch
from seshmagic.hub.access.caller import Caller
from seshmagic.hub.context import Hub
from seshmagic.hub.indexing.books import open_book, parse
from seshmagic.hub.indexing.model import Overview
from seshmagic.hub.indexing.passages import Run, size_of
from seshmagic.hub.sessions.subject import Subject, find_subject
from seshmagic.hub.transcripts.lookup import Narrowing


async def read_overview(
    hub: Hub, caller: Caller, session_id: str, narrowing: Narrowing
) -> tuple[Subject, Overview]:
    subject = await _to_be_read(hub, caller, session_id, narrowing)
    async with open_book(hub, subject.version) as book:
        return subject, book.overview


async def read_stretch(
    hub: Hub, caller: Caller, session_id: str, narrowing: Narrowing, wanted: Wanted
) -> tuple[Stretch, int]:
    """Also how many events the version has."""
    subject = await _to_be_read(hub, caller, session_id, narrowing)
    async with open_book(hub, subject.version) as book:
        runs = await book.stretch(wanted.after, wanted.limit)
        total = book.overview.totals.events
    return await parse(hub, size_of(runs), partial(_cut, runs, wanted)), total


async def _to_be_read(hub: Hub, caller: Caller, session_id: str, narrowing: Narrowing) -> Subject:
    subject = await find_subject(hub, caller, session_id, narrowing)
    await hub.read_log.record(caller, subject.version)
    return subject


def _cut(runs: list[Run], wanted: Wanted) -> Stretch:
    requests = [request for run in runs for request in run.requests()]
    return cut_stretch([run.rows() for run in runs], requests, wanted)
