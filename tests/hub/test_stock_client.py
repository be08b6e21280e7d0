"""A client with a stock installation's habits: strict about replies, any order, and endless retries."""

import hashlib
import heapq
import random
from concurrent.futures import ThreadPoolExecutor

from tests.support import wire

DONE = {"published", "already_published"}
PENDING = {"pending_manifest", "pending_records", "pending_parent"}


class StockInstallation(wire.Installation):
    def __init__(self, hub, source):
        super().__init__(source)
        self.inventory = hub.client("inventory", source=source, producer=wire.PRODUCER)
        self.capture = hub.client("capture", source=source, harness="claude")
        self.random = random.Random(source)

    def replicate(self, operations):
        """The least-tried operation goes first, and one reply in five is lost."""
        queue = [(0, self.random.random(), operation) for operation in operations]
        heapq.heapify(queue)
        while queue:
            tries, place, operation = heapq.heappop(queue)
            assert tries < 50
            if not self._is_acknowledged(*operation) or self.random.random() < 0.2:
                heapq.heappush(queue, (tries + 1, place, operation))

    def _is_acknowledged(self, operation, body):
        if operation == "upload":
            reply = wire.upload(self.capture, body, self.source)
            assert reply.json().keys() == {"storage_key", "content_hash", "stored_content_hash", "duplicate"}
            assert reply.json()["content_hash"] == wire.hash_of(body)
            return True
        reply = wire.send(self.inventory, operation, body)
        if operation == "manifest":
            assert (reply.status_code, reply.content) == (204, b"")
        elif operation == "publish":
            assert reply.json() in DONE | PENDING
            return reply.json() in DONE
        else:
            assert reply.content in (b'{"duplicate":true}', b'{"duplicate":false}')
        return True


def read_all(reader, source, revision_id):
    records, query = [], {"revision_id": revision_id, "limit": 7}
    while True:
        page = reader.get(f"/v1/workflow-runs/{source}/shared-id/sessions", params=query).json()
        assert list(page) == ["run", "revision", "coverage", "records", "next_after"]
        records += page["records"]
        if page["next_after"] is None:
            return records
        query["after"] = page["next_after"]


def test_three_installations_with_one_execution_id_stay_apart(hub):
    def replicate(installation):
        snapshots = [installation.snapshot("shared-id", count) for count in (0, 12, 60)]
        body = wire.envelope("session-0", f'{{"from":"{installation.source}"}}\r\n')
        installation.replicate(
            [*(op for snapshot in snapshots for op in snapshot.operations()), ("upload", body)]
        )
        return snapshots, body

    installations = [StockInstallation(hub, source) for source in ("north", "south", "west")]
    with ThreadPoolExecutor() as threads:
        sent = list(threads.map(replicate, installations))

    reader = hub.client("read")
    for installation, (snapshots, body) in zip(installations, sent, strict=True):
        source = installation.source
        for snapshot in snapshots:
            assert read_all(reader, source, snapshot.id) == snapshot.records
        assert reader.get(f"/v1/workflow-runs/{source}/shared-id").json()["revision_id"] == snapshots[-1].id
        raw = wire.read_raw(reader, "session-0", source)
        assert raw.text == body["raw"]
        assert raw.headers["X-Stored-Content-Hash"] == "sha256:" + hashlib.sha256(raw.content).hexdigest()
        assert raw.headers["X-Source-Format"] == body["source_format"]


def test_the_preflight_and_the_confirmation_handshake(hub):
    health = hub.http("any-token-at-all").get("/healthz")
    assert (health.status_code, health.text) == (200, "ok")

    capabilities = hub.client("read").get("/v1/capabilities").json()
    assert capabilities["revision_confirm"] is capabilities["confirm_verifies_body"] is True
    assert "gzip" in capabilities["request_encodings"]
    assert hub.admin.get("/v1/capabilities/").status_code == 200
