"""Codex: a rollout writes most things twice, as a response item and as an event."""

import re
from typing import Any

from msgspec import Raw

from seshmagic.harnesses.base.parsing import ABSENT, flatten, nested_json, parse_any, parser, text_of
from seshmagic.harnesses.base.patches import Change, replacement
from seshmagic.harnesses.base.reader import Abilities
from seshmagic.harnesses.base.state import Call
from seshmagic.harnesses.model import Status
from seshmagic.harnesses.readers.codex_history import CodexHistory
from seshmagic.harnesses.readers.codex_records import (
    FileChange,
    Line,
    Meta,
    MetaLine,
    Notice,
    Output,
    Payload,
)

_MAX_HELD_PROMPTS = 8
_INJECTED = re.compile(
    r"\s*(?:# AGENTS\.md|<(?:environment_context|user_instructions|turn_aborted|skill|user_shell_command"
    r"|user_action|permissions instructions)>)"
)
_EXIT_CODE = re.compile(r"^(?:Process exited with code|Exit code:) (-?\d+)|^Process running with", re.M)
_PATCH_COMMAND = re.compile(r"\bapply_?patch\b[^\n]{0,40}\n?\*\*\* Begin Patch")
_REFUSALS = ("apply_patch verification failed", "failed to parse function arguments", "patch rejected")
_SHELLS = frozenset({"shell", "shell_command", "exec_command", "local_shell", "container.exec"})
_COPIES = frozenset(
    {"agent_reasoning", "agent_reasoning_raw_content", "context_compacted", "web_search_end"}
    | {"Reasoning", "WebSearch", "ContextCompaction"}
)
_END_SIGNALS = {
    "exec_command_end": "exit_code",
    "CommandExecution": "exit_code",
    "patch_apply_end": "patch_apply",
    "FileChange": "patch_apply",
    "mcp_tool_call_end": "mcp_err",
    "McpToolCall": "mcp_err",
}
_NOTIFICATION = "<subagent_notification>"
_AGENT_STATUSES: dict[str | None, Status] = {
    "completed": "completed",
    "errored": "errored",
    "interrupted": "cancelled",
    "shutdown": "cancelled",
}
_MARKER_KINDS = {
    "task_started": "task_started",
    "task_complete": "task_complete",
    "turn_aborted": "task_complete",
    "turn_diff": "turn_diff",
    "error": "stream_error",
    "stream_error": "stream_error",
    "entered_review_mode": "review_mode",
    "exited_review_mode": "review_mode",
    "exec_command_begin": "tool_begin",
    "patch_apply_begin": "tool_begin",
    "mcp_tool_call_begin": "tool_begin",
}

_line, _payload, _output, _notice = parser(Line), parser(Payload), parser(Output), parser(Notice)
_meta_line, _meta, _changes = parser(MetaLine), parser(Meta), parser(dict[str, FileChange])


class CodexReader(CodexHistory):
    abilities = Abilities("always", lacks=("cost",))
    spawn_tools = frozenset({"spawn_agent"})
    result_source = "function_call_output"

    def is_edit(self, name: str, text: str) -> bool:
        if name == "apply_patch":
            return True
        return name in _SHELLS and "*** Begin Patch" in text and bool(_PATCH_COMMAND.search(text))

    def read(self, block: bytes) -> None:
        state = self.state
        self.model = self.header.model
        for line in self.records(block, _line):
            self.stamp(line.timestamp)
            payload, kind = line.payload, line.type
            if payload is None:
                self._bare(kind)
                continue
            if kind == "session_meta":
                wrapper = _meta_line(self.source)
                self.session_meta((wrapper and wrapper.payload) or Meta())
                inherited = state.replaying
            else:
                inherited = not state.own_part_began and self.is_inherited(line, payload)
            if inherited:
                self._inherit(payload)
            elif kind == "event_msg":
                self._event(payload)
            elif kind == "response_item":
                self._item(payload)
            elif kind == "turn_context":
                state.turn_id = payload.turn_id or state.turn_id
                self.move_to(payload.cwd)
                self.use_model(payload.model or self.model)
            elif kind == "token_usage_record":
                self.usage_record(payload)
            elif kind == "compacted":
                self.marker("compaction_boundary", kind, payload.message)
            elif kind != "session_meta":
                self.marker("unknown", kind)

    def _inherit(self, payload: Payload) -> None:
        self.counts.inherited_records += 1
        if self.ts_ms and self.ts_ms < (self.state.created_ms or 0):
            self.times.pop()
        if payload.info:
            self.token_count(payload.info)

    def _bare(self, kind: str | None) -> None:
        if kind is not None:
            self.state.prompts_from_events = self.state.prompts_from_events or False
            self._item(_payload(self.source) or Payload())
        elif not self.state.has_meta and (meta := _meta(self.source)) and meta.id:
            self.session_meta(meta)
        else:
            self.marker("unknown", None)

    def _event(self, event: Payload) -> None:
        kind = event.type or ""
        if kind == "token_count":
            if event.info:
                self.token_count(event.info)
        elif kind in _COPIES:
            return
        elif kind == "item_completed":
            item = _payload(event.item) or Payload()
            item.item = ABSENT
            self._event(item)
        elif kind in ("user_message", "UserMessage"):
            self._prompt_event(event.message or text_of(event.content))
        elif kind in ("agent_message", "AgentMessage"):
            self._reply(event.message or text_of(event.content), "event")
        elif kind in _END_SIGNALS:
            self._ended(event, _END_SIGNALS[kind])
        else:
            self._lifecycle(event, kind)

    def _lifecycle(self, event: Payload, kind: str) -> None:
        if kind == "task_started":
            self.state.turn_id, self.state.billed_by_count = event.turn_id, None
        elif kind in ("task_complete", "turn_aborted", "error"):
            self._release_prompts()
        default = "subagent_notification" if kind.startswith("collab_") else "unknown"
        self.marker(_MARKER_KINDS.get(kind, default), event.type, event.message or event.reason)
        if kind == "error":
            self.error(event.message or "")
        elif event.new_thread_id and (call := self.known_call(event.call_id)):
            self.delegate(call, event.new_thread_id)

    def _prompt_event(self, text: str) -> None:
        state = self.state
        if state.last_item_prompt != text[:200]:
            self.user(text)
        state.prompts_from_events, state.held_prompts, state.last_item_prompt = True, None, None

    def _user_item(self, text: str) -> None:
        """Mostly a copy of a prompt event, or injected.

        Amid a rollout's preamble it could be either, so it waits for the event or the model's answer.
        """
        state = self.state
        if text.lstrip().startswith(_NOTIFICATION):
            self._notified(text)
        elif _INJECTED.match(text):
            self.marker("prompt_context", "user")
        elif state.prompts_from_events is None and self.counts.markers:
            state.held_prompts = [*(state.held_prompts or ()), text]
            if len(state.held_prompts) >= _MAX_HELD_PROMPTS:
                self._release_prompts()
        elif not state.prompts_from_events:
            state.prompts_from_events, state.last_item_prompt = False, text[:200]
            self.user(text)

    def _notified(self, text: str) -> None:
        body = text.strip().removeprefix(_NOTIFICATION).removesuffix("</subagent_notification>")
        notice = _notice(nested_json(body)) or Notice()
        word = next(iter(notice.status), None) if isinstance(notice.status, dict) else notice.status
        # A path is the agent's id, unless it is a name such as `/root/research`.
        child = notice.agent_id or (None if "/" in (notice.agent_path or "") else notice.agent_path)
        self.marker("subagent_notification", "user")
        self.notification(text, _AGENT_STATUSES.get(word, "unknown"), child)

    def _release_prompts(self) -> None:
        if held := self.state.held_prompts:
            self.state.prompts_from_events, self.state.held_prompts = False, None
            for text in held:
                self.user(text)

    def _item(self, item: Payload) -> None:
        kind = item.type or ""
        if kind == "message" and item.role == "user":
            self._user_item(text_of(item.content))
            return
        if kind == "message" and item.role != "assistant":
            self.marker("system", item.role)
            return
        if self.state.held_prompts and kind != "ghost_snapshot":
            self._release_prompts()
        if kind.endswith("_call"):
            arguments = item.input if item.arguments is ABSENT else item.arguments
            arguments = item.action if arguments is ABSENT else arguments
            call = self.call(item.call_id or item.id, item.name or kind.removesuffix("_call"), arguments)
            if kind == "web_search_call" and item.status:
                self.state.open_calls.pop(call.tool_use_id or "", None)
                self.conclude(call, "errored" if item.status == "failed" else "completed", "status")
        elif kind.endswith("_output"):
            self._result(item)
        elif kind == "message":
            self._reply(text_of(item.content), "item")
        elif kind != "reasoning":
            self.marker("unknown", item.type, text_of(item.content))
        elif thought := text_of(item.content) or text_of(item.summary):
            self.assistant(thought, "thinking")
        else:
            self.state.span.thinking = True
            self.marker("encrypted_reasoning", kind, payload={"type": kind})

    def _reply(self, text: str, channel: str) -> None:
        """The first of a reply's two copies counts, so that either may be missing."""
        state = self.state
        if state.unpaired_reply == (self.counts.events, "item" if channel == "event" else "event"):
            state.unpaired_reply = None
            return
        self._release_prompts()
        self.counts.assistant_turns += 1
        self.assistant(text)
        state.unpaired_reply = self.counts.events, channel

    def _result(self, item: Payload) -> None:
        call, text = self.known_call(item.call_id), _output_text(item.output)
        signal = "patch_apply" if call and call.edits else "exit_code"
        status: Status = "completed"
        child = None
        if text.startswith("{") and (output := _output(nested_json(text))):
            child = output.agent_id if call is None or call.delegates else None
            if output.metadata and output.metadata.exit_code is not None:
                text = output.output or ""
                status = "errored" if output.metadata.exit_code else "completed"
            else:
                text = flatten(parse_any(text)) if "\\" in text else text
                status = "errored" if output.success is False else "completed"
        # Only the header counts: what a command printed may quote an exit code.
        elif code := _EXIT_CODE.search(text[:4096].partition("Output:\n")[0]):
            status = "running" if code[1] is None else "completed" if code[1] == "0" else "errored"
        elif text.startswith(_REFUSALS):
            status = "errored"
        elif text.startswith("aborted"):
            status = "cancelled"
        self.result(item.call_id, text, status, signal, child, call)

    def _ended(self, event: Payload, signal: str) -> None:
        tool_use_id = event.call_id or event.id
        failed = bool(event.exit_code) or event.success is False or event.status in ("failed", "declined")
        if signal == "mcp_err":
            failed = failed or _is_mcp_error(parse_any(event.result))
        call = self.known_call(tool_use_id)
        if call is None:
            self.marker("unknown", event.type, flatten(parse_any(event.aggregated_output)))
        if signal == "patch_apply" and not (call and call.edits):
            # A script applied it: no call holds the patch. Negative numbers belong to no call's row.
            patch = Call(-self.line, tool_use_id, "apply_patch", None, self.offset, self.line, self.ts_ms)
            patch.error_signal = signal if failed else None
            self.edit(patch, _file_changes(event.changes))
            self.conclude(patch, "completed", signal)
        elif call and signal == "patch_apply" and self.wants_patch(call):
            self.applied(call, _file_changes(event.changes))
        if call:
            self.conclude(call, "errored" if failed else "completed", signal)


def _output_text(output: Raw) -> str:
    value = parse_any(output)
    if isinstance(value, list):
        return flatten([part.get("text") if isinstance(part, dict) else part for part in value])
    return value if isinstance(value, str) else flatten(value)


def _is_mcp_error(result: Any) -> bool:
    if not isinstance(result, dict):
        return False
    answer = result.get("Ok", result)
    return "Err" in result or (isinstance(answer, dict) and answer.get("isError") is True)


def _file_changes(raw: Raw) -> list[Change]:
    changes = []
    for path, file in (_changes(raw) or {}).items():
        if file.content is None:
            changes.append(Change(path, file.unified_diff, file.move_path))
        else:
            old, new = (file.content, "") if file.type == "delete" else ("", file.content)
            changes.append(Change(path, replacement(old, new)))
    return changes
