"""A large body travels to its helper process compressed, and is checked there without a copy."""

import gzip
import json
import subprocess
import sys
from uuid import uuid4

import pytest

from seshmagic.harnesses.formats import CODEX
from seshmagic.hub.core import bodies
from seshmagic.hub.ingest import long_texts
from seshmagic.hub.ingest.rules import Rulebook, Rules
from seshmagic.protocol.decoding import split_object
from seshmagic.protocol.errors import Malformed
from seshmagic.protocol.hashes import content_hash
from seshmagic.protocol.limits import MIB
from tests.support import wire
from tests.support.indexed import prompts

SECRET = "ghp_" + "aB3dE5gH7jK9mN1pQ2sT4vW6yZ8cF0hJ2kL4"
KEY_LINES = (
    "-----BEGIN RSA PRIVATE KEY-----\n" + ("MIIE" * 16 + "\n") * 20 + "-----END RSA PRIVATE KEY-----\n"
)
TEXTS = {
    "records": prompts(*(f'{n} é😀\\"\0 {SECRET * (n % 7 == 0)} {"x" * 3000}' for n in range(150))).decode(),
    "no records": f"plain {SECRET}\n" * 200 + KEY_LINES + "unfinished",
    "escapes only": "\\" * 3000 + "😀" * 1000 + '"' * 999,
}


@pytest.fixture
def all_is_large(monkeypatch):
    """Gives the count of windows that were read."""

    def begin():
        monkeypatch.setattr(bodies, "_LARGE_BYTES", 0)
        monkeypatch.setattr(long_texts, "_PIECE_BYTES", 1000)
        monkeypatch.setattr(long_texts, "_WINDOW_BYTES", 1500)
        monkeypatch.setattr(long_texts, "read_window", lambda *given: windows.append(1) or read(*given))
        return windows

    windows, read = [], long_texts.read_window
    return begin


@pytest.mark.parametrize("raw", TEXTS.values(), ids=TEXTS)
def test_a_long_text_is_stored_as_if_it_had_been_prepared_at_once(hub, all_is_large, raw):
    def send(name, **spelling):
        envelope = wire.envelope(name, raw)
        path = f"/v1/transcripts?source_instance_id=lab&harness=claude&native_session_id={name}"
        receipt = hub.admin.post(path, content=json.dumps(envelope, **spelling)).json()
        assert receipt["content_hash"] == content_hash(raw, envelope["source_format"], name)
        return receipt["stored_content_hash"], hub.admin.get(f"/v1/sessions/{name}/raw").text

    at_once = send("s1")
    windows = all_is_large()

    assert send("s2") == send("s3", ensure_ascii=False, indent=1) == at_once
    assert SECRET not in at_once[1] and len(windows) > 4


def test_each_long_text_of_a_batch_goes_with_its_own_envelope(hub, all_is_large):
    windows, long = all_is_large(), prompts("word " * 1000).decode()
    envelopes = [
        wire.envelope("first", long + "1"),
        wire.envelope("broken", long + "\ud800" + long),
        wire.envelope("nested", [{"raw": long}], source_format="other"),
        wire.envelope("last", long + "2") | {"extra": {"raw": long}},
    ]
    body = gzip.compress(json.dumps({"envelopes": envelopes}).encode())

    reply = hub.admin.post("/v1/sessions/batch", content=body, headers={"Content-Encoding": "gzip"})

    statuses = [each["status"] for each in reply.json()["results"]]
    assert statuses == ["accepted", "rejected", "accepted", "accepted"] and windows
    first, nested, last = (
        hub.admin.get(f"/v1/sessions/{name}/raw").text for name in ("first", "nested", "last")
    )
    assert (first, json.loads(nested), last) == (long + "1", {"raw": long}, long + "2")
    assert hub.admin.get("/v1/sessions/last").json()["extra"] == {"raw": long}


@pytest.mark.parametrize("is_known_in_time", [True, False])
def test_a_tenants_rule_covers_a_long_text(hub, all_is_large, monkeypatch, is_known_in_time):
    async def recent(self, tenant_id, generation=0):
        return await look_up(self, tenant_id, generation) if generation or is_known_in_time else Rules(0, {})

    look_up, raw = Rulebook.recent, prompts(*["use tangerine42 " * 20] * 30).decode()
    hub.admin.post("/v1/redaction/rules", json={"text": "tangerine42"}).raise_for_status()
    hub.finish_jobs()
    monkeypatch.setattr(Rulebook, "recent", recent)
    windows = all_is_large()

    wire.upload(hub.admin, wire.envelope("s1", raw)).raise_for_status()

    assert wire.read_raw(hub.admin).text == raw.replace("tangerine42", "[REDACTED]") and len(windows) > 4


def test_a_literal_that_spans_records_is_found_across_windows(hub, all_is_large):
    hub.admin.post("/v1/redaction/rules", json={"text": 'medlar"}\n{"b":"quince'}).raise_for_status()
    hub.finish_jobs()
    raw, windows = f'{{"a":"medlar"}}\n{{"b":"quince {"x" * 900}"}}\n' * 10, all_is_large()

    wire.upload(hub.admin, wire.envelope("s1", raw)).raise_for_status()

    assert "quince" not in wire.read_raw(hub.admin).text and len(windows) > 1


def test_a_long_fork_that_was_sent_under_its_ancestors_id_gets_its_own(hub, all_is_large):
    ancestor, fork = str(uuid4()), str(uuid4())
    own, inherited = (
        json.dumps({"type": "session_meta", "payload": {"id": each}}) for each in (fork, ancestor)
    )
    raw = "\n".join([own, *[json.dumps({"type": "other", "padding": "x" * 500})] * 20, inherited, ""])
    windows = all_is_large()

    wire.upload_batch(hub.admin, wire.envelope(ancestor, raw, agent="Codex", source_format=CODEX.name))

    assert hub.admin.get(f"/v1/sessions/{fork}/raw").text == raw and len(windows) > 4


def test_white_space_costs_no_copy_and_hides_no_repeated_key():
    # In a process of its own, since tracemalloc would also count the threads of the shared hub.
    program = f"""
import json, tracemalloc
from {split_object.__module__} import split_object
spaced = json.dumps(dict(a="x:" * {8 * MIB}, b=1)).encode()
tracemalloc.start()
print(*split_object(spaced), tracemalloc.get_traced_memory()[1])
"""
    *keys, peak_bytes = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert keys == ["a", "b"] and int(peak_bytes) < 4 * MIB
    assert list(split_object(b'{"a:": 1, "b\\u003a": 2}')) == ["a:", "b:"]
    for repeated in (b'{"a": 1, "a": 2}', b'{"\\u003a": 1, "\\u003a": 2}', b'{"a": ":", "\\u0061": 2}'):
        with pytest.raises(Malformed, match="duplicate key"):
            split_object(repeated)
