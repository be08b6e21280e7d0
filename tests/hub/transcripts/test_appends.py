"""The append route, held to what the standard's route makes of the same text."""

import codecs
import json
import random
from hashlib import sha256

import pytest

from seshmagic.client.hub import HubClient
from seshmagic.client.login import Login
from seshmagic.hub.core import resumable_hash
from seshmagic.hub.ingest.bases import drop_stale_pieces
from seshmagic.protocol.appends import PATH, Append, AppendReceipt, encode_appends
from seshmagic.protocol.envelope import TranscriptIdentity
from seshmagic.protocol.errors import Conflict, Forbidden, Malformed, NotFound, Tombstoned, TooLarge
from seshmagic.protocol.hashes import content_hash
from seshmagic.redaction import redact
from tests.support.audit import findings
from tests.support.fuzzing import EFFORT
from tests.support.natives import claude_line
from tests.support.remains import stored_text
from tests.support.wire import envelope, upload

TOKEN = "ghp_" + "Zq8xLm2Vb7Rt4Yw9Kd3Hs6Nf1Jc5Pg0AeUoI"
KEY_LINES = [
    "-----BEGIN RSA PRIVATE KEY-----",
    *(sha256(bytes([number])).hexdigest() for number in range(3)),
    "-----END RSA PRIVATE KEY-----",
]
IDENTITY = TranscriptIdentity("lab", "claude", "s1")
FORMAT = envelope()["source_format"]


def part(data, session_id="s1", harness="claude", **fields):
    header = {name: value for name, value in envelope(session_id).items() if name != "raw"}
    return Append(harness, header, len(data), **fields), data


def send(client, text, after=None, **fields):
    """All of `text` that the receipt `after` leaves to send."""
    if after and after.resume_offset:
        fields |= {"base": after.content_hash, "offset": after.resume_offset}
    [answer] = client.transcripts.append("lab", [part(text[fields.get("offset", 0) :], **fields)])
    return answer


def said(*texts):
    return b"".join(claude_line("s1", text) for text in texts)


def stream_bytes(hub):
    sql = "SELECT coalesce(sum(length), 0) FROM streams WHERE left(copy_key::text, 8) = :tenant"
    return hub.sql(sql, tenant=f"{hub.id:08x}")[0][0]


@pytest.mark.parametrize("seed", range(2 * EFFORT))
def test_a_text_cut_anywhere_is_hashed_and_redacted_as_if_it_came_whole(hub, client, seed):
    dice = random.Random(seed)
    pieces = [
        said('雪 🙂 "quoted" \\ \u2028'),
        said(f"export GITHUB_TOKEN={TOKEN}"),
        said("\n".join(KEY_LINES * 8)),
        b"".join(json.dumps({"out": line + "\n"}).encode() + b"\n" for line in KEY_LINES),
        "".join(f"{line}\n" for line in KEY_LINES).encode(),
        said("word " * 60_000),
        said("windows").replace(b"\n", b"\r\n"),
        b'{"bytes":"caf\xe9 \0 \x01"}\n',
        b"password:\n  hunter2-Xk29\n",
    ]
    whole = b"".join(dice.sample(pieces * 2, k=len(pieces) * 2))
    marks = [
        at
        for at in range(len(whole))
        if whole[at : at + 4] in (b"ghp_", b"----", b'}\n{"', b"\xf0\x9f\x99\x82")
    ]
    stops = sorted({*(at + dice.choice([2, 2, 20, 1500]) for at in dice.sample(marks, 25)), len(whole)})
    receipt, held = None, {}

    for stop in stops:
        is_piece = dice.random() < 0.2 and stop < len(whole)
        receipt = send(client, whole[:stop], receipt, more=is_piece)
        text = codecs.utf_8_decode(whole[:stop], "replace", False)[0]
        assert receipt.content_hash == content_hash(text, FORMAT, "s1")
        if not is_piece:
            held[receipt.content_hash] = redact(text.encode().replace(b"\0", b""))

    listed = {version.content_hash: version.redactions for version in client.sessions.versions("s1")}
    assert listed == {name: expected.counts for name, expected in held.items()}
    for name, expected in held.items():
        assert client.transcripts.raw(IDENTITY, name) == expected.data
    assert not any(secret.encode() in client.transcripts.raw(IDENTITY) for secret in (TOKEN, *KEY_LINES[1:4]))
    assert findings(hub) == []


@pytest.mark.parametrize("first", [resumable_hash.Sha256, resumable_hash.PortableSha256])
@pytest.mark.parametrize("second", [resumable_hash.Sha256, resumable_hash.PortableSha256])
def test_a_hash_saved_on_one_platform_goes_on_on_another(first, second):
    data = bytes(range(200))
    for cut in range(0, 200, 8):
        (begun := first()).update(data[:cut])
        assert begun.digest() == sha256(data[:cut]).digest()
        assert begun.state().buffered == data[cut - cut % 64 : cut]
        (resumed := second(begun.state())).update(data[cut:])
        assert resumed.digest() == sha256(data).digest()


def test_growth_is_stored_once_and_is_the_version_that_the_standard_route_names(hub, client):
    text = said("one", "two")
    first = send(client, text)
    second = send(client, longer := text + said("three"), first)

    assert len(longer) - 100 < second.resume_offset < len(longer)
    assert stream_bytes(hub) == len(longer)
    assert upload(hub.admin, envelope(raw=longer.decode())).json()["duplicate"]
    assert send(client, longer, first) == AppendReceipt(
        second.content_hash, second.stored_content_hash, True, second.resume_offset
    )


def test_a_version_that_came_whole_becomes_a_base_when_it_is_offered_again(hub, client):
    upload(hub.admin, envelope(raw=(text := said("one")).decode()))

    again = send(client, text)

    assert again.duplicate
    assert not send(client, text + said("two"), again).duplicate
    assert client.transcripts.raw(IDENTITY) == text + said("two")


def test_two_continuations_of_one_base_both_read_back(hub, client):
    base = send(client, text := said("word " * 120_000, "two"))
    endings = {ending: send(client, text + said(ending), base) for ending in ("left", "right")}

    for ending, receipt in endings.items():
        assert client.transcripts.raw(IDENTITY, receipt.content_hash) == text + said(ending)
    assert findings(hub) == []


def test_bytes_that_differ_from_the_base_cannot_earn_a_true_hash(client):
    junk = send(client, said("one", "junk"))

    assert isinstance(send(client, said("one", "true", "more"), junk), Conflict)


@pytest.mark.parametrize("fate", ["deleted", "scrubbed", "another source's", "another tenant's"])
def test_a_base_that_is_gone_or_not_ones_own_is_a_conflict(hub, client, fate):
    base = send(client, text := said("a medlar-quince", "two"))
    source = "other" if fate == "another source's" else "lab"
    token = hub.neighbour().admin_token if fate == "another tenant's" else hub.admin_token
    if fate == "deleted":
        client.transcripts.delete(IDENTITY, base.content_hash)
    elif fate == "scrubbed":
        hub.admin.post("/v1/redaction/rules", json={"text": "medlar-quince"}).raise_for_status()
        hub.finish_jobs()
    growth = part(
        (text + said("three"))[base.resume_offset :], base=base.content_hash, offset=base.resume_offset
    )

    with HubClient(Login(hub.url, token)) as sender:
        assert isinstance(sender.transcripts.append(source, [growth])[0], Conflict)


def test_a_deletion_that_comes_first_bars_the_version_and_takes_its_pieces(hub, client):
    text = said("a medlar", "two")
    client.transcripts.delete(IDENTITY, content_hash((whole := text + said("three")).decode(), FORMAT, "s1"))
    hub.finish_jobs()
    piece = send(client, text, more=True)
    with pytest.raises(NotFound):
        client.transcripts.raw(IDENTITY)

    assert isinstance(send(client, whole, piece), Tombstoned)
    assert stream_bytes(hub) == 0


@pytest.mark.parametrize("has_version", [False, True])
def test_an_erasure_takes_pieces_too_and_bars_the_rest(hub, client, has_version):
    base = send(client, said("one")) if has_version else None
    piece = send(client, text := said("one", "two"), base, more=True)

    client.erasures.erase("claude", "s1")

    assert stream_bytes(hub) == 0
    assert isinstance(send(client, text + said("three"), piece), Conflict)
    assert isinstance(send(client, text, more=True), Tombstoned)


def test_an_unfinished_upload_is_no_finding_of_check(hub, client):
    send(client, said("one", "two"), send(client, said("one")), more=True)
    hub.finish_jobs()
    assert findings(hub) == []

    hub.sql("DELETE FROM bases WHERE tenant_id = :id AND version_id IS NULL", id=hub.id)
    assert len(findings(hub)) == 1


@pytest.mark.parametrize("cause", ["age", "rule"])
def test_pieces_outlast_neither_a_day_nor_the_rules_that_sanitised_them(hub, client, cause):
    piece = send(client, text := said("one", "a medlar-quince"), send(client, said("one")), more=True)
    hub.server.call(drop_stale_pieces(hub.server.hub))
    assert "medlar-quince" in stored_text(hub)
    if cause == "age":
        hub.sql("UPDATE bases SET created_at = now() - interval '25 hours' WHERE tenant_id = :id", id=hub.id)
    else:
        hub.admin.post("/v1/redaction/rules", json={"text": "medlar-quince"}).raise_for_status()
        assert isinstance(send(client, text + said("three"), piece), Conflict)

    hub.server.call(drop_stale_pieces(hub.server.hub))

    assert "medlar-quince" not in stored_text(hub)
    assert client.transcripts.raw(IDENTITY) == said("one")
    assert findings(hub) == []


def test_each_append_of_a_request_fails_alone(hub, client):
    good = [part(claude_line(f"s{number}"), f"s{number}") for number in range(12)]
    nameless, _ = part(b"")
    del nameless.envelope["session_id"]
    huge = part(b"x", base="sha256:" + "0" * 64, offset=2**34)
    bad = [part(b"{}", harness="codex"), (nameless, b""), huge]

    with HubClient(Login(hub.url, hub.token("capture", source="lab", harness="claude"))) as sender:
        answers = sender.transcripts.append("lab", [*bad, *good, good[0]])
        with pytest.raises(Forbidden):
            sender.transcripts.append("other", good)

    assert [type(answer) for answer in answers[:3]] == [Forbidden, Malformed, TooLarge]
    assert [answer.duplicate for answer in answers[3:]] == [False] * 12 + [True]
    assert [client.sessions.raw(f"s{number}") for number in range(12)] == [data for _, data in good]
    assert findings(hub) == []


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b"", 400),
        (b"[]\n", 200),
        (b"{}\n", 400),
        (encode_appends([part(b"abc")])[:-1], 400),
        (encode_appends([part(b"abc")]) + b"d", 400),
        (encode_appends([part(b"")] * 101), 413),
    ],
    ids=["empty", "no appends", "no list", "short", "long", "too many"],
)
def test_a_body_that_is_not_framed_as_it_says_is_refused_whole(hub, body, status):
    assert hub.admin.post(f"{PATH}?source_instance_id=lab", content=body).status_code == status


@pytest.mark.parametrize("spelled", [b"m\xc3\xa9dlar", rb"m\u00e9dlar"])
def test_a_literal_that_spans_records_is_found_across_appends(hub, client, spelled):
    hub.admin.post("/v1/redaction/rules", json={"text": 'médlar"}\n{"b":"quince'}).raise_for_status()
    hub.finish_jobs()
    text, receipt = b"", None
    for more in (said("one"), b'{"a":"%b"}\n' % spelled, b'{"b":"quince"}\n', said("two")):
        receipt = send(client, text := text + more, receipt)

    assert "quince" not in stored_text(hub) and receipt.resume_offset > text.index(b"quince")
    assert findings(hub) == []
