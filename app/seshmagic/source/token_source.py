"""A source with no id of its own choosing takes the one that its token is bound to."""

import time
from contextlib import suppress
from pathlib import Path

from seshmagic.protocol.errors import Problem, Refusal
from seshmagic.source.api import Source
from seshmagic.source.home import configured_source_id, keep_source_id

_ASK_SECONDS = 3


def open_as_token_source(home: Path | None = None) -> Source:
    with Source(home) as source:
        _take_token_source(source)
    return Source(home)


def _take_token_source(source: Source) -> None:
    """The hub is asked only until it has accepted a run under the kept id."""
    destination = source.replication.destination
    if destination is None or configured_source_id() or source.replication.has_published():
        return
    from seshmagic.client.hub import HubClient

    # Recording goes ahead whatever is wrong with the hub.
    with suppress(Refusal, Problem), HubClient(destination.inventory, attempts=1) as hub:
        hub.connection.deadline = time.monotonic() + _ASK_SECONDS
        grants = [grant for grant in hub.whoami().grants if grant.scope in ("inventory", "admin")]
        bound = {grant.source_instance_id for grant in grants}
        if len(bound) == 1 and (only := bound.pop()) and only != source.source_id:
            keep_source_id(source.home, only)
