from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from seshmagic.harnesses.formats import CODEX
from seshmagic.hub.admin.redaction import readers_of
from seshmagic.hub.core import audit
from seshmagic.hub.core.keys import session_key
from tests.harnesses.transcripts import CASES
from tests.support.audit import findings
from tests.support.natives import claude_line
from tests.support.reading import exported
from tests.support.wire import envelope, hash_of, identity, read_raw, upload, upload_batch


def read_entries(hub):
    return hub.sql("SELECT * FROM audit_entries WHERE tenant_id = :id AND action = 'text_read'", id=hub.id)


def test_every_route_that_serves_text_names_its_reader(hub):
    upload(hub.admin, envelope(raw=claude_line("s1", "the merger").decode()))
    hub.finish_jobs()
    ways = [
        lambda http: http.get("/v1/transcripts", params=identity()),
        lambda http: http.get("/v1/transcripts/raw", params=identity()),
        lambda http: http.get("/v1/sessions/s1"),
        lambda http: http.get("/v1/sessions/s1/raw"),
        lambda http: http.get("/v1/sessions/s1/events"),
        lambda http: http.get("/v1/sessions/s1/tools"),
        lambda http: http.get("/v1/sessions/search", params={"q": "merger"}),
        lambda http: http.post("/v1/sessions/raw/batch", json={"session_ids": ["s1"]}),
    ]
    for number, way in enumerate(ways):
        way(hub.client("read", name=f"reader-{number}")).raise_for_status()

    async def readers():
        async with hub.server.hub.db.read() as tx:
            return await readers_of(tx, [session_key(hub.id, "s1")])

    assert [(r.token_name, r.harness, r.session_id) for r in hub.server.call(readers())] == [
        (f"reader-{number}", "claude", "s1") for number in reversed(range(len(ways)))
    ]


def test_a_fork_stored_under_its_parents_id_is_logged_under_both(hub):
    parent, fork = (f"019e8790-0000-7000-8000-00000000000{n}" for n in (4, 5))
    raw = next((CASES / "codex-fork-replay").glob(f"*{fork}.jsonl")).read_bytes()
    upload_batch(hub.admin, exported(parent, raw, "codex", CODEX.name))

    hub.admin.get(f"/v1/sessions/{fork}/events").raise_for_status()

    assert {entry.subject["session_id"] for entry in read_entries(hub)} == {parent, fork}
    assert findings(hub) == []


def test_requests_that_serve_no_text_leave_no_read(hub):
    upload(hub.admin, envelope())
    hub.admin.head("/v1/transcripts", params=identity(content_hash=hash_of(envelope()))).raise_for_status()
    hub.admin.get("/v1/sessions/s1/versions").raise_for_status()
    assert read_raw(hub.admin, "absent").status_code == 404
    assert read_entries(hub) == []


@pytest.fixture
def clock(hub, monkeypatch):
    """The seconds that the log of reads goes by."""
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(audit, "monotonic", lambda: clock.now)
    monkeypatch.setattr(hub.server.hub, "read_log", audit.ReadLog(hub.server.hub.db))
    return clock


def test_a_minute_of_reads_costs_one_entry_and_the_next_minute_another(hub, clock):
    upload(hub.admin, envelope())
    with ThreadPoolExecutor(8) as pool:
        assert {reply.status_code for reply in pool.map(lambda _: read_raw(hub.admin), range(24))} == {200}
    assert len(read_entries(hub)) == 1

    clock.now = 60
    read_raw(hub.admin)
    assert len(read_entries(hub)) == 2


def test_an_entrys_minute_begins_with_its_own_read(hub, clock):
    upload(hub.admin, envelope())
    read_raw(hub.http(hub.token("read")))

    for clock.now, entries in [(59, 2), (61, 2), (118, 2), (119, 3)]:
        read_raw(hub.admin).raise_for_status()
        assert len(read_entries(hub)) == entries


def test_text_is_not_served_while_its_read_cannot_be_recorded(hub):
    upload(hub.admin, envelope())
    hub.sql(f"ALTER TABLE audit_entries ADD CONSTRAINT refuse CHECK (tenant_id <> {hub.id}) NOT VALID")
    try:
        assert read_raw(hub.admin).status_code == 500
    finally:
        hub.sql("ALTER TABLE audit_entries DROP CONSTRAINT refuse")

    assert read_raw(hub.admin).status_code == 200
    assert len(read_entries(hub)) == 1
