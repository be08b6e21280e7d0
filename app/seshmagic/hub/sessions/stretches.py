"""A session as a person reads it: its title and totals, then one stretch after another."""

from functools import partial

from seshmagic.harnesses.views.stretch import Stretch, Wanted, cut_stretch
from seshmagic.hub.access.caller import Caller
from seshmagic.hub.context import Hub
from seshmagic.hub.indexing.model import Overview
from seshmagic.hub.indexing.passages import Section, size_of
from seshmagic.hub.indexing.reads import open_reading, parse
from seshmagic.hub.sessions.subject import Subject, find_subject
from seshmagic.hub.transcripts.lookup import Narrowing


async def read_overview(
    hub: Hub, caller: Caller, session_id: str, narrowing: Narrowing
) -> tuple[Subject, Overview]:
    subject = await _to_be_read(hub, caller, session_id, narrowing)
    async with open_reading(hub, subject.version) as reading:
        return subject, reading.overview


async def read_stretch(
    hub: Hub, caller: Caller, session_id: str, narrowing: Narrowing, wanted: Wanted
) -> tuple[Stretch, int]:
    """Also how many events the version has."""
    subject = await _to_be_read(hub, caller, session_id, narrowing)
    async with open_reading(hub, subject.version) as reading:
        sections = await reading.stretch(wanted.after, wanted.limit)
        total = reading.overview.totals.events
    return await parse(hub, size_of(sections), partial(_cut, sections, wanted)), total


async def _to_be_read(hub: Hub, caller: Caller, session_id: str, narrowing: Narrowing) -> Subject:
    subject = await find_subject(hub, caller, session_id, narrowing)
    await hub.read_log.record(caller, subject.version)
    return subject


def _cut(sections: list[Section], wanted: Wanted) -> Stretch:
    requests = [request for section in sections for request in section.requests()]
    return cut_stretch([section.rows() for section in sections], requests, wanted)
