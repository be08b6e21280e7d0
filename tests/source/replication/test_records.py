import json
import random

import pytest

from seshmagic.protocol.decoding import decode
from seshmagic.protocol.inventory import Gap, Node
from seshmagic.protocol.limits import MAX_RECORD_BYTES
from seshmagic.source.replication.records import split


@pytest.mark.parametrize(("keys", "ids"), [(0, 0), (500, 500), (501, 0), (0, 1001), (3, 1200), (1700, 600)])
def test_a_long_gap_keeps_every_item_and_never_widens_to_the_whole_run(keys, ids):
    keys, ids = [f"k{n}" for n in range(keys)], [f"e{n}" for n in range(ids)]
    gap = json.dumps({"reason": "r", "node_keys": keys, "evidence_ids": ids}).encode()

    parts = [decode(part, Gap) for part in split(gap)]

    assert len(parts) == max(1, -(-max(len(keys), len(ids)) // 500))
    assert {key for part in parts for key in part.node_keys} == set(keys)
    assert {each for part in parts for each in part.evidence_ids} == set(ids)
    assert all(bool(part.node_keys) == bool(keys) for part in parts)


def test_a_short_list_of_long_proofs_is_split_by_size():
    fields = ("evidence_id", "producer_id", "source_revision", "locator", "extractor_version")
    proofs = [dict.fromkeys(fields, random.Random(n).randbytes(1024).hex()) for n in range(300)]
    ref = {"kind": "platform", "source_instance_id": "s", "local_id": "p"}

    parts = split(json.dumps({"ref": ref, "evidence": proofs}).encode())

    assert max(map(len, parts)) < MAX_RECORD_BYTES
    assert [proof.locator for part in parts for proof in decode(part, Node).evidence] == [
        proof["locator"] for proof in proofs
    ]
