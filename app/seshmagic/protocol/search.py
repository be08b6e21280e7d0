"""Replies of `GET /v1/sessions/search`."""

from itertools import groupby
from typing import Literal, NamedTuple

from msgspec import Struct, field

from seshmagic.protocol.actions import Action
from seshmagic.protocol.envelope import StoredHeader

_CONTEXT_CHARACTERS = 10


class Match(Struct, kw_only=True):
    """Where a word or phrase of the query occurs. `snippet[highlight[0]:highlight[1]]` is the occurrence.

    One of `event_id`, `marker_id` and `edit_id` is set: the row's `id` in the hit's version, or in that of
    `content_hash` if the match is in another: one that was rewritten since, or the file `side_file`.
    Until a session has been read again after an upgrade, a match may lack that id, and have `line` 0.
    """

    term: str
    snippet: str
    highlight: tuple[int, int]
    kind: Literal["text", "thinking", "tool_use", "tool_result", "marker", "file_edit"]
    line: int
    ts_ms: int | None
    event_id: int | None = None
    event_uid: str | None = None
    marker_id: int | None = None
    edit_id: int | None = None
    role: str | None = None
    tool_name: str | None = None
    content_hash: str | None = None
    side_file: str | None = None


class Snippet(NamedTuple):
    """A match, and the positions in its snippet of every term that it shows."""

    match: Match
    highlighted: set[int]

    def parts(self) -> list[tuple[str, bool]]:
        """The snippet in pieces, each with whether it is highlighted."""
        runs = groupby(enumerate(self.match.snippet), lambda pair: pair[0] in self.highlighted)
        return [("".join(character for _, character in run), is_found) for is_found, run in runs]


class Hit(StoredHeader, kw_only=True):
    """The version that was searched, and a match for each word or phrase of the query."""

    matches: list[Match] = field(default_factory=list)
    made: list[Action] = field(default_factory=list)
    """The commit or pull request that was searched for, with its event and run."""
    estimated_cost_usd: float | None = None
    """In a list that asks for costs: the list-price estimate that totals charge the session."""
    unpriced_request_count: int | None = None

    def snippets(self) -> list[Snippet]:
        """For display: a term that an earlier term's snippet shows needs none of its own."""
        snippets: list[Snippet] = []
        for match in self.matches:
            low, high = match.highlight
            before = match.snippet[max(low - _CONTEXT_CHARACTERS, 0) : low]
            for shown, highlighted in snippets:
                is_same_line = (shown.content_hash, shown.line) == (match.content_hash, match.line)
                at = shown.snippet.find(before + match.snippet[low : high + _CONTEXT_CHARACTERS])
                if is_same_line and at >= 0:
                    highlighted.update(range(at + len(before), at + len(before) + high - low))
                    break
            else:
                snippets.append(Snippet(match, set(range(low, high))))
        return snippets


class SearchPage(Struct):
    """`unindexed` counts the sessions whose latest changes a search cannot see yet."""

    items: list[Hit]
    next_cursor: str | None
    unindexed: int = 0
