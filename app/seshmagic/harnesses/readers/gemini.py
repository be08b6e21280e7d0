"""Gemini CLI: one JSON object, or a log whose later lines replace and rewind earlier messages."""

from typing import Any, NamedTuple

from msgspec import Raw, field

from seshmagic.harnesses.base.parsing import (
    ABSENT,
    BOM,
    CamelRecord,
    Content,
    NativeRecord,
    Time,
    flatten,
    parser,
    text_of,
)
from seshmagic.harnesses.base.patches import Change
from seshmagic.harnesses.base.reader import Abilities, Reader
from seshmagic.harnesses.base.state import State
from seshmagic.harnesses.model import Status
from seshmagic.harnesses.usage import Counter, measure

_STATUSES: dict[str | None, Status] = {
    "success": "completed",
    "error": "errored",
    "cancelled": "cancelled",
    "executing": "running",
}


class Tokens(NativeRecord):
    input: Counter = None
    output: Counter = None
    thoughts: Counter = None
    cached: Counter = None
    total: Counter = None


class Thought(NativeRecord):
    subject: str | None = None
    description: str | None = None


class Response(NativeRecord):
    response: Any = None


class ResultPart(CamelRecord):
    text: str | None = None
    function_response: Response | None = None


class Display(CamelRecord):
    file_diff: str | None = None


class Tool(CamelRecord):
    id: str | None = None
    name: str | None = None
    args: Raw = ABSENT
    status: str | None = None
    timestamp: Time = None
    agent_id: str | None = None
    result: str | list[ResultPart] | None = None
    result_display: Raw = ABSENT


class Message(CamelRecord):
    id: str | None = None
    timestamp: Time = None
    type: str | None = None
    content: Content = None
    thoughts: list[Thought] | None = None
    model: str | None = None
    tokens: Tokens | None = None
    tool_calls: list[Tool] | None = None


class Chat(Message):
    session_id: str | None = None
    start_time: Time = None
    last_updated: Time = None
    summary: str | None = None
    messages: list[Message] | None = None


class Line(Chat):
    update: Chat | None = field(default=None, name="$set")
    rewind_to: str | None = field(default=None, name="$rewindTo")


class Placed(NamedTuple):
    message: Message
    offset: int
    line: int


_line, _display = parser(Line), parser(Display)


class GeminiReader(Reader[State]):
    abilities = Abilities("sometimes", lacks=("cost",))
    incremental = False
    edit_tools = frozenset({"write_file", "replace"})
    spawn_tools = frozenset({"invoke_agent", "delegate_to_agent"})

    def read(self, block: bytes) -> None:
        self._every: dict[str | int, Placed] = {}
        self._kept: dict[str | int, None] = {}
        first = block.removeprefix(BOM).lstrip().partition(b"\n")[0].strip()
        if first == b"{" or (_line(first) is None and _line(block)):
            self._apply(self.document(block, _line) or Line())
        else:
            for line in self.records(block, _line):
                self._apply(line)
        for key, placed in self._every.items():
            self.offset, self.line = placed.offset, placed.line
            self._message(placed.message, kept=key in self._kept)

    def _apply(self, line: Line) -> None:
        chat = line.update or line
        self.header.session_id = chat.session_id or self.header.session_id
        self.header.title = chat.summary or self.header.title
        self.stamp(chat.start_time)
        self.stamp(chat.last_updated)
        if line.rewind_to is not None:
            while line.rewind_to in self._kept:
                self._kept.popitem()
        elif chat.messages is not None:
            self._kept.clear()
            for message in chat.messages:
                self._keep(message)
        elif line.id or line.type:
            self._keep(line)
        elif not line.update and not line.session_id and self.source:
            self.marker("unknown", None)

    def _keep(self, message: Message) -> None:
        key = message.id or len(self._every)
        if earlier := self._every.get(key):
            message.tokens = message.tokens or earlier.message.tokens
            if key not in self._kept:
                del self._every[key]
        self._every[key] = Placed(message, self.offset, self.line)
        self._kept[key] = None

    def _message(self, message: Message, *, kept: bool) -> None:
        self.stamp(message.timestamp)
        self.message_id, text = message.id, text_of(message.content)
        summary = {"id": message.id, "type": message.type}
        if not kept:
            self.marker("system", "rewound", text, summary)
        if message.type == "gemini":
            self._reply(message, text, kept=kept)
        elif not kept:
            return
        elif message.type == "user":
            injected = not text or text.lstrip().startswith("<session_context>")
            self.user(text, "meta" if injected else None)
        elif message.type == "error":
            self.marker("stream_error", message.type, text, summary)
            self.error(text)
        else:
            self.marker(
                "system" if message.type in ("info", "warning") else "unknown", message.type, text, summary
            )

    def _reply(self, message: Message, text: str, *, kept: bool) -> None:
        """A reply that was rewound is no longer in the conversation, but it was paid for."""
        self.use_model(message.model)
        tokens = message.tokens or Tokens()
        counters = tokens.input, tokens.output, tokens.thoughts, tokens.cached
        self.usage = measure("per-message", *counters, total=tokens.total, cache_in_prompt=True)
        if kept:
            self.counts.assistant_turns += 1
            for thought in message.thoughts or ():
                self.assistant("\n".join(filter(None, (thought.subject, thought.description))), "thinking")
            self.assistant(text)
            for tool in message.tool_calls or ():
                self.stamp(message.timestamp)
                self._tool(tool)
        self.request(self.record_key(message.id), "record-id", self.usage)

    def _tool(self, tool: Tool) -> None:
        call = self.call(tool.id, tool.name, tool.args)
        if self.wants_patch(call) and (display := _display(tool.result_display)):
            self.applied(call, [Change(None, display.file_diff)])
        if tool.result is None and tool.status is None:
            return
        if tool.timestamp:
            self.stamp(tool.timestamp)
        parts = [ResultPart(tool.result)] if isinstance(tool.result, str) else tool.result or []
        text = flatten(
            [part.function_response.response if part.function_response else part.text for part in parts]
        )
        self.result(tool.id, text, _STATUSES.get(tool.status, "unknown"), child=tool.agent_id, call=call)
