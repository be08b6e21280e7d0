"""The one version that a read is about."""

from typing import Any, NamedTuple

from sqlalchemy import Row

from seshmagic.harnesses.views.replies import About
from seshmagic.hub.access.caller import Caller
from seshmagic.hub.context import Hub
from seshmagic.hub.transcripts.lookup import Narrowing, locate
from seshmagic.protocol.errors import NotFound
from seshmagic.protocol.hashes import format_hash


class Subject(NamedTuple):
    """`session_id` is the session's own, even if its version was sent under a parent's."""

    session_id: str
    version: Row[Any]

    def fields(self) -> dict[str, Any]:
        """What every reply about it starts with."""
        return {
            "source": self.version.harness,
            "session_id": self.session_id,
            "source_instance_id": self.version.source,
            "content_hash": format_hash(self.version.content_hash),
        }

    def about(self) -> About:
        return About(**self.fields())


async def find_subject(hub: Hub, caller: Caller, session_id: str, narrowing: Narrowing) -> Subject:
    version = await locate(hub.db.single, caller, session_id, narrowing)
    if version.fork_id not in (None, session_id) and narrowing.content_hash is None:
        raise NotFound("the hub holds only a fork that was sent under this id")
    return Subject(version.fork_id or version.session_id, version)
