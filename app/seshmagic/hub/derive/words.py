"""What a word is, for the index and for a query alike. No I/O.

A word is a run of letters and digits, compared without case or accents. A `camelCase` word also has parts.
In scripts that are written without spaces, each character and each pair of neighbours stands for a word.
"""

import codecs
import re
import struct
import unicodedata
from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import cached_property
from hashlib import blake2s
from itertools import pairwise
from typing import Any

_MAX_JOINED_PARTS = 8
_MOST_ACCENTS = 8
_DEEPEST_SUFFIX = 32
_TERMINAL_ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
ACCENTS = re.compile("[\u0300-\u036f\u0591-\u05bd\u064b-\u065f\ufe00-\ufe0f]")
# Thai, Lao, Tibetan, Myanmar, Khmer, kana, Han and Hangul; then pictographs, which are no letters.
_UNSPACED = re.compile(
    "[\u0e00-\u109f\u1780-\u17ff\u3005-\ud7af\uf900-\ufaff\uff66-\uffdc\U00020000-\U0003ffff]"
)
_PICTOGRAPH = re.compile("[\u2600-\u27bf\U0001f300-\U0001faff]")
_NOT_ASCII = re.compile(r"[^\x00-\x7f]+")
_SPLIT_AT_ASCII = bytes(byte if byte > 127 or chr(byte).isalnum() else 32 for byte in range(256))
_FOLD_ASCII = _SPLIT_AT_ASCII.lower()

# These three read shapes: see `_shape`.
_WORD = re.compile("[Ul0m]+|c[cm]*")
_CAMEL_JOINT = re.compile("(?<=[l0m])(?=U)|(?<=U)(?=Ul)")
_EDGE = re.compile(f"(?<![Ul0m])|(?![Ul0m])|{_CAMEL_JOINT.pattern}")


class _Table(dict[int, str]):
    """For `str.translate`; filled as characters are met."""

    def __init__(self, convert: Callable[[str], str]) -> None:
        self._convert = convert

    def __missing__(self, code: int) -> str:
        self[code] = converted = self._convert(chr(code))
        return converted


def _shape(character: str) -> str:
    """Upper case, other letter, digit, accent, character of an unspaced script, or separator."""
    category = unicodedata.category(character)
    if ACCENTS.match(character):
        return "m"
    if category[0] not in "LMN":
        return "c" if _PICTOGRAPH.match(character) else " "
    if _UNSPACED.match(character):
        return "c"
    return "U" if category in ("Lu", "Lt") else "0" if category[0] == "N" else "l"


def _fold(character: str) -> str:
    if _shape(character) == " ":
        return " "
    caseless = unicodedata.normalize("NFKD", character).upper().casefold()
    return unicodedata.normalize("NFC", ACCENTS.sub("", caseless)).replace(" ", "")


def _fold_run(run: Any) -> tuple[bytes, int]:
    return run.object[run.start : run.end].translate(_FOLDS).encode(), run.end


_SHAPES, _FOLDS = _Table(_shape), _Table(_fold)
# The encoder finds what is not ASCII several times faster than a pattern does.
codecs.register_error("seshmagic.fold", _fold_run)


def tidy(text: str) -> str:
    """A colour code would glue its last letter to the next word."""
    return unicodedata.normalize("NFC", _TERMINAL_ESCAPE.sub("", text) if "\x1b" in text else text)


class Folded:
    """A text, and as `plain` the same without case or accents, with a space for each separator."""

    def __init__(self, text: str) -> None:
        self.text = tidy(text)
        self.plain = self.text.encode("ascii", "seshmagic.fold").translate(_FOLD_ASCII).decode()

    def offset(self, plain_offset: int) -> int:
        """Where a place in `plain` is in `text`."""
        ends, growths = self._shifts
        return plain_offset - growths[bisect_right(ends, plain_offset) - 1]

    def is_edge(self, offset: int) -> bool:
        """Whether a word, or a part of one, can begin or end at this place in `text`."""
        before = self.text[max(offset - _MOST_ACCENTS, 0) : offset].translate(_SHAPES).rstrip("m")
        return bool(_EDGE.match(before + self.text[offset : offset + 2].translate(_SHAPES), len(before)))

    @cached_property
    def _shifts(self) -> tuple[list[int], list[int]]:
        ends, growths = [0], [0]
        unusual = () if self.text.isascii() else set("".join(_NOT_ASCII.findall(self.text)))
        if resized := "".join(character for character in unusual if len(_FOLDS[ord(character)]) != 1):
            for found in re.finditer(f"[{resized}]", self.text):
                growths.append(growths[-1] + len(_FOLDS[ord(found[0])]) - 1)
                ends.append(found.end() + growths[-1])
        return ends, growths


def spaced(text: bytes) -> bytes:
    """UTF-8 text, with a space for each ASCII separator. `indexed_forms` finishes each piece between them."""
    if b"\x1b" in text:
        text = tidy(text.decode()).encode()
    return text.translate(_SPLIT_AT_ASCII)


def indexed_forms(rough_word: bytes) -> list[bytes]:
    """Everything by which this piece of text can be found."""
    rest = rough_word[1:]
    if rough_word.isascii() and rest == rest.lower():
        return [rough_word.lower()]
    forms = []
    for word, shape in _words(tidy(rough_word.decode())):
        if shape[0] == "c":
            folded = word.translate(_FOLDS)
            forms += [*folded, *_pairs(folded)]
        else:
            forms += [run.translate(_FOLDS) for run in _runs_of_parts(word, shape)]
    return [form.encode() for form in forms if form]


def query_words(text: str) -> list[tuple[str, list[bytes]]]:
    """Each word, folded, with the forms that the index has for any text that holds it."""
    found = []
    for word, shape in _words(tidy(text)):
        if folded := word.translate(_FOLDS):
            forms = (shape[0] == "c" and _pairs(folded)) or [folded]
            found.append((folded, [form.encode() for form in forms]))
    return found


def _words(text: str) -> Iterator[tuple[str, str]]:
    for match in _WORD.finditer(text.translate(_SHAPES)):
        yield text[match.start() : match.end()], match[0]


def _pairs(text: str) -> list[str]:
    return [first + second for first, second in pairwise(text)]


def _runs_of_parts(word: str, shape: str) -> list[str]:
    edges = [0, *(joint.start() for joint in _CAMEL_JOINT.finditer(shape)), len(word)]
    parts = len(edges) - 1
    # Many tiny parts are base64 or the like, whose runs nobody looks for.
    longest = _MAX_JOINED_PARTS if parts <= 5 or len(word) >= 3 * parts else 1
    ends = ((low, high) for index, low in enumerate(edges) for high in edges[index + 1 : index + 1 + longest])
    return [word, *(word[low:high] for low, high in ends)]


class Hasher:
    """Turns words into the keyed hashes that one tenant's index holds.

    A word's key has 32 bits: two words may share one, and search checks every hit against the text.
    Tools and paths are not checked, so each has two keys.
    """

    def __init__(self, secret: bytes) -> None:
        self._keyed = blake2s(key=secret, digest_size=8)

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


def _segments(path: str) -> list[str]:
    return [segment for segment in path.replace("\\", "/").split("/") if segment not in ("", ".")]


def path_suffixes(path: str) -> list[str]:
    segments = _segments(path)
    return [path, *("/".join(segments[-depth:]) for depth in range(1, min(len(segments), _DEEPEST_SUFFIX)))]
