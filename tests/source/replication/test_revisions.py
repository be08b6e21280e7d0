import json
import random
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from seshmagic.inventory.evidence import Evidence, NodeClaim
from tests.source.archive.transcripts import transcript
from tests.source.replication.evidence import add_members, local_facts


def test_the_hub_gets_every_revision_and_each_fact_once(source, site):
    add_members(source, "run", range(600))
    add_members(source, "run", ["late"])

    backlog = source.replication.deliver()

    assert backlog.empty
    assert site.facts("run") == local_facts(source, "run")
    assert (backlog.sent.revisions, backlog.sent.records) == (2, 1202)
    assert sum(each.body.count(b'"operation":"record"') for each in site.requests) == 1202
    assert site.head("run").revision_id == source.inventory.status("run").snapshot.snapshot_id
    site.requests.clear()
    source.replication.deliver("run")
    assert site.requests == []


def test_a_store_with_only_the_standards_routes_gets_the_same(source, site):
    site.intercept = lambda request: (
        (404, b"no") if "batch" in request.target or "tomb" in request.target else None
    )
    add_members(source, "run", range(30))
    source.archive.capture("run", "claude", "s", transcript("s", 2))

    assert source.sync().done

    assert site.facts("run") == local_facts(source, "run")
    assert sum("batch" in each.target for each in site.requests) == 1


def test_batches_shrink_to_what_a_proxy_allows(source, site):
    site.intercept = lambda request: (413, b"<html>") if len(request.body) > 40_000 else None
    add_members(source, "run", range(300))

    assert source.replication.deliver().empty
    assert site.facts("run") == local_facts(source, "run")


def test_a_list_longer_than_the_wire_allows_arrives_whole(source, site):
    claims = tuple(NodeClaim(source.ref("platform", "p"), source.proof(f"e{n}")) for n in range(1100))
    source.record("many", Evidence(source.run("run"), nodes=claims))

    assert source.replication.deliver().empty

    [local] = map(json.loads, local_facts(source, "run"))
    assert [proof for part in site.facts("run") for proof in json.loads(part)["evidence"]] == local[
        "evidence"
    ]


@pytest.mark.parametrize("batching", [True, False])
def test_lost_requests_and_replies_change_nothing(source, site, batching):
    chance = random.Random(batching)

    def flaky(request):
        if not batching and "batch" in request.target:
            return 405, b""
        if (luck := chance.random()) < 0.15:
            site.forward(request)
        return (500, b"") if luck < (0.4 if batching else 0.2) else None

    site.intercept = flaky
    for step in range(4):
        add_members(source, "run", [step])
        source.archive.capture("run", "claude", "s", transcript("s", step + 1))
        source.sync()
    assert any(source.sync().done for _ in range(200))

    site.intercept = None
    assert site.facts("run") == local_facts(source, "run")
    assert site.head("run").revision_sequence == source.journal.find("run").head_sequence


def test_several_processes_may_deliver_at_once(connect, site):
    source = connect()
    for step in range(3):
        add_members(source, "run", range(step * 50, step * 50 + 50))
        source.archive.capture("run", "claude", "s", transcript("s", step + 1))

    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda _: connect().replication.deliver(), range(3)))

    assert source.replication.backlog().empty
    assert site.facts("run") == local_facts(source, "run")


@pytest.mark.parametrize("refusal", [(400, b""), (500, b"")])
def test_one_undeliverable_run_holds_up_no_other_and_backs_off(source, site, clock, refusal):
    site.intercept = lambda request: refusal if b'"bad"' in request.body else None
    for run in ("bad", "good"):
        add_members(source, run, [run])
    pauses = []
    for _ in range(3):
        [waiting] = source.replication.deliver(retry_now=False).items
        assert source.replication.deliver(retry_now=False).items == [waiting]
        pauses.append(waiting.retry_at.timestamp() - clock.now)
        clock.now += pauses[-1] + 1

    assert (waiting.execution_id, waiting.attempts) == ("bad", 3)
    assert 7 <= pauses[0] < pauses[1] < pauses[2] <= 40
    assert site.facts("good") == local_facts(source, "good")
    site.intercept = None
    assert source.replication.deliver().empty


def test_a_failure_under_a_clock_that_ran_ahead_is_tried_again_once_it_is_right(source, site, clock):
    add_members(source, "run", [1])
    site.intercept = lambda _: (400, b"")
    clock.now += 86_400
    assert not source.replication.deliver().empty

    site.intercept = None
    clock.now -= 86_400

    assert source.replication.deliver(retry_now=False).empty


def test_a_hub_that_is_down_is_asked_once_not_once_per_item(source, site):
    site.intercept = lambda _: site.HANG_UP
    for run in range(8):
        add_members(source, f"run-{run}", [run])

    backlog = source.replication.deliver()

    assert {item.code for item in backlog.items} == {"unreachable"}
    assert len(backlog.items) == 9
    assert len(site.requests) == 4
    assert source.replication.deliver(retry_now=False).items == backlog.items
    assert len(site.requests) == 4


def test_a_deadline_ends_a_pass_that_the_hub_never_answers(source, site):
    site.intercept = lambda _: site.closing.wait() and site.HANG_UP
    add_members(source, "run", [1])

    [waiting] = source.replication.deliver("run", seconds=0.2).items

    assert (waiting.kind, waiting.code) == ("revision", "unreachable")


def test_runners_share_a_source_and_a_clash_still_delivers_transcripts(connect, site):
    first, second = connect("first"), connect("second")
    add_members(first, "build", [1])
    add_members(second, "test", [2])
    second.archive.capture("build", "claude", "s", transcript("s", 2))

    assert first.sync().done
    [waiting] = second.sync().backlog.items

    assert (waiting.execution_id, waiting.code) == ("build", "execution_clash")
    assert "--execution" in waiting.reason
    assert site.facts("build") == local_facts(first, "build")
    assert site.facts("test") == local_facts(second, "test")
    assert site.raw("s") == transcript("s", 2)


def test_copies_of_one_state_directory_do_not_collide(connect, site, clock):
    with connect() as original:
        shutil.copytree(original.home, original.home.with_name("copy"))

    for name in ("state", "copy"):
        clock.now += 1
        source = connect(name)
        add_members(source, f"run-of-{name}", [name])
        assert source.sync().done
        assert site.facts(f"run-of-{name}") == local_facts(source, f"run-of-{name}")


def test_a_hub_that_lost_a_run_gets_it_again_with_its_transcripts_and_deletions(connect, site):
    source = connect()
    source.archive.capture("run", "claude", "s", transcript("s", 2))
    gone = source.archive.capture("run", "claude", "t", transcript("t", 1)).archive_sha256
    source.archive.delete("run", "claude", "t", gone)
    assert source.sync().done

    site.lose_everything()
    source = connect()
    add_members(source, "run", ["late"])

    assert source.sync().done
    assert site.facts("run") == local_facts(source, "run")
    assert site.raw("s") == transcript("s", 2)
    assert [each.native_session_id for each in site.client.transcripts.tombstones().items] == ["t"]


def test_an_interrupted_revision_resumes_and_records_that_the_hub_lost_are_sent_again(connect, site):
    def cut_before_the_manifest(request):
        return (
            (404, b"") if "batch" in request.target else (400, b"") if "manifests" in request.target else None
        )

    site.intercept = cut_before_the_manifest
    source = connect()
    for run in ("kept", "lost"):
        add_members(source, run, range(5))
    assert source.replication.deliver().sent.records == 20
    site.intercept = None

    resumed = source.replication.deliver("kept")
    site.lose_everything()
    repeated = connect().replication.deliver("lost")

    assert [(each.empty, each.sent.records) for each in (resumed, repeated)] == [(True, 0), (True, 10)]
    assert site.facts("lost") == local_facts(source, "lost")


def test_a_store_that_cannot_read_compressed_requests_gets_plain_ones(source, site, monkeypatch):
    monkeypatch.setattr("seshmagic.client.connection.is_loopback", lambda _: False)
    site.intercept = lambda request: (415, b"") if "Content-Encoding" in request.headers else None
    for run in ("one", "two"):
        add_members(source, run, range(20))

    assert source.replication.deliver().empty

    assert sum("Content-Encoding" in each.headers for each in site.requests) == 1
    assert site.facts("two") == local_facts(source, "two")


def test_pruning_waits_for_the_hub_and_a_new_hub_starts_from_what_is_left(connect, site):
    source = connect(keep_revisions=1)
    for step in range(3):
        add_members(source, "run", [step])
    site.intercept = lambda _: (400, b"")
    assert source.sync().pruned_revisions == 0
    site.intercept = None
    assert source.sync().pruned_revisions == 2

    site.lose_everything()
    moved = connect(replication_store_url=site.url.replace("127.0.0.1", "localhost"))

    assert moved.sync().done
    assert site.facts("run") == local_facts(source, "run")
    assert (site.head("run").revision_sequence, site.head("run").parent_revision_id) == (3, None)
