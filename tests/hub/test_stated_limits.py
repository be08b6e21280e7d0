"""Each limit of docs/api.md, just within and just past it. tests/bench/limits.py has the largest."""

import json

import pytest

from seshmagic.protocol import decoding
from seshmagic.protocol.errors import TooLarge
from seshmagic.protocol.limits import MIB
from tests.support import wire

UPLOAD = "/v1/transcripts?source_instance_id=lab&harness=claude&native_session_id=s1"


def compact(value):
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False).encode()


def nested(levels):
    return json.loads("[" * levels + "]" * levels)


def snapshot(facts=1, execution="run", source="lab"):
    return wire.Installation(source).snapshot(execution, facts)


def envelope_with_header_of(size):
    body = wire.envelope(padding="")
    header = {name: value for name, value in body.items() if name != "raw"}
    return UPLOAD, body | {"padding": " " * (size - len(compact(header)))}


def record_of(size, record=None):
    record = record or snapshot().records[0]
    evidence = record["fact"]["payload"]["evidence"] = [wire.proof("e" * 2048) for _ in range(470)]
    missing = size - len(compact(record))
    for proof in evidence:
        added = min(missing, 2000)
        proof["locator"] += "l" * added
        missing -= added
    return "/v1/inventory/records", record


def padded(path, body):
    return lambda size: (path, compact(body).ljust(size))


def gap_with(count):
    fact = {"kind": "gap", "payload": {"reason": "lost", "node_keys": [], "evidence_ids": ["e"] * count}}
    return "/v1/inventory/records", snapshot([fact]).records[0]


def stage(**fields):
    return "/v1/inventory/revisions", snapshot().header | fields


LIMITS = {
    "envelope outside raw": (MIB, 413, envelope_with_header_of),
    "envelopes in a batch": (1000, 413, lambda n: ("/v1/sessions/batch", {"envelopes": [{}] * n})),
    "tags": (1000, 400, lambda n: (UPLOAD, wire.envelope(metadata={"tags": [*map(str, range(n))]}))),
    "nesting in an array": (256, 400, lambda n: (UPLOAD, wire.envelope(raw=nested(n)))),
    "nesting in an object": (256, 400, lambda n: (UPLOAD, wire.envelope(raw={"a": nested(n - 1)}))),
    "nesting outside raw": (256, 400, lambda n: (UPLOAD, wire.envelope(other=nested(n - 1)))),
    "record": (MIB, 413, record_of),
    "inventory request": (8 * MIB, 413, padded(*stage())),
    "inventory batch": (16 * MIB, 413, padded("/v1/inventory/batch", {"operations": []})),
    "operations": (20_000, 413, lambda n: ("/v1/inventory/batch", {"operations": [0] * n})),
    "list in a record": (500, 400, gap_with),
    "list in a manifest": (500, 400, lambda n: ("/v1/inventory/manifests", snapshot(n).manifest())),
    "source id": (128, 400, lambda n: stage(run={"source_instance_id": "雪" * n, "execution_id": "run"})),
    "execution id": (128, 400, lambda n: stage(run={"source_instance_id": "lab", "execution_id": "雪" * n})),
    "producer id": (128, 400, lambda n: stage(producer_id="雪" * n)),
    "other id": (2048, 400, lambda n: stage(revision_id="\U0001f600" * n)),
    "ids to read": (10, 400, lambda n: ("/v1/sessions/raw/batch", {"session_ids": ["s"] * n})),
}


@pytest.mark.parametrize("name", LIMITS)
def test_a_limit_is_exactly_where_it_is_stated(hub, name):
    limit, refusal, request_of = LIMITS[name]

    def status(size):
        path, body = request_of(size)
        return hub.admin.post(path, content=body if isinstance(body, bytes) else compact(body)).status_code

    assert status(limit + 1) == refusal
    assert status(limit) in (200, 204)


def test_only_values_outside_strings_count_towards_their_limit():
    decoding.refuse_too_many_values(b'["\\"%b\\\\"]' % (b",[{" * 4_000_000))
    decoding.refuse_too_many_values(b"[%b0]" % (b"0," * 9_999_999))
    with pytest.raises(TooLarge):
        decoding.refuse_too_many_values(b'["\\\\",%b0]' % (b"0," * 9_999_999))


def test_large_records_are_served_in_pieces_that_make_the_same_pages(hub):
    large = snapshot(21)
    for record in large.records[::10]:
        record_of(MIB, record)
    assert wire.send_batch(hub.admin, large.operations())[-1]["body"] == "published"

    def page(**query):
        return hub.admin.get("/v1/workflow-runs/lab/run/sessions", params={"revision_id": large.id, **query})

    assert "content-length" not in page(limit=9).headers
    for after, limit in [(0, 8), (0, 9), (3, 16), (3, 17), (5, 500), (20, 500)]:
        found = page(after=after, limit=limit).json()
        assert found["records"] == large.records[after + 1 :][:limit]
        assert found["next_after"] == (after + limit if after + limit < 20 else None)
    assert hub.admin.get("/v1/workflow-runs/lab/run").json()["fact_counts"]["node"] == 21


def test_a_revision_of_very_many_manifests_is_checked_across_all_of_them(hub):
    many = snapshot(600)
    *pieces, publish = many.operations(chunk=1)
    repeated = ("manifest", many.manifest(0, 1) | {"start": 599})

    results = wire.send_batch(hub.admin, [*pieces[:-1], repeated, pieces[-1], publish])

    assert [result["status"] for result in results[-3:]] == [409, 204, 200]
    assert results[-1]["body"] == "published"
