import json
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest

from tests.harnesses.examples import claude
from tests.harnesses.transcripts import jsonl
from tests.support import wire
from tests.support.audit import findings
from tests.support.hub import Tenant
from tests.support.indexed import prompts, store
from tests.support.reading import own, spend
from tests.support.remains import readable_in, stored_text, tables
from tests.support.wire import envelope, read_raw, upload, upload_batch


def erase(hub, session_id="s1", harness="claude"):
    return (
        hub.admin.delete(f"/v1/sessions/{session_id}", params={"harness": harness}).raise_for_status().json()
    )


def preview(hub, session_id="s1", harness="claude"):
    path = f"/v1/sessions/{session_id}/erasure-preview"
    return hub.admin.get(path, params={"harness": harness}).raise_for_status().json()


def follow(http, source, after=None):
    """Read the feed and confirm it, as a source does."""
    feed = http.get("/v1/tombstones", params={"after": after} if after else {}).json()
    said = {"source_instance_id": source, "cursor": feed["cursor"]}
    assert http.post("/v1/tombstones/ack", json=said).status_code == 204
    return feed


def archives(hub):
    [receipt] = hub.admin.get("/v1/erasures").json()["items"]
    return receipt["state"], {each["source_instance_id"]: each["state"] for each in receipt["archives"]}


def row_counts(hub):
    return {table: hub.sql(f"SELECT count(*) FROM {table}")[0][0] for table in tables(hub)}


def test_an_erasure_leaves_nothing_of_any_version_on_any_source(quiet_server):
    hub, mark = Tenant(quiet_server), uuid4().hex
    before = row_counts(hub)
    for source in ("north", "south"):
        for at, raw in enumerate([prompts(mark), prompts(mark, "more") + mark.encode(), prompts(mark * 2)]):
            body = store(
                hub, "s1", raw, at, source, metadata={"cwd": mark, "tags": [mark], "source_path": mark}
            )
    upload_batch(hub.admin, body)
    hub.finish_jobs()
    assert mark in stored_text(hub)
    assert row_counts(hub)["postings"] > before["postings"]
    assert readable_in(hub, mark) == ["copies", "versions"]

    receipt = erase(hub)

    assert (stored_text(hub), readable_in(hub, mark), readable_in(hub, wire.hash_of(body)[7:])) == (
        "",
        [],
        [],
    )
    hub.finish_jobs()
    grown = {table for table, count in row_counts(hub).items() if count > before[table]}
    assert {name for name in grown if not name.startswith("audit_")} <= {
        "tombstones",
        "erasures",
        "holders",
        "ledger",
        "sources",
    }
    assert not hub.sql("SELECT 1 FROM audit_entries WHERE tenant_id = :id AND salt IS NOT NULL", id=hub.id)
    assert [(copy["source_instance_id"], copy["versions"]) for copy in receipt["copies"]] == [
        ("north", 3),
        ("south", 3),
        (None, 1),
    ]
    assert receipt["erased_at"]
    assert {"kind": "harness_file", "place": f"{mark} on runner-7"}.items() <= receipt["unreachable"][
        2
    ].items()
    assert erase(hub) == receipt
    assert findings(hub) == []


def test_an_erased_session_is_refused_in_any_length_from_any_source(hub):
    erase(hub)

    for raw in ("a\n", "a\nb\n"):
        assert {upload(hub.admin, envelope(raw=raw), source).status_code for source in "xy"} == {410}
        assert upload_batch(hub.admin, envelope(raw=raw))[0]["status"] == "rejected"
    assert stored_text(hub) == ""


def test_an_erasure_spares_other_sessions_harnesses_and_tenants(hub):
    neighbour = hub.neighbour()
    for owner, session_id, harness in [
        (hub, "s1", "claude"),
        (hub, "s2", "claude"),
        (hub, "s1", "codex"),
        (neighbour, "s1", "claude"),
    ]:
        upload(owner.admin, envelope(session_id), harness=harness)
    assert [(each["harness"], each["relation"]) for each in preview(hub)["related"]] == [("codex", "same_id")]

    assert erase(hub)["erased_at"]

    assert read_raw(hub.admin).status_code == 404
    spared = read_raw(hub.admin, "s2"), read_raw(hub.admin, harness="codex"), read_raw(neighbour.admin)
    assert {reply.status_code for reply in spared} == {200}
    assert neighbour.admin.get("/v1/erasures").json()["items"] == []
    assert hub.admin.delete("/v1/sessions/s2").status_code == 400


def test_uploads_that_race_an_erasure_leave_nothing(hub):
    with ThreadPoolExecutor(6) as threads:
        uploads = [
            threads.submit(upload, hub.admin, envelope(raw="line\n" * n), f"m{n % 5}") for n in range(1, 40)
        ]
        uploads[8].result()
        erase(hub)

    assert {each.result().status_code for each in uploads} <= {200, 410}
    assert stored_text(hub) == ""
    assert set(archives(hub)[1]) == {f"m{n}" for n in range(5)}


def test_the_inventory_still_shows_an_erased_session(hub):
    wire.Installation().publish(hub.admin, "run", [wire.node(wire.ref("s1"))])
    upload(hub.admin, envelope())

    erase(hub)

    [body] = hub.admin.get("/v1/workflow-runs/lab/run").json()["bodies"]
    assert (body["native_session_id"], body["state"]) == ("s1", "deleted")


def test_only_sources_that_sent_or_listed_a_session_hear_of_its_erasure(hub):
    upload(hub.admin, envelope(), "sender")
    wire.Installation("lister").publish(hub.admin, "run", [wire.node(wire.ref("s1", source="lister"))])

    erase(hub)

    def heard(source, **more):
        items = hub.client("capture", source=source, **more).get("/v1/tombstones").json()["items"]
        return [
            (each["source_instance_id"], each["native_session_id"], each["content_hash"]) for each in items
        ]

    assert heard("sender") == heard("lister") == heard(None) == [(None, "s1", None)]
    assert heard("stranger") == heard("sender", harness="codex") == []


@pytest.mark.parametrize("revealed_by", ["upload", "inventory"])
def test_a_source_that_turns_out_to_hold_it_is_told_after_all(hub, revealed_by):
    late = hub.client("capture", "inventory", source="late")
    erase(hub)
    cursor = follow(late, "late")["cursor"]

    installation = wire.Installation("late")
    for run in ("a", "b"):
        if revealed_by == "upload":
            upload(late, envelope(), "late")
        else:
            installation.publish(late, run, [wire.node(wire.ref("s1", source="late"))])
        hub.finish_jobs()

    assert archives(hub) == ("pending", {"late": "pending"})
    [told] = follow(late, "late", cursor)["items"]
    assert (told["native_session_id"], told["content_hash"]) == ("s1", None)
    assert archives(hub) == ("finished", {"late": "erased"})


def test_a_receipt_is_pending_until_each_archive_in_reach_confirms(hub):
    clients = {name: hub.client("capture", source=name) for name in ("ours", "gone", "stock")}
    for name, http in clients.items():
        upload(http, envelope(), name)
    earlier = follow(clients["ours"], "ours")["cursor"]
    follow(clients["gone"], "gone")
    erase(hub)

    clients["ours"].post("/v1/tombstones/ack", json={"source_instance_id": "ours", "cursor": earlier})
    clients["ours"].post("/v1/tombstones/ack", json={"source_instance_id": "ours", "cursor": "7-1"})
    follow(hub.client("capture", source="ours", harness="codex"), "ours")
    assert archives(hub) == ("pending", {"ours": "pending", "gone": "pending", "stock": "unreachable"})
    assert len(hub.admin.get("/v1/erasures?state=pending").json()["items"]) == 1

    follow(clients["ours"], "ours")
    assert hub.admin.post("/v1/sources/gone/retire").json()["unconfirmed_erasures"] == 1
    assert archives(hub) == ("finished", {"ours": "erased", "gone": "unreachable", "stock": "unreachable"})
    assert hub.admin.get("/v1/erasures?state=pending").json()["items"] == []
    kinds = [copy["kind"] for copy in erase(hub)["unreachable"]]
    assert kinds == ["archive", "archive", "harness_file", "backup"]


@pytest.mark.parametrize(
    ("source", "cursor", "status"), [("other", "1-0", 403), ("ours", "1-9", 400), ("ours", "x", 400)]
)
def test_a_source_cannot_confirm_for_another_or_in_advance(hub, source, cursor, status):
    said = {"source_instance_id": source, "cursor": cursor}
    assert hub.client("capture", source="ours").post("/v1/tombstones/ack", json=said).status_code == status


def test_receipts_page_newest_first(hub):
    for name in "abc":
        erase(hub, name)

    first = hub.admin.get("/v1/erasures?limit=2").json()
    rest = hub.admin.get("/v1/erasures", params={"cursor": first["next_cursor"]}).json()

    assert [each["session_id"] for each in first["items"] + rest["items"]] == ["c", "b", "a"]


def delegation(agent):
    call = {"type": "tool_use", "id": f"call-{agent}", "name": "Agent", "input": {"prompt": "go"}}
    result = {"type": "tool_result", "tool_use_id": f"call-{agent}", "content": "done"}
    return claude("assistant", [call]), claude("user", [result]) | {"toolUseResult": {"agentId": agent}}


def rollout(*threads):
    """Each thread is forked from the next."""
    return "".join(
        json.dumps(
            {
                "type": "session_meta",
                "timestamp": "2026-05-02T09:00:00Z",
                "payload": {"id": own, "forked_from_id": parent},
            }
        )
        + "\n"
        for own, parent in zip(threads, [*threads[1:], None], strict=True)
    )


def codex(session_id, *threads):
    return envelope(session_id, rollout(*threads), agent="Codex", source_format="codex-rollout-jsonl")


def related(hub, session_id, harness="claude"):
    return [(each["session_id"], each["via"]) for each in preview(hub, session_id, harness)["related"]]


def test_the_preview_offers_descendants_but_not_what_a_copy_only_mentions(hub):
    store(hub, "root", jsonl(*delegation("a1")))
    store(hub, "agent-a1", jsonl(*delegation("a2")), parent_session_id="root")
    store(hub, "fork", jsonl(*delegation("a1"), *delegation("b1")))
    upload(hub.admin, envelope("helper", source_format="unknown", parent_session_id="agent-a2"))

    assert related(hub, "root") == [("agent-a1", "root"), ("agent-a2", "agent-a1"), ("helper", "agent-a2")]
    assert related(hub, "agent-a1") == [("agent-a2", "agent-a1"), ("helper", "agent-a2")]
    assert related(hub, "fork") == [("agent-b1", "fork")]
    erase(hub, "agent-a2")
    assert related(hub, "agent-a1") == [("helper", "agent-a2")]


def test_the_preview_offers_a_resume_that_names_no_parent_but_not_its_origin_or_sibling(hub):
    first, second = spend("first", 1), spend("second", 2)
    store(hub, "origin", own("origin", first))
    store(hub, "resume", own("resume", first, second))
    store(hub, "again", own("again", first, second, spend("third", 3)))
    store(hub, "sibling", own("sibling", first, spend("other", 4)))
    store(hub, "stranger", own("stranger", spend("first", 1, at="2026-07-01T00:00:00Z")))

    assert related(hub, "origin") == [("again", "origin"), ("resume", "origin"), ("sibling", "origin")]
    assert related(hub, "resume") == [("again", "resume")]
    assert related(hub, "again") == related(hub, "sibling") == related(hub, "stranger") == []


def test_the_preview_offers_a_resume_whose_clock_is_ahead(hub):
    first = spend("first", 1, at="2999-01-01T00:00:00Z")
    store(hub, "origin", own("origin", first))
    store(hub, "resume", own("resume", first, spend("second", 2)))

    assert related(hub, "origin") == [("resume", "origin")]


def test_the_preview_offers_forks_of_forks_and_changes_nothing(hub):
    for threads in (["p"], ["f", "p"], ["g", "f", "p"]):
        upload(hub.admin, codex(threads[0], *threads), harness="codex")

    assert related(hub, "p", "codex") == [("f", "p"), ("g", "f")]
    assert related(hub, "g", "codex") == []
    assert read_raw(hub.admin, "p", harness="codex").status_code == 200


def test_a_fork_that_was_sent_under_its_parents_id_is_erased_by_its_own(hub):
    parent, fork = codex("p", "p"), codex("p", "fork-of-p", "p")
    upload_batch(hub.admin, parent, fork)
    assert preview(hub, "p", "codex")["forks_within"] == ["fork-of-p"]

    receipt = erase(hub, "fork-of-p", "codex")

    assert (receipt["copies"][0]["versions"], receipt["state"]) == (1, "finished")
    assert stored_text(hub).strip() == parent["raw"].strip()
    assert [result["status"] for result in upload_batch(hub.admin, parent, fork)] == ["duplicate", "rejected"]
