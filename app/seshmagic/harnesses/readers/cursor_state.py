"""Cursor's editor: a thread of its database, which is richer than an agent transcript."""

from typing import Any

from msgspec import Raw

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
from seshmagic.harnesses.model import Hunk, Status
from seshmagic.harnesses.readers.cursor_agent import EDIT_TOOLS
from seshmagic.harnesses.usage import Counter, measure

_SIGNS = {"added": "+", "deleted": "-", "removed": "-"}
_STATUSES: dict[str | None, Status] = {
    "completed": "completed",
    "error": "errored",
    "cancelled": "cancelled",
    "loading": "running",
}


class DiffLine(NativeRecord):
    type: str | None = None
    content: str = ""


class Diff(NativeRecord):
    lines: list[DiffLine] | None = None


class ToolDetails(CamelRecord):
    precomputed_diff: Diff | None = None
    subagent_composer_id: str | None = None


class Tool(CamelRecord):
    tool_call_id: str | None = None
    name: str | None = None
    status: str | None = None
    params: Raw = ABSENT
    raw_args: Raw = ABSENT
    result: Any = None
    error: Any = None
    additional_data: ToolDetails | None = None


class Model(CamelRecord):
    model_name: str | None = None


class Thinking(NativeRecord):
    text: str | None = None


class Tokens(CamelRecord):
    input_tokens: Counter = None
    output_tokens: Counter = None


class Bubble(CamelRecord):
    bubble_id: str | None = None
    type: float | None = None
    text: str | None = None
    created_at: Time = None
    thinking: Thinking | None = None
    model_info: Model | None = None
    token_count: Tokens | None = None
    tool_former_data: Tool | None = None


class Composer(CamelRecord):
    composer_id: str | None = None
    name: str | None = None
    created_at: Time = None
    last_updated_at: Time = None
    model_config: Model | None = None
    subagent_composer_ids: list[str] | None = None
    sub_composer_ids: list[str] | None = None
    full_conversation_headers_only: list[Bubble] | None = None
    conversation: list[Bubble] | None = None


class Thread(CamelRecord):
    composer_data: Composer | None = None
    bubbles: list[Bubble | str] | None = None


_thread = parser(Thread)


def _named(model: Model | None) -> str | None:
    return model.model_name if model and model.model_name != "default" else None


class CursorStateReader(Reader[State]):
    abilities = Abilities("sometimes", lacks=("cost",))
    incremental = False
    edit_tools = EDIT_TOOLS
    spawn_tools = frozenset({"task", "task_v2"})

    def read(self, block: bytes) -> None:
        if not (thread := self.document(block, _thread)):
            return
        composer = thread.composer_data or Composer()
        self.header.session_id, self.header.title = composer.composer_id, composer.name
        self.stamp(composer.created_at)
        self.stamp(composer.last_updated_at)
        headers = composer.full_conversation_headers_only or []
        order = {header.bubble_id: position for position, header in enumerate(headers)}
        # The database sorts bubbles by their random ids. `conversation` is an older copy of them.
        bubbles = []
        for row in thread.bubbles or composer.conversation or ():
            if isinstance(row, str):
                self.broken_text(row)
            else:
                bubbles.append(row)
        for bubble in sorted(bubbles, key=lambda bubble: order.get(bubble.bubble_id, len(order))):
            self._bubble(bubble)
        self.header.model = self.header.model or _named(composer.model_config)
        self.ts_ms = None
        called = {link.child_session_id for link in self.relationships.values()}
        for child in (*(composer.subagent_composer_ids or ()), *(composer.sub_composer_ids or ())):
            if child and child not in called:
                self.relate(f"child:{child}", "delegated", self.session_id, child, "parent_header")

    def _bubble(self, bubble: Bubble) -> None:
        self.stamp(bubble.created_at)
        self.message_id = bubble.bubble_id
        self.use_model(_named(bubble.model_info) or self.model)
        tokens = bubble.token_count
        # Zeros are Cursor's placeholder, not a measurement.
        counted = tokens and (tokens.input_tokens or tokens.output_tokens)
        self.usage = (
            measure("per-message", tokens.input_tokens, tokens.output_tokens) if tokens and counted else None
        )
        if bubble.type == 1:
            self.user(bubble.text or "")
        elif bubble.type == 2:
            self.assistant(bubble.thinking.text if bubble.thinking else None, "thinking")
            self.assistant(bubble.text)
            self.counts.assistant_turns += bool(bubble.text)
            if (tool := bubble.tool_former_data) and (tool.name or tool.tool_call_id):
                self._tool(tool)
        else:
            self.marker("unknown", "bubble", bubble.text, {"type": bubble.type})
        if self.usage or (bubble.type == 2 and bubble.text):
            self.request(self.record_key(bubble.bubble_id), "record-id", self.usage)

    def _tool(self, tool: Tool) -> None:
        call = self.call(
            tool.tool_call_id, tool.name, tool.params if parse_any(tool.params) else tool.raw_args
        )
        details = tool.additional_data or ToolDetails()
        if (diff := details.precomputed_diff) and diff.lines and self.wants_patch(call):
            lines = [_SIGNS.get(line.type or "", " ") + line.content for line in diff.lines]
            self.applied(call, [Change(None, [Hunk(lines=lines)])])
        result = tool.result or tool.error
        result = (parse_any(result) or result) if isinstance(result, str) else result
        fields = result if isinstance(result, dict) else {}
        child = details.subagent_composer_id or (fields.get("agentId") if call.delegates else None)
        status, signal = _STATUSES.get(tool.status, "unknown"), "tool_result.is_error"
        if status == "completed" and fields.get("exitCode"):
            status, signal = "errored", "exit_code"
        text = flatten(fields.get("output") or result)
        self.result(tool.tool_call_id, text, status, signal, child if isinstance(child, str) else None, call)
