"""Makes a block's posting: the keys of its words, tools and edited paths. No I/O.

A Python object for each word would be a fifth of the cost of an upload. So short words stay in arrays, and
find their keys in a hash table. Only a word that the table lacks becomes an object.
"""

import struct
from collections.abc import Iterable, Iterator
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from seshmagic.hub.derive.words import Hasher, indexed_forms, path_suffixes, spaced
from seshmagic.protocol.limits import KIB

_SHORT_BYTES = 16
_KEYS_PER_SLOT = 4
_SLOT_BITS = 18
_MULTIPLIERS = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xC2B2AE3D27D4EB4F)
_MASKS = np.tril(np.full((_SHORT_BYTES + 1, _SHORT_BYTES), 0xFF, np.uint8), -1).view(np.uint64)
"""Row `n` keeps the first `n` bytes."""
_PIECE_BYTES = 256 * KIB
_REMEMBERED_WORDS = 100_000
_LONGEST_REMEMBERED_BYTES = 64
_INT4_OID = 23


class PostingMaker:
    """One tenant's, for one thread."""

    def __init__(self, secret: bytes) -> None:
        self._hasher = Hasher(secret)
        # A slot holds one word, padded with zeros, and its keys, repeated to fill the row.
        self._words = np.zeros((2**_SLOT_BITS, 2), np.uint64)
        self._keys = np.zeros((2**_SLOT_BITS, _KEYS_PER_SLOT), np.int32)
        self._remembered_keys = lru_cache(_REMEMBERED_WORDS)(self._word_keys)

    def posting(self, text: bytes, tools: Iterable[str], edited_paths: Iterable[str]) -> bytes | None:
        """An `integer[]` in PostgreSQL's binary form, which no driver need walk."""
        suffixes = {suffix for path in edited_paths for suffix in path_suffixes(path)}
        named = [*map(self._hasher.tool_keys, tools), *map(self._hasher.path_keys, suffixes)]
        found = [np.array(named, np.int32).ravel(), *map(self._keys_in, _pieces(spaced(text)))]
        if not len(keys := _distinct(np.concatenate(found))):
            return None
        elements = np.full((len(keys), 2), 4, ">i4")  # Each comes after its length.
        elements[:, 1] = keys
        return struct.pack("!5i", 1, 0, _INT4_OID, len(keys), 1) + elements.tobytes()

    def _keys_in(self, piece: bytes) -> NDArray[np.int32]:
        padded = b" " + piece + b" " * _SHORT_BYTES
        in_word = np.frombuffer(padded, np.uint8) != ord(" ")
        starts, stops = np.flatnonzero(in_word[1:] != in_word[:-1]).reshape(-1, 2).T
        lengths = stops - starts
        at_each_offset = np.ndarray(len(piece), f"V{_SHORT_BYTES}", padded, offset=1, strides=(1,))
        words = at_each_offset[starts].view(np.uint64).reshape(-1, 2)
        words &= _MASKS.take(lengths, axis=0, mode="clip")
        mixed = (words[:, 0] + words[:, 1] * _MULTIPLIERS[1]) * _MULTIPLIERS[0]
        slots = (mixed >> np.uint64(64 - _SLOT_BITS)).astype(np.int32)
        differences = self._words.take(slots, axis=0) ^ words
        is_lacking = ((differences[:, 0] | differences[:, 1]) != 0) | (lengths > _SHORT_BYTES)
        held = self._keys.take(_distinct(slots[~is_lacking]), axis=0).ravel()
        lacking = np.flatnonzero(is_lacking)
        places = zip(starts[lacking].tolist(), stops[lacking].tolist(), slots[lacking].tolist(), strict=True)
        return np.concatenate([held, self._learn({piece[start:stop]: slot for start, stop, slot in places})])

    def _learn(self, slots: dict[bytes, int]) -> NDArray[np.int32]:
        """Gives the keys of these words, and puts those that fit into their slots."""
        found: list[int] = []
        fitting = {}
        for word, slot in slots.items():
            is_remembered = len(word) <= _LONGEST_REMEMBERED_BYTES
            keys = self._remembered_keys(word) if is_remembered else self._word_keys(word)
            found += keys
            if len(word) <= _SHORT_BYTES and 0 < len(keys) <= _KEYS_PER_SLOT:
                fitting[slot] = word, (keys * _KEYS_PER_SLOT)[:_KEYS_PER_SLOT]
        if fitting:
            words, rows = zip(*fitting.values(), strict=True)
            self._words[list(fitting)] = np.array(words, f"S{_SHORT_BYTES}").view(np.uint64).reshape(-1, 2)
            self._keys[list(fitting)] = rows
        return np.array(found, np.int32)

    def _word_keys(self, word: bytes) -> tuple[int, ...]:
        return tuple(map(self._hasher.word_key, indexed_forms(word)))


posting_maker_of = lru_cache(maxsize=4)(PostingMaker)


def _pieces(text: bytes) -> Iterator[bytes]:
    """Cut between words, so that the arrays stay small however long a line is."""
    start = 0
    while start < len(text):
        stop = text.find(b" ", start + _PIECE_BYTES) + 1 or len(text)
        yield text[start:stop]
        start = stop


def _distinct(numbers: NDArray[np.int32]) -> NDArray[np.int32]:
    """Sorted. `np.unique` takes several times as long."""
    ordered = np.sort(numbers)
    return np.concatenate([ordered[:1], ordered[1:][ordered[1:] != ordered[:-1]]])
