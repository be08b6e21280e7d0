import random
import struct

import pytest

from seshmagic.hub.derive import postings
from seshmagic.hub.derive.words import Hasher, indexed_forms, spaced

SECRET = b"k" * 32
PARTS = ["a", "Of", "HTTP", "parse", "9", "é", "日本", "x" * 7, "y" * 15, "\x1b[31m", "🙂", "\u0301"]
SEPARATORS = [" ", "\n", "_", "", "", "", ". ", "\0"]


def keys_in(posting):
    return [key for _, key in struct.iter_unpack("!2i", posting[20:])] if posting else []


@pytest.mark.parametrize("seed", range(4))
def test_a_posting_holds_the_key_of_each_form_of_each_word_once(seed, monkeypatch):
    # So few slots that words often take each other's.
    monkeypatch.setattr(postings, "_SLOT_BITS", 5)
    monkeypatch.setattr(postings, "_PIECE_BYTES", 100)
    dice, maker, hasher = random.Random(seed), postings.PostingMaker(SECRET), Hasher(SECRET)
    for _ in range(300):
        text = "".join(
            dice.choice(PARTS) + dice.choice(SEPARATORS) for _ in range(dice.randrange(60))
        ).encode()
        forms = {form for word in spaced(text).split() for form in indexed_forms(word)}
        assert keys_in(maker.posting(text, [], [])) == sorted(set(map(hasher.word_key, forms))), text


def test_a_posting_holds_the_keys_of_tools_and_of_each_end_of_a_path():
    hasher = Hasher(SECRET)
    expected = [*hasher.tool_keys("edit"), *hasher.path_keys("src/a.py"), *hasher.path_keys("a.py")]
    assert keys_in(postings.PostingMaker(SECRET).posting(b"", ["Edit"], ["/src/a.py"])) == sorted(expected)
