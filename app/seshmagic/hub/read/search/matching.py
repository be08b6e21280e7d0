"""A query's words and phrases, and where the decrypted text of one block has them. No I/O."""

import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from seshmagic.harnesses.model import Event, FileEdit, Marker, Rows
from seshmagic.harnesses.reading import index_block, read_block, resume
from seshmagic.hub.derive.rows import BlockRange
from seshmagic.hub.derive.words import Folded, query_words
from seshmagic.hub.read.search.sieve import may_hold
from seshmagic.protocol.errors import Malformed
from seshmagic.protocol.limits import KIB
from seshmagic.protocol.search import Match

MAX_TERMS = 64
_TERM = re.compile(r'["“”]([^"“”]*)["“”]?|([^\s"“”]+)')


class Term(NamedTuple):
    """Words that must follow one another in one text. Its block then has all of `forms`."""

    written: str
    words: list[str]
    forms: list[bytes]
    pattern: re.Pattern[str]
    """Matches `Folded.plain` at each occurrence, and within longer words too."""

    def find(self, text: str) -> tuple[Folded, int, int] | None:
        """The text, and where in it the first occurrence begins and ends."""
        folded = Folded(text)
        return next(((folded, *span) for span in self.spans(folded)), None)

    def spans(self, folded: Folded) -> Iterator[tuple[int, int]]:
        """Where each occurrence begins and ends in `folded.text`."""
        position = 0
        while found := self.pattern.search(folded.plain, position):
            edges = [edge for group in range(len(self.words)) for edge in found.span(group + 1)]
            if all(folded.is_edge(folded.offset(edge)) for edge in edges):
                yield folded.offset(found.start()), folded.offset(found.end())
            position = found.start() + 1


def parse_terms(query: str) -> list[Term]:
    """What is quoted is one term, and so is anything without a space, such as a path."""
    terms: dict[tuple[str, ...], Term] = {}
    for quoted, bare in _TERM.findall(query):
        if found := query_words(quoted or bare):
            words = [word for word, _ in found]
            forms = list(dict.fromkeys(form for _, forms in found for form in forms))
            pattern = re.compile(" *".join(f"({re.escape(word)})" for word in words))
            terms.setdefault(tuple(words), Term(quoted or bare, words, forms, pattern))
    if query.strip() and not terms:
        raise Malformed("`q` has no letter or digit, and punctuation is not searched")
    if len(terms) > MAX_TERMS:
        raise Malformed(f"`q` has more than {MAX_TERMS} words: quote a phrase to search for it as one")
    return list(terms.values())


_CHARACTERS_BEFORE, _CHARACTERS_AFTER, _LONGEST_HIGHLIGHT = 60, 120, 300
_NEAR_BYTES = 16 * KIB
_SPACE = re.compile(r"\s+")


class Sought(NamedTuple):
    """Terms in one block. Without a `length`, it has no bytes, and `saved` is its rows."""

    saved: bytes
    length: int | None
    terms: list[Term]


class Run(NamedTuple):
    """Neighbouring blocks, and their bytes."""

    content: Iterable[bytes]
    blocks: list[Sought]


def find_all(work: list[Run]) -> list[list[Match | None]]:
    """For each block, the match of each of its terms."""
    return [
        [_find(_rows(block_range, term), term) for term in terms]
        for run in work
        for block_range, terms in _divided(run)
    ]


def _divided(run: Run) -> Iterator[tuple[BlockRange, list[Term]]]:
    # A block that is alone stays compressed, since a word is often in its first chunk.
    data, low = b"".join(run.content) if len(run.blocks) > 1 else None, 0
    for saved, length, terms in run.blocks:
        if length is None:
            yield BlockRange(saved, None, [], len(saved)), terms
        else:
            yield (
                BlockRange(saved, run.content if data is None else [data[low : low + length]], [], length),
                terms,
            )
            low += length


def _rows(block_range: BlockRange, term: Term) -> Iterator[Rows]:
    if block_range.content is None or not resume(block_range.saved).incremental:
        yield block_range.rows()
    elif len(term.words) > 1:
        # Most blocks that have a phrase's words lack the phrase, so the cheaper tests come first.
        data = b"".join(block_range.content)
        # A reader can hold a text back in its state, and give it out in a later block.
        is_likely = may_hold(data, term.words) or may_hold(block_range.saved, term.words)
        if is_likely and term.find(index_block(block_range.saved, data).text.decode()):
            yield read_block(block_range.saved, data)
    else:
        yield from _likeliest_first(block_range.saved, iter(block_range.content), term)


def _likeliest_first(state: bytes, pieces: Iterator[bytes], term: Term) -> Iterator[Rows]:
    """All of a block's rows. The raw bytes only give a hint: they are escaped, and hold more than text."""
    hint = (term.words[0] if term.written.isascii() else term.written).encode().lower()
    data = next(pieces)
    found = data[:_NEAR_BYTES].lower().find(hint)
    first = data.rfind(b"\n", 0, found if found >= 0 else max(data.lower().find(hint), 0)) + 1
    reader = resume(state)
    reader.feed(data[:first])
    position = first
    while True:
        if not (stop := data.find(b"\n", position + (position - first) // 2) + 1):
            data += b"".join(pieces)
            stop = len(data)
        reader.rows = Rows()
        reader.feed(data[position:stop])
        yield reader.rows
        if position == stop:
            break
        position = stop
    resume(state, skipped := Rows()).feed(data[:first])
    yield skipped


def _find(batches: Iterator[Rows], term: Term) -> Match | None:
    for rows in batches:
        for row, text in _texts(rows):
            if text and (found := excerpt(text, [term])):
                snippet, highlight = found
                place = {"line": row.line, "ts_ms": row.ts_ms, **_origin(row)}
                return Match(term=term.written, snippet=snippet, highlight=highlight, **place)
    return None


def _texts(rows: Rows) -> Iterator[tuple[Event | Marker | FileEdit, str | None]]:
    yield from ((event, event.text) for event in rows.events)
    yield from ((edit, path) for edit in rows.file_edits for path in (edit.file_path, edit.moved_to))
    yield from ((marker, marker.text) for marker in rows.markers)


def _origin(row: Event | Marker | FileEdit) -> dict[str, Any]:
    if isinstance(row, Marker):
        return {"kind": "marker", "marker_id": row.id}
    if isinstance(row, FileEdit):
        return {"kind": "file_edit", "edit_id": row.id, "tool_name": row.tool_name}
    identity = {"event_id": row.id, "event_uid": row.event_uid}
    return {"kind": row.kind, "role": row.role, "tool_name": row.tool_name, **identity}


def excerpt(text: str, terms: list[Term]) -> tuple[str, tuple[int, int]] | None:
    """The words around the first occurrence of any term, and where among them it is."""
    folded = Folded(text)
    if not (firsts := [span for term in terms for span in islice(term.spans(folded), 1)]):
        return None
    low, high = min(firsts)
    return _snippet(folded.text, low, min(high, low + _LONGEST_HIGHLIGHT))


def _snippet(text: str, low: int, high: int) -> tuple[str, tuple[int, int]]:
    start, stop = max(low - _CHARACTERS_BEFORE, 0), high + _CHARACTERS_AFTER
    before, found, after = (
        _SPACE.sub(" ", part) for part in (text[start:low], text[low:high], text[high:stop])
    )
    before = ("…" if start else "") + before.lstrip()
    after = after.rstrip() + ("…" if stop < len(text) else "")
    return before + found + after, (len(before), len(before) + len(found))
