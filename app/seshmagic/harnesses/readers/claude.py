"""Claude Code: one JSONL record per content block."""

import re
from zlib import crc32

from seshmagic.harnesses.base.parsing import flatten, parse_any, parser, text_of
from seshmagic.harnesses.base.patches import Change
from seshmagic.harnesses.base.reader import Abilities
from seshmagic.harnesses.base.state import Call, remember
from seshmagic.harnesses.base.unread import as_json
from seshmagic.harnesses.model import Relationship, Status
from seshmagic.harnesses.readers.claude_records import (
    BOOKKEEPING,
    IGNORED_FIELDS,
    Attachment,
    Block,
    CostState,
    Ending,
    Message,
    Outcome,
    Record,
    ResultPart,
)
from seshmagic.harnesses.readers.claude_requests import ClaudeRequests, ClaudeState
from seshmagic.protocol.actions import Permission

_UUID_LENGTH = 36
_RECENT_RECORDS = 64
_RECENT_TURNS = 2048
_OUT_OF_ORDER_MS = 60_000
_CONTROL_KINDS = {
    "<command-name>": "slash_command_invocation",
    "<command-message>": "slash_command_invocation",
    "<local-command-caveat>": "slash_command_caveat",
    "<local-command-": "slash_command_output",
    "<bash-input>": "shell_input",
    "<bash-stdout>": "shell_output",
    "<bash-stderr>": "shell_output",
    "[Request interrupted": "interruption",
    "Stop hook feedback:": "meta",
}
_CONTROL = re.compile("|".join(map(re.escape, _CONTROL_KINDS)))
_WRAPPERS = re.compile(r"(?:\s*<(system-reminder|ide_opened_file|ide_selection)>.*?</\1>)*+\s*", re.S)
_AGENT_MESSAGE = re.compile(
    r"(?:Another Claude session sent a message[^\n]*\n\s*)?<(?:teammate|cross-session|agent)-message[\s>]"
)
_ORIGIN_KINDS = {"human": None, "channel": None, "peer": "agent_message", "coordinator": "agent_message"}
_PARSED_RESULT_BYTES = 600
_INTERRUPTED = re.compile(rb'"interrupted": ?true')
_NOTIFICATION = "<task-notification>"
_TASK_FIELD = re.compile(r"<(task-id|tool-use-id|status|summary)>([^<]{0,256})")
_TASK_STATUSES: dict[str | None, Status] = {
    "completed": "completed",
    "failed": "errored",
    "killed": "cancelled",
}
_MODES: dict[str, Permission] = {"bypassPermissions": "bypassed", "dontAsk": "allowed"}
_SYSTEM_KINDS = {"compact_boundary": "compaction_boundary", "away_summary": "summary"}


_record, _outcome, _ending, _cost_state = parser(Record), parser(Outcome), parser(Ending), parser(CostState)


def _result_text(content: str | ResultPart | list[str | ResultPart] | None) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    if isinstance(content, list):
        return "\n".join(filter(None, map(_result_text, content)))
    if content.text is not None:
        return content.text
    shown = content.title, content.url, content.error_code, content.stdout, content.stderr
    return "\n".join(filter(None, (*shown, flatten(as_json(content.content)))))


def _status(record: Record, block: Block, text: str) -> Status:
    content, detail = block.content, record.tool_use_result
    if block.is_error or text.startswith("<tool_use_error>"):
        return "errored"
    if isinstance(content, ResultPart):
        return "errored" if content.error_code or content.return_code else "completed"
    # A long result is mostly output, which is not worth parsing twice. A command's flags follow it.
    view = memoryview(detail)
    if len(view) > _PARSED_RESULT_BYTES and bytes(view[2:9]) not in (b"success", b'status"'):
        flags = bytes(view[-300:])
        return "cancelled" if b"true" in flags and _INTERRUPTED.search(flags) else "completed"
    if view[0] != ord("{") or not (ending := _ending(detail)):
        return "completed"
    if ending.success is False or ending.status in ("failed", "error"):
        return "errored"
    return "cancelled" if ending.interrupted else "completed"


def _permission(record: Record) -> Permission | None:
    if record.tool_denial_kind:
        return None if record.tool_denial_kind == "interrupted" else "denied"
    match record.permission_decision:
        case {"decision": "reject" | "deny"}:
            return "denied"
        case {"decision": "accept" | "allow"} as decision:
            return "asked" if str(decision.get("source")).startswith("user") else "allowed"
    return None


class ClaudeReader(ClaudeRequests):
    abilities = Abilities("sometimes")
    state_type = ClaudeState
    ignored_fields = IGNORED_FIELDS
    edit_tools = frozenset({"Edit", "MultiEdit", "Write", "NotebookEdit"})
    spawn_tools = frozenset({"Task", "Agent"})

    def read(self, block: bytes) -> None:
        state, header = self.state, self.header
        for record in self.records(block, _record):
            self.stamp(record.timestamp)
            if record.uuid and self._is_repeat(record, record.uuid):
                self.skip()
                self.counts.inherited_records += 1
                continue
            self.message_id, self.parent_id = record.uuid, record.parent_uuid
            self.sidechain = record.is_sidechain is True
            if record.cwd != state.cwd:
                self.move_to(record.cwd)
            if record.git_branch != header.git_branch or record.version != header.agent_version:
                header.git_branch = record.git_branch or header.git_branch
                header.agent_version = record.version or header.agent_version
            if state.subagent is None or record.session_id != header.root_session_id:
                self._identify(record)
            if record.forked_from or record.request_session_id:
                self._note_fork(record)
            if record.permission_mode:
                self.permit_all(_MODES.get(record.permission_mode))
            if (message := record.message) and record.type == "assistant":
                self._assistant(record, message)
            elif message and record.type == "user":
                self._user(record, message)
            else:
                self._other(record)

    def _is_repeat(self, record: Record, uuid: str) -> bool:
        """A resume or a compaction may write earlier records into the file again.

        The state must stay small. So a recent record is known by itself, and an older one by its turn.
        A turn that is not known is listed.
        """
        state, ts_ms = self.state, self.ts_ms or 0
        said, answered = record.message.content if record.message else None, None
        if isinstance(said, list):
            first = said[0] if said else Block()
            said, answered = first.text or first.id, first.tool_use_id
        fingerprint = crc32(f"{uuid}{ts_ms}{answered}{said and said[:64]}".encode())
        opens_turn = (record.type == "user" and not answered) or record.subtype == "compact_boundary"
        if ts_ms <= state.newest_ms:
            if fingerprint in state.recent_records:
                state.repeated_ms = None
                return True
            if (seconds := state.turn_seconds.get(fingerprint)) is not None:
                state.repeated_ms = ts_ms - 1000 * seconds, ts_ms + 1000 * seconds
                return True
            # A clock can be set back, so an earlier time alone never makes a record a repeat.
            if not opens_turn and (times := state.repeated_ms) and times[0] <= ts_ms <= times[1]:
                return True
        state.repeated_ms, state.newest_ms = None, max(ts_ms, state.newest_ms)
        state.recent_records.append(fingerprint)
        del state.recent_records[:-_RECENT_RECORDS]
        if opens_turn or not state.turn_seconds:
            self._open_turn(fingerprint, ts_ms)
        elif state.turn:
            opening, opened_ms = state.turn
            if (distance_ms := abs(ts_ms - opened_ms)) > 1000 * state.turn_seconds[opening]:
                state.turn_seconds[opening] = distance_ms // 1000 + 1
        return False

    def _open_turn(self, fingerprint: int, ts_ms: int) -> None:
        state = self.state
        if len(state.turn_seconds) == _RECENT_TURNS and ts_ms < state.newest_ms - _OUT_OF_ORDER_MS:
            # It may be a forgotten turn. Remembering it would push out those that the repeat comes to next.
            state.turn = None
            self.not_understood("possible_repeat")
        else:
            state.turn = fingerprint, ts_ms
            remember(state.turn_seconds, fingerprint, 0, _RECENT_TURNS)

    def _identify(self, record: Record) -> None:
        state, header, root = self.state, self.header, record.session_id
        if state.subagent is None and record.uuid:
            state.subagent = bool(record.is_sidechain and record.agent_id)
            if state.subagent:
                header.session_id = f"agent-{record.agent_id}"
                if root and root != self.session_id:
                    self.descend_from(root, "delegated", "child_root").origin_session_id = root
        if not root:
            return
        previous, header.root_session_id = header.root_session_id, root
        state.first_session_id = state.first_session_id or root
        if state.subagent:
            return
        header.session_id = root
        # Copied history may keep the id of the session that it was copied from.
        named_by_file = len(state.session_id or "") == _UUID_LENGTH
        ancestor = root if named_by_file else previous
        if ancestor and previous != root and ancestor != self.session_id:
            self.descend_from(ancestor, "resume", "child_header").origin_session_id = state.first_session_id

    def _note_fork(self, record: Record) -> None:
        """A fork's copied records name the session that they were first written in."""
        origin = (record.forked_from and record.forked_from.session_id) or record.request_session_id
        is_new = origin not in (self.session_id, self.header.root_session_id, self.header.parent_session_id)
        if origin and is_new and not self.sidechain:
            self.descend_from(origin, "fork", "child_header")

    def _assistant(self, record: Record, message: Message) -> None:
        content = message.content
        blocks = [Block("text", content)] if isinstance(content, str) else content or []
        if message.model == "<synthetic>":
            self.skip()
            notice = "\n".join(block.text for block in blocks if block.text)
            self.marker("synthetic_turn", "assistant", notice)
            if record.is_api_error_message:
                self.error(notice)
            return
        self.lacks_text = content is None
        if message.usage and not (message.id or record.request_id):
            # Nothing says which lines repeat one response's usage.
            self.not_understood("assistant.usage")
        response = self.open_response(record, message, blocks)
        self.message_id = response.key if response.key_source == "request-span" else message.id or record.uuid
        self.request_id, self.stop_reason = record.request_id, message.stop_reason
        if message.model != self.model:
            self.use_model(message.model)
        for block in blocks:
            self._assistant_block(record, block)
        self.request(response.key, response.key_source, self.usage)
        tokens = message.usage
        if (
            tokens
            and (iterations := tokens.iterations)
            and (len(iterations) > 1 or iterations[0].type != "message")
        ):
            self.side_requests(response.key, tokens)

    def _assistant_block(self, record: Record, block: Block) -> None:
        kind = block.type or ""
        if kind in ("tool_use", "server_tool_use", "mcp_tool_use"):
            copy = self.known_call(block.id)
            if not copy or copy.message_id != self.message_id:
                self.call(block.id, block.name, block.input)
        elif kind == "text" and block.text is not None:
            self.assistant(block.text)
        elif kind == "thinking" and block.thinking:
            self.assistant(block.thinking, "thinking")
        elif kind == "redacted_thinking" or (kind == "thinking" and block.thinking == ""):
            self.state.span.thinking = True
            self.marker("encrypted_reasoning", kind, payload={"type": kind})
        elif kind.endswith("_tool_result"):
            self._result(record, block)
        elif kind == "compaction":
            self.marker("summary", kind, _result_text(block.content), {"type": kind})
        else:
            self._unsupported(block)

    def _unsupported(self, block: Block) -> None:
        self.lacks_text |= block.type in ("text", "thinking")
        self.unknown(block.type, block, "unsupported_block", always=bool(block.id and block.name))

    def _user(self, record: Record, message: Message) -> None:
        self.state.user_records += 1
        if not isinstance(message.content, list):
            self._said(record, message.content or "")
            return
        texts, answers = [], False
        for block in message.content:
            if block.type == "tool_result":
                answers = True
                self._result(record, block)
            elif block.type == "text" and block.text is not None:
                texts.append(block.text)
            else:
                self._unsupported(block)
        if answers and texts:
            self.user("\n".join(texts), "meta")
        elif message.content and not answers:
            self._said(record, "\n".join(texts), attached=len(texts) < len(message.content))

    def _said(self, record: Record, text: str, *, attached: bool = False) -> None:
        wrapped = wrappers.end() if (wrappers := _WRAPPERS.match(text)) else 0
        origin = record.origin and record.origin.kind
        if record.is_compact_summary:
            self.user(text, "compact_summary")
        elif text.startswith(_NOTIFICATION, wrapped):
            self._notified(text, wrapped)
        elif control := _CONTROL.match(text, wrapped):
            self.user(text, _CONTROL_KINDS[control[0]])
        elif origin != "human" and _AGENT_MESSAGE.match(text, wrapped):
            # A teammate's own transcript opens with the message that gives it its task.
            self.user(text, "task" if self.sidechain and not self.counts.events else "agent_message")
        elif origin and not self.sidechain and (sender := _ORIGIN_KINDS.get(origin, "meta")):
            self.user(text, sender)
        elif record.is_meta or record.turn_origin == "scheduled" or (wrapped == len(text) and not attached):
            self.user(text, "meta")
        else:
            if text[:wrapped].strip():
                self.marker("prompt_context", "user", text[:wrapped])
                text = text[wrapped:]
            self.user(text, "task" if self.sidechain else None)

    def _notified(self, text: str, start: int) -> None:
        # The first of each counts: the task's own report follows, and may quote anything.
        fields = dict(reversed(_TASK_FIELD.findall(text, start)))
        self.state.shares_totals |= "<subagent_tokens>" in text
        is_agent = "task-id" in fields and fields.get("summary", "").startswith("Agent ")
        status = _TASK_STATUSES.get(fields.get("status"), "unknown")
        if event := self.notification(text, status, f"agent-{fields['task-id']}" if is_agent else None):
            event.tool_use_id = fields.get("tool-use-id")

    def _result(self, record: Record, block: Block) -> None:
        call, child = self.known_call(block.tool_use_id), None
        if not call or call.delegates or call.name == "Skill":
            outcome = _outcome(record.tool_use_result)
            child = f"agent-{outcome.agent_id}" if outcome and outcome.agent_id else None
        elif self.wants_patch(call) and (outcome := _outcome(record.tool_use_result)):
            self.applied(call, [Change(None, outcome.structured_patch, None, outcome.user_modified)])
        text = _result_text(block.content)
        status = _status(record, block, text)
        signal = "tool_result.is_error" if block.is_error else "status"
        if record.permission_decision or record.tool_denial_kind:
            self.permit(call, _permission(record))
        self.result(block.tool_use_id, text, status, signal, child, call, record.tool_use_result)

    def delegate(self, call: Call, child: str | None) -> Relationship:
        link = super().delegate(call, child)
        self.state.shares_totals = True
        # A subagent does not know how deep it is itself.
        link.spawn_depth = None if self.sidechain else 1
        return link

    def _other(self, record: Record) -> None:
        kind = record.type
        if marker_kind := BOOKKEEPING.get(kind or ""):
            self.skip()
            self._bookkeeping(record, marker_kind)
        elif kind == "system":
            self._system(record)
        elif kind == "attachment" and record.attachment:
            self._attachment(record, record.attachment)
        elif kind == "summary" and record.summary is not None:
            self.marker("summary", kind, record.summary)
        elif (title := record.custom_title or record.ai_title) and kind in ("custom-title", "ai-title"):
            self.set_title(title, chosen=kind == "custom-title")
            self.marker("system", kind, title)
        else:
            self.unknown(kind, always=kind in ("user", "assistant", "summary"))

    def _bookkeeping(self, record: Record, marker_kind: str) -> None:
        kind = record.type
        if kind == "queue-operation" and record.reason == "absorbed_mid_turn" and record.content:
            self._mid_turn(record, text_of(record.content))
            return
        self.marker(marker_kind, kind, record.summary)
        if kind == "cost-state":
            self.compare_totals(_cost_state(self.source) or CostState())
        elif successor := record.continued_in_session_id:
            self.relate(f"continued:{successor}", "continuation", self.session_id, successor, "parent_header")

    def _system(self, record: Record) -> None:
        subtype, text = record.subtype, text_of(record.content)
        if text or subtype in ("api_error", "init"):
            self.skip()
        if subtype == "api_error":
            self.marker("stream_error", subtype)
            self.error(text or flatten(parse_any(record.error)))
        else:
            self.marker(_SYSTEM_KINDS.get(subtype or "", "system"), subtype or "system", text)

    def _attachment(self, record: Record, attachment: Attachment) -> None:
        """Context that the harness injected, unless it is a message that came in mid-turn."""
        self.skip()
        kind, text = attachment.type, text_of(attachment.prompt)
        if kind == "teammate_mailbox":
            self.user(flatten(as_json(attachment.messages)), "agent_message")
        elif kind != "queued_command" and not attachment.command_mode:
            self.marker("prompt_context", kind)
        elif kind != "queued_command" or attachment.prompt is None:
            self.unknown(kind)
        elif attachment.command_mode in ("prompt", None):
            record.origin, record.is_meta = attachment.origin, attachment.is_meta
            self._mid_turn(record, text)
        else:
            notifies = text.startswith(_NOTIFICATION)
            self.marker("subagent_notification", kind, None if notifies else text)
            if notifies:
                self._mid_turn(record, text)

    def _mid_turn(self, record: Record, text: str) -> None:
        """A prompt typed mid-turn leaves an attachment, a queue record, or both."""
        trace, earlier = (record.type or "", text[:200]), self.state.mid_turn_prompt
        if earlier and earlier[0] != trace[0] and earlier[1] == trace[1]:
            self.state.mid_turn_prompt = None
        else:
            self.state.mid_turn_prompt = trace
            self._said(record, text)
