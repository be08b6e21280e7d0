"""Keeps a reply within what a model's client accepts, and says what that left out."""

from bisect import bisect_left
from collections.abc import Awaitable, Callable
from itertools import islice

import msgspec

from seshmagic.inventory.wording import stale_text
from seshmagic.mcp.tool import Answer, HubRoutes, Json

REPLY_BYTES = 40_000
"""Some 10,000 to 15,000 tokens of JSON. Clients cut or refuse replies not much larger."""

_ABRIDGEMENTS = ((8000, 200), (2000, 50), (500, 20), (200, 5), (100, 1))
"""Characters of a text and entries of a list, tried in turn."""
_DEEPEST = 12


async def fit_page(
    fetch: Callable[[int], Awaitable[Json]], limit: int, rows: str, room_bytes: int = REPLY_BYTES
) -> Answer:
    """Ask for fewer `rows` until the page fits, so that its cursor is the hub's own."""
    page = await fetch(asked := limit)
    notes: tuple[str, ...] = ()
    while (size := size_of(page)) > room_bytes and (count := min(len(page[rows]), asked)) > 1:
        # An export may give more rows than it was asked for, and the same question would never end.
        page = await fetch(asked := max(1, count * room_bytes * 9 // (size * 10)))
        notes = (f"Cut to {len(page[rows])} of the {limit} asked for, to fit. The next page has the rest.",)
    return abridge(page, room_bytes).noting(*notes)


async def fit_items(hub: HubRoutes, path: str, query: Json) -> Answer:
    """A page of a route's `items`, with notes on what the hub has yet to include in them."""
    answer = await fit_page(lambda limit: hub(path, query | {"limit": limit}), query["limit"], "items")
    return with_backlog(answer)


def with_backlog(answer: Answer) -> Answer:
    if stale := answer.value.get("stale"):
        answer = answer.noting(stale_text(stale))
    if unindexed := answer.value.get("unindexed"):
        answer = answer.noting(
            f"Sessions whose newest upload is not included yet: {unindexed}. Ask again soon."
        )
    return answer


def fit_lists(whole: Json, offset: int, *lists: str) -> Answer:
    """Page a reply that comes whole, by showing the same stretch of each of its `lists`."""

    def stretch(length: int) -> Json:
        return whole | {name: whole[name][offset : offset + length] for name in lists}

    left = max(len(whole[name]) for name in lists) - offset
    # No entry is smaller than two bytes, so longer stretches need not be tried.
    lengths = range(1, min(left, REPLY_BYTES // 2) + 1)
    length = max(1, bisect_left(lengths, True, key=lambda length: size_of(stretch(length)) > REPLY_BYTES))
    if length >= left:
        return abridge(stretch(length))
    end = offset + length
    totals = ", ".join(f"`{name}` has {len(whole[name])}" for name in lists if len(whole[name]) > end)
    page = abridge(stretch(length) | {"truncated": True})
    return page.noting(f"Cut after entry {end}, to fit ({totals}). Call again with offset={end}.")


def abridge(value: Json, room_bytes: int = REPLY_BYTES) -> Answer:
    """The last resort, for single rows that are too large. Rows and cursors themselves stay."""
    if size_of(value) <= room_bytes:
        return Answer(value)
    for characters, entries in _ABRIDGEMENTS:
        shorter = {name: _member(name, member, characters, entries) for name, member in value.items()}
        if size_of(shorter) <= room_bytes:
            break
    note = f"Cut to fit: texts after {characters} characters and inner lists after {entries}, at each …"
    return Answer(shorter, (note,))


def size_of(value: object) -> int:
    return len(msgspec.json.encode(value))


def _member(name: str, member: object, characters: int, entries: int) -> object:
    if "cursor" in name.lower():
        return member
    if isinstance(member, list):
        return [_shorter(row, characters, entries, 0) for row in member]
    return _shorter(member, characters, entries, 0)


def _shorter(value: object, characters: int, entries: int, depth: int) -> object:
    match value:
        case str() if len(value) > characters:
            return value[:characters] + "…"
        case list() | dict() if depth == _DEEPEST:
            return "…"
        case list():
            kept = [_shorter(item, characters, entries, depth + 1) for item in value[:entries]]
            return kept + [f"… {len(value) - entries} more"] * (len(value) > entries)
        case dict():
            # A record has dozens of fields of its own, but a tool's arguments may have thousands.
            most = max(entries, 60)
            fields = {
                name[:characters]: _shorter(item, characters, entries, depth + 1)
                for name, item in islice(value.items(), most)
            }
            return fields | ({"…": f"{len(value) - most} more"} if len(value) > most else {})
    return value
