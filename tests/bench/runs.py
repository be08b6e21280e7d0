"""Made-up runs for the inventory benchmarks, shaped as Syntropic137 sends them: about 400 bytes a record."""

import json
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from uuid import UUID

import msgspec

SOURCE = "bench"
PRODUCER = "syntropic137-inventory"
PAGE_RECORDS = 500
_FIRST_SEQUENCE = 10**8
"""Numbers of one width make all pages the same size, which the load generator can check cheaply."""

BASELINE_TABLE = """CREATE TABLE records (
    record_id text NOT NULL UNIQUE, producer_sequence bigint NOT NULL UNIQUE, body bytea NOT NULL
)"""


@dataclass(frozen=True)
class MadeUpRun:
    number: int
    size: int

    @cached_property
    def revision_id(self):
        return str(UUID(bytes=sha256(b"%d" % self.number).digest()[:16], version=4))

    @cached_property
    def run(self):
        return {"source_instance_id": SOURCE, "execution_id": f"exec-{self.number:07}"}

    @property
    def page_path(self):
        query = f"limit={PAGE_RECORDS}&revision_id={self.revision_id}"
        return f"/v1/workflow-runs/{SOURCE}/{self.run['execution_id']}/sessions?{query}"

    def sequence(self, index):
        return _FIRST_SEQUENCE + self.number * self.size + index

    def record(self, index):
        local_id = sha256(b"%d" % self.sequence(index)).hexdigest()[:32]
        ref = {"kind": "transcript", "source_instance_id": SOURCE, "local_id": local_id, "harness": "claude"}
        proof = {
            "evidence_id": local_id[:12],
            "producer_id": "hook",
            "source_revision": "1",
            "locator": "line:1",
            "extractor_version": "1",
        }
        return {
            "run": self.run,
            "producer_id": PRODUCER,
            "record_id": f"{self.revision_id}:node:{index}",
            "producer_sequence": self.sequence(index),
            "fact": {"kind": "node", "payload": {"ref": ref, "evidence": [proof]}},
        }

    def records(self):
        return [self.record(index) for index in range(self.size)]

    def revision(self):
        return {
            "run": self.run,
            "revision_id": self.revision_id,
            "parent_revision_id": None,
            "revision_sequence": 1,
            "producer_id": PRODUCER,
            "sequence_high_watermark": self.sequence(self.size - 1),
            "resolver_version": "1",
            "coverage": "reconciled",
            "expected_record_count": self.size,
        }

    def operations(self):
        """From staging to publication, in a producer's order."""
        revision, records = self.revision(), self.records()
        yield {"operation": "stage", "body": revision}
        for start in range(0, self.size, PAGE_RECORDS):
            chunk = records[start : start + PAGE_RECORDS]
            yield from ({"operation": "record", "body": record} for record in chunk)
            ids = [record["record_id"] for record in chunk]
            yield {"operation": "manifest", "body": {"revision": revision, "start": start, "record_ids": ids}}
        yield {"operation": "publish", "body": revision}


def batch_of(runs):
    return msgspec.json.encode({"operations": [operation for run in runs for operation in run.operations()]})


def check_published(reply, runs):
    results = msgspec.json.decode(reply)["results"]
    assert all(result["status"] < 300 for result in results)
    assert sum(result["body"] == "published" for result in results) == len(runs)


def check_reads_back(hub, run):
    page = json.loads(hub.request("GET", run.page_path))
    records = page["records"]
    while page["next_after"] is not None:
        page = json.loads(hub.request("GET", f"{run.page_path}&after={page['next_after']}"))
        records += page["records"]
    assert page["revision"] == run.revision()
    assert records == run.records()
