"""What a word is, for the index and for a query alike. No I/O.

A word is a run of letters and digits, compared without case or accents. A `camelCase` word also has parts.
In scripts that are written without spaces, each character and each pair of neighbours stands for a word.
"""

import re
import unicodedata
from collections.abc import Callable, Iterator
from itertools import pairwise

_MAX_JOINED_PARTS = 8
_TERMINAL_ESCAPE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_ACCENTS = re.compile("[\u0300-\u036f\u0591-\u05bd\u064b-\u065f\ufe00-\ufe0f]")
# Thai, Lao, Tibetan, Myanmar, Khmer, kana, Han and Hangul; then pictographs, which are no letters.
_UNSPACED = re.compile(
    "[\u0e00-\u109f\u1780-\u17ff\u3005-\ud7af\uf900-\ufaff\uff66-\uffdc\U00020000-\U0003ffff]"
)
_PICTOGRAPH = re.compile("[\u2600-\u27bf\U0001f300-\U0001faff]")
_NOT_ASCII = re.compile(r"[^\x00-\x7f]+")
_SPLIT_AT_ASCII = bytes(byte if byte > 127 or chr(byte).isalnum() else 32 for byte in range(256))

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
    if _ACCENTS.match(character):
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
    return unicodedata.normalize("NFC", _ACCENTS.sub("", caseless)).replace(" ", "")


_SHAPES, _FOLDS = _Table(_shape), _Table(_fold)


def tidy(text: str) -> str:
    """A colour code would glue its last letter to the next word."""
    return unicodedata.normalize("NFC", _TERMINAL_ESCAPE.sub("", text) if "\x1b" in text else text)


def fold(tidy_text: str) -> str:
    """Without case or accents, and with a space for each separator. The length can change."""
    # Translating is many times faster on text that is all ASCII.
    narrowed = _NOT_ASCII.sub(lambda run: run[0].translate(_FOLDS), tidy_text)
    return narrowed.encode().translate(_SPLIT_AT_ASCII).lower().decode()


def unfolded_offsets(tidy_text: str, offsets: list[int]) -> list[int]:
    """Where these ascending offsets into `fold(tidy_text)` are in `tidy_text`."""
    found: list[int] = []
    growth = 0
    for run in _NOT_ASCII.finditer(tidy_text):
        for index, character in enumerate(run[0], run.start()):
            while len(found) < len(offsets) and offsets[len(found)] <= index + growth:
                found.append(offsets[len(found)] - growth)
            if len(found) == len(offsets):
                return found
            growth += len(_FOLDS[ord(character)]) - 1
    return found + [offset - growth for offset in offsets[len(found) :]]


def is_edge(tidy_text: str, offset: int) -> bool:
    """Whether a word, or a part of one, can begin or end here."""
    low = max(offset - 1, 0)
    return bool(_EDGE.match(tidy_text[low : offset + 2].translate(_SHAPES), offset - low))


def rough_words(text: bytes) -> set[bytes]:
    """UTF-8 text, split at ASCII separators only. `indexed_forms` finishes each piece."""
    if b"\x1b" in text:
        text = tidy(text.decode()).encode()
    return set(text.translate(_SPLIT_AT_ASCII).split())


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
