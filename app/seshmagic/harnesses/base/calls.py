"""Pairs tool calls with their results, which may come many blocks later."""

import re
from hashlib import sha256
from typing import Any

from msgspec import Raw

from seshmagic.harnesses.base.parsing import flatten, parse_any, plain, too_deep
from seshmagic.harnesses.base.patches import Change, changes_of, set_patch, target_of
from seshmagic.harnesses.base.recorder import Recorder, S
from seshmagic.harnesses.base.state import (
    MAX_ANSWERED_CALLS,
    MAX_NAME_CHARACTERS,
    MAX_OPEN_CALLS,
    Call,
    remember,
)
from seshmagic.harnesses.model import Evidence, FileEdit, Relationship, Rows, Status, ToolCall
from seshmagic.harnesses.steps import Answered, Called, Edited, Permitted, Step
from seshmagic.protocol.actions import Permission

_TRUNCATED = re.compile(r"…\d+ (?:tokens|chars) truncated…|\[\d+ lines truncated\]")
_AGENT_TYPE_KEYS = ("subagent_type", "subagentType", "agent_type", "agent_name", "agent")


class CallRecorder(Recorder[S]):
    edit_tools: frozenset[str] = frozenset()
    spawn_tools: frozenset[str] = frozenset()
    result_source = "tool_result"

    def __init__(self, harness: str, state: S, rows: Rows | None) -> None:
        super().__init__(harness, state, rows)
        self.tool_names: dict[str, None] = {}
        self.edited_paths: dict[str, None] = {}
        self.answers: set[int] = set()
        self.steps: list[Step] = []
        self._call_rows: dict[int, ToolCall] = {}
        self._edit_rows: dict[int, dict[str | None, FileEdit]] = {}

    def is_edit(self, name: str, text: str) -> bool:
        return name in self.edit_tools

    def call(self, tool_use_id: str | None, name: str | None, arguments: Raw | str) -> Call:
        """`arguments` is JSON, or a string of JSON or of free text."""
        name, args = name and name[:MAX_NAME_CHARACTERS], parse_any(arguments)
        if isinstance(args, str) and not isinstance(arguments, str):
            arguments, args = args, parse_any(args)
        text = arguments if args is None and isinstance(arguments, str) else flatten(args)
        self.counts.tool_calls += 1
        number = self.counts.tool_calls
        call = Call(number, tool_use_id, name, self.message_id, self.offset, self.line, self.ts_ms)
        if tool_use_id:
            self.note_call(tool_use_id)
            remember(self.state.open_calls, tool_use_id, call, MAX_OPEN_CALLS)
        if event := self.assistant(text, "tool_use"):
            event.tool_use_id, event.tool_name, event.call_index = tool_use_id, name, number - 1
        self.steps.append(
            Called(
                number,
                self.counts.events,
                self.offset,
                tool_use_id,
                name,
                args,
                self.ts_ms or self.state.prompt_ms,
                self.state.cwd,
                self.header.cwd,
            )
        )
        if self.rows is not None:
            self._call_rows[number] = row = ToolCall(
                *self.place(number),
                tool_use_id=tool_use_id,
                name=name,
                target=target_of(args),
                args=None if too_deep(args) else args,
                args_json=arguments if isinstance(arguments, str) else _json_text(arguments),
            )
            self.rows.tool_calls.append(row)
        if name:
            self.tool_names[name] = None
            if self.is_edit(name, text):
                changes = changes_of(args, text)
                self.edit(call, changes)
                if self.rows is not None:
                    row.target = changes[0].path
            elif name in self.spawn_tools:
                call.delegates, call.agent_type = True, _agent_type(args)
                self.delegate(call, None)
        return call

    def known_call(self, tool_use_id: str | None) -> Call | None:
        if not tool_use_id:
            return None
        return self.state.open_calls.get(tool_use_id) or self.state.answered_calls.get(tool_use_id)

    def permit(self, call: Call | None, permission: Permission | None) -> None:
        """How a call was decided. Say so before its result."""
        if call and permission:
            self.steps.append(Permitted(call.number, permission))

    def permit_all(self, permission: Permission | None) -> None:
        """What the session's mode says of the calls from here on. None if each may be asked about."""
        self.steps.append(Permitted(None, permission))

    def result(
        self,
        tool_use_id: str | None,
        text: str,
        status: Status = "completed",
        error_signal: str = "tool_result.is_error",
        child: str | None = None,
        call: Call | None = None,
        detail: Raw | None = None,
    ) -> None:
        """`error_signal` says how an `errored` status was known. `call` stands in for a missing id."""
        call = call or self.known_call(tool_use_id)
        if call:
            self.conclude(call, status, error_signal)
            call.results += 1
            if call.error_signal:
                status, error_signal = "errored", call.error_signal
            self.steps.append(Answered(call.number, status, text, self.ts_ms, detail))
            if tool_use_id and self.state.open_calls.pop(tool_use_id, None):
                remember(self.state.answered_calls, tool_use_id, call, MAX_ANSWERED_CALLS)
            if child:
                self.delegate(call, child)
        elif child:
            self.relate(f"child:{child}", "delegated", self.session_id, child, "parent_call_result")
        if status == "errored":
            self.counts.tool_errors += call is None
            self.failed(text, call.name if call else None)
        if event := self.event("tool_result", "tool_result", text):
            payload = text.encode()
            event.tool_use_id, event.result_status = tool_use_id, status
            event.payload_bytes, event.payload_hash = len(payload), sha256(payload).hexdigest()[:16]
            event.payload_truncated, event.event_source = _was_truncated(text), self.result_source
            event.subagent_session_id, event.agent_id = child, child and child.removeprefix("agent-")
            if status == "errored":
                event.is_error, event.error_signal = True, error_signal
            if call:
                event.tool_name = call.name
                event.call_index, event.event_index = call.number - 1, call.results - 1

    def conclude(self, call: Call, status: Status, error_signal: str) -> None:
        """Record how a call ended. One failure outweighs any other report."""
        if call.offset < self.state.offset:
            self.answers.add(call.offset)
        if status == "errored" and not call.error_signal:
            call.error_signal = error_signal
            self.counts.tool_errors += 1
        if status in ("running", "unknown"):
            return
        failed = call.error_signal is not None
        if row := self._call_rows.get(call.number):
            row.is_error = failed
        if call.edits:
            for edit in self._edit_rows.get(call.number, {}).values():
                if edit.is_error is failed:
                    break
                edit.is_error = failed
                if failed or status == "cancelled":
                    set_patch(edit, None)
                    edit.lines_added = edit.lines_removed = 0

    def edit(self, call: Call, changes: list[Change]) -> None:
        call.edits = True
        if paths := [path for change in changes for path in (change.path, change.moved_to) if path]:
            event_id = self.counts.events
            self.steps.append(
                Edited(
                    call.number,
                    event_id,
                    self.offset,
                    call.tool_use_id,
                    call.name,
                    paths,
                    self.ts_ms or self.state.prompt_ms,
                    self.state.cwd,
                )
            )
        for change in changes:
            self.counts.file_edits += 1
            for path in filter(None, (change.path, change.moved_to)):
                self.edited_paths[path] = None
                self.texts.append(path)
            if self.rows is not None:
                edit = FileEdit(
                    *self.place(self.counts.file_edits),
                    tool_use_id=call.tool_use_id,
                    tool_name=call.name,
                    file_path=change.path,
                    cwd=self.state.cwd,
                    git_branch=self.header.git_branch,
                    moved_to=change.moved_to,
                )
                set_patch(edit, change.hunks())
                self.rows.file_edits.append(edit)
                self._edit_rows.setdefault(call.number, {})[change.path] = edit

    def wants_patch(self, call: Call) -> bool:
        """Whether `applied` has rows to improve; the index pass never has."""
        return call.number in self._edit_rows and not call.error_signal

    def applied(self, call: Call, changes: list[Change]) -> None:
        """Replace the patches drawn from a call's arguments with what its result recorded."""
        edits = self._edit_rows.get(call.number, {})
        for change in changes:
            path = next(iter(edits)) if len(edits) == len(changes) == 1 else change.path
            if edit := _edit_of(edits, path):
                edit.user_modified = change.user_modified
                if hunks := change.hunks():
                    set_patch(edit, hunks)

    def delegate(self, call: Call, child: str | None) -> Relationship:
        evidence: Evidence = "parent_call_result" if child else "parent_call"
        link = self.relate(f"call:{call.number}", "delegated", self.session_id, child, evidence)
        link.evidence_ref, link.call_line = call.tool_use_id, call.line
        link.spawned_at_ms, link.child_agent_type = call.ts_ms, call.agent_type
        return link


def _was_truncated(text: str) -> bool:
    # The pattern has no fixed start, and alone would take a quarter of a page's time.
    return text.startswith("<persisted-output>") or (" truncated" in text and bool(_TRUNCATED.search(text)))


def _json_text(arguments: Raw) -> str | None:
    return None if (text := plain(arguments)) == "null" else text


def _agent_type(args: Any) -> str | None:
    names = (args.get(key) for key in _AGENT_TYPE_KEYS) if isinstance(args, dict) else ()
    return next((name for name in names if isinstance(name, str)), None)


def _edit_of(edits: dict[str | None, FileEdit], path: str | None) -> FileEdit | None:
    """A result names in full the path that the call may have given relative."""
    while path and path not in edits:
        path = path[-4096:].partition("/")[2]
    return edits.get(path)
