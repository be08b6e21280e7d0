r"""JSON escapes at any depth of nesting, and the way back from decoded text to the bytes as sent.

Each level of nesting doubles the backslashes: a newline is `\n`, `\\n`, `\\\\n`, and a quote is `"`,
`\"`, `\\\"`. The built-in rules read those spellings in place, so most input is never decoded. Only
the optional spellings, `\/` and `\u0041`, are rewritten first.
"""

import re
from bisect import bisect_right
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import accumulate
from urllib.parse import unquote_to_bytes

from seshmagic.redaction.prefilter import Prefilter

# A possessive repeat takes an atomic group, `(?>...)*+`: Python before 3.11.5 mismatches `(?:...)*+`.
BLANK = rb"(?>[ \t]|\\{1,8}t)"
NEWLINE = rb"(?:\r?\n|(?:\\{1,8}r)?\\{1,8}n)"
DOUBLE_QUOTE = rb'(?:\\{15}|\\{7}|\\{3}|\\)?"'
QUOTE = rb"(?:" + DOUBLE_QUOTE + rb"|['`])"
_UNICODE_ASCII = rb"u00(?:[2-7][0-9a-fA-F]|0[9aAdD])"
OPTIONAL_ESCAPES = ((rb"\\/", False), (rb"\\" + _UNICODE_ASCII, False))

# All that valid JSON can hold between one string and the next.
BETWEEN_STRINGS = re.compile(rb"(?>[\s,:\[\]{}]|-?\d[\d.eE+-]*+|true|false|null|\\++[nrt]?)*+")

_OPTIONAL = re.compile(rb"(\\(?<!\\\\)\\{0,31}+(?:/|%b))" % _UNICODE_ASCII)
_HAS_OPTIONAL = Prefilter(OPTIONAL_ESCAPES)
_ANY = re.compile(
    rb'(\\(?:["\\/bfnrt]|u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|u[0-9a-fA-F]{4}))'
)
_CONTROLS = {b"b": b"\b", b"f": b"\f", b"n": b"\n", b"r": b"\r", b"t": b"\t"}
_LETTERS = {control: letter for letter, control in _CONTROLS.items()}
_ESCAPE_END = re.compile(
    rb"(?:\\[bfnrt]|\\u[0-9a-fA-F]{4}|\\x[0-9a-fA-F]{2}|%[0-9A-F]{2}|\[[0-9;]*[mK]|\[[0-9;?]+[A-Za-z]|\(B)\Z"
)
_ESCAPE_LETTER = re.compile(rb"(?<=\\)[bfnrt]")
# A drive, or a backslash that starts no escape, shows that the backslashes after it separate folders.
_WINDOWS_PATH = re.compile(rb"(?:\b[A-Z]:|\\[ac-eg-mo-qsv-zA-Z])[\w.\\-]*\Z")
_OPEN_ESCAPE = re.compile(rb"\\(?:u[0-9a-fA-F]{0,3})?\Z")
_BLOCK_END = re.compile(rb"(?<=[^\\]{6})|(?<=[^\\])(?=\\)(?!\\u[dD][c-fC-F])|\Z")
# No encoder escapes an ASCII letter or digit, so those are the same in every spelling.
_PERCENT = re.compile(rb"(%(?!3[0-9]|[46][1-9A-F]|[57][0-9A])[0-9A-F]{2})", re.IGNORECASE)
_PERCENT_BLOCK_END = re.compile(rb"(?<=[^%]{2})|(?=%)|\Z")
_BLOCK_BYTES = 1 << 16
_MAX_ROUNDS = 5


_Split = Callable[[bytes], list[bytes]]
"""Cuts a text into plain stretches and escapes, by turns."""


class Decoded:
    """A text with its escapes rewritten, which can say where each of its bytes came from."""

    def __init__(
        self,
        source: bytes,
        split: _Split,
        decode: Callable[[bytes], bytes],
        block_end: re.Pattern[bytes] = _BLOCK_END,
    ) -> None:
        self._source, self._cut, self._decode = source, split, decode
        self._source_starts = [0]
        blocks: list[bytes] = []
        while (start := self._source_starts[-1]) < len(source):
            cut = block_end.search(source, min(start + _BLOCK_BYTES, len(source)))
            self._source_starts.append(cut.end() if cut else len(source))
            blocks.append(b"".join(self._split(len(blocks))[1]))
        self.text = b"".join(blocks)
        self._starts = [0, *accumulate(map(len, blocks))]
        # Offsets are worked out a block at a time, when asked for: all at once they would
        # take many times the memory of the text.
        self._tables: dict[int, tuple[list[int], list[int]]] = {}

    def source_range(self, start: int, end: int) -> tuple[int, int]:
        """The source of `text[start:end]`, widened to whole escapes."""
        return self._source_of(start)[0], self._source_of(end - 1)[1]

    def _split(self, block: int) -> tuple[list[bytes], list[bytes]]:
        parts = self._cut(self._source[self._source_starts[block] : self._source_starts[block + 1]])
        decoded = parts.copy()
        decoded[1::2] = map(self._decode, parts[1::2])
        return parts, decoded

    def _source_of(self, offset: int) -> tuple[int, int]:
        block = bisect_right(self._starts, offset) - 1
        if block not in self._tables:
            parts, decoded = self._split(block)
            self._tables = {near: table for near, table in self._tables.items() if abs(near - block) == 1}
            self._tables[block] = (
                list(accumulate(map(len, parts), initial=self._source_starts[block])),
                list(accumulate(map(len, decoded), initial=self._starts[block])),
            )
        source_starts, starts = self._tables[block]
        part = bisect_right(starts, offset) - 1
        if part % 2:
            return source_starts[part], source_starts[part + 1]
        at = source_starts[part] + offset - starts[part]
        return at, at + 1


def has_optional(text: bytes) -> bool:
    return _HAS_OPTIONAL.scan(text)


def respellings(text: bytes) -> list[Decoded]:
    """Steps, each on the result of the last, that leave only the escapes which JSON requires."""
    steps: list[Decoded] = []
    while len(steps) < _MAX_ROUNDS and _HAS_OPTIONAL.scan(text):
        steps.append(Decoded(text, _split_optional, _respell))
        text = steps[-1].text
    return steps


def unescapings(text: bytes) -> Iterator[Decoded]:
    """Steps that each undo one level of nesting."""
    for _ in range(_MAX_ROUNDS):
        if not _ANY.search(text):
            return
        step = Decoded(text, _ANY.split, _unescape)
        yield step
        text = step.text


def percent_decodings(text: bytes) -> Iterator[Decoded]:
    """Steps that each undo one level of percent-encoding. A URL inside a URL has two."""
    for _ in range(_MAX_ROUNDS):
        if not _PERCENT.search(text):
            return
        step = Decoded(text, _PERCENT.split, unquote_to_bytes, _PERCENT_BLOCK_END)
        yield step
        text = step.text


def source_range(steps: list[Decoded], start: int, end: int) -> tuple[int, int]:
    for step in reversed(steps):
        start, end = step.source_range(start, end)
    return start, end


def starts_word(text: bytes, at: int) -> bool:
    """Whether a word starts here, counting escapes and terminal colours as breaks."""
    if _ESCAPE_LETTER.match(text, at):
        return _WINDOWS_PATH.search(text, max(0, at - 80), at) is not None
    return not text[at - 1 : at].isalnum() or _ESCAPE_END.search(text, max(0, at - 16), at) is not None


def escape_start(text: bytes, at: int) -> int:
    """Moves an offset back, out of any escape that it would cut at any depth."""
    if cut := _OPEN_ESCAPE.search(text, max(0, at - 5), at):
        at = cut.start()
        while at and text[at - 1] == ord("\\"):
            at -= 1
    return at


def _split_optional(block: bytes) -> list[bytes]:
    return _OPTIONAL.split(block) if _HAS_OPTIONAL.scan(block) else [block]


@lru_cache(maxsize=4096)
def _unescape(escape: bytes) -> bytes:
    if escape[1:2] != b"u":
        return _CONTROLS.get(escape[1:], escape[1:])
    return bytes.fromhex(escape.replace(b"\\u", b"").decode()).decode("utf-16-be", "replace").encode()


@lru_cache(maxsize=4096)
def _respell(escape: bytes) -> bytes:
    body = escape.lstrip(b"\\")
    if body == b"/":
        return body
    run = len(escape) - len(body)
    # The lowest set bit belongs to this escape; the other backslashes are text before it.
    own = run & -run
    character = _unescape(b"\\" + body)
    if character in (b'"', b"\\"):
        return b"\\" * (run + own - 1) + character
    if character in _LETTERS:
        return b"\\" * run + _LETTERS[character]
    return b"\\" * (run - own) + character
