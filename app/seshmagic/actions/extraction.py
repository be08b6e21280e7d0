"""Turns a reader's steps into facts. The result does not depend on where the steps are cut.

extractor = Extractor(session_id, patterns, saved)    # `saved` is empty at the start of a transcript
facts = extractor.feed(indexed.steps)                 # of the calls that have ended
saved = extractor.save()                              # it quotes the transcript, so store it encrypted
facts += extractor.unfinished()                       # of the calls that may yet be answered
"""

import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from seshmagic.actions import git, tools
from seshmagic.actions.programs import Invocation, names, resolve
from seshmagic.actions.risks import Memory, judge_command, judge_files, judge_sql
from seshmagic.actions.shell import parse
from seshmagic.harnesses.causes import cause_of
from seshmagic.harnesses.steps import Answered, Called, Edited, Step
from seshmagic.protocol.actions import ActionKind, CallOutcome, Permission

EXTRACTOR_VERSION = 2
"""Raise it when a rule or a fact changes. Stored sessions are then extracted again."""

MAX_TEXT_CHARACTERS = 2000
_MAX_OPEN_CALLS = 64
_MAX_DURATION_MS = 2**31 - 1
_OUTCOMES: dict[str, CallOutcome] = {"completed": "succeeded", "errored": "failed", "cancelled": "cancelled"}
_PRELIMINARIES = names("cd pushd export set source . sleep echo") | {""}
_PROCESS = re.compile(r"^Process running with session ID (\d{1,12})$", re.M)

Patterns = Mapping[str, Callable[[str], object]]
"""A tenant's own rules: for each name, a test of a command or a path."""


class Fact(Struct, gc=False, omit_defaults=True):
    """`identity` is equal for the copies of one call in a fork, a resume or a second upload.

    `text` is a command, a path or a commit's subject. `reference` is a SHA or a pull request's address.
    `is_elsewhere` says that a commit was made outside the session's own checkout.
    """

    kind: ActionKind
    identity: str
    event_id: int
    offset: int
    ts_ms: int | None
    tool: str
    permission: Permission | None = None
    outcome: CallOutcome | None = None
    duration_ms: int | None = None
    text: str | None = None
    program: str | None = None
    is_parsed: bool = True
    error: str | None = None
    rule: str | None = None
    reference: str | None = None
    branch: str | None = None
    is_elsewhere: bool = False


class _Open(Struct, array_like=True):
    """A call that awaits its result. `process` is one that it left running, or with `polls` asks after."""

    fact: Fact
    rules: list[str] = []
    subject: str | None = None
    intent: git.Intent | None = None
    in_background: bool = False
    process: str | None = None
    polls: bool = False


class _State(Struct, omit_defaults=True):
    mode: Permission | None = None
    memory: Memory = msgspec.field(default_factory=Memory)
    open: dict[int, _Open] = {}


class Extractor:
    def __init__(self, session_id: str, patterns: Patterns | None = None, saved: bytes = b"") -> None:
        self._session_id, self._patterns = session_id, patterns or {}
        self._state = msgspec.msgpack.decode(saved, type=_State) if saved else _State()
        self._facts: list[Fact] = []

    def feed(self, steps: Iterable[Step]) -> list[Fact]:
        state = self._state
        for step in steps:
            if isinstance(step, Called):
                self._called(step)
            elif isinstance(step, Answered):
                self._answered(step)
            elif isinstance(step, Edited):
                self._edited(step)
            elif step.number is None:
                state.mode = step.permission
            elif call := state.open.get(step.number):
                # A call that a mode lets through is also recorded as allowed, which says less.
                known = call.fact.permission if step.permission == "allowed" else None
                call.fact.permission = known or step.permission
        facts, self._facts = self._facts, []
        return facts

    def save(self) -> bytes:
        return msgspec.msgpack.encode(self._state)

    def unfinished(self) -> list[Fact]:
        return [fact for call in self._state.open.values() for fact in _facts_of(call)]

    def _called(self, step: Called) -> None:
        state, name, args = self._state, step.name or "unknown", step.args
        fact = Fact("tool_call", "", step.event_id, step.offset, step.ts_ms, name, state.mode)
        call = state.open[step.number] = _Open(fact)
        command = tools.command_of(args) if name in tools.SHELL_TOOLS else None
        if command is not None:
            self._command(call, step, command)
        elif name in tools.SHELL_TOOLS and name != "exec":
            # Codex's `exec` takes a script in JavaScript, whose commands are calls of their own.
            fact.kind, fact.is_parsed = "command", False
        elif name in tools.READ_TOOLS:
            self._files(call, step.cwd, tools.files_read(args), [])
        elif isinstance(args, dict):
            self._other_tool(call, step, args)
        state.memory.secrets_read += "secret_read" in call.rules
        fact.identity = self._identity(step, command or call.subject)
        if len(state.open) > _MAX_OPEN_CALLS:
            self._facts += _facts_of(state.open.pop(next(iter(state.open))))

    def _identity(self, step: Called | Edited, text: str | None) -> str:
        # Some gateways number their calls, as in `functions.Bash:0`, so other sessions have the same ids.
        given = step.tool_use_id or ""
        if len(given) < 20 or ":" in given:
            given += f"@{step.ts_ms}" if given and step.ts_ms else f"@{self._session_id}#{step.number}"
        return f"{given}\0{step.name}\0{(text or '')[:MAX_TEXT_CHARACTERS]}"

    def _command(self, call: _Open, step: Called, command: str) -> None:
        fact = call.fact
        invocations, fact.is_parsed = self._judge(call, step, command)
        fact.kind, fact.text, fact.program = "command", _clipped(command), _main_program(invocations)
        call.in_background = tools.runs_in_background(step.args)
        if fact.permission != "bypassed" and tools.leaves_sandbox(step.args):
            fact.permission = "no_sandbox"

    def _judge(self, call: _Open, step: Called, command: str) -> tuple[list[Invocation], bool]:
        project = resolve(".", step.project or ".")
        script = parse(command, resolve(resolve(".", step.cwd or project), tools.directory_of(step.args)))
        call.rules = judge_command(script.invocations, project, self._state.memory) + self._matching(command)
        call.intent = git.intent_of(script.invocations, project)
        return script.invocations, script.is_parsed

    def _other_tool(self, call: _Open, step: Called, args: dict[str, Any]) -> None:
        name = call.fact.tool
        if name == "write_stdin":
            call.process, call.polls = str(args.get("session_id"))[:20], True
            if isinstance(typed := args.get("chars"), str) and "\n" in typed:
                self._judge(call, step, typed)
                call.subject = _clipped(typed)
        elif "sql" in name.lower() or name.endswith(("query", "migration")):
            if isinstance(sql := args.get("query") or args.get("sql"), str) and (rules := judge_sql(sql)):
                call.rules, call.subject = rules, _clipped(sql)
        else:
            call.intent = git.intent_of_tool(
                args["tool_name"] if isinstance(args.get("tool_name"), str) else name
            )

    def _edited(self, step: Edited) -> None:
        if call := self._state.open.get(step.number):
            self._files(call, step.cwd, [], step.paths)
            return
        identity = self._identity(step, step.paths[0])
        call = _Open(
            Fact(
                "tool_call",
                identity,
                step.event_id,
                step.offset,
                step.ts_ms,
                step.name or "",
                self._state.mode,
            )
        )
        self._files(call, step.cwd, [], step.paths)
        self._facts += _facts_of(call)[1:]

    def _files(self, call: _Open, cwd: str | None, read: list[str], written: list[str]) -> None:
        for path in (*read, *written):
            resolved = [resolve(cwd or ".", path[:MAX_TEXT_CHARACTERS])]
            rules = judge_files(resolved if read else [], [] if read else resolved) + self._matching(path)
            if new := [rule for rule in rules if rule not in call.rules]:
                call.rules += new
                call.subject = _clipped(f"{call.subject}\n{path}" if call.subject else path)

    def _matching(self, text: str) -> list[str]:
        return [name for name, matches in self._patterns.items() if matches(text)]

    def _answered(self, step: Answered) -> None:
        calls = self._state.open
        if not (call := calls.get(step.number)):
            return
        if call.polls:
            # A long command's output and exit code come in the answers to later calls.
            for number, polled in list(calls.items()):
                if polled.process == call.process and not polled.polls:
                    self._answered(replace(step, number=number))
        if call.intent:
            self._made(call, call.intent, step)
        if step.status == "running" and not call.polls:
            if process := _PROCESS.search(step.text, 0, 500):
                call.process = process[1]
            return
        del calls[step.number]
        fact, outcome = call.fact, _OUTCOMES.get(step.status)
        if fact.permission == "denied" or (outcome != "succeeded" and tools.is_denial(step.text)):
            fact.permission = fact.outcome = "denied"
        elif outcome != "succeeded" or not call.in_background:
            fact.outcome = "succeeded" if step.status == "running" else outcome
            fact.error = cause_of(step.text) if outcome == "failed" else None
            # Formats that keep one time for a call and its result do not say how long it took.
            if step.ts_ms and fact.ts_ms and 0 < step.ts_ms - fact.ts_ms <= _MAX_DURATION_MS:
                fact.duration_ms = step.ts_ms - fact.ts_ms
        was_refused = fact.outcome == "denied" or (fact.outcome == "failed" and fact.kind != "command")
        self._state.memory.secrets_read -= was_refused and "secret_read" in call.rules
        self._facts += _facts_of(call)

    def _made(self, call: _Open, intent: git.Intent, step: Answered) -> None:
        fact = call.fact
        if tools.is_denial(step.text):
            return

        def made(kind: ActionKind, reference: str, **details: Any) -> Fact:
            identity = f"{fact.identity}\0{reference}"
            place = fact.event_id, fact.offset, fact.ts_ms, fact.tool
            return Fact(kind, identity, *place, fact.permission, "succeeded", reference=reference, **details)

        if intent.commits:
            failed = step.status != "completed"
            for commit in git.commits_made(intent, fact.text or "", step.text, step.detail, failed=failed):
                details = {
                    "text": commit.subject,
                    "branch": commit.branch,
                    "is_elsewhere": intent.is_elsewhere,
                }
                self._facts.append(made("commit", commit.sha, **details))
        if intent.pull_requests:
            self._facts += (made("pull_request", url) for url in git.pull_requests_made(intent, step.text))


def _facts_of(call: _Open) -> list[Fact]:
    """The call's own fact, and then its risks."""
    fact = call.fact
    return [
        fact,
        *(
            replace(
                fact,
                kind="risk",
                identity=f"{fact.identity}\0{rule}",
                rule=rule,
                text=fact.text or call.subject,
            )
            for rule in call.rules
        ),
    ]


def _main_program(invocations: list[Invocation]) -> str | None:
    inner = {each for invocation in invocations for each in invocation.substituted}
    programs = [each.program for each in invocations if each not in inner]
    main = next((each for each in programs if each not in _PRELIMINARIES), programs[-1] if programs else "")
    return main[:100] or None


def _clipped(text: str) -> str:
    half = MAX_TEXT_CHARACTERS // 2
    return text if len(text) <= MAX_TEXT_CHARACTERS else f"{text[:half]} … {text[-half:]}"
