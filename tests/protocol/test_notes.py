from base64 import b64decode
from datetime import UTC, datetime

import pytest
from tlog_scales import signing, tlog

from seshmagic.protocol.audit import Statement, leaf_of
from seshmagic.protocol.errors import Corrupt, Malformed
from seshmagic.protocol.notes import Checkpoint, VerifierKey, epoch_key, open_note, public_key_of, sign_note

# The example of c2sp.org/signed-note.
KEY = "example.com/foo+530d903a+AekyeRrm56hApGFkyQR4ZCbV54Id2LKaANYcrnKv3U2k"
TEXT = "This is an example message.\n"
SIGNATURE = (
    "— example.com/foo "
    "Uw2QOkn8srV1yJGh2VYRlL1Tnagv1YEq6TfXppzi2ONncAlTgK7Ztg1ERYNZXsYjOBH3mFXmRKuwHjG1Yu72IneyaQM=\n"
)
NOTE = f"{TEXT}\n{SIGNATURE}"
SEED, ROOT = bytes(range(32)), bytes(range(32, 64))


def test_the_formats_own_example_opens():
    assert str(VerifierKey.parse(KEY)) == KEY
    assert open_note(NOTE, VerifierKey.parse(KEY)) == TEXT


def test_signing_gives_the_bytes_that_the_go_implementation_documents():
    seed = b64decode("AYEKFALVFGyNhPJEMzD1QIDr+Y7hfZx09iUvxdXHKDFz")[1:]
    text = "If you think cryptography is the answer to your problem,\n"
    text += "then you don't know what your problem is.\n"
    signature = "x08go/ZJkuBS9UG/SffcvIAQxVBtiFupLLr8pAcElZInNIuGUgYN1FFYC2pZSNXgKvqfqdngotpRZb6KE6RyyBwJnAM="
    assert sign_note(text, "PeterNeumann", seed) == f"{text}\n— PeterNeumann {signature}\n"


def test_cosignatures_of_unknown_keys_are_ignored():
    stranger = sign_note(TEXT, "example.com/foo", SEED).rpartition("\n\n")[2]
    assert open_note(f"{TEXT}\n{stranger * 16}{SIGNATURE}", VerifierKey.parse(KEY)) == TEXT


@pytest.mark.parametrize(
    "note",
    [
        "",
        TEXT,
        TEXT + "\n",
        NOTE.rstrip(),
        NOTE + "more\n",
        NOTE.replace("message", "massage"),
        NOTE.replace("nagv1", "nagv2"),
        NOTE.replace("aQM=", "aQM"),
        NOTE.replace("—", "-"),
        NOTE.replace("\n", "\r\n"),
        NOTE.replace("com/foo", "com/bar"),
        NOTE + SIGNATURE.replace("nagv1", "nagv2"),
        sign_note(TEXT, "example.com/foo", SEED),
        "\ud800" + NOTE,
    ],
)
def test_a_note_that_the_key_did_not_sign_as_it_stands_is_refused(note):
    with pytest.raises(Corrupt):
        open_note(note, VerifierKey.parse(KEY))


@pytest.mark.parametrize(
    "key", ["", KEY[:-1], KEY.replace("530d", "530e"), KEY.replace("+Ae", "+Au"), " " + KEY]
)
def test_a_mistyped_key_is_refused(key):
    with pytest.raises(Malformed):
        VerifierKey.parse(key)


def test_another_implementation_reads_our_checkpoints():
    signed = Checkpoint.sign(3, 41, ROOT, SEED)
    key = epoch_key(public_key_of(SEED), 3)

    read = tlog.Checkpoint.from_text(signed.note)
    read.verify(signing.Vkey.from_string(str(key)))

    assert (read.origin, read.size, read.root_hash) == (key.name, 41, ROOT)
    assert Checkpoint.open(signed.note, key.public_key) == signed


def test_a_leaf_keeps_its_spelling():
    at = datetime(2026, 5, 1, 12, tzinfo=UTC)
    statement = Statement(at=at, action="a", actor="hub", subject={"z": "é", "b": None}, digest=None)
    assert leaf_of(statement).decode() == (
        '{"action":"a","actor":"hub","at":"2026-05-01T12:00:00.000000Z","digest":null,'
        '"subject":{"b":null,"z":"é"}}'
    )
