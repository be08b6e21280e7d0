import os

import pytest

from seshmagic.hub.admin.retention import schedule_expiry
from tests.actions.calls import bash
from tests.harnesses.transcripts import jsonl
from tests.support import wire
from tests.support.audit import findings
from tests.support.hub import Tenant, running_server
from tests.support.indexed import store
from tests.support.installation import wait_for
from tests.support.postgres import create_database
from tests.support.reading import own, spend
from tests.support.remains import stored_text
from tests.support.wire import envelope, hash_of, read_raw, upload, upload_batch

OLD, NEW = envelope(raw="old\n"), envelope(raw="new\n", at="2026-05-03T09:00:00Z")


def pass_days(hub, days):
    hub.sql(
        """UPDATE versions SET received_at = received_at - make_interval(days => :days)
           WHERE copy_key IN (SELECT key FROM copies WHERE tenant_id = :id)""",
        days=days,
        id=hub.id,
    )
    hub.server.call(schedule_expiry(hub.server.hub))
    hub.finish_jobs()


def keep_for(hub, days):
    hub.admin.put("/v1/policy", json={"retention_days": days}).raise_for_status()
    hub.finish_jobs()


def test_nothing_expires_by_default_or_by_another_tenants_policy(hub):
    keep_for(hub.neighbour(), 1)
    upload(hub.admin, OLD)

    pass_days(hub, 10_000)

    assert hub.admin.get("/v1/policy").json() == {"retention_days": None}
    assert read_raw(hub.admin).text == "old\n"


def test_each_version_expires_by_its_own_arrival_and_stays_in_the_inventory(hub):
    wire.Installation().publish(hub.admin, "run", [wire.node(wire.ref("s1"))])
    keep_for(hub, 30)
    upload(hub.admin, OLD)
    pass_days(hub, 29)
    upload(hub.admin, NEW)
    assert stored_text(hub).split() in (["old", "new"], ["new", "old"])

    pass_days(hub, 2)
    assert stored_text(hub).split() == ["new"]
    assert upload(hub.admin, OLD).status_code == 410

    pass_days(hub, 29)
    assert stored_text(hub) == ""
    run = hub.admin.get("/v1/workflow-runs/lab/run").json()
    assert (run["bodies"][0]["state"], run["body_counts"]["expired"]) == ("expired", 1)
    assert upload(hub.admin, envelope(raw="new\nresumed\n")).status_code == 200
    assert findings(hub) == []


def test_a_scrub_reaches_the_names_that_retention_left(hub):
    named = {"repo": "acme/okapi9", "workflow_id": "wf-okapi9", "tags": ["okapi9", "kept"]}
    wire.Installation().publish(hub.admin, "run", [wire.node(wire.ref("s1"))])
    store(hub, "s1", own("s1", spend("a", 7)), metadata=named)
    keep_for(hub, 30)
    pass_days(hub, 31)

    hub.admin.post("/v1/redaction/rules", json={"text": "okapi9"}).raise_for_status()

    def keys(**filters):
        report = hub.admin.get("/v1/usage", params={"group_by": "repo,workflow", **filters}).json()
        return [group["keys"] for group in report["items"]]

    assert keys() == keys(tags="kept") == [["acme/[REDACTED]", "wf-[REDACTED]"]]
    assert keys(tags="okapi9") == []
    assert [run["workflow_id"] for run in hub.admin.get("/v1/workflow-runs").json()["items"]] == [
        "wf-[REDACTED]"
    ]


def test_actions_expire_with_their_session(hub):
    def listed():
        risks = hub.admin.get("/v1/actions", params={"kind": "risk"}).json()["items"]
        tools = hub.admin.get("/v1/tools", params={"group_by": "command"}).json()["items"]
        return {each["text"] for each in risks}, {each["key"] for each in tools}

    keep_for(hub, 30)
    store(hub, "old", jsonl(*bash("git push -f", session="old")))
    pass_days(hub, 29)
    store(hub, "new", jsonl(*bash("dropdb shop", session="new")))
    assert listed() == ({"git push -f", "dropdb shop"}, {"git", "dropdb"})

    pass_days(hub, 2)
    assert listed() == ({"dropdb shop"}, {"dropdb"})

    pass_days(hub, 29)
    assert listed() == (set(), set())
    assert hub.sql("SELECT * FROM facts WHERE tenant_id = :id", id=hub.id) == []


def test_a_hub_sweeps_by_itself_what_came_of_age_while_it_was_down(postgres_url):
    url, key = create_database(postgres_url), os.urandom(32)
    with running_server(url, master_key=key, run_jobs=False) as server:
        hub = Tenant(server)
        upload(hub.admin, OLD)
        keep_for(hub, 30)
        hub.sql("UPDATE versions SET received_at = received_at - interval '31 days'")
        upload(hub.admin, envelope("kept", "new\n"))

    with running_server(url, master_key=key) as server:
        hub = Tenant(server, hub.name)
        wait_for(lambda: stored_text(hub).split() == ["new"])

        assert upload(hub.admin, OLD).status_code == 410
        assert findings(hub) == []


def test_an_expiry_reaches_no_feed_and_no_other_copy_but_a_later_deletion_does(hub):
    upload(hub.admin, OLD)
    pass_days(hub, 5)
    assert hub.admin.post("/v1/policy/preview", json={"retention_days": 3}).json() == {
        "sessions": 1,
        "versions": 1,
    }
    keep_for(hub, 3)

    assert read_raw(hub.admin).status_code == 404
    for http in (hub.admin, hub.client("capture", source="lab")):
        assert http.get("/v1/tombstones").json()["items"] == []
    assert upload_batch(hub.admin, OLD)[0]["status"] == "accepted"

    wire.delete(hub.admin, OLD)
    assert len(hub.admin.get("/v1/tombstones").json()["items"]) == 1
    assert hub.admin.get("/v1/sessions/s1").status_code == 404


def test_while_retention_is_on_the_hub_does_not_invite_sources_to_drop_their_copies(hub):
    upload(hub.admin, OLD)

    def invitation():
        confirmed = hub.admin.head("/v1/transcripts", params=wire.identity(content_hash=hash_of(OLD)))
        return hub.admin.get("/v1/capabilities").json()["revision_confirm"], confirmed.status_code

    keep_for(hub, 30)
    assert invitation() == (False, 409)
    keep_for(hub, None)
    assert invitation() == (True, 200)
    changes = (
        "SELECT subject FROM audit_entries WHERE tenant_id = :id AND action = 'policy_changed' ORDER BY id"
    )
    assert [row.subject["retention_days"] for row in hub.sql(changes, id=hub.id)] == [30, None]


@pytest.mark.parametrize(
    "policy", [{}, {"retention_days": 0}, {"retention_days": "9"}, {"retention_days": 10**9}]
)
def test_a_bad_policy_is_refused(hub, policy):
    assert hub.admin.put("/v1/policy", json=policy).status_code == 400


def test_erasing_an_expired_session_lists_the_resume_that_still_holds_its_text(hub, client):
    def related(name):
        return [each.session_id for each in client.erasures.preview("claude", name).related]

    keep_for(hub, 30)
    store(hub, "first", own("first", history := spend("a", 1)))
    pass_days(hub, 31)
    store(hub, "resume", own("resume", history, spend("b", 1)))
    store(hub, "sibling", own("sibling", history, spend("c", 1)))

    assert related("first") == ["resume", "sibling"]
    assert related("resume") == []
    store(hub, "first", own("first", history, spend("d", 1)), source="desk")
    held = client.erasures.preview("claude", "first").copies
    assert [(each.source_instance_id, each.versions) for each in held] == [("desk", 1), ("lab", 0)]


def test_a_command_that_is_refused_turns_no_retention_on(hub, user):
    user.export(SESHMAGIC_URL=hub.url, SESHMAGIC_TOKEN=hub.admin_token)

    assert user.run("policy", "set", "--retention", "1d", "--recovery-window", "20y", "--yes").status == 1
    assert hub.admin.get("/v1/policy").json() == {"retention_days": None}
