"""The readings of the sessions that a run names."""

from collections.abc import Collection

from sqlalchemy import or_

from seshmagic.hub.access.caller import Caller
from seshmagic.hub.db.database import Tx, is_any
from seshmagic.hub.indexing.tables import readings
from seshmagic.hub.transcripts.keys import session_key
from seshmagic.hub.transcripts.lookup import visible_to
from seshmagic.hub.transcripts.tables import copies
from seshmagic.hub.usage.charges import Holder, holders
from seshmagic.protocol.runs import Body

Native = tuple[str, str]
"""A harness, and its own id of a session."""


async def members_of(tx: Tx, caller: Caller, source: str, bodies: Collection[Body]) -> dict[Native, Holder]:
    """The same copies that the run's summary calls present."""
    copy_of = {
        (body.harness, body.native_session_id): source if body.held_as == "source" else None
        for body in bodies
        if body.state == "present"
    }
    held = await holders(
        tx,
        readings.c.is_latest,
        is_any(readings.c.session_key, (session_key(caller.tenant_id, each) for _, each in copy_of)),
        or_(copies.c.source == source, copies.c.source.is_(None)),
        visible_to(caller),
    )
    return {
        native: holder
        for holder in held
        if (native := (holder.harness, holder.session_id)) in copy_of and copy_of[native] == holder.source
    }
