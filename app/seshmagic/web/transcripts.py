"""A transcript, a stretch at a time."""

import asyncio
import re
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct
from msgspec.structs import asdict

from seshmagic.harnesses.views.paging import MAX_CHARACTERS
from seshmagic.harnesses.views.stretch import Wanted
from seshmagic.protocol.errors import NotFound
from seshmagic.web.reads import Address
from seshmagic.web.routing import Pages
from seshmagic.web.turns import Turn, turns_of
from seshmagic.web.visit import Answer, Visit, typed

pages = Pages()

_STRETCH_EVENTS = 80
_EVENTS_BEFORE_TARGET = 6
_SHOWN_CHARACTERS = 12_000
_PLAIN_TEXT = {"content-type": "text/plain; charset=utf-8"}

EventNumber = Annotated[int, Meta(ge=0, le=2**30)]


class Position(Struct, kw_only=True):
    """`at` is an event to show, `after` the last one before the stretch, and `before` the first after it.

    `line` stands in for `at` where only a line of the file is known.
    `part` asks for a piece of the page, for its script to insert.
    """

    at: EventNumber | None = None
    line: EventNumber | None = None
    after: EventNumber | None = None
    before: EventNumber | None = None
    part: Literal["panel", "turns"] | None = None

    def wanted(self) -> Wanted:
        if self.before:
            after = max(0, self.before - 1 - _STRETCH_EVENTS)
            return Wanted(after, self.before - 1 - after, _SHOWN_CHARACTERS, exact=True)
        after = max(0, (self.at or 0) - 1 - _EVENTS_BEFORE_TARGET) if self.after is None else self.after
        return Wanted(after, _STRETCH_EVENTS, _SHOWN_CHARACTERS)


@pages.get("/session", "read")
async def show_session(visit: Visit, query: Address) -> Answer:
    position = typed(visit.query, Position)
    values: dict[str, Any] = {}
    if position.part != "turns":
        values["head"] = head = await visit.reads.session(query)
        query = head.address
        if position.line:
            position.at = await _event_at_line(visit, query, position.line, head.counts.events)
    wanted = position.wanted()
    stretch, total = await visit.reads.stretch(query, wanted)
    if wanted.after and not stretch.events:
        raise NotFound(f"this version of the transcript has only {total:,} events")
    leading, turns = turns_of(stretch)
    return await asyncio.to_thread(
        visit.render,
        {None: "session.html", "panel": "transcript.html", "turns": "turns.html"}[position.part],
        address=asdict(query),
        position=position,
        leading=leading,
        turns=turns,
        omitted_markers=stretch.omitted_markers,
        first=wanted.after + 1,
        last=wanted.after + len(stretch.events),
        total=total,
        **values,
    )


@pages.get("/session/event", "read")
async def show_whole_event(visit: Visit, query: Address) -> Answer:
    """As plain text, for an event that is too long for the page."""
    number = typed(visit.query, Position).at or 1
    stretch, _ = await visit.reads.stretch(query, Wanted(number - 1, 1, MAX_CHARACTERS, exact=True))
    for event in stretch.events:
        call = stretch.calls[0] if event.kind == "tool_use" and stretch.calls else None
        return Answer(Turn(event, call).arguments.encode(errors="replace"), headers=_PLAIN_TEXT)
    raise NotFound("the transcript has no such event")


@pages.get("/session/raw", "read")
async def download_session(visit: Visit, query: Address) -> Answer:
    name = re.sub(r"[^\w-]", "_", query.id, flags=re.ASCII)[:100]
    headers = _PLAIN_TEXT | {"content-disposition": f'attachment; filename="{name}.jsonl"'}
    return Answer(await visit.reads.raw(query), headers=headers)


async def _event_at_line(visit: Visit, address: Address, line: int, total: int) -> int:
    """The last event that starts no later."""
    low, high = 1, total
    while low < high:
        middle = (low + high + 1) // 2
        stretch, _ = await visit.reads.stretch(address, Wanted(middle - 1, 1, _SHOWN_CHARACTERS, exact=True))
        low, high = (middle, high) if stretch.events[0].line <= line else (low, middle - 1)
    return low
