import re
from pathlib import Path
from uuid import uuid4

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support import wire
from tests.support.audit import as_operator
from tests.support.hub import running_server
from tests.support.postgres import create_database

SCRAPER = "scraper-" + "x" * 16


@pytest.fixture(scope="module")
def server(postgres_url):
    options = {"metrics_token": SCRAPER, "path_prefix": "/tools/hub", "run_jobs": False}
    with running_server(create_database(postgres_url), **options) as running:
        yield running


def values(http, name, **labels):
    families = text_string_to_metric_families(http.get("/metrics").raise_for_status().text)
    samples = (sample for family in families for sample in family.samples)
    return [s.value for s in samples if s.name == f"seshmagic_{name}" and labels.items() <= s.labels.items()]


def test_metrics_need_a_token_and_a_tenant_sees_only_its_own(hub):
    neighbour = hub.neighbour()
    for tenant in (hub, neighbour):
        wire.upload(tenant.admin, wire.envelope()).raise_for_status()

    for stranger in (hub.http(), hub.http("guess"), hub.client("read")):
        assert stranger.get("/metrics").status_code == 401
    own, everything = hub.admin.get("/metrics").text, hub.http(SCRAPER).get("/metrics").text
    assert hub.name in own
    assert neighbour.name not in own
    assert "request_seconds" not in own
    assert neighbour.name in everything


def test_metrics_show_replication_and_job_lag(hub):
    scraper = hub.http(SCRAPER)
    wire.send(hub.admin, "publish", wire.Installation().snapshot("run", 3).header)
    wire.upload(hub.admin, wire.envelope()).raise_for_status()
    hub.sql(
        "UPDATE revisions SET first_seen_at = now() - interval '2 hours' WHERE tenant_id = :id", id=hub.id
    )
    hub.sql("UPDATE jobs SET due_at = now() - interval '1 hour' WHERE tenant_id = :id", id=hub.id)
    hub.server.call(hub.server.hub.activity.flush())

    [replication_lag] = values(scraper, "replication_lag_seconds", tenant=hub.name, source="lab")
    [job_lag] = values(scraper, "job_lag_seconds", tenant=hub.name, kind="index")
    assert (replication_lag // 3600, job_lag // 3600) == (2, 1)
    assert values(scraper, "source_silence_seconds", tenant=hub.name, source="lab")
    assert values(scraper, "database_up") == [1]

    hub.admin.delete("/v1/sessions/s1?harness=claude").raise_for_status()
    hub.sql("UPDATE erasures SET erased_at = NULL WHERE tenant_id = :id", id=hub.id)
    assert values(scraper, "erasures_pending", tenant=hub.name) == [1]


def test_the_alert_rules_use_only_metrics_that_exist(hub):
    rules = (Path(__file__).parents[3] / "deploy/prometheus/alerts.yml").read_text()
    served = set(re.findall(r"# TYPE (\w+)", hub.http(SCRAPER).get("/metrics").text))

    used = {name.removesuffix("_count") for name in re.findall(r"seshmagic_\w+", rules)}
    assert used - served == {"seshmagic_bucket_up"}


def test_a_parked_job_is_reported_and_can_be_retried(hub, user):
    as_operator(user, hub)
    wire.upload(hub.admin, wire.envelope()).raise_for_status()
    parking = "attempts = 10, due_at = 'infinity', last_error = 'KeyError'"
    hub.sql(f"UPDATE jobs SET {parking} WHERE tenant_id = :id AND kind = 'index'", id=hub.id)

    def queue():
        items = user.run("jobs", "list", "--json").json["items"]
        return [(q["parked"], q["errors"]) for q in items if (q["tenant"], q["kind"]) == (hub.name, "index")]

    assert queue() == [(1, ["KeyError"])]
    assert "jobs retry" in user.run("jobs", "list").err
    assert values(hub.admin, "jobs_parked", kind="index") == [1]
    assert values(hub.admin, "job_lag_seconds", kind="index") == [0]

    assert user.run("jobs", "retry", "--tenant", hub.name, "--kind", "erase").err.endswith(": 0\n")
    assert user.run("jobs", "retry", "--tenant", hub.name).err.endswith(": 1\n")
    assert hub.sql("SELECT count(*) FROM jobs WHERE kind = 'index' AND attempts = 1 AND due_at <= now()") == [
        (1,)
    ]


def test_every_reply_has_a_request_id_and_a_proxy_s_is_kept(hub):
    def id_for(offered):
        return hub.http().get("/nowhere", headers={"X-Request-ID": offered}).headers["x-request-id"]

    assert id_for(uuid := str(uuid4())) == uuid
    assert len({id_for(hub.admin_token), id_for(hub.admin_token), hub.admin_token}) == 3


@pytest.mark.parametrize("base", ["", "/tools/hub", "/replay/2", "/tools/hub/replay/after-restore"])
def test_the_hub_answers_under_its_prefix_and_its_replay_alias(hub, base):
    wire.upload(hub.admin, wire.envelope("a/b")).raise_for_status()

    assert hub.admin.get(f"{base}/v1/sessions/a%2Fb/header").json()["session_id"] == "a/b"
    assert hub.http().get(f"{base}/schema").json()["servers"] == [{"url": "/tools/hub"}]
    assert hub.admin.get(f"{base}/tools/hubs/healthz").status_code == 404
