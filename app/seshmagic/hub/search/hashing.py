"""Turns words into the keyed hashes that the index holds. No I/O.

A word's key has 32 bits: two words may share one, and search checks every hit against the text.
Tools and paths are not checked, so each has two keys.
"""

import struct
from array import array
from collections.abc import Iterable
from functools import lru_cache
from hashlib import blake2s

from seshmagic.hub.search.words import indexed_forms, rough_words

_REMEMBERED_WORDS = 200_000
_LONGEST_REMEMBERED_BYTES = 40
_DEEPEST_SUFFIX = 32
_INT4_OID = 23
_ELEMENT_BYTES = 8
_ELEMENT_LENGTH = (4).to_bytes(4)


class Hasher(dict[bytes, bytes]):
    """One tenant's. It maps a rough word to its keys, as elements of a binary PostgreSQL array."""

    def __init__(self, secret: bytes) -> None:
        self._keyed = blake2s(key=secret, digest_size=8)

    def __missing__(self, rough_word: bytes) -> bytes:
        elements = b"".join([_ELEMENT_LENGTH + self._digest(form)[:4] for form in indexed_forms(rough_word)])
        if len(rough_word) <= _LONGEST_REMEMBERED_BYTES:
            if len(self) >= _REMEMBERED_WORDS:
                self.clear()
            self[rough_word] = elements
        return elements

    def posting(self, text: bytes, tools: Iterable[str], edited_paths: Iterable[str]) -> bytes | None:
        """A block's keys as an `integer[]` in PostgreSQL's binary form, which no driver need walk."""
        words = set(map(self.__getitem__, rough_words(text)))
        elements = b"".join(words)
        # A repeated key is harmless, and worth removing only where many words have parts.
        if len(elements) > 1.25 * _ELEMENT_BYTES * len(words):
            elements = array("q", set(array("q", elements))).tobytes()
        named = [self.tool_keys(tool) for tool in tools]
        named += [self.path_keys(suffix) for path in edited_paths for suffix in _suffixes(path)]
        elements += b"".join(
            {_ELEMENT_LENGTH + key.to_bytes(4, signed=True) for keys in named for key in keys}
        )
        if not elements:
            return None
        return struct.pack("!5i", 1, 0, _INT4_OID, len(elements) // _ELEMENT_BYTES, 1) + elements

    def word_key(self, form: bytes) -> int:
        return int.from_bytes(self._digest(form)[:4], signed=True)

    def tool_keys(self, name: str) -> list[int]:
        return list(struct.unpack("!2i", self._digest(b"\0tool " + name.casefold().encode())))

    def path_keys(self, path: str) -> list[int]:
        return list(struct.unpack("!2i", self._digest(b"\0path " + "/".join(_segments(path)).encode())))

    def _digest(self, data: bytes) -> bytes:
        keyed = self._keyed.copy()
        keyed.update(data)
        return keyed.digest()


hasher_of = lru_cache(maxsize=4)(Hasher)


def _segments(path: str) -> list[str]:
    return [segment for segment in path.replace("\\", "/").split("/") if segment not in ("", ".")]


def _suffixes(path: str) -> list[str]:
    segments = _segments(path)
    return [path, *("/".join(segments[-depth:]) for depth in range(1, min(len(segments), _DEEPEST_SUFFIX)))]
