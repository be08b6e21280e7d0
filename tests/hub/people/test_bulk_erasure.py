"""`erase --owner` and `erase --source`."""

from seshmagic.hub.admin import bulk_erasure
from tests.harnesses.examples import claude_call
from tests.hub.people.test_owners import ADA, BOB, sessions
from tests.support import wire
from tests.support.audit import findings
from tests.support.reading import own, spend
from tests.support.remains import stored_text
from tests.web.visiting import signed_in, words


def body(name, word, *more):
    return wire.envelope(
        name, own(name, claude_call(f"c-{name}", "Bash", command=word), spend(name, 5), *more).decode()
    )


def rows_of(hub, table):
    ours = "SELECT id FROM readings WHERE tenant_id = :id"
    return hub.sql(f"SELECT count(*) FROM {table} WHERE reading_id IN ({ours})", id=hub.id)[0][0]


def test_only_that_person_s_copies_go_from_every_place_under_one_receipt(hub, admin, user, monkeypatch):
    hub.assign("lab", owner=ADA)
    hub.assign("desk", owner=BOB)
    for name in ("expired", "shared", "parent"):
        wire.upload(hub.admin, body(name, "quokka")).raise_for_status()
    wire.upload_batch(hub.client("write", source="lab"), body("batch", "quokka"))
    wire.upload(hub.admin, hidden := body("hidden", "quokka")).raise_for_status()
    wire.delete(hub.admin, hidden).raise_for_status()
    wire.Installation().publish(hub.admin, "run", [wire.node(wire.ref("parent"))])
    hub.sql(
        """UPDATE versions SET received_at = now() - interval '9 days'
           WHERE copy_key IN (SELECT key FROM copies WHERE tenant_id = :id AND session_id = 'expired')""",
        id=hub.id,
    )
    admin("policy", "set", "--retention", "5d", "--yes")
    wire.upload(hub.admin, body("shared", "wombat"), "desk").raise_for_status()
    wire.upload(hub.admin, body("fork", "wombat", spend("parent", 5)), "desk").raise_for_status()
    hub.assign("lab", owner=BOB)
    wire.upload(hub.admin, body("his", "wombat")).raise_for_status()
    hub.finish_jobs()
    assert sessions(hub.client("read", owner=ADA)) == ["batch", "parent", "shared"]

    preview = admin("erase", "--owner", ADA, "--dry-run")
    assert (preview["shares"], preview["runs"]) == (
        [{"source_instance_id": "lab", "sessions": 5, "versions": 4}],
        1,
    )
    assert [(each["session_id"], each["owner"], each["same_session"]) for each in preview["others"]] == [
        ("fork", BOB, False),
        ("shared", BOB, True),
    ]
    refused = user.run("erase", "--owner", ADA)
    assert refused.status != 0 and "shares history" in refused.err and "quokka" in stored_text(hub)

    monkeypatch.setattr(bulk_erasure, "_SECONDS_PER_REQUEST", 0)
    monkeypatch.setattr(bulk_erasure, "_COPIES_PER_ROUND", 2)
    receipt = admin("erase", "--owner", ADA, "--yes")

    assert (receipt["state"], receipt["sessions"], receipt["versions"]) == ("finished", 5, 4)
    assert [each["session_id"] for each in receipt["others"]] == ["shared"]
    assert admin("erase", "--owner", ADA, "--yes") == receipt
    assert admin("erasures", "--owner", ADA)["items"] == [receipt]
    assert "quokka" not in stored_text(hub)
    assert sessions(hub.admin) == ["fork", "his", "shared"]
    assert hub.admin.get("/v1/deletions").json()["items"] == []
    assert [(each["key"], each["request_count"]) for each in admin("usage", "--by", "owner")["items"]] == [
        (BOB, 7)
    ]
    assert not hub.sql("SELECT 1 FROM copies WHERE tenant_id = :id AND owner = :ada", id=hub.id, ada=ADA)
    assert (
        rows_of(hub, "facts")
        == hub.sql("SELECT count(*) FROM facts WHERE tenant_id = :id", id=hub.id)[0][0]
        == 3
    )
    assert hub.admin.get("/v1/workflow-runs/lab/run").json()["body_counts"]["deleted"] == 1
    assert wire.upload(hub.admin, body("shared", "quokka again")).status_code == 410
    assert wire.upload(hub.admin, body("shared", "wombat again"), "desk").is_success
    assert findings(hub) == []


def test_a_source_that_follows_deletions_is_told_and_awaited(hub, admin, user):
    lab = hub.client("capture", source="lab")
    for source in ("lab", "desk"):
        wire.upload(hub.admin, body("s1", source), source).raise_for_status()

    def follow():
        feed = lab.get("/v1/tombstones").json()
        acknowledgement = {"source_instance_id": "lab", "cursor": feed["cursor"]}
        lab.post("/v1/tombstones/ack", json=acknowledgement).raise_for_status()
        return [(each["source_instance_id"], each["content_hash"]) for each in feed["items"]]

    follow()
    assert "no source as lba" in user.run("erase", "--source", "lba", "--yes").err
    assert user.run("erase", "claude", "s1", "--source", "lab", "--yes").status == 2

    assert admin("erase", "--source", "lab", "--yes")["state"] == "pending"

    def unfinished():
        """By command, report and metric."""
        listed = admin("erasures", "--pending")["in_bulk"]
        found = admin("audit", "report", "--kind", "unfinished_erasure")["items"]
        is_counted = "seshmagic_erasures_pending{" in hub.admin.get("/metrics").text
        return [each["state"] for each in listed], [each["causes"] for each in found], is_counted

    assert unfinished() == (["pending"], [["source_pending"]], True)
    assert "lab" in user.run("erasures").out
    assert admin("erasures", "claude", "s1") == admin("erasures", "--source", "lab")
    assert [user.run("erasures", *other).status for other in (("claude", "s2"), ("codex", "s1"))] == [1, 1]
    assert "1 version of 1 session" in words(signed_in(hub).get("/audit/erasures?session_id=s1"))
    assert follow() == [("lab", None)]
    assert "finished" in user.run("erasures", "--source", "lab").out
    assert unfinished() == ([], [], False)
    hub.sql("UPDATE bulk_erasures SET complete = false WHERE tenant_id = :id", id=hub.id)
    assert unfinished() == (["incomplete"], [["hub_pending"]], True)
    assert hub.client("capture", source="desk").get("/v1/tombstones").json()["items"] == []
