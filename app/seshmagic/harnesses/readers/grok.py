"""Grok Build: a session's directory, joined by `bundle`."""

from typing import Any

from seshmagic.harnesses.base.parsing import Part, Time, flatten, parser, text_of
from seshmagic.harnesses.base.reader import Abilities, Reader
from seshmagic.harnesses.base.state import State
from seshmagic.harnesses.model import Status
from seshmagic.harnesses.readers.cursor_agent import user_query
from seshmagic.harnesses.readers.grok_bundle import sections
from seshmagic.harnesses.readers.grok_records import ChatRow, Facts, Params, Tokens, UpdateRow
from seshmagic.harnesses.readers.grok_steps import Kind, Step, merge
from seshmagic.harnesses.usage import Counter, Measured, measure

_TICKS_PER_DOLLAR = 1e10
_CHUNKS: dict[str | None, Kind] = {
    "user_message_chunk": "prompt",
    "agent_message_chunk": "text",
    "agent_thought_chunk": "thinking",
}
_STATUSES: dict[str | None, Status] = {
    "completed": "completed",
    "failed": "errored",
    "cancelled": "cancelled",
}


_facts, _chat_row, _update_row = parser(Facts), parser(ChatRow), parser(UpdateRow)


def _measure(tokens: Tokens) -> Measured:
    if tokens.input_tokens is None and tokens.output_tokens is None:
        return measure("context-proxy", total=tokens.total_tokens)
    counters = tokens.input_tokens, tokens.output_tokens, tokens.reasoning_tokens, tokens.cached_read_tokens
    cost = None if tokens.cost_usd_ticks is None else tokens.cost_usd_ticks / _TICKS_PER_DOLLAR
    return measure("per-request", *counters, total=tokens.total_tokens, cost_usd=cost, cache_in_prompt=True)


class GrokReader(Reader[State]):
    abilities = Abilities("sometimes")
    incremental = False
    edit_tools = frozenset({"search_replace", "write", "Write", "StrReplace", "Edit"})

    def read(self, block: bytes) -> None:
        self._chat: list[Step] = []
        self._updates: list[Step] = []
        self._context_tokens: Counter = None
        self._chunks: list[str] = []
        files, lines, counted = [], 0, 0
        for name, start, end in list(sections(block)) or [("chat_history.jsonl", 0, len(block))]:
            lines, counted = lines + block.count(b"\n", counted, start), start
            files.append((name, start, end, lines))
        # The summary is read first, since it names the session.
        for name, start, end, lines in sorted(files, key=lambda file: file[0] != "summary.json"):
            self.state.offset, self.counts.lines = start, lines
            self._file(name, block[start:end])
        self.state.offset, self.counts.lines = 0, block.count(b"\n")
        if self._context_tokens is not None and not any(step.usage for step in self._updates):
            proxy = measure("context-proxy", total=self._context_tokens)
            self._updates.append(self._step("request", id="context", usage=proxy))
        last = {(step.kind, step.id, step.model): step for step in self._updates}
        updates = [
            step for step in self._updates if not step.id or last[step.kind, step.id, step.model] is step
        ]
        for step in merge(self._chat, updates):
            self._report(step)
        if not self._chat:
            self.counts.assistant_turns = sum(step.kind == "text" for step in updates)

    def _step(self, kind: Kind, **details: Any) -> Step:
        return Step(kind=kind, offset=self.offset, line=self.line, source=self.source, **details)

    def _file(self, name: str, content: bytes) -> None:
        if name == "chat_history.jsonl":
            for row in self.records(content, _chat_row):
                self._chat += self._chat_steps(row)
        elif name == "updates.jsonl":
            for update in self.records(content, _update_row):
                self._update(update.params, update.params.meta.agent_timestamp_ms or update.timestamp)
            self._join_chunks()
        else:
            for facts in self.records(content, _facts):
                self.counts.records -= 1
                self._sidecar(name, facts)

    def _sidecar(self, name: str, facts: Facts) -> None:
        header = self.header
        self.stamp(facts.updated_at)
        self.stamp(facts.created_at)
        if name == "summary.json":
            header.session_id, header.title = facts.info.id, facts.generated_title
            header.git_branch, header.model = facts.head_branch, facts.current_model_id
            self.move_to(facts.info.cwd)
            if parent := facts.parent_session_id:
                spawned = (facts.session_kind or "").startswith("subagent")
                self.descend_from(parent, "delegated" if spawned else "fork", "child_header")
        elif name.startswith("subagents/"):
            link = self.relate(name, "delegated", self.session_id, facts.child_session_id, "parent_header")
            link.child_agent_type, link.evidence_locator = facts.subagent_type, name
        elif name.startswith("compaction_checkpoints/"):
            self.marker("compaction_boundary", name)
        else:
            self.marker("signals" if name == "signals.json" else "unknown", name)

    def _chat_steps(self, row: ChatRow) -> list[Step]:
        kind, text, step = row.type or row.role, text_of(row.content), self._step
        if kind == "user" and row.synthetic_reason in (None, "interjection"):
            if "<user_query>" in text or not text.startswith(("<user_info>", "<system-reminder>")):
                return [step("prompt", text=user_query(text))]
        elif kind == "assistant":
            self.counts.assistant_turns += 1
            prose: list[tuple[Kind, str | None]] = [("thinking", row.reasoning_content), ("text", text)]
            steps = [step(what, text=words, model=row.model_id) for what, words in prose if words]
            for tool in row.tool_calls or ():
                function = tool.function or tool
                steps.append(
                    step(
                        "call",
                        id=tool.id,
                        name=function.name,
                        arguments=function.arguments,
                        model=row.model_id,
                    )
                )
            return steps
        elif kind in ("tool_result", "tool"):
            return [step("result", id=row.tool_call_id, text=text)]
        elif kind == "reasoning":
            thought = text_of(row.summary) or text
            return [step("thinking", text=thought) if thought else step("marker", name="encrypted_reasoning")]
        elif kind == "backend_tool_call" and row.kind:
            return [step("call", id=row.kind.id, name=row.kind.tool_type, arguments=row.kind.action)]
        if kind == "user":
            return [step("marker", name="synthetic_turn", subkind=row.synthetic_reason or kind, text=text)]
        return [step("marker", name="system" if kind == "system" else "unknown", subkind=kind)]

    def _update(self, params: Params, time: Time) -> None:
        update, steps = params.update, self._updates
        kind, content = update.session_update, update.content
        self._context_tokens = params.meta.total_tokens or update.total_tokens or self._context_tokens
        if prose := _CHUNKS.get(kind):
            if not self._chunks or steps[-1].kind != prose:
                self._join_chunks()
                steps.append(self._step(prose, time=time))
            self._chunks.append((content.text if isinstance(content, Part) else None) or "")
            return
        self._join_chunks()
        if kind == "tool_call":
            # A title is the tool's name, or a sentence about this one call.
            call_id, tool = (
                update.tool_call_id,
                update.title if (update.title or "").isidentifier() else update.kind,
            )
            steps.append(self._step("call", time=time, id=call_id, name=tool, arguments=update.raw_input))
        if kind in ("tool_call", "tool_call_update"):
            if status := _STATUSES.get(update.status):
                parts = [part.content or part for part in content] if isinstance(content, list) else []
                text = text_of([*parts]) or flatten(update.raw_output)
                steps.append(
                    self._step("result", time=time, id=update.tool_call_id, text=text, status=status)
                )
            return
        name = "task_complete" if kind == "turn_completed" else "unknown"
        steps.append(self._step("marker", time=time, name=name, subkind=kind))
        if usage := update.usage:
            turn = update.prompt_id or params.meta.prompt_id or f"#{self.line}.{len(steps)}"
            by_model: dict[Any, Tokens] = usage.model_usage or {}
            if len(by_model) < 2:
                by_model = {next(iter(by_model), None): usage}
            for model, tokens in by_model.items():
                steps.append(self._step("request", time=time, id=turn, model=model, usage=_measure(tokens)))

    def _join_chunks(self) -> None:
        if self._chunks:
            self._updates[-1].text, self._chunks = "".join(self._chunks), []

    def _report(self, step: Step) -> None:
        self.offset, self.line, self.source = step.offset, step.line, step.source
        self.stamp(step.time)
        self.use_model(step.model or self.model)
        if step.kind == "prompt":
            self.user(step.text)
        elif step.kind == "call":
            self.call(step.id, step.name, step.arguments)
        elif step.kind == "result":
            self.result(step.id, step.text, step.status)
        elif step.kind == "request":
            self.request(f"{self.record_key(step.id)}:{step.model or ''}", "request-span", step.usage)
        elif step.kind == "marker":
            self.marker(step.name or "unknown", step.subkind, step.text)
        else:
            self.assistant(step.text, step.kind)
