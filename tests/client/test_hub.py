"""The client's typed calls, against a real hub."""

import msgspec
import pytest

from seshmagic.client import connection
from seshmagic.client.hub import HubClient
from seshmagic.client.login import Login
from seshmagic.protocol.envelope import Envelope, TranscriptIdentity
from seshmagic.protocol.errors import Tombstoned
from seshmagic.protocol.inventory import Manifest, Operation, Record, Revision, Run
from seshmagic.protocol.limits import MAX_PAGE_ITEMS
from tests.support import wire


@pytest.fixture
def client(hub):
    with HubClient(Login(hub.url, hub.admin_token)) as connected:
        yield connected


def test_a_transcript_is_uploaded_compressed_confirmed_read_and_deleted(hub, monkeypatch):
    monkeypatch.setattr(connection, "is_loopback", lambda _: False)
    client = HubClient(Login(hub.url, hub.admin_token))
    identity = TranscriptIdentity("lab", "claude", "Native/雪 %2F+")
    sent = msgspec.convert(wire.envelope(identity.native_session_id, "a line\r\n" * 1000), Envelope)

    receipt = client.transcripts.upload("lab", "claude", sent)

    assert client.transcripts.confirm(identity, receipt.content_hash) == receipt.stored_content_hash
    assert client.transcripts.raw(identity).decode() == client.transcripts.get(identity).raw == sent.raw
    client.transcripts.delete(identity, receipt.content_hash)
    assert client.transcripts.confirm(identity, receipt.content_hash) is None
    assert [each.content_hash for each in client.transcripts.tombstones().items] == [receipt.content_hash]
    with pytest.raises(Tombstoned):
        client.transcripts.upload("lab", "claude", sent)


def test_a_batch_upload_counts_in_the_status(client):
    sent = msgspec.convert(wire.envelope(), Envelope)

    assert [result.status for result in client.transcripts.upload_batch([sent])] == ["accepted"]
    assert client.status().sessions == 1
    assert "zstd" in client.capabilities().request_encodings


def test_a_revision_is_published_piece_by_piece_or_in_one_batch(client):
    lab = wire.Installation()
    first, second = lab.snapshot("run", 1), lab.snapshot("run", 2)
    header = msgspec.convert(first.header, Revision)

    assert not client.inventory.stage(header).duplicate
    client.inventory.put_record(msgspec.convert(first.records[0], Record))
    client.inventory.put_manifest(msgspec.convert(first.manifest(), Manifest))
    assert client.inventory.publish(header) == "published"
    operations = [{"operation": name, "body": body} for name, body in second.operations()]
    assert client.inventory.batch(msgspec.convert(operations, list[Operation]))[-1].body == "published"


def test_records_stay_on_one_revision_while_the_head_moves(hub, client):
    lab = wire.Installation()
    first = lab.publish(hub.admin, "run", MAX_PAGE_ITEMS + 1)
    records = client.runs.records(Run("lab", "run"))
    read = [next(records)]

    lab.publish(hub.admin, "run", 1)

    assert [each.record_id for each in [*read, *records]] == [each["record_id"] for each in first.records]
