"""Uploads of made-up conversations, and what the hub derives from them."""

from datetime import UTC, datetime, timedelta

from seshmagic.hub.catalog.copies import VERSIONS
from seshmagic.hub.core.schema import copies, versions
from seshmagic.hub.derive.readings import open_reading
from seshmagic.hub.derive.rows import RowKind
from seshmagic.protocol.hashes import parse_hash
from tests.harnesses.examples import claude
from tests.harnesses.transcripts import jsonl
from tests.support import wire


def minute(number):
    return (datetime(2026, 5, 2, 9, tzinfo=UTC) + timedelta(minutes=number)).isoformat()


def prompts(*texts):
    return jsonl(*(claude("user", text) for text in texts))


def store(hub, session_id, raw, at=0, source="lab", harness="claude", **fields):
    """Upload bytes by the qualified route, and give the envelope."""
    body = wire.envelope(session_id, raw.decode(), minute(at), **fields)
    wire.upload(hub.admin, body, source, harness).raise_for_status()
    return body


def with_reading(hub, body, read):
    """What `await read(reading)` gives for the version that this envelope holds."""

    async def run():
        sent = versions.c.content_hash == parse_hash(wire.hash_of(body))
        async with hub.server.hub.db.read() as tx:
            version = (await tx.execute(VERSIONS.where(sent, copies.c.tenant_id == hub.id))).one()
        async with open_reading(hub.server.hub, version) as reading:
            return await read(reading)

    return hub.server.call(run())


def paged(hub, body, limit=1000):
    """A version's totals, its rows of each kind and its requests, read a page at a time."""

    async def read(reading):
        found = {"totals": reading.overview.totals, "requests": []}
        for kind in RowKind:
            rows = found[kind] = []
            while page := (await reading.row_range(kind, len(rows), limit)).rows():
                assert len(page) <= limit
                rows += page
        while page := await reading.requests(len(found["requests"]), limit):
            found["requests"] += page
        return found

    return with_reading(hub, body, read)
