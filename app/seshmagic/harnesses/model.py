"""The one event model that every harness is read into. Unknown is None, never 0."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

from seshmagic.protocol.units import from_ms, in_ms

Role = Literal["user", "assistant", "tool_result"]
EventKind = Literal["text", "thinking", "tool_use", "tool_result"]
Status = Literal["running", "completed", "errored", "cancelled", "unknown"]
Accounting = Literal["per-request", "per-message", "cumulative-delta", "context-proxy", "mixed"]
KeySource = Literal["request-id", "provider-message-id", "request-span", "record-id"]
Relation = Literal["delegated", "continuation", "fork", "resume"]
Evidence = Literal["parent_call", "parent_call_result", "parent_header", "child_header", "child_root", "path"]


class Usage(Struct, gc=False):
    """`input_tokens` excludes cache reads and writes. `context-proxy` is a size: never sum it.

    The hub adds `estimated_cost_usd`, a list-price estimate that leaves out the `unpriced_request_count`
    requests of `unpriced_models`, and `cache_saved_usd`, which is against sending all as plain input.
    """

    accounting: Accounting
    input_tokens: int | None = None
    output_tokens: int | None = None
    reasoning_tokens: int | None = None
    cache_read_tokens: int | None = None
    cache_write_tokens: int | None = None
    cache_write_5m_tokens: int | None = None
    cache_write_1h_tokens: int | None = None
    provider_total_tokens: int | None = None
    reported_cost_usd: float | None = None
    has_input_tokens: bool = False
    has_output_tokens: bool = False
    has_reasoning_tokens: bool = False
    has_cache_read_tokens: bool = False
    has_cache_write_tokens: bool = False
    estimated_cost_usd: float | None = None
    cache_saved_usd: float | None = None
    unpriced_request_count: int | None = None
    unpriced_models: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        self.has_input_tokens = self.input_tokens is not None
        self.has_output_tokens = self.output_tokens is not None
        self.has_reasoning_tokens = self.reasoning_tokens is not None
        self.has_cache_read_tokens = self.cache_read_tokens is not None
        self.has_cache_write_tokens = self.cache_write_tokens is not None


class Row(Struct, gc=False):
    """`id` counts rows of one kind from 1, in file order. `offset` is where `line` (from 1) starts.

    `clipped` says that a page shortened the row's text.
    """

    id: int
    source: str
    session_id: str | None
    offset: int
    line: int
    ts_ms: int | None
    message_id: str | None
    clipped: bool = False


class Event(Row, kw_only=True):
    """A user event is a prompt when `control_kind` is None. A call's `text` is its argument values."""

    event_uid: str
    role: Role
    kind: EventKind
    text: str
    parent_id: str | None = None
    model: str | None = None
    provider: str | None = None
    token_usage: Usage | None = None
    project: str | None = None
    project_key: str | None = None
    cwd: str | None = None
    git_branch: str | None = None
    request_id: str | None = None
    stop_reason: str | None = None
    agent_version: str | None = None
    is_sidechain: bool = False
    is_meta: bool = False
    is_error: bool = False
    turn_id: str | None = None
    control_kind: str | None = None
    tool_use_id: str | None = None
    tool_name: str | None = None
    payload_bytes: int | None = None
    payload_truncated: bool | None = None
    payload_hash: str | None = None
    call_index: int | None = None
    event_index: int | None = None
    result_status: Status | None = None
    event_source: str | None = None
    error_signal: str | None = None
    subagent_session_id: str | None = None
    agent_id: str | None = None


class ToolCall(Row, kw_only=True):
    """`args` is None if `args_json` cannot be parsed; `is_error` is None without a result."""

    tool_use_id: str | None
    name: str | None
    target: str | None
    args: Any
    args_json: str | None
    is_error: bool | None = None


class Hunk(Struct, rename="camel"):
    """Each line starts with a space, `+` or `-`. Positions are None where none was recorded."""

    old_start: int | None = None
    old_lines: int | None = None
    new_start: int | None = None
    new_lines: int | None = None
    lines: list[str] = []


class FileEdit(Row, kw_only=True):
    """One file of one call. A failed call is listed, with no patch and no lines changed."""

    tool_use_id: str | None
    tool_name: str | None
    file_path: str | None
    cwd: str | None
    git_branch: str | None
    moved_to: str | None = None
    lines_added: int | None = None
    lines_removed: int | None = None
    structured_patch: list[Hunk] | None = None
    structured_patch_json: str | None = None
    user_modified: bool | None = None
    is_error: bool | None = None


class Marker(Row, kw_only=True):
    """A record that is not part of the conversation. `payload` is an abridged copy of it."""

    marker_uid: str
    kind: str
    subkind: str | None
    text: str | None
    payload: Any
    payload_json: str | None
    parent_id: str | None
    turn_id: str | None


class Request(Struct, gc=False):
    """One model request. Within a harness, `request_key` is equal across versions, forks and machines.

    `tier` is what sets its price apart from the standard, such as `fast`, `batch` or `fast+region-us`.
    `reasoning_apart` says that its harness counts reasoning beside output, and `is_sum` that its usage
    may be that of several requests.
    """

    request_key: str
    request_key_source: KeySource
    offset: int
    message_ids: list[str]
    model: str | None
    provider: str | None
    first_ts_ms: int | None
    last_ts_ms: int | None
    usage: Usage | None
    usage_error: str | None
    tool_use_ids: list[str]
    has_thinking: bool
    event_count: int
    tier: str | None = None
    reasoning_apart: bool = False
    is_sum: bool = False
    diagnostics: list[str] = []


class Relationship(Struct, kw_only=True):
    """What one transcript says of a link. `evidence_ref` is the call's id, if a call made it."""

    relationship_uid: str
    parent_session_id: str | None
    child_session_id: str | None
    relationship: Relation
    identity_status: Literal["observed", "unlinked"]
    evidence_kind: Evidence
    evidence_locator: str
    line: int
    evidence_ref: str | None = None
    call_line: int | None = None
    child_agent_type: str | None = None
    child_agent_name: str | None = None
    child_model: str | None = None
    spawn_depth: int | None = None
    child_has_events: bool | None = None
    spawned_at_ms: int | None = None
    created_ms: int | None = None
    origin_session_id: str | None = None


class Failure(Struct):
    """A failed tool call, or an error of the harness (no `tool_name`). `text` is transcript text."""

    text: str
    ts_ms: int | None
    offset: int
    tool_name: str | None

    def is_before(self, moment: datetime | None) -> bool:
        return bool(moment and self.ts_ms and self.ts_ms < in_ms(moment))


class Counts(Struct):
    """`prompts` are a person's; `task_prompts` are what a Claude subagent was asked to do.

    `not_understood` counts, by type, the records, blocks and fields whose text or usage was not read.
    Its keys are a few short identifiers, never transcript text. `token_differences` is the harness's
    own latest total less ours, for each counter in which they differ.
    """

    lines: int = 0
    records: int = 0
    broken_lines: int = 0
    inherited_records: int = 0
    events: int = 0
    error_events: int = 0
    prompts: int = 0
    task_prompts: int = 0
    assistant_turns: int = 0
    tool_calls: int = 0
    tool_errors: int = 0
    file_edits: int = 0
    markers: int = 0
    not_understood: dict[str, int] = {}
    token_differences: dict[str, int] = {}


class Header(Struct, omit_defaults=True):
    """What a transcript says of itself. `title` is transcript text, by default from the first prompt."""

    session_id: str | None = None
    root_session_id: str | None = None
    parent_session_id: str | None = None
    first_ts_ms: int | None = None
    last_ts_ms: int | None = None
    cwd: str | None = None
    git_remote: str | None = None
    git_branch: str | None = None
    model: str | None = None
    provider: str | None = None
    agent_version: str | None = None
    title: str | None = None

    @property
    def started_at(self) -> datetime | None:
        return _moment(self.first_ts_ms)

    @property
    def last_activity_at(self) -> datetime | None:
        return _moment(self.last_ts_ms)


def _moment(ts_ms: int | None) -> datetime | None:
    return None if ts_ms is None else from_ms(ts_ms)


class Rows(Struct):
    events: list[Event] = []
    tool_calls: list[ToolCall] = []
    file_edits: list[FileEdit] = []
    markers: list[Marker] = []

    @classmethod
    def joined(cls, parts: Sequence["Rows"]) -> "Rows":
        return cls(
            *([row for rows in parts for row in getattr(rows, kind)] for kind in cls.__struct_fields__)
        )
