"""What a reader remembers between blocks. It is bounded, and may quote the transcript."""

from typing import TypeVar

from msgspec import Struct, field

from seshmagic.harnesses.model import Counts, Header

K = TypeVar("K")
V = TypeVar("V")

MAX_NAME_CHARACTERS = 256
MAX_OPEN_CALLS = 256
MAX_ANSWERED_CALLS = 8
MAX_LISTED_BROKEN_LINES = 20
MAX_UNKNOWN_TYPES = 20
MAX_RECENT_REQUESTS = 16


class Call(Struct, array_like=True, gc=False):
    """A tool call that a later line may still answer. `number` is its row's id."""

    number: int
    tool_use_id: str | None
    name: str | None
    message_id: str | None
    offset: int
    line: int
    ts_ms: int | None
    edits: bool = False
    delegates: bool = False
    agent_type: str | None = None
    error_signal: str | None = None
    results: int = 0


class Span(Struct, array_like=True, gc=False):
    """What the model has produced since the last request was closed."""

    events: int = 0
    first_ts_ms: int | None = None
    thinking: bool = False
    tool_use_ids: list[str] = []


class State(Struct, omit_defaults=True):
    session_id: str | None = None
    parent_session_id: str | None = None
    agent_type: str | None = None
    link_scope: str | None = None
    offset: int = 0
    header: Header = field(default_factory=Header)
    counts: Counts = field(default_factory=Counts)
    broken_lines: list[int] = []
    cwd: str | None = None
    title_is_chosen: bool = False
    turn_id: str | None = None
    prompt_ms: int | None = None
    """The time of the last prompt, in a format that dates nothing else. It dates the turn's actions."""
    span: Span = field(default_factory=Span)
    open_calls: dict[str, Call] = {}
    answered_calls: dict[str, Call] = {}
    spent: tuple[float, ...] = (0.0, 0.0, 0.0, 0.0, 0.0)
    """The sum of each counter, but for `recent_usage`. Floats are exact to `MAX_COUNT`, and fit any size."""
    recent_usage: dict[str, tuple[int | None, ...]] = {}
    """The counters of the latest requests, which a later piece may still raise."""


def remember(latest: dict[K, V], key: K, value: V, limit: int) -> None:
    """Adds an entry, and forgets the oldest beyond `limit`."""
    latest[key] = value
    if len(latest) > limit:
        del latest[next(iter(latest))]
