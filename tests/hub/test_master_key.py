import base64

import pytest

from seshmagic.hub.core.master_key import VARIABLE, create_master_key, find_master_key, key_path
from seshmagic.protocol.errors import Problem

KEY = bytes(range(224, 256))


@pytest.fixture(autouse=True)
def no_key_in_the_environment(monkeypatch):
    monkeypatch.delenv(VARIABLE, raising=False)


def test_a_new_key_is_private_and_never_overwritten(tmp_path):
    assert find_master_key(tmp_path) is None

    key = create_master_key(tmp_path)

    assert create_master_key(tmp_path) == find_master_key(tmp_path) == key
    assert [(path.name, path.stat().st_mode & 0o777) for path in tmp_path.iterdir()] == [
        ("master.key", 0o600)
    ]


@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode])
def test_the_environment_beats_the_file(tmp_path, monkeypatch, encode):
    create_master_key(tmp_path)
    monkeypatch.setenv(VARIABLE, encode(KEY).decode())
    assert find_master_key(tmp_path) == KEY


def test_a_key_file_that_an_editor_saved_still_reads(tmp_path):
    key_path(tmp_path).write_bytes(b"\xef\xbb\xbf" + base64.b64encode(KEY) + b"\r\n\r\n")
    assert find_master_key(tmp_path) == KEY


@pytest.mark.parametrize("text", [b"", b"hunter2", KEY, KEY.hex().encode(), base64.b64encode(KEY[:16])])
def test_what_is_no_key_is_refused_without_being_shown(tmp_path, text):
    key_path(tmp_path).write_bytes(text)
    with pytest.raises(
        Problem, match=r"master\.key is not a master key: it must be 32 bytes in base64[^:]*$"
    ):
        find_master_key(tmp_path)


def test_a_key_saved_as_utf_16_is_refused_for_its_encoding(tmp_path):
    key_path(tmp_path).write_text(base64.b64encode(KEY).decode(), "utf-16")
    with pytest.raises(Problem, match="UTF-8"):
        find_master_key(tmp_path)
