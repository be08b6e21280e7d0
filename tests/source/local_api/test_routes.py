import base64
from datetime import UTC, datetime
from urllib.parse import quote

import httpx
import msgspec
import pytest

from seshmagic.harnesses.discovery.native import native_from_bytes
from seshmagic.protocol.hashes import node_key
from seshmagic.servers.local import local_app
from seshmagic.source import Settings, Source
from seshmagic.source.local_api.gate import Credentials
from seshmagic.source.push.envelopes import seal
from tests.support import natives
from tests.support.evidence import Story, base_run, proof, ref
from tests.support.source import native, publish, two_phases

INVENTORY = "/executions/exec-1/session-inventory"
TRANSCRIPTS = "/executions/exec-1/session-transcripts"
UNKNOWN_SNAPSHOT = "00000000-0000-4000-8000-000000000000"
R = {"harness": "claude", "native_id": "r"}


@pytest.fixture
async def api(local_source):
    app = local_app(local_source, Credentials("admin", "pässword"))
    async with httpx.AsyncClient(
        transport=httpx.ASGITransport(app), base_url="http://127.0.0.1/api/v1", auth=("admin", "pässword")
    ) as client:
        yield client


@pytest.fixture
def hashes(local_source):
    return two_phases(local_source)


@pytest.fixture
def head(local_source, hashes):
    return f"{INVENTORY}/{local_source.inventory.status('exec-1').snapshot.snapshot_id}"


async def read_all(api, path, **query):
    items = []
    while True:
        page = (await api.get(path, params=query)).raise_for_status().json()
        items += page["items"]
        if page["next_cursor"] is None:
            return items
        query["cursor"] = page["next_cursor"]


@pytest.mark.parametrize("auth", [None, ("admin", "password"), ("root", "pässword")])
async def test_every_path_needs_the_password(api, auth):
    for path in ("/executions", "/nowhere"):
        reply = await api.get(path, auth=auth)
        assert (reply.status_code, reply.headers["www-authenticate"][:5]) == (401, "Basic")


async def test_another_sites_page_cannot_use_a_browsers_password(api, hashes):
    path = f"{TRANSCRIPTS}/{hashes['r']}/deletion"
    for origin in ("https://example.org", "null", "http://127.0.0.1:9"):
        assert (await api.post(path, json=R, headers={"Origin": origin})).status_code == 403
    assert (await api.get(path, params=R, headers={"Origin": "http://127.0.0.1"})).status_code == 404


async def test_the_summary_gives_one_verdict(api, head):
    status = (await api.get("/executions/ex/session-inventory")).json()
    assert status["summary"] == {
        "complete": True,
        "coverage_state": "reconciled",
        "coverage_display": "reconciled: every expected session is accounted for",
        "revision": status["snapshot"]["revision"],
        "distinct_sessions": 8,
        "platform_sessions": 2,
        "invocations": 3,
        "native_transcripts": 3,
        "gaps": 1,
        "namespaces": [
            {"namespace": "platform", "kind": "platform", "harness": None, "count": 2},
            {"namespace": "invocation", "kind": "invocation", "harness": None, "count": 3},
            {"namespace": "transcript:claude", "kind": "transcript", "harness": "claude", "count": 3},
        ],
        "counts_display": "2 platform sessions, 3 native transcripts (claude 3), 3 invocations, 1 gap",
        "remote_replication": "disabled",
        "follow_up_command": "seshmagic execution sessions exec-1 --all",
    }
    assert status["snapshot"]["coverage"] == {
        "state": "reconciled",
        "contract_id": "syntropic-invocations/1",
        "expected_count": 6,
        "missing_keys": [],
    }


async def test_evidence_is_appended_but_reads_do_not_reconstruct(api, local_source):
    batch = msgspec.json.encode(base_run().batches()[0])
    first = await api.post("/evidence", content=msgspec.json.format(batch))
    again = await api.post("/evidence", content=batch + b"\n" + batch)
    refused = await api.post("/evidence", content=batch + b"\n{}")
    assert [result["duplicate"] for result in first.json()["results"] + again.json()["results"]] == [
        False,
        True,
        True,
    ]
    assert (refused.status_code, refused.json()["detail"][:7]) == (422, "line 2:")
    assert (await api.post("/evidence", content=batch.replace(b'"ph"', b'"x"'))).status_code == 409
    assert (await api.post("/executions/exec-1/end")).json()["ended_at"]

    status = (await api.get(INVENTORY)).json()

    assert (status["snapshot"], status["later_evidence_pending"], status["summary"]["gaps"]) == (
        None,
        True,
        None,
    )
    assert status["summary"]["counts_display"] == "No published inventory (reconstruction pending)"
    assert status["summary"]["coverage_display"] == "unknown: no inventory revision is published yet"


async def test_a_paged_read_stays_on_its_revision(api, head, local_source):
    whole = await read_all(api, f"{head}/node")
    first = (await api.get(f"{head}/node", params={"limit": 3})).json()
    publish(local_source, Story(prefix="late").node("x").node("y"))

    rest = await read_all(api, f"{head}/node", limit=5, cursor=first["next_cursor"])

    assert first["items"] + rest == whole and len(whole) == 8


async def test_every_key_on_a_page_resolves_to_its_node(api, head):
    page = (await api.get(f"{head}/binding")).json()
    assert len(page["items"]) == 3
    for item, keys in zip(page["items"], page["item_keys"], strict=True):
        for name, key in (("owner", "node_key"), ("transcript", "peer_key")):
            assert (await api.get(f"{head}/nodes/{keys[key]}")).json()["node"]["ref"] == item[name]
    for absent in ("0" * 64, "f" * 64, node_key(ref("x"))):
        assert (await api.get(f"{head}/nodes/{absent}")).json()["status"] == "unresolved"


async def test_filters_match_within_one_membership(api, hashes, local_source):
    late = Story(prefix="late").member("r", "review", "a9").gap("whole_run").retract(proof("never sent"))
    head = f"{INVENTORY}/{publish(local_source, late).snapshot_id}"

    async def sizes(**filters):
        kinds = ("node", "membership", "edge", "capture", "gap", "binding", "retraction")
        return [len(await read_all(api, f"{head}/{kind}", limit=2, **filters)) for kind in kinds]

    assert await sizes(phase_id="plan") == [3, 3, 1, 1, 1, 1, 1]
    assert await sizes(attempt_id="a2") == [5, 5, 2, 2, 2, 2, 1]
    assert await sizes(phase_id="plan", attempt_id="a9") == [0, 0, 0, 0, 1, 0, 1]


async def test_a_cursor_is_bound_to_its_read(api, head, local_source):
    cursor = (await api.get(f"{head}/node", params={"limit": 1})).json()["next_cursor"]
    other = f"/executions/other/session-inventory/{publish(local_source, base_run('other')).snapshot_id}"

    async def refusal(path, **query):
        reply = await api.get(path, params={"cursor": cursor} | query)
        detail = reply.json()["detail"]
        return reply.status_code, detail["code"], detail["mismatched"], detail["restart"]

    assert await refusal(f"{head}/edge", phase_id="x") == (
        400,
        "cursor_mismatch",
        ["section", "filters"],
        False,
    )
    assert await refusal(f"{other}/node") == (400, "cursor_mismatch", ["scope", "revision"], False)
    for broken in ("", "é", cursor[:-1], cursor[1:], cursor.swapcase()):
        assert await refusal(f"{head}/node", cursor=broken) == (400, "cursor_invalid", [], True)


async def test_a_cursor_into_a_pruned_revision_has_expired(api, head, local_source):
    cursor = (await api.get(f"{head}/node", params={"limit": 1})).json()["next_cursor"]
    newest = publish(local_source, Story(prefix="late").node("x"))
    Source(settings=Settings(keep_revisions=1)).prune()

    reply = await api.get(f"{head}/node", params={"cursor": cursor})

    detail = reply.json()["detail"]
    assert (reply.status_code, detail["code"], detail["restart"]) == (410, "cursor_expired", True)
    assert detail["restart_snapshot_id"] == newest.snapshot_id
    assert (await api.get(f"{head}/node")).status_code == 404


async def test_long_lists_are_whole_in_items_and_abridged_in_each_pages_header(api, local_source):
    story = Story().expect()
    for number in range(600):
        story.node(f"n{number}").node("hub")
    head = f"{INVENTORY}/{publish(local_source, story).snapshot_id}"

    page = (await api.get(f"{head}/gap")).json()

    missing = (await api.get(INVENTORY)).json()["snapshot"]["coverage"]["missing_keys"]
    assert page["items"][0]["node_keys"] == missing and len(missing) == 601
    assert page["snapshot"]["coverage"]["missing_keys_omitted"] == 101
    assert len((await api.get(f"{head}/nodes/{node_key(ref('hub'))}")).json()["node"]["evidence"]) == 600


async def test_refusals_have_their_status_and_a_detail(api, head, hashes, local_source):
    publish(local_source, base_run("exec-2"))
    expected = {
        "/executions/nope/session-inventory": 404,
        "/executions/exec-/session-inventory": 409,
        f"{INVENTORY}/{UNKNOWN_SNAPSHOT}/node": 404,
        f"{INVENTORY}/{UNKNOWN_SNAPSHOT}/nodes/{'0' * 64}": 404,
        f"{INVENTORY}/latest/node": 422,
        f"{head}/knot": 422,
        f"{head}/nodes/abc": 422,
        f"{head}/node?limit=0": 422,
        f"{head}/node?limit=501": 422,
        f"{head}/node?limit=many": 422,
        f"{head}/node?phase_id=%00": 422,
        f"{TRANSCRIPTS}/{hashes['r']}?harness=claude": 422,
        f"{TRANSCRIPTS}/abc?harness=claude&native_id=r": 422,
        "/session-inventory-jobs/zz": 404,
        "/executions/%00%ff": 404,
        "/nowhere": 404,
    }
    replies = {path: await api.get(path) for path in expected}
    assert {path: reply.status_code for path, reply in replies.items()} == expected
    assert all(reply.json()["detail"] for reply in replies.values())
    for body in (b"", b"{", b'{"idempotency_key":""}', b'{"idempotency_key":"k","include_history":1}'):
        assert (await api.post(f"{INVENTORY}/reconcile", content=body)).status_code == 422


@pytest.mark.parametrize("execution_id", ["org/repo#7", "a%2Fb", "100% é?", "/x//"])
async def test_any_execution_id_can_be_addressed(api, local_source, execution_id):
    publish(local_source, base_run(execution_id))
    reply = await api.get(f"/executions/{quote(execution_id, safe='')}/session-inventory")
    assert reply.json()["run"]["execution_id"] == execution_id


async def test_executions_are_listed_newest_first(api, local_source):
    for name in "abc":
        publish(local_source, base_run(name))
    assert [item["execution_id"] for item in await read_all(api, "/executions", limit=2)] == ["c", "b", "a"]


async def test_the_same_key_gives_the_same_job(api, local_source):
    local_source.append_all(base_run().batches())
    first, second = [await api.post(f"{INVENTORY}/reconcile", json={"idempotency_key": "k"}) for _ in "12"]
    job_id = first.json()["job_id"]
    assert (first.status_code, second.json()) == (202, {"job_id": job_id, "history": None})
    local_source.reconstruct()

    job = (await api.get(f"/session-inventory-jobs/{job_id[:8]}")).json()

    assert job == {
        "job_id": job_id,
        "run": {"source_instance_id": "src-1", "execution_id": "exec-1"},
        "stage": "completed",
        "evidence_watermark": 1,
        "snapshot_id": job_id,
        "resolver_version": "seshmagic-resolver/1",
        "revision": local_source.inventory.status("exec-1").snapshot.revision,
        "failure_code": None,
    }


async def test_a_run_that_is_over_its_quota_is_not_backfilled(api, local_source, monkeypatch):
    publish(local_source, base_run())
    monkeypatch.setattr(local_source.jobs, "_settings", Settings(max_evidence_records=1))

    reply = await api.post(f"{INVENTORY}/reconcile", json={"idempotency_key": "k", "include_history": True})

    assert (reply.status_code, "quota" in reply.json()["detail"]) == (422, True)


async def test_backfill_finds_this_machines_transcripts(api, local_source, user):
    session = "abcdef00-0000-4000-8000-000000000001"
    natives.claude(user.home, session)
    for name in ("exec-1", "exec-2"):
        publish(local_source, base_run(name, bound=False, receipt=None).bind("R", session).end())

    one = await api.post(f"{INVENTORY}/reconcile", json={"idempotency_key": "k", "include_history": True})
    every = [await api.post("/session-inventory/backfill", json={"idempotency_key": "k"}) for _ in "12"]
    local_source.reconstruct()

    assert one.json()["history"]["receipts"] == 1
    assert [reply.json() for reply in every] == [
        {"executions": 2, "enqueued": 2},
        {"executions": 2, "enqueued": 0},
    ]
    assert all(item.summary.complete for item in local_source.inventory.executions().items)


async def test_a_transcript_is_served_exactly_with_its_conversation(api, hashes):
    reply = await api.get(f"{TRANSCRIPTS}/{hashes['r']}", params=R)
    body = reply.json()
    assert reply.headers["cache-control"] == "no-store"
    assert (body["status"], body["redaction"], base64.b64decode(body["content_base64"])) == (
        "present",
        "source",
        native("r"),
    )
    assert body["conversation"]["messages"] == [{"role": "user", "text": "said by r", "line": 1}]
    other = (await api.get(f"{TRANSCRIPTS}/{hashes['s']}", params=R)).json()
    assert (other["status"], other["size"], other["content_base64"]) == ("not_captured", None, None)


async def test_revocation_and_deletion_change_the_body_but_not_its_receipt(api, head, hashes):
    receipts = await read_all(api, f"{head}/capture")
    revoked, deleted, s = (
        f"{TRANSCRIPTS}/{hashes['r']}",
        f"{TRANSCRIPTS}/{hashes['s']}",
        R | {"native_id": "s"},
    )
    assert (await api.get(f"{deleted}/deletion", params=s)).status_code == 404
    assert (await api.post(f"{deleted}/revocation", json=R)).status_code == 404

    assert (await api.post(f"{revoked}/revocation", json=R)).json()["created"]
    deletion = await api.post(f"{deleted}/deletion", json=s | {"reason": "retraction"})

    assert (deletion.status_code, deletion.json()["created"]) == (202, True)
    assert (await api.get(f"{deleted}/deletion", params=s)).json() == deletion.json() | {"created": False}
    assert (await api.get(deleted, params=s)).json()["status"] == "deleted"
    refused = await api.get(revoked, params=R)
    assert (refused.status_code, refused.headers["cache-control"]) == (403, "no-store")
    page = (await api.get(f"{head}/capture")).json()
    assert page["items"] == receipts
    overrides = {override["archive_sha256"]: override["status"] for override in page["body_overrides"]}
    assert overrides == {hashes["r"]: "withheld", hashes["s"]: "deleted"}


async def test_each_receipt_says_which_hash_it_carries(api, local_source):
    story = Story().receipt("a").receipt("b", destination="remote").receipt("c", "pending")
    page = (await api.get(f"{INVENTORY}/{publish(local_source, story).snapshot_id}/capture")).json()
    local, remote, _ = page["items"]
    assert [list(hashes.values()) for hashes in page["capture_hashes"]] == [
        ["archived_bytes_sha256", local["archived_byte_hash"], None],
        ["source_content_hash", None, remote["transcript_revision"]],
        [None, None, None],
    ]


async def test_a_fault_is_logged_without_its_message(api, hashes, local_source, caplog):
    local_source.database.execute("UPDATE revisions SET snapshot = CAST('{\"snapshot_id\": 1}' AS BLOB)")
    assert (await api.get(INVENTORY)).status_code == 500
    assert "ValidationError" in caplog.text and "Expected `str`" not in caplog.text


async def test_a_damaged_body_is_never_served(api, hashes, local_source):
    for path in (local_source.home / "archive").rglob("*"):
        if path.is_file():
            path.write_bytes(b"x" * path.stat().st_size)
    assert (await api.get(f"{TRANSCRIPTS}/{hashes['r']}", params=R)).status_code == 503


async def test_an_archived_envelope_shows_its_conversation(api, local_source):
    envelope = seal(native_from_bytes("claude", "r", native("r"), datetime.now(UTC))).body
    captured = local_source.archive.capture("exec-1", "claude", "r", envelope, content_format="envelope")
    body = (await api.get(f"{TRANSCRIPTS}/{captured.archive_sha256}", params=R)).json()
    assert (body["content_format"], body["conversation"]["messages"][0]["text"]) == ("envelope", "said by r")
