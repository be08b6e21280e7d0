"""The standard's public test data, when it lies beside the checkout."""

import json
from contextlib import nullcontext
from pathlib import Path

import msgspec
import pytest

from seshmagic.client.errors import BadReply
from seshmagic.client.hub import HubClient
from seshmagic.client.login import Login
from seshmagic.protocol.envelope import TranscriptIdentity
from tests.support.scripted_server import in_turn, scripted_server
from tests.support.wire import ROUTE_OF, envelope, upload, upload_batch

CONFORMANCE = Path(__file__).parents[3] / "shared" / "conformance"

pytestmark = pytest.mark.skipif(not CONFORMANCE.is_dir(), reason="the conformance data is absent")


def load(name):
    return json.loads((CONFORMANCE / name).read_text()) if CONFORMANCE.is_dir() else []


@pytest.mark.parametrize("case", load("inventory-conformance.json"), ids=lambda case: case["name"])
def test_an_inventory_operation_gets_the_expected_verdict(hub, case):
    operation = case["value"]
    [result] = hub.admin.post("/v1/inventory/batch", json={"operations": [operation]}).json()["results"]
    assert result["status"] in ((200, 204) if case["valid"] else (400,))

    if route := ROUTE_OF.get(operation["operation"]):
        alone = hub.neighbour().admin.post(f"/v1/inventory/{route}", json=operation["body"])
        assert alone.status_code == result["status"]


def test_storage_keys_are_the_standard_s(hub):
    for case in load("qualified-storage-keys.json"):
        named = case["identity"]
        body = envelope(named["native_session_id"])
        receipt = upload(hub.admin, body, named["source_instance_id"], named["harness"]).json()
        assert (receipt["storage_key"], receipt["duplicate"]) == (case["storage_key"], False)


def test_content_hashes_are_the_standard_s(hub):
    for case in load("content-hashes.json"):
        body = envelope(case["session_id"], case["raw"], source_format=case["source_format"])
        assert upload(hub.admin, body).json()["content_hash"] == case["content_hash"]


def test_the_example_envelopes_come_back_whole(hub):
    batch = load("workflow-exporter-batch.json")
    results = hub.admin.post("/v1/sessions/batch", json=batch).json()["results"]
    results += upload_batch(hub.admin, load("claude-source-envelope.json"))
    assert [result["status"] for result in results] == ["accepted"] * 3

    for sent in [*batch["envelopes"], load("claude-source-envelope.json")]:
        stored = hub.admin.get(f"/v1/sessions/{sent['session_id']}").json()
        assert {name: stored[name] for name in sent} == sent


@pytest.mark.parametrize("case", load("capture-receipts.json"), ids=lambda case: case["name"])
def test_our_client_judges_a_receipt_as_the_standard_does(case):
    identity = msgspec.convert(case["identity"], TranscriptIdentity)
    with (
        scripted_server(in_turn((200, case["receipt"]))) as server,
        HubClient(Login(server.url, "token")) as client,
        nullcontext() if case["accepted"] else pytest.raises(BadReply),
    ):
        receipt = client.transcripts.upload_encoded(identity, b"{}", case["content_hash"])
        assert msgspec.to_builtins(receipt) == case["receipt"]
