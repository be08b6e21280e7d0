"""OpenCode: a session as `opencode export` prints it."""

from typing import Any

from msgspec import Raw, field

from seshmagic.harnesses.base.parsing import (
    ABSENT,
    CamelRecord,
    NativeRecord,
    Time,
    flatten,
    parse_any,
    parser,
)
from seshmagic.harnesses.base.patches import Change
from seshmagic.harnesses.base.reader import Abilities, Reader
from seshmagic.harnesses.base.state import State
from seshmagic.harnesses.model import Status, Usage
from seshmagic.harnesses.usage import Counter, Measured, measure

_STATUSES: dict[str | None, Status] = {"completed": "completed", "error": "errored"}
_MARKER_KINDS = {
    "compaction": "compaction_boundary",
    "patch": "turn_diff",
    "retry": "stream_error",
    "subtask": "subagent_notification",
    "file": "unsupported_block",
    "reasoning": "encrypted_reasoning",
}


class Times(NativeRecord):
    created: Time = None
    updated: Time = None
    start: Time = None
    end: Time = None


class Cache(NativeRecord):
    read: Counter = None
    write: Counter = None


class Tokens(NativeRecord):
    input: Counter = None
    output: Counter = None
    reasoning: Counter = None
    total: Counter = None
    cache: Cache = field(default_factory=Cache)


class PatchedFile(CamelRecord):
    file_path: str | None = None
    diff: str | None = None
    patch: str | None = None


class ToolMetadata(CamelRecord):
    exit: int | None = None
    session_id: str | None = None
    diff: str | None = None
    files: list[PatchedFile] | None = None


class ToolState(NativeRecord):
    status: str | None = None
    input: Raw = ABSENT
    output: str | None = None
    error: str | None = None
    metadata: ToolMetadata = field(default_factory=ToolMetadata)
    time: Times = field(default_factory=Times)


class Part(NativeRecord):
    type: str | None = None
    text: str | None = None
    prompt: str | None = None
    synthetic: bool | None = None
    tool: str | None = None
    call_id: str | None = field(default=None, name="callID")
    state: ToolState = field(default_factory=ToolState)
    time: Times = field(default_factory=Times)
    tokens: Tokens | None = None
    cost: float | None = None


class Info(NativeRecord):
    """Describes a session or a message."""

    id: str | None = None
    parent_id: str | None = field(default=None, name="parentID")
    time: Times = field(default_factory=Times)
    directory: str | None = None
    title: str | None = None
    version: str | None = None
    role: str | None = None
    model_id: str | None = field(default=None, name="modelID")
    provider_id: str | None = field(default=None, name="providerID")
    finish: str | None = None
    tokens: Tokens | None = None
    cost: float | None = None
    error: Any = None


class Message(NativeRecord):
    info: Info | str = field(default_factory=Info)
    parts: list[Raw] = field(default_factory=list)


class Export(NativeRecord):
    info: Info = field(default_factory=Info)
    messages: list[Message | str] = field(default_factory=list)


_export, _part = parser(Export), parser(Part)


def _measure(tokens: Tokens | None, cost: float | None) -> Measured:
    """All zeros stand for a request that has not finished, and a cost of 0 for an unpriced model."""
    if tokens is None:
        return None
    counters = tokens.input, tokens.output, tokens.reasoning, tokens.cache.read, tokens.cache.write
    return (
        measure("per-request", *counters, total=tokens.total, cost_usd=cost or None)
        if any(counters)
        else None
    )


class OpenCodeReader(Reader[State]):
    abilities = Abilities("always")
    incremental = False
    edit_tools = frozenset({"edit", "multiedit", "write", "patch", "apply_patch"})
    spawn_tools = frozenset({"task"})

    def read(self, block: bytes) -> None:
        if not (export := self.document(block, _export)):
            return
        info, header = export.info, self.header
        header.session_id, header.title, header.agent_version = info.id, info.title, info.version
        self.move_to(info.directory)
        self.stamp(info.time.updated)
        self.stamp(info.time.created)
        if info.parent_id:
            self.descend_from(info.parent_id, "delegated", "child_header")
        for message in export.messages:
            if isinstance(message, str):
                self.broken_text(message)
                continue
            parts = []
            for raw in message.parts:
                if part := _part(raw):
                    parts.append((raw, part))
                else:
                    self.broken_text(flatten(parse_any(raw)))
            if isinstance(message.info, str):
                self.broken_text(message.info)
            self._message(Info() if isinstance(message.info, str) else message.info, parts)

    def _message(self, info: Info, parts: list[tuple[Raw, Part]]) -> None:
        self.message_id, self.parent_id, self.stop_reason = info.id, info.parent_id, info.finish
        self.stamp(info.time.created)
        if info.role == "user":
            self._user(parts)
            return
        self.counts.assistant_turns += 1
        self.use_model(info.model_id)
        self.header.provider = info.provider_id or self.header.provider
        self.usage = _measure(info.tokens, info.cost)
        steps = 0
        for self.source, part in parts:
            if started := part.time.start or part.state.time.start:
                self.stamp(started)
            if part.type == "step-finish" and (usage := _measure(part.tokens, part.cost)):
                self._request(info, steps, usage)
                steps += 1
            elif part.type == "tool":
                self._tool(part, part.state)
            elif part.type == "text":
                self.assistant(part.text)
            elif part.type == "reasoning" and part.text:
                self.assistant(part.text, "thinking")
            elif part.type not in ("step-start", "step-finish"):
                self._other(part)
        if not steps:
            self._request(info, 0, self.usage)
        if info.error:
            self.marker("stream_error", "error", payload=info.error)
            self.error(flatten(info.error))

    def _request(self, info: Info, step: int, usage: Measured) -> None:
        if isinstance(usage, Usage) and info.time.created:
            # A fork copies messages under new ids, but with their times and counts.
            counts = f"{usage.input_tokens}:{usage.cache_read_tokens}:{usage.output_tokens}"
            self.request(f"{info.time.created}:{info.model_id}:{step}:{counts}", "request-span", usage)
        else:
            self.request(f"{self.record_key(info.id)}:{step}", "record-id", usage)

    def _user(self, parts: list[tuple[Raw, Part]]) -> None:
        typed = [part.text for _, part in parts if part.type == "text" and part.text and not part.synthetic]
        if typed:
            self.user("\n".join(typed))
        for self.source, part in parts:
            if part.type != "text":
                self._other(part)
            elif part.synthetic:
                self.user(part.text or "", "meta")

    def _other(self, part: Part) -> None:
        self.marker(_MARKER_KINDS.get(part.type or "", "unknown"), part.type, part.text or part.prompt)

    def _tool(self, part: Part, state: ToolState) -> None:
        call, metadata = self.call(part.call_id, part.tool, state.input), state.metadata
        if self.wants_patch(call):
            files = [Change(file.file_path, file.patch or file.diff) for file in metadata.files or ()]
            self.applied(call, files or [Change(None, metadata.diff)])
        child = metadata.session_id if call.delegates else None
        if (status := _STATUSES.get(state.status)) is None:
            if child:
                self.delegate(call, child)
            return
        if state.time.end:
            self.stamp(state.time.end)
        status, signal = ("errored", "exit_code") if metadata.exit else (status, "tool_result.is_error")
        self.result(part.call_id, state.error or state.output or "", status, signal, child, call)
