"""Search and totals cover all that a session's surviving versions hold."""

import json
import random

import pytest

from seshmagic.harnesses.formats import CODEX, CURSOR_STATE
from seshmagic.hub.derive import indexing
from seshmagic.hub.derive.indexing import schedule_rebuilds
from seshmagic.hub.read.search import service
from tests.harnesses.examples import claude
from tests.harnesses.transcripts import CASES
from tests.support import wire
from tests.support.fuzzing import EFFORT
from tests.support.hub import Tenant, running_server
from tests.support.indexed import prompts, store
from tests.support.postgres import create_database
from tests.support.reading import all_rows, connect, own, spend


def turns(*names):
    """For each name a prompt that says it, and a request of 10 output tokens."""
    return own("s1", *(each for name in names for each in (claude("user", f"say {name}"), spend(name, 10))))


def chat(*texts):
    bubbles = [{"bubbleId": f"b-{text}", "type": 1, "text": text} for text in texts]
    return json.dumps({"composerData": {"composerId": "s1"}, "bubbles": bubbles}).encode()


def found(client, query):
    return [hit.session_id for hit in client.search(query).items]


def output(client):
    total = client.usage.totals("source").total
    return total.usage and total.usage.output_tokens


def counted(hub):
    return hub.sql("SELECT count(*) FROM readings WHERE is_counted AND tenant_id = :id", id=hub.id)[0][0]


@pytest.fixture(params=[500, 0], ids=["rare", "common"])
def any_frequency(request, monkeypatch):
    monkeypatch.setattr(service, "MOST_RARE_BLOCKS", request.param)


@pytest.mark.parametrize("indexed_between", [True, False])
def test_what_a_rewrite_dropped_counts_until_its_version_is_deleted(
    hub, client, indexed_between, any_frequency
):
    first = store(hub, "s1", turns("apple", "pear"))
    if indexed_between:
        hub.finish_jobs()
    second = store(hub, "s1", turns("pear", "plum"), 1)
    hub.finish_jobs()

    [hit] = client.search('"say apple" plum pear').items
    assert hit.content_hash == wire.hash_of(second)
    assert [match.content_hash for match in hit.matches] == [wire.hash_of(first), None, None]
    assert output(client) == client.contents.usage("s1").usage.output_tokens == 30
    assert client.usage.totals("source").total.session_count == 1
    assert client.contents.usage("s1", content_hash=wire.hash_of(second)).usage.output_tokens == 20

    wire.delete(hub.admin, first).raise_for_status()

    assert (found(client, "apple"), found(client, "pear"), output(client)) == ([], ["s1"], 20)


def test_a_rewritten_document_is_kept_only_while_it_holds_something_more(hub, client):
    def send(at, *texts):
        body = store(hub, "s1", chat(*texts), at, source_format=CURSOR_STATE.name)
        hub.finish_jobs()
        return body

    send(0, "apple")
    longest = send(1, "apple", "pear")
    assert counted(hub) == 1
    send(2, "plum")
    send(3, "plum", "fig")
    assert (counted(hub), found(client, "pear fig")) == (2, ["s1"])

    wire.delete(hub.admin, longest).raise_for_status()
    hub.finish_jobs()

    assert (found(client, "apple"), found(client, "pear")) == (["s1"], [])


def test_a_phrase_that_a_rewrite_dropped_is_found_though_its_words_survive(hub, client):
    for at, texts in enumerate([["red fox"], ["red fox jumps"], ["fox jumps", "red hen"]]):
        store(hub, "s1", chat(*texts), at, source_format=CURSOR_STATE.name)
        hub.finish_jobs()

    assert (found(client, '"red fox"'), counted(hub)) == (["s1"], 2)


@pytest.mark.parametrize("seed", range(2 * EFFORT))
def test_any_history_of_rewrites_and_deletions_gives_the_union_of_what_survives(
    hub, client, seed, monkeypatch
):
    monkeypatch.setattr(indexing, "_OLDER_BYTES_PER_BATCH", 1)
    rng, live, names, sent = random.Random(seed), [], [], set()
    for step in range(14):
        if live and rng.random() < 0.25:
            wire.delete(hub.admin, live.pop(rng.randrange(len(live)))[0]).raise_for_status()
        else:
            names = rng.choice([[*names, f"w{step}"], [*names[1:], f"w{step}"], names[:-1] or [f"w{step}"]])
            if (raw := turns(*names)[: rng.choice([None, -1])]) not in sent:
                sent.add(raw)
                live.append((store(hub, "s1", raw, rng.choice([step, 0])), names))
        if step == 13 or rng.random() < 0.4:
            hub.finish_jobs()
            held = {name for _, each in live for name in each}
            assert {f"w{n}" for n in range(step + 1) if found(client, f"w{n}")} == held
            assert (output(client) or 0) == 10 * len(held)


@pytest.mark.parametrize("ending", [None, -1], ids=["finished", "unfinished"])
@pytest.mark.parametrize("order", [(0, 1), (1, 0)])
def test_a_thread_that_goes_on_in_a_new_file_reads_as_one(hub, client, order, ending):
    files = [
        path.read_bytes()[:ending] for path in sorted((CASES / "codex-thread-in-segments").glob("*.jsonl"))
    ]
    thread, bodies = json.loads(files[0].splitlines()[0])["payload"]["id"], {}
    for at in order:
        bodies[at] = store(hub, thread, files[at], at, harness="codex", source_format=CODEX.name)
        hub.finish_jobs()

    def said():
        return [event.id for event in all_rows(client, "events", thread, limit=1)]

    assert (said(), output(client), counted(hub)) == ([1, 2, 3, 4], 130, 1)
    assert [match.event_id for match in client.search("bergamot feijoa").items[0].matches] == [1, 3]
    for at, body in bodies.items():
        assert (
            wire.read_raw(hub.admin, thread, harness="codex", content_hash=wire.hash_of(body)).content
            == files[at]
        )

    wire.delete(hub.admin, bodies[0], harness="codex").raise_for_status()

    assert (found(client, "bergamot"), said()) == ([], [1, 2])


def test_after_an_upgrade_the_old_results_serve_and_erasure_does_not_wait(postgres_url):
    with running_server(create_database(postgres_url), run_jobs=False) as server:
        hub = Tenant(server)
        client = connect(hub)
        store(hub, "s1", turns("apple") + prompts(*["filler " * 20_000] * 3, "late remark"))
        store(hub, "s2", chat("old pear"), source_format=CURSOR_STATE.name)
        store(hub, "s3", prompts("regretted"))
        hub.finish_jobs()
        # Nothing that an earlier reader saved in a block can be relied on.
        hub.sql("UPDATE readings SET index_version = 0, lineage = ''")
        hub.sql("UPDATE blocks SET sealed = ''")
        server.call(schedule_rebuilds(server.hub))

        page = client.search('apple "late remark"')
        assert ([match.event_id for match in page.items[0].matches], page.unindexed) == ([1, None], 3)
        assert (found(client, "pear"), output(client)) == (["s2"], 10)
        hub.admin.get("/v1/sessions/s3/erasure-preview", params={"harness": "claude"}).raise_for_status()
        erased = hub.admin.delete("/v1/sessions/s3", params={"harness": "claude"}).json()
        assert erased["erased_at"] and found(client, "regretted") == []
        assert hub.sql("SELECT index_version FROM readings") == [(0,), (0,)]
        assert all_rows(client, "events", "s2")[0].text == "old pear"

        hub.finish_jobs()

        page = client.search('apple "late remark"')
        assert ([match.event_id for match in page.items[0].matches], page.unindexed) == ([1, 6], 0)
        server.call(schedule_rebuilds(server.hub))
        assert client.search("apple").unindexed == 0


def test_a_run_that_names_no_version_counts_what_a_rewrite_dropped(hub, client):
    store(hub, "s1", turns("apple", "pear"))
    store(hub, "s1", turns("pear", "plum"), 1)
    wire.Installation().publish(hub.admin, "run", [wire.node(wire.ref("s1"))])

    usage = hub.admin.get("/v1/workflow-runs/lab/run/usage").raise_for_status().json()

    assert usage["usage"]["output_tokens"] == output(client) == 30
