import json
import random
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate
from uuid import uuid4

import pytest

from seshmagic.hub.admin import redaction as rules
from seshmagic.hub.ingest import rules as rulebook
from seshmagic.redaction import CustomRule, redact
from tests.support.audit import findings
from tests.support.fuzzing import EFFORT
from tests.support.hub import Tenant, running_server
from tests.support.indexed import prompts, store
from tests.support.remains import readable_in, stored_text
from tests.support.wire import envelope, hash_of, read_raw, upload, upload_batch

GONE = "[REDACTED]"


@pytest.fixture
def secret():
    return "plum" + uuid4().hex[:12]


def add(hub, text, **more):
    return hub.admin.post("/v1/redaction/rules", json={"text": text, **more}).raise_for_status().json()["id"]


def preview(hub, text, **more):
    found, query = [], {}
    while True:
        part = hub.admin.post("/v1/redaction/preview", params=query, json={"text": text, **more}).json()
        found += part["items"]
        if not part["next_cursor"]:
            return found
        query = {"cursor": part["next_cursor"]}


def searched(hub, words):
    return [
        each["session_id"]
        for each in hub.admin.get("/v1/sessions/search", params={"q": words}).json()["items"]
    ]


def report(hub, rule_id):
    hub.finish_jobs()
    return hub.admin.get(f"/v1/redaction/rules/{rule_id}").json()


def test_a_secret_is_scrubbed_from_every_version_its_metadata_and_what_was_derived(hub, secret):
    raws = list(accumulate([prompts("hi"), prompts(secret), prompts("bye") + secret.encode()]))
    bodies = [store(hub, "s1", raw, at) for at, raw in enumerate(raws)]
    described = {"cwd": secret, "repo": secret, "workflow_id": secret, secret: "x"}
    upload_batch(hub.admin, envelope("s2", metadata=described), envelope("s3"))
    upload_batch(hub.admin, envelope("s3", metadata={"tags": [f"a {secret}"]}))
    neighbour = hub.neighbour()
    store(neighbour, "s1", raws[1])
    hub.finish_jobs()

    found = {
        m["session_id"]: (m["versions"], m["text_matches"], m["metadata_matches"])
        for m in preview(hub, secret)
    }
    assert found == {"s1": (2, 2, 0), "s2": (1, 0, 4), "s3": (1, 0, 1)}
    assert secret in stored_text(hub)
    assert searched(hub, secret) == ["s1"]

    done = report(hub, add(hub, secret))

    assert (secret in stored_text(hub), readable_in(hub, secret)) == (False, [])
    for body in bodies:
        assert read_raw(hub.admin, content_hash=hash_of(body)).text == body["raw"].replace(secret, GONE)
    events = hub.admin.get("/v1/sessions/s1/events").text
    assert (searched(hub, secret), searched(hub, "bye")) == ([], ["s1"])
    assert (secret in events, GONE in events) == (False, True)
    assert [each["session_id"] for each in done["scrubbed"]] == ["s1", "s2", "s3"]
    assert done["progress"] == {"pending": 0, "failing": 0}
    assert secret in read_raw(neighbour.admin).text


@pytest.mark.parametrize("rule", ["medlar-quince", "quince\nnext"])
@pytest.mark.parametrize("seed", range(EFFORT))
def test_each_version_of_a_growing_session_reads_as_if_it_had_been_sent_under_the_rule(hub, rule, seed):
    chance = random.Random(seed)
    pieces = [
        "plain\n",
        "a medlar-quince\n",
        "next\n",
        "medlar-",
        "quince\n",
        "x" * 2000,
        "y" * 90_000 + "\n",
    ]
    raws = list(accumulate(["start\n", *chance.choices(pieces, k=14), "medlar-quince\n", "next\n"]))
    bodies = [envelope(raw=raw, metadata={"cwd": chance.choice([rule, "/"])}) for raw in raws]
    for body in bodies:
        upload(hub.admin, body)

    report(hub, add(hub, rule))

    listed = hub.admin.get("/v1/sessions/s1/versions").json()["items"]
    for body, version in zip(bodies, reversed(listed), strict=True):
        expected = redact(body["raw"].encode(), (CustomRule(rule),))
        assert read_raw(hub.admin, content_hash=hash_of(body)).content == expected.data
        matches = expected.counts.get("custom", 0) + (body["metadata"]["cwd"] == rule)
        assert version["redactions"].get("custom", 0) == matches
    assert rule not in stored_text(hub)
    assert findings(hub) == []


def test_a_resent_or_grown_transcript_does_not_bring_it_back_or_take_more_room(hub, secret):
    first = store(hub, "s1", prompts(secret))
    report(hub, add(hub, secret))

    assert upload(hub.admin, first | {"metadata": {"tags": [secret]}}).json()["duplicate"]
    grown = store(hub, "s1", first["raw"].encode() + prompts("more"), 1)

    assert stored_text(hub).strip() == grown["raw"].replace(secret, GONE).strip()
    assert readable_in(hub, secret) == []


def test_the_report_names_who_read_the_affected_sessions_and_each_rule_its_own(hub, secret):
    store(hub, "leaky", prompts(secret))
    store(hub, "other", prompts("another-" + secret[::-1]))
    read_raw(hub.http(hub.token("read", name="alice")), "leaky")
    read_raw(hub.http(hub.token("read", name="bob")), "other")

    first, second = add(hub, secret), add(hub, secret[::-1])

    assert [(r["token_name"], r["session_id"]) for r in report(hub, first)["readers"]] == [("alice", "leaky")]
    assert [r["token_name"] for r in report(hub, second)["readers"]] == ["bob"]


def test_another_node_obeys_a_rule_at_once_though_it_remembers_the_old_ones(hub, secret, monkeypatch):
    monkeypatch.setattr(rulebook, "_TRUST_SECONDS", 3600)
    settings = hub.server.settings
    with running_server(settings.database_url, master_key=settings.master_key, run_jobs=False) as node:
        there = Tenant(node, hub.name)
        upload(there.admin, envelope("warm"))
        for send, text in [(upload, secret), (upload_batch, secret[::-1])]:
            report(hub, add(hub, text))

            send(there.admin, envelope(raw=f"{text}\n", metadata={"tags": [text]}))

            assert (text in stored_text(hub), readable_in(hub, text)) == (False, [])
    assert read_raw(hub.admin).text == f"{GONE}\n"


def test_no_upload_that_races_a_rule_keeps_the_secret(hub, secret):
    with ThreadPoolExecutor(8) as threads:
        uploads = [threads.submit(upload, hub.admin, envelope(f"s{n}", secret)) for n in range(60)]
        uploads[15].result()
        add(hub, secret)
    hub.finish_jobs()

    assert {each.result().status_code for each in uploads} == {200}
    assert stored_text(hub).split() == [GONE] * 60


def test_a_pattern_that_matches_field_names_leaves_envelopes_and_json_usable(hub):
    body = envelope(raw='{"name":"value","n":1234}\n', metadata={"message_count": 1234, "tags": ["blue"]})
    upload(hub.admin, body)

    assert (
        report(
            hub,
            add(hub, "name|value|1234|blue|workflow|host|origin|agent|metadata|tags|Claude", is_pattern=True),
        )["progress"]["failing"]
        == 0
    )
    assert upload(hub.admin, body | {"session_id": "later"}).status_code == 200

    for session_id in ("s1", "later"):
        stored = hub.admin.get(f"/v1/sessions/{session_id}").json()
        assert (stored["session_id"], stored["metadata"]["tags"]) == (session_id, [GONE])
        assert stored["origin"]["environment"] == GONE
        assert json.loads(stored["raw"]) == {GONE: GONE, "n": None}


def test_the_preview_counts_the_versions_that_a_scrub_changes(hub, monkeypatch):
    monkeypatch.setattr(rules, "_PREVIEW_COPIES", 3)
    chance, rule, expected = random.Random(5), CustomRule(r"key-\d{3}\b", is_pattern=True), {}
    for session_id in map(str, range(8)):
        pieces = chance.choices(["key-123 ", "key-1234", "\n", "x" * 3000, " "], [1, 2, 6, 6, 2], k=40)
        text = "".join(pieces)
        cuts = {*chance.sample(range(1, len(text)), 3), text.find("key-1234") + 7}
        for cut in cuts:
            upload(hub.admin, envelope(session_id, text[:cut]))
        if changed := sum(bool(redact(text[:cut].encode(), (rule,)).counts) for cut in cuts):
            expected[session_id] = changed

    found = preview(hub, rule.text, is_pattern=True)

    assert {match["session_id"]: match["versions"] for match in found} == expected
    assert all(GONE in match["excerpt"] for match in found)
    report(hub, add(hub, rule.text, is_pattern=True))
    assert preview(hub, rule.text, is_pattern=True) == []


def test_rules_are_listed_without_their_text_added_once_and_removed(hub, secret):
    rule_id = add(hub, secret, name="staging key")
    assert add(hub, secret) == rule_id
    listed = hub.admin.get("/v1/redaction/rules")
    assert [(each["id"], each["name"]) for each in listed.json()["items"]] == [(rule_id, "staging key")]
    assert secret not in listed.text
    other = hub.neighbour().admin
    assert {
        other.request(way, f"/v1/redaction/rules/{rule_id}").status_code for way in ("GET", "DELETE")
    } == {404}

    assert hub.admin.delete(f"/v1/redaction/rules/{rule_id}").status_code == 204

    upload(hub.admin, envelope(raw=secret))
    assert read_raw(hub.admin).text == secret


@pytest.mark.parametrize(
    "rule",
    [
        {"text": "hun"},
        {"text": "hunter(?=2)", "is_pattern": True},
        {"text": "(hunter)?", "is_pattern": True},
        {"text": "(hunter{900}){900}", "is_pattern": True},
        {"text": r"hunter|[a-m][ -~]{400}\x00", "is_pattern": True},
        {"text": "hunter|[a-z]", "is_pattern": True},
        {"text": "hunter2", "name": "the hunter2 one"},
    ],
)
def test_an_unsafe_rule_is_refused_without_being_quoted(hub, rule):
    for path in ("preview", "rules"):
        reply = hub.admin.post(f"/v1/redaction/{path}", json=rule)
        assert (reply.status_code, "hun" in reply.text) == (400, False)


def test_a_pattern_never_runs_in_the_process_that_serves_requests(hub, monkeypatch):
    upload(hub.admin, envelope("earlier", "a" * 40 + "b"))
    monkeypatch.setattr("seshmagic.redaction.custom.find", None)

    assert len(preview(hub, "(a+)+b", is_pattern=True)) == 1
    report(hub, add(hub, "(a+)+b", is_pattern=True))
    upload(hub.admin, envelope("later", "a" * 5000 + " ab"))

    assert [read_raw(hub.admin, name).text[-11:] for name in ("earlier", "later")] == [GONE, " " + GONE]


def test_a_damaged_transcript_is_reported_and_not_passed_off_as_scrubbed(hub, secret):
    upload(hub.admin, envelope(raw=secret))
    hub.finish_jobs()
    own = "copy_key IN (SELECT key FROM copies WHERE tenant_id = :id)"
    hub.sql(f"UPDATE versions SET sealed_tail = 'damaged' WHERE {own}", id=hub.id)

    assert hub.admin.post("/v1/redaction/preview", json={"text": secret}).json()["unreadable"] == 1
    rule_id = add(hub, secret)

    with pytest.raises(AssertionError):
        hub.finish_jobs()
    assert hub.admin.get(f"/v1/redaction/rules/{rule_id}").json()["progress"] == {"pending": 1, "failing": 1}
    hub.sql("DELETE FROM jobs WHERE tenant_id = :id", id=hub.id)
