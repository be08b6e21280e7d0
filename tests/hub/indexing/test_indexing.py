import asyncio
import json
import random

import pytest
from sqlalchemy import update

from seshmagic.harnesses.formats import CLAUDE, CODEX
from seshmagic.harnesses.relations import settle
from seshmagic.harnesses.transcript import read_transcript
from seshmagic.hub.core.jobs import catch_up
from seshmagic.hub.core.schema import links, versions
from seshmagic.hub.derive import building, sealing
from seshmagic.hub.derive.indexing import INDEX, schedule_rebuilds
from seshmagic.hub.derive.readings import read_timeline
from seshmagic.hub.derive.rows import RowKind
from tests.harnesses.examples import EXAMPLES
from tests.harnesses.transcripts import CASES
from tests.support import make_corpus, wire
from tests.support.hub import Tenant, running_server
from tests.support.indexed import minute, paged, prompts, store, with_reading
from tests.support.postgres import create_database

DERIVED = ("blocks", "requests", "links", "postings")


def whole(body):
    transcript = read_transcript(body["source_format"], body["raw"].encode(), body["session_id"])
    rows = {kind: kind.select(transcript.rows) for kind in RowKind}
    return {"totals": transcript.counts, "requests": transcript.requests, **rows}


def generated(harness, size_bytes, seed=1):
    rng = random.Random(seed)
    session = harness(make_corpus.Text(make_corpus.Lexicon(rng), rng), "/home/dev/app", make_corpus.EPOCH_MS)
    session.run(size_bytes)
    return "".join(session.lines).encode()


@pytest.fixture(
    scope="module", params=[(make_corpus.Claude, CLAUDE), (make_corpus.Codex, CODEX)], ids=["claude", "codex"]
)
def long_log(request):
    harness, form = request.param
    return generated(harness, 2_500_000), {"source_format": form.name}


def readings_of(hub):
    return hub.sql("SELECT * FROM readings WHERE tenant_id = :id ORDER BY id", id=hub.id)


def rows_of(hub, table, reading):
    return hub.sql(f"SELECT * FROM {table} WHERE reading_id = :id ORDER BY 1, 2, 3", id=reading.id)


@pytest.mark.parametrize("source_format", EXAMPLES)
def test_pages_of_every_format_add_up_to_reading_it_whole(hub, source_format):
    body = store(hub, "s1", EXAMPLES[source_format], source_format=source_format)

    assert paged(hub, body, limit=2) == whole(body)


def test_a_log_read_in_many_rounds_and_pages_is_the_same(hub, long_log, monkeypatch):
    monkeypatch.setattr(building, "_ROUND_BYTES", 50_000)
    raw, fields = long_log
    body = store(hub, "s1", raw, **fields)

    assert paged(hub, body, limit=37) == whole(body)


@pytest.mark.long
def test_every_version_of_a_growing_log_reads_as_it_was_sent(hub, long_log):
    raw, fields = long_log
    cuts = sorted(random.Random(2).sample(range(len(raw)), 11))
    bodies = []
    for at, cut in enumerate([0, *cuts, len(raw) - 1, len(raw)]):
        bodies.append(store(hub, "s1", raw[:cut].decode(errors="ignore").encode(), at, **fields))
        hub.finish_jobs()

    for body in reversed(bodies):
        assert paged(hub, body) == whole(body)
    assert len(readings_of(hub)) == 1 + 8


def test_an_append_leaves_the_earlier_blocks_alone(hub, long_log):
    raw, fields = long_log
    store(hub, "s1", raw[: raw.rindex(b"\n", 0, -1) + 1], **fields)
    hub.finish_jobs()
    before = rows_of(hub, "blocks", *readings_of(hub))

    store(hub, "s1", raw, 1, **fields)
    hub.finish_jobs()

    after = rows_of(hub, "blocks", *readings_of(hub))
    assert len(after) >= len(before) > 4
    assert set(map(repr, before[:-1])) < set(map(repr, after))


def test_short_appends_share_a_block(hub):
    line = b'{"type":"user","message":{"role":"user","content":"%s"}}\n' % (b"word " * 1000)
    for count in range(1, 10):
        body = store(hub, "s1", line * count, count)
        hub.finish_jobs()

    assert len(rows_of(hub, "blocks", *readings_of(hub))) == 3
    assert paged(hub, body) == whole(body)


def test_a_page_reads_only_the_blocks_that_hold_it(hub, long_log):
    raw, fields = long_log
    body = store(hub, "s1", raw, **fields)

    row_range = with_reading(hub, body, lambda reading: reading.row_range(RowKind.EVENTS, 100, 1))

    assert [event.id for event in row_range.rows()] == [101]
    assert row_range.size_bytes < 350_000 < len(raw) / 3


@pytest.mark.parametrize("ending", [b"\n", b""], ids=["finished", "unfinished"])
def test_one_statement_gives_any_run_of_events_of_any_version(hub, long_log, ending):
    raw, fields = long_log
    lines = raw.splitlines()
    versions = [b"\n".join(lines[:count]) + ending for count in (len(lines) // 3, len(lines) // 3 + 2, None)]
    bodies = [store(hub, "s1", version, at, **fields) for at, version in enumerate(versions)]
    hub.finish_jobs()  # Or the indexer could replace a reading between its opening and the statement.
    rng = random.Random(1)
    for body in bodies:
        events = whole(body)[RowKind.EVENTS]
        for after in (0, len(events) - 1, *rng.sample(range(len(events)), 5)):
            limit = rng.choice([1, 20, 1000])

            timeline = with_reading(
                hub,
                body,
                lambda reading, at=(after, limit): read_timeline(hub.server.hub, reading.version, *at),
            )

            assert (timeline.rows(), timeline.total) == (events[after : after + limit], len(events))


def test_a_page_of_a_large_document_does_not_read_all_of_it(hub):
    bubbles = [{"bubbleId": f"b{n}", "type": 1, "text": f"note {n} " * 100} for n in range(2000)]
    raw = json.dumps({"composerData": {"composerId": "s1"}, "bubbles": bubbles}).encode()
    body = store(hub, "s1", raw, source_format="cursor-state-vscdb")

    row_range = with_reading(hub, body, lambda reading: reading.row_range(RowKind.EVENTS, 1500, 1))

    assert row_range.rows()[0].text.startswith("note 1500 ")
    assert sum(len(block_range.saved) for block_range in row_range.block_ranges) < len(raw) / 10
    assert paged(hub, body, limit=300) == whole(body)


def test_a_rewritten_log_and_what_it_replaced_both_read_right(hub):
    first = store(hub, "s1", prompts("one", "two"))
    hub.finish_jobs()
    second = store(hub, "s1", prompts("three"), 1)

    assert [paged(hub, body) for body in (first, second)] == [whole(first), whole(second)]


def test_links_and_the_last_error_are_those_of_the_whole_log(hub, long_log):
    raw, fields = long_log
    body = store(hub, "s1", raw, **fields)

    async def read(reading):
        reading_id = reading.id
        errors = await sealing.last_errors(reading.tx, reading.key, [reading.version.id])
        found = await sealing.read_links(reading.tx, reading.key, links.c.reading_id == reading_id)
        overviews = await sealing.read_overviews(reading.tx, reading.key, [reading_id])
        return errors[reading.version.id], settle(found), overviews[reading_id].header

    transcript = read_transcript(body["source_format"], raw, "s1")
    assert with_reading(hub, body, read) == (
        transcript.last_error,
        settle(transcript.relationships),
        transcript.header,
    )


def test_deleting_a_version_removes_what_was_derived_from_it_at_once(hub):
    body = store(hub, "s1", EXAMPLES[CLAUDE.name])
    hub.finish_jobs()
    [reading] = readings_of(hub)
    assert all(rows_of(hub, table, reading) for table in DERIVED)

    wire.delete(hub.admin, body).raise_for_status()

    assert readings_of(hub) == []
    assert not any(rows_of(hub, table, reading) for table in DERIVED)


def test_a_stream_that_was_cut_back_and_grew_otherwise_is_read_anew(hub):
    start = prompts("kept")
    store(hub, "s1", start)
    doomed = store(hub, "s1", start + prompts("doomed"), 1)
    hub.finish_jobs()
    wire.delete(hub.admin, doomed).raise_for_status()
    hub.finish_jobs()

    regrown = store(hub, "s1", start + prompts("something else", "and more"), 2)

    assert paged(hub, regrown) == whole(regrown)


def test_what_an_older_reader_derived_is_rebuilt(hub):
    body = store(hub, "s1", EXAMPLES[CLAUDE.name])
    hub.finish_jobs()
    hub.sql("UPDATE readings SET index_version = 0, lineage = '' WHERE tenant_id = :id", id=hub.id)
    [old] = readings_of(hub)

    hub.server.call(schedule_rebuilds(hub.server.hub))
    hub.finish_jobs()

    [new] = readings_of(hub)
    assert new.index_version > 0 and rows_of(hub, "blocks", old) == []
    assert paged(hub, body) == whole(body)


@pytest.mark.parametrize("fork_first", [False, True])
def test_a_fork_sent_under_its_parents_id_is_a_session_of_its_own(hub, fork_first):
    parent, fork = (
        [json.loads(line) for line in path.read_bytes().splitlines()]
        for path in sorted((CASES / "codex-fork-replay").glob("*.jsonl"))
    )
    parent_id, fork_id = parent[0]["payload"]["id"], fork[0]["payload"]["id"]
    bodies = [
        wire.envelope(parent_id, raw, minute(at), agent="Codex", source_format=CODEX.name)
        for at, raw in enumerate([parent, fork])
    ]

    wire.upload_batch(hub.admin, *(bodies[::-1] if fork_first else bodies))
    hub.finish_jobs()

    assert hub.admin.get(f"/v1/sessions/{parent_id}").json()["raw"] == parent
    assert hub.admin.get(f"/v1/sessions/{fork_id}").json()["raw"] == fork
    assert {reading.session_id for reading in readings_of(hub) if reading.is_latest} == {parent_id, fork_id}


def test_a_version_deleted_while_it_is_indexed_keeps_no_reading(postgres_url, monkeypatch):
    with running_server(create_database(postgres_url), run_jobs=False) as server:
        hub = Tenant(server)
        body = store(hub, "s1", prompts("regretted"))
        windows = building._windows

        async def delete_meanwhile(*arguments):
            (await asyncio.to_thread(wire.delete, hub.admin, body)).raise_for_status()
            return await windows(*arguments)

        monkeypatch.setattr(building, "_windows", delete_meanwhile)
        server.call(catch_up(server.hub, hub.id, INDEX))

        assert hub.sql("SELECT deleted FROM versions") == [(True,)]
        assert readings_of(hub) == hub.sql("SELECT block FROM postings") == []


def test_indexing_does_not_wait_for_a_tombstone_and_outlives_its_rollback(postgres_url):
    with running_server(create_database(postgres_url), run_jobs=False) as server:
        hub = Tenant(server)
        store(hub, "s1", prompts("kept"))

        async def index_beside_a_tombstone():
            async with server.hub.db.transaction() as tx:
                await tx.execute(update(versions).values(deleted=True))
                await asyncio.wait_for(catch_up(server.hub, hub.id, INDEX), 60)
                await tx.rollback()

        server.call(index_beside_a_tombstone())
        assert readings_of(hub) == []
        hub.finish_jobs()
        assert len(readings_of(hub)) == 1


def test_a_log_that_grew_has_the_facts_and_requests_of_one_that_came_whole(hub, long_log):
    raw, fields = long_log
    rng, cut = random.Random(3), 0
    for at in range(12):
        cut += rng.choice([900, 30_000, 200_000])
        end = rng.choice([cut, raw.find(b"\n", cut) + 1])
        store(hub, "grown", raw[:end].decode(errors="ignore").encode(), at, **fields)
        hub.finish_jobs()
    for name in "grown", "whole":
        store(hub, name, raw, 12, **fields)
    hub.finish_jobs()

    for rows in (
        "SELECT number, kind, tool, name, outcome FROM facts WHERE reading_id = :id ORDER BY 1",
        "SELECT number, max(output_tokens) FROM requests WHERE reading_id = :id GROUP BY 1 ORDER BY 1",
    ):
        grown, once = (hub.sql(rows, id=reading.id) for reading in readings_of(hub))
        assert grown == once and len(once) > 20
