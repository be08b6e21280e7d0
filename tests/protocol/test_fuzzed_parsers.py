"""Damaged input against independent parsers. FUZZ_EFFORT multiplies the rounds."""

import hashlib
import json
import random
from collections import Counter

import pytest
import rfc8785

from seshmagic.hub.catalog.chunks import decompress
from seshmagic.hub.ingest import preparation
from seshmagic.hub.ingest.inventory.plain_records import encoded, plain_record_operation
from seshmagic.protocol.decoding import decode
from seshmagic.protocol.errors import Corrupt, Refusal
from seshmagic.protocol.inventory import Operation
from seshmagic.protocol.notes import Checkpoint, VerifierKey, epoch_key, public_key_of
from seshmagic.redaction import redact
from tests.hub.runs.test_plain_records import TEXTS
from tests.redaction import fakes
from tests.support import wire
from tests.support.fuzzing import EFFORT, damaged

VALUE = {"a": [1, 2.5, 1e-7, None, "x:y"], "b": {"a": "\\u003a", "\U0001f600": 2**53 + 1}, "c": "雪\0\n"}
ENVELOPES = [wire.envelope(raw=raw, metadata={"tags": ["t"]}) for raw in (VALUE, [VALUE] * 2, str(VALUE) * 3)]
REFUSED = "refused"


def damaged_copies(originals, rounds):
    chance = random.Random(1)
    return (damaged(chance.choice(originals), chance) for _ in range(rounds * EFFORT))


def spellings(*values):
    return [json.dumps(value, ensure_ascii=escaped).encode() for value in values for escaped in (False, True)]


def outcome(parse, *arguments):
    try:
        return parse(*arguments)
    except Refusal:
        return REFUSED


def strictly(data, integer=int):
    """I-JSON by the standard library."""

    def unique(pairs):
        if len(dict(pairs)) < len(pairs):
            raise ValueError
        return dict(pairs)

    try:
        value = json.loads(data.decode(), object_pairs_hook=unique, parse_int=integer)
        json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
    except ValueError:
        return REFUSED
    return value


def test_strict_decoding_agrees_with_the_standard_library():
    texts = [*spellings(VALUE), rb'{"a":"\u003a","b":"\\\u003A","c":1,"d":{"c":1}}']
    for data in damaged_copies(texts, 10_000):
        assert outcome(decode, data, object) == strictly(data), data


def test_the_short_cut_for_records_agrees_with_the_full_check():
    taken = 0
    for data in damaged_copies(TEXTS, 10_000):
        operation = b'{"operation":"record","body":%b}' % data
        if quick := plain_record_operation(operation):
            taken += 1
            assert quick[1] == encoded(decode(operation, Operation).body)[1], data
    assert taken > 100


def test_an_envelope_is_refused_or_hashed_and_stored_as_the_standard_says(monkeypatch):
    monkeypatch.setattr(preparation, "_PIECE_BYTES", 7)
    accepted = Counter()
    for data in damaged_copies(spellings(*ENVELOPES), 5000):
        if (prepared := outcome(preparation.prepare, data, (), {})) == REFUSED:
            continue
        sent = strictly(data, integer=float)
        hashed = {
            "raw": sent["raw"],
            "session_format": sent["source_format"],
            "session_id": sent["session_id"],
        }
        body = prepared.sanitised.body
        stored = b"".join(decompress(chunk.compressed) for chunk in body.chunks) + body.tail
        accepted[prepared.raw_type] += 1

        assert prepared.content_hash == hashlib.sha256(rfc8785.dumps(hashed)).digest(), data
        assert body.stored_hash == hashlib.sha256(stored).digest()
        if prepared.raw_type == "string":
            assert stored == sent["raw"].replace("\0", "").encode(), data
        else:
            json.loads(b"[%b]" % b",".join(stored.splitlines()))
    assert min(accepted[kind] for kind in ("string", "array", "object")) > 20


def test_a_damaged_envelope_never_changes_its_neighbours():
    good = json.dumps(wire.envelope()).encode()
    expected, answered = preparation.prepare(good, (), {}), 0
    for data in damaged_copies(spellings(*ENVELOPES), 2000):
        results = outcome(preparation.prepare_batch, b'{"envelopes":[%b,%b,%b]}' % (good, data, good), (), {})
        if results != REFUSED:
            answered += 1
            assert results[0] == results[-1] == expected, data
        else:
            with pytest.raises(ValueError):
                json.loads(data.decode("latin-1"))
    assert answered > 200


def test_the_redactor_keeps_lines_json_and_encoding_whole():
    texts = [fakes.record(text).encode() for _, text, _ in fakes.planted(random.Random(1))]
    for data in damaged_copies(texts, 5000):
        clean = redact(data).data

        assert clean.count(b"\n") == data.count(b"\n"), data
        if strictly(data) != REFUSED:
            json.loads(clean.decode())


def test_a_damaged_checkpoint_is_refused_or_says_the_same():
    seed = bytes(32)
    signed = Checkpoint.sign(3, 1234, bytes(range(32)), seed)
    for data in damaged_copies([signed.note.encode()], 3000):
        try:
            opened = Checkpoint.open(data.decode(errors="surrogateescape"), public_key_of(seed))
        except Corrupt:
            continue
        assert opened[:3] == signed[:3], data


def test_a_damaged_verifier_key_is_refused():
    key = epoch_key(public_key_of(bytes(32)), 1)
    for data in damaged_copies([str(key).encode()], 3000):
        assert outcome(VerifierKey.parse, data.decode(errors="surrogateescape")) in (REFUSED, key), data
