"""The hook that Claude Code and Codex call, with one JSON object on stdin. It prints nothing to stdout."""

import json
import os
import re
import signal
import sys

from . import events
from .arguments import OBSERVED, UNOBSERVED
from .launch import inherited_sessions

WATCHDOG_SECONDS = 20
_MAX_DENIALS = 64
_FAILED, _BLOCKED = 1, 2


class _Overdue(Exception):
    pass


def _give_up(*_: object) -> None:
    raise _Overdue


def main(spool: str) -> None:
    harness, *named = sys.argv[1:]
    signal.signal(signal.SIGALRM, _give_up)
    signal.alarm(WATCHDOG_SECONDS)
    try:
        text = sys.stdin.buffer.read().decode(errors="replace")
        launch_id = named[0] if named else os.environ.get(events.LAUNCH_VARIABLE)
        exit_code = Hook(spool, harness, launch_id, text).handle()
    except (OSError, ValueError, LookupError, TypeError, _Overdue) as error:
        print(f"seshmagic: the capture hook failed ({type(error).__name__})", file=sys.stderr, flush=True)
        exit_code = _FAILED
    os._exit(exit_code)


class Hook:
    def __init__(self, spool: str, harness: str, launch_id: str | None, text: str) -> None:
        self._spool = spool
        self._harness = harness
        self._launch_id = launch_id
        self._text = text
        self._call = json.loads(text)
        self._event = self._call["hook_event_name"]
        self._agent = self._native_id(self._call.get("agent_id"))

    def handle(self) -> int:
        call, tool = self._call, self._call.get("tool_name") or ""
        if self._event == "SessionStart":
            self._note(
                "session",
                path=call.get("transcript_path"),
                source=call.get("source"),
                inherited=inherited_sessions(os.environ),
            )
        elif self._event == "UserPromptSubmit":
            self._note("prompted")
        elif self._event == "SessionEnd":
            self._note("session_ended")
        elif self._event in ("SubagentStart", "SubagentStop"):
            self._note(
                "subagent", stopped=self._event == "SubagentStop", path=call.get("agent_transcript_path")
            )
        elif tool in ("Agent", "Task") or tool.endswith("spawn_agent"):
            return self._spawn()
        elif tool == "Bash":
            self._shell()
        return 0

    def _spawn(self) -> int:
        if self._event == "PreToolUse":
            try:
                self._note("spawn", durable=True)
            except (OSError, _Overdue) as error:
                return self._deny("hook_watchdog" if isinstance(error, _Overdue) else "capture_hook_failed")
        elif self._event == "PostToolUseFailure":
            reason = "native_tool_interrupted" if self._call.get("is_interrupt") else "native_tool_failed"
            self._note("spawn_failed", reason=reason)
        else:
            response = self._call.get("tool_response")
            if isinstance(response, str) and response.startswith("{"):
                response = json.loads(response)
            fields = response if isinstance(response, dict) else {}
            child = self._native_id(fields.get("agentId") or fields.get("agent_id"))
            self._note("spawned", child=child, stopped=fields.get("status") == "completed")
        return 0

    def _deny(self, reason: str) -> int:
        """An agent that we cannot record must not start."""
        print(f"seshmagic: cannot record this subagent in {self._spool}", file=sys.stderr, flush=True)
        try:
            self._note("spawn_failed", reason=reason)
        except OSError:
            pass
        return _BLOCKED

    def _shell(self) -> None:
        # Claude's commands inherit the root session's id even in a subagent. Knowing whose command is
        # running tells us who started a delegate.
        if self._harness == "claude":
            command = str(self._call["tool_input"].get("command"))
            names = [name for name in (*OBSERVED, *UNOBSERVED) if name in command]
            self._note("shell", stopped=self._event != "PreToolUse", names=names)
        if events.DENIAL in self._text:
            denial = rf"{events.DENIAL} {os.path.basename(self._spool)} ([a-z-]+) ([0-9a-f-]{{36}})"
            for harness, launch_id in re.findall(denial, self._text)[:_MAX_DENIALS]:
                self._note("denied", child=launch_id, names=[harness])

    def _native_id(self, agent_id: object) -> str | None:
        if not agent_id:
            return None
        return f"agent-{agent_id}" if self._harness == "claude" else str(agent_id)

    def _note(self, event: str, *, durable: bool = False, **fields: object) -> None:
        events.append(
            self._spool,
            event,
            durable=durable,
            launch=self._launch_id,
            harness=self._harness,
            process=os.environ.get("CLAUDE_PID") if self._harness == "claude" else None,
            session=self._call["session_id"],
            agent=self._agent,
            call=self._call.get("tool_use_id"),
            **fields,
        )
