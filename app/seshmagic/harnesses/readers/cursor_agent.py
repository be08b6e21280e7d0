"""Cursor's agent transcripts: prompts, replies and calls, with no results, models or usage."""

import re
from datetime import UTC, datetime

from msgspec import Raw

from seshmagic.harnesses.base.parsing import ABSENT, NativeRecord, parser
from seshmagic.harnesses.base.reader import EVIDENCE_KINDS, Abilities, Reader
from seshmagic.harnesses.base.state import State

EDIT_TOOLS = frozenset(
    {"Write", "StrReplace", "Delete", "EditNotebook", "ApplyPatch", "Edit", "MultiEdit", "apply_patch"}
    | {"edit_file", "edit_file_v2", "search_replace", "write", "delete_file", "edit_notebook"}
)
_TIMESTAMP = re.compile(
    r"<timestamp>\w+, (\w{3})\w* (\d+, \d+, \d+:\d+)\s([AP]M) \(UTC(?:([+-])(\d\d?)(?::(\d\d))?)?\)"
)


class Block(NativeRecord):
    type: str | None = None
    text: str | None = None
    thinking: str | None = None
    error: str | None = None
    name: str | None = None
    input: Raw = ABSENT


class Message(NativeRecord):
    content: str | list[Block] | None = None


class Line(NativeRecord):
    role: str | None = None
    type: str | None = None
    error: str | None = None
    message: Message | None = None


_line = parser(Line)


def user_query(text: str) -> str:
    """The prompt, without the context that was wrapped around it."""
    _, opened, rest = text.partition("<user_query>")
    return (rest.rpartition("</user_query>")[0] or rest).strip() if opened else text


def _prompt_time(text: str) -> float | None:
    if not (match := _TIMESTAMP.search(text.partition("<user_query>")[0])):
        return None
    month, rest, half, sign, hours, minutes = match.groups()
    try:
        local = datetime.strptime(f"{month} {rest} {half}", "%b %d, %Y, %I:%M %p").replace(tzinfo=UTC)
    except ValueError:
        return None
    ahead_seconds = int(hours or 0) * 3600 + int(minutes or 0) * 60
    return local.timestamp() + (ahead_seconds if sign == "-" else -ahead_seconds)


class CursorMessages(Reader[State]):
    """What an agent transcript and the CLI's database have in common."""

    edit_tools = EDIT_TOOLS
    spawn_tools = frozenset({"Task", "Subagent"})

    def prompt(self, text: str) -> None:
        self.stamp(_prompt_time(text))
        self.state.prompt_ms = self.ts_ms or self.state.prompt_ms
        self.user(user_query(text))

    def end_reply(self) -> None:
        self.counts.assistant_turns += 1
        self.request(self.record_key(None), "record-id", None)


class CursorAgentReader(CursorMessages):
    abilities = Abilities(
        "never",
        evidence_kinds=EVIDENCE_KINDS[:-1],
        records_spawn_time=False,
        lacks=("event_time", "tool_result", "model", "usage", "cost"),
    )

    def read(self, block: bytes) -> None:
        for line in self.records(block, _line):
            self.ts_ms = None
            content = line.message.content if line.message else None
            blocks = [Block("text", content)] if isinstance(content, str) else content or []
            if line.role == "user":
                self.prompt("\n".join(part.text for part in blocks if part.text))
            elif line.role == "assistant":
                self._assistant(blocks)
            elif line.type == "turn_ended":
                self._turn_ended(line.error)
            else:
                self.unknown(line.type or line.role)

    def _assistant(self, blocks: list[Block]) -> None:
        for block in blocks:
            if block.type == "text":
                self.assistant(block.text)
            elif block.type in ("thinking", "reasoning"):
                self.assistant(block.thinking or block.text, "thinking")
            elif block.type == "tool_use":
                self.call(None, block.name and block.name.removeprefix("functions."), block.input)
            elif block.type == "turn_ended":
                self._turn_ended(block.error)
            else:
                self.unknown(block.type, block, "unsupported_block")
        if any(block.type != "turn_ended" for block in blocks):
            self.end_reply()

    def _turn_ended(self, error: str | None) -> None:
        self.marker("task_complete", "turn_ended")
        if error:
            self.error(error)
