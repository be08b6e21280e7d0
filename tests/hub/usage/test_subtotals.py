import random
from collections import Counter, defaultdict

import pytest

from seshmagic.hub.admin.check.service import check
from tests.harnesses.examples import claude
from tests.support import wire
from tests.support.fuzzing import EFFORT
from tests.support.hub import Tenant
from tests.support.indexed import minute, store
from tests.support.reading import connect, own, spend


@pytest.fixture
def hub(quiet_server):
    yield Tenant(quiet_server)
    quiet_server.close_clients()


def output(hub):
    return hub.admin.get("/v1/usage").json()["total"]["usage"]["output_tokens"]


def by_source(hub, token=None):
    with connect(hub, token) as client:
        report = client.usage.totals("source")
    return {group.key: group.usage.output_tokens for group in report.items if group.usage}


def expire_all(hub):
    hub.sql(
        "UPDATE versions SET received_at = now() - interval '2 days' FROM copies"
        " WHERE key = copy_key AND tenant_id = :id",
        id=hub.id,
    )
    hub.admin.put("/v1/policy", json={"retention_days": 1}).raise_for_status()
    hub.finish_jobs()
    assert hub.admin.get("/v1/sessions/s1").status_code == 404


def left_over(hub):
    counts = (
        "SELECT count(*) FROM copies WHERE tenant_id = :id",
        "SELECT count(*) FROM charges WHERE tenant_id = :id",
        "SELECT count(*) FROM requests WHERE model = 'model-' || CAST(:id AS integer)",
    )
    return [hub.sql(each, id=hub.id)[0][0] for each in counts]


@pytest.mark.parametrize("seed", range(EFFORT))
def test_totals_agree_with_the_rule_worked_out_request_by_request(hub, seed):
    rng, files, delivered = random.Random(seed), defaultdict(bytes), defaultdict(dict)
    requests = {f"r{n}": (minute(rng.randrange(2000)), rng.choice(["opus", "a b"])) for n in range(40)}
    for step in range(40):
        source, session = rng.choice(["lab", "desk", "ci"]), f"s{rng.randrange(5)}"
        if rng.random() < 0.2:  # The harness rewrites its file.
            files[source, session] = own(session, claude("user", f"again {step}"))
        for name in rng.sample(sorted(requests), 3):
            (at, model), tokens = requests[name], rng.randrange(1, 50)
            files[source, session] += own(session, spend(name, tokens, model, at))
            delivered[name][source] = max(tokens, delivered[name].get(source, 0))
        store(hub, session, files[source, session], step, source)
        if rng.random() < 0.2:
            hub.finish_jobs()

    for seen in (None, "desk"):
        with connect(hub, seen and hub.token("metadata", source=seen)) as client:
            for since, until in (0, 2000), (600, 1500), (607, 1511), (601, 612):
                expected = Counter()
                for name, holding in delivered.items():
                    (at, model), first = requests[name], seen or next(iter(holding))
                    if first in holding and minute(since) <= at < minute(until):
                        expected[first, model] += holding[first]
                bounds = {"since": minute(since), "until": minute(until)}
                report = client.usage.totals("source,model", **bounds)
                found = {tuple(each.keys): each.usage.output_tokens for each in report.items if each.usage}
                assert found == expected


def test_a_request_stays_with_the_source_that_delivered_it_first_until_that_deletes_it(hub):
    early = store(hub, "theirs", own("theirs", spend("own", 5)), source="desk")["raw"].encode()
    first = store(hub, "s1", own("s1", spend("a", 100)))
    store(hub, "theirs", early + own("theirs", spend("a", 101)), at=1, source="desk")
    longer = store(hub, "s1", first["raw"].encode() + own("s1", spend("b", 2000)), at=2)

    assert by_source(hub) == {"lab": 2100, "desk": 5}
    assert by_source(hub, hub.token("metadata", source="desk")) == {"desk": 106}
    assert hub.admin.get("/v1/usage?source_instance_id=desk").json()["total"]["request_count"] == 1
    wire.delete(hub.admin, first)
    assert by_source(hub) == {"lab": 2100, "desk": 5}
    wire.delete(hub.admin, longer)
    assert by_source(hub) == {"desk": 106}


def test_a_sources_copy_beats_an_earlier_upload_that_is_nobodys(hub):
    wire.upload_batch(hub.admin, wire.envelope("s1", own("s1", spend("a", 900), spend("b", 7)).decode()))
    assert by_source(hub) == {None: 907}

    store(hub, "s1", own("s1", spend("a", 100)))

    assert by_source(hub) == {"lab": 100, None: 7}


def test_a_bound_token_sees_a_request_pass_to_the_fork_of_a_deleted_session(hub):
    original = store(hub, "s1", own("s1", spend("a", 1)))
    store(hub, "fork", original["raw"].encode() + own("fork", spend("b", 20)), at=1)
    hub.finish_jobs()

    wire.delete(hub.admin, original)

    assert by_source(hub, hub.token("metadata", source="lab")) == {"lab": 21}


def test_requests_outlive_retention_and_still_count_once_against_a_resume(hub):
    history = own("s1", spend("a", 1000, "claude-sonnet-4-5"))
    store(hub, "s1", history, metadata={"repo": "acme/app"})
    before = hub.admin.get("/v1/usage?group_by=repo,day").json()

    expire_all(hub)

    assert hub.admin.get("/v1/usage?group_by=repo,day").json() == before
    assert "requests" not in {each.subject for each in hub.server.call(check(hub.server.hub)).findings}
    store(hub, "resumed", history + own("resumed", spend("b", 20)), at=1, source="desk")
    store(hub, "s1", history + own("s1", spend("c", 300)), at=2)
    assert by_source(hub) == {"lab": 1300, "desk": 20}
    hub.admin.post("/v1/prices", json={"model": "claude-sonnet-4-5", "input": 0, "output": 1000})
    assert hub.admin.get("/v1/usage").json()["total"]["usage"]["estimated_cost_usd"] == 1


def test_an_original_that_is_resumed_after_it_expired_keeps_its_requests_from_its_fork(hub):
    history = own("s1", spend("a", 1))
    store(hub, "s1", history)
    store(hub, "fork", own("fork", spend("a", 1), spend("b", 20)), at=1, metadata={"repo": "acme/fork"})
    expire_all(hub)

    store(hub, "s1", history + own("s1", spend("c", 300)), at=2)

    groups = hub.admin.get("/v1/usage?group_by=repo").json()["items"]
    assert {each["key"]: each["usage"]["output_tokens"] for each in groups} == {"acme/fork": 20, None: 301}


@pytest.mark.parametrize("removal", ["erasure", "deletion"])
def test_erasure_and_deletion_remove_the_requests_that_retention_left(hub, removal):
    body = store(hub, "s1", own("s1", spend("a", 1, f"model-{hub.id}")))
    expire_all(hub)
    assert left_over(hub) == [1, 1, 1]

    if removal == "erasure":
        [copy] = hub.admin.get("/v1/sessions/s1/erasure-preview?harness=claude").json()["copies"]
        assert (copy["source_instance_id"], copy["versions"]) == ("lab", 0)
        hub.admin.delete("/v1/sessions/s1?harness=claude").raise_for_status()
    else:
        wire.delete(hub.admin, body)
        assert output(hub) == 1
        wire.settle(hub.admin, "purge")

    assert hub.admin.get("/v1/usage").json()["total"]["session_count"] == 0
    assert left_over(hub) == [0, 0, 0]


def test_the_appends_of_a_long_session_come_due_together_and_a_read_does_not_wait_for_that(hub):
    raw = own("s1", *(spend(str(number), 1) for number in range(3500)))
    store(hub, "s1", raw)
    hub.finish_jobs()

    store(hub, "s1", raw + own("s1", spend("more", 1000)), at=1)
    hub.admin.get("/v1/sessions/s1/usage").raise_for_status()

    due = hub.sql("SELECT due_at FROM jobs WHERE tenant_id = :id AND kind = 'subtotal'", id=hub.id)
    assert {row.due_at.timestamp() % 30 for row in due} == {0}
    assert output(hub) == 4500


def test_totals_read_no_request_of_a_session_that_is_added_up(hub):
    store(hub, "s1", own("s1", spend("a", 1)))
    hub.finish_jobs()

    hub.sql("DELETE FROM requests USING readings WHERE id = reading_id AND tenant_id = :id", id=hub.id)

    assert output(hub) == 1


def test_totals_are_right_before_and_after_each_change_is_added_up(hub):
    def assert_output(expected):
        assert output(hub) == expected
        hub.finish_jobs()
        assert output(hub) == expected

    store(hub, "s1", own("s1", spend("a", 1)))
    assert_output(1)
    longer = store(hub, "s1", own("s1", spend("a", 1), spend("b", 20)), at=1)
    assert_output(21)
    fork = store(hub, "fork", own("fork", spend("b", 20), spend("c", 300)))
    assert_output(321)
    wire.delete(hub.admin, fork)
    assert_output(21)
    wire.delete(hub.admin, longer)
    assert_output(1)
