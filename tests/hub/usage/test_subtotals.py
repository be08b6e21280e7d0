import random

import pytest

from tests.harnesses.examples import claude
from tests.support import wire
from tests.support.hub import Tenant
from tests.support.indexed import minute, store
from tests.support.reading import own, spend

_FORGET = "DELETE FROM subtotalled USING readings WHERE id = reading_id AND tenant_id = :id"


@pytest.fixture
def hub(quiet_server):
    yield Tenant(quiet_server)
    quiet_server.close_clients()


def output(hub):
    return hub.admin.get("/v1/usage").json()["total"]["usage"]["output_tokens"]


def fill_at_random(hub, rng):
    def request(name):
        at = rng.choice([None, *(minute(rng.randrange(2000)) for _ in range(5))])
        cost = rng.choice([{}, {"costUSD": 0.25}, {"costUSD": 0.25}])
        return spend(name, rng.randrange(-1, 50), rng.choice(["opus", "a b", None]), at) | cost

    for number in range(30):
        names = [f"{number}-{index}" for index in range(rng.randrange(4))] + ["shared"] * (number % 9 == 0)
        raw = own(f"s{number}", claude("user", "hi"), *map(request, names + names[:1]))
        fields = {"metadata": {"repo": rng.choice(["a/b", "c/d", None])}}
        body = store(hub, f"s{number}", raw, rng.randrange(2000), rng.choice(["lab", "desk"]), **fields)
        if number % 7 == 0:
            wire.upload_batch(hub.admin, body)
    wire.upload_batch(hub.admin, wire.envelope("s30", own("s30", request("batch")).decode()))
    lab = wire.Installation()
    for number in range(5):
        lab.publish(
            hub.admin, f"run-{number}", [wire.node(wire.ref(f"s{n}")) for n in rng.sample(range(31), 6)]
        )


def test_subtotals_give_the_same_totals_as_the_requests_themselves(hub):
    fill_at_random(hub, random.Random(1))
    filters = [
        {},
        {"model": "opus"},
        {"source_instance_id": "lab", "timezone": "Asia/Kathmandu"},
        {"since": minute(600), "until": minute(1500)},
        {"since": minute(607), "until": minute(1511)},
    ]

    def reports():
        return [
            hub.admin.get("/v1/usage", params=each | {"group_by": grouping}).raise_for_status().json()
            for each in filters
            for grouping in ("model", "source", "repo", "harness", "run", "day")
        ]

    hub.finish_jobs()
    from_subtotals = reports()
    hub.sql(_FORGET, id=hub.id)

    assert reports() == from_subtotals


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
