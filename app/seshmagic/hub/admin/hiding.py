"""Keeps a secret out of every read, from the moment its rule is added until the scrub has ended.

A read that meets a session which awaits the scrub is given up, and begins again once that session is clean.
Every read of text is logged first, and that is where its sessions are checked (`Request.before_text`).
Metadata, such as a listed header, is not logged, so the finished reply is searched for the rules instead.
A read that was already under way when the rule was added is refused, by `TokenPermit.check`.
"""

from collections.abc import Awaitable, Callable, Collection
from uuid import UUID

from sqlalchemy import ARRAY, Uuid, any_, bindparam, select, union

from seshmagic.hub.admin.rule_matches import shows_match
from seshmagic.hub.admin.scrubbing import AWAITING_SCRUB, SCRUB
from seshmagic.hub.core.context import Hub
from seshmagic.hub.core.jobs import catch_up
from seshmagic.hub.core.schema import jobs, scrubbed_copies
from seshmagic.hub.ingest.rules import Rulebook, effort
from seshmagic.protocol.errors import Unavailable
from seshmagic.serving.replies import Reply
from seshmagic.serving.requests import Request

_keys = any_(bindparam("session_keys", type_=ARRAY(Uuid)))
_AWAITING = AWAITING_SCRUB.where(jobs.c.subject == _keys)
_ANY_AWAITING = AWAITING_SCRUB.limit(1)
# The scrub may have ended between the read and this question, so a session that it changed counts too.
_MAY_HOLD_SECRET = select(
    union(_AWAITING, select(scrubbed_copies.c.session_key).where(scrubbed_copies.c.session_key == _keys))
    .subquery()
    .c.subject
)
_STUCK = (
    "the answer may hold a secret that could not be scrubbed; "
    "an admin can find the damaged session with `seshmagic check`, and erase it"
)


class _MayHoldSecret(Exception):
    def __init__(self, session_keys: set[UUID]) -> None:
        self.session_keys = session_keys


async def without_secrets(
    hub: Hub, tenant_id: int, request: Request, read: Callable[[], Awaitable[Reply]]
) -> Reply:
    """For a tenant whose scrub was under way when the request began."""
    clean: set[UUID] = set()
    of_tenant = {"tenant_id": tenant_id}

    async def before_text(session_keys: Collection[UUID]) -> None:
        if unknown := set(session_keys) - clean:
            found = await hub.db.single.execute(
                _MAY_HOLD_SECRET, {**of_tenant, "session_keys": list(unknown)}
            )
            if found:
                raise _MayHoldSecret({key for (key,) in found})

    request.before_text = before_text
    # Each round adds a session to `clean`, and the request's time limit bounds them all.
    while True:
        try:
            reply = await read()
            break
        except _MayHoldSecret as suspects:
            # The read has let go of its connections and locks by now, which the scrub may need.
            await catch_up(hub, tenant_id, SCRUB, subjects=suspects.session_keys)
            if await hub.db.single.execute(
                _AWAITING, {**of_tenant, "session_keys": list(suspects.session_keys)}
            ):
                raise Unavailable(_STUCK) from None
            clean |= suspects.session_keys
    # What is streamed is text, or inventory facts, which no rule changes.
    if not isinstance(reply.body, bytes):
        return reply
    async with hub.db.read() as tx:
        rules = (await hub.state(Rulebook).current(tx, tenant_id)).all
    if not await hub.offload(effort(len(reply.body), rules), shows_match, reply.body, rules):
        return reply
    await catch_up(hub, tenant_id, SCRUB)
    if await hub.db.single.execute(_ANY_AWAITING, of_tenant):
        raise Unavailable(_STUCK)
    request.before_text = None
    return await read()
