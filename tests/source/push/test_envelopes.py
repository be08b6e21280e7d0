import json
from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seshmagic.harnesses.discovery.native import native_from_bytes
from seshmagic.protocol.decoding import decode
from seshmagic.protocol.envelope import Envelope
from seshmagic.protocol.hashes import content_hash
from seshmagic.source.push import envelopes
from seshmagic.source.push.envelopes import seal


def native(raw, **fields):
    return native_from_bytes("claude", "id", raw, datetime(2026, 1, 1, tzinfo=UTC))._replace(**fields)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.text(), st.integers(0, 8))
def test_any_text_survives_the_cut_into_pieces(tail, short_of_a_piece):
    text = "a" * (envelopes._PIECE_BYTES - short_of_a_piece) + '🙂雪"\\\r\n\0' + tail

    sealed = seal(native(text.encode()))

    assert decode(sealed.body, Envelope).raw == text
    assert sealed.content_hash == content_hash(text, "claude-code-jsonl", "id")
    assert not sealed.repaired


def test_a_character_still_being_written_waits_for_the_next_version():
    sealed = seal(native("snow 雪".encode()[:-1]))

    assert (json.loads(sealed.body)["raw"], sealed.repaired) == ("snow ", False)


def test_bytes_that_are_not_text_are_replaced_and_reported():
    sealed = seal(native(b"caf\xe9 au lait\n"))

    assert (json.loads(sealed.body)["raw"], sealed.repaired) == ("caf\ufffd au lait\n", True)


@pytest.mark.parametrize(
    "remote",
    [
        "git@git.example.com:acme/shop.git",
        "https://me:pw@git.example.com/acme/shop/",
        "ssh://git.example.com:22/acme/shop",
    ],
)
def test_the_repository_and_project_are_named(remote):
    sealed = seal(native(b"{}", git_remote=remote, cwd="C:\\code\\checkout\\"))

    metadata = decode(sealed.body, Envelope).metadata
    assert (metadata.repo, metadata.project) == ("acme/shop", "checkout")


def test_a_file_name_that_is_not_text_does_not_stop_an_upload():
    described = native_from_bytes("claude", "id", b"{}", datetime.now(UTC), Path("/odd/\udcff.jsonl"))

    assert decode(seal(described).body, Envelope).metadata.source_path == "/odd/\ufffd.jsonl"
