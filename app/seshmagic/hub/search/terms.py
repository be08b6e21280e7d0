"""A query's words and phrases, and where a text has them. No I/O."""

import re
from typing import NamedTuple

from seshmagic.hub.search.words import Folded, query_words
from seshmagic.protocol.errors import Malformed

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
        position = 0
        while found := self.pattern.search(folded.plain, position):
            edges = [edge for group in range(len(self.words)) for edge in found.span(group + 1)]
            if all(folded.is_edge(folded.offset(edge)) for edge in edges):
                return folded, folded.offset(found.start()), folded.offset(found.end())
            position = found.start() + 1
        return None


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
        raise Malformed(f"`q` has more than {MAX_TERMS} words: quote a passage to search for it as one")
    return list(terms.values())
