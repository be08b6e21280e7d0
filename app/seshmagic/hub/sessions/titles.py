"""The titles of listed sessions. A title is transcript text, so showing it is a read."""

from collections.abc import Collection

from seshmagic.hub.access.caller import Caller
from seshmagic.hub.context import Hub
from seshmagic.hub.db.database import is_any
from seshmagic.hub.indexing.facts import overviews
from seshmagic.hub.indexing.tables import readings
from seshmagic.hub.transcripts.keys import session_key
from seshmagic.hub.transcripts.lookup import visible_to
from seshmagic.hub.usage.charges import holders

Copy = tuple[str | None, str, str]
"""A source, a harness and a session id."""


async def titles_of(hub: Hub, caller: Caller, listed: Collection[Copy]) -> dict[Copy, str]:
    """Of those that are indexed and have one. `caller` must hold `read`."""
    keys = {session_key(caller.tenant_id, session_id) for _, _, session_id in listed}
    async with hub.db.snapshot() as tx:
        held = await holders(
            tx, readings.c.is_latest, is_any(readings.c.session_key, keys), visible_to(caller)
        )
        wanted = {
            each.reading_id: each for each in held if (each.source, each.harness, each.session_id) in listed
        }
        found = await overviews(tx, await hub.keyring.of(tx, caller.tenant_id), wanted)
    titles = {
        wanted[reading]: overview.header.title for reading, overview in found.items() if overview.header.title
    }
    await hub.read_log.record(caller, *titles)
    return {(each.source, each.harness, each.session_id): title for each, title in titles.items()}
