"""Stands in for `claude` and `codex`: their options, hooks and files, as the real ones were seen to use them.

The prompt is a JSON list of steps, each a name and its arguments. With STANDIN_HOOKS=0 it runs no hooks, like
an old version; with STANDIN_HOOKS=deaf it also ignores `--session-id`, like a wrapper that drops options.
"""

import json
import os
import re
import subprocess
import sys
import time
import tomllib
import uuid
from datetime import UTC, datetime
from pathlib import Path

ARGUMENTS = sys.argv[1:]
HOOKS = os.environ.get("STANDIN_HOOKS", "1")


def option(name):
    return ARGUMENTS[ARGUMENTS.index(name) + 1] if name in ARGUMENTS else None


def now():
    return datetime.now(UTC).isoformat()


class Agent:
    """A session, or with `parent` one of its subagents."""

    def __init__(self, parent=None):
        self.parent, self.root = parent, parent.root if parent else self

    def write(self, record):
        if {"--no-session-persistence", "--ephemeral"}.isdisjoint(ARGUMENTS):
            self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open("a") as file:
                file.write(json.dumps({**record, "timestamp": now()}) + "\n")

    def hook(self, event, **fields):
        call = {"hook_event_name": event, "session_id": self.root.id, "transcript_path": str(self.root.path)}
        call |= fields | ({"agent_id": self.id} if self.parent else {})
        if HOOKS != "1" or "--bare" in ARGUMENTS:
            return 0
        groups = [group for config in self.hook_configs() for group in config.get(event, ())]
        return sum(
            subprocess.run(
                hook["command"], shell=True, input=json.dumps(call).encode(), env=self.env()
            ).returncode
            for group in groups
            if re.fullmatch(group.get("matcher") or ".*", fields.get("tool_name", ""))
            for hook in group["hooks"]
        )

    def perform(self, steps):
        self.say("user", json.dumps(steps))
        for name, *arguments in steps:
            getattr(self, f"step_{name}")(*arguments)
        self.say("assistant", "done")

    def step_sh(self, command):
        call = {"tool_name": "Bash", "tool_use_id": uuid.uuid4().hex, "tool_input": {"command": command}}
        self.hook("PreToolUse", **call)
        done = subprocess.run(command, shell=True, env=self.env(), capture_output=True, text=True)
        self.hook("PostToolUse", **call, tool_response=done.stdout + done.stderr)

    def step_say(self, text):
        self.say("assistant", text)

    def step_exit(self, code):
        sys.exit(code)

    def step_touch(self, path):
        Path(f"{path}.draft").write_text(f"{self.id} {os.getpid()}")
        Path(f"{path}.draft").rename(path)

    def step_await(self, path):
        deadline = time.monotonic() + 120
        while not Path(path).exists() and time.monotonic() < deadline:
            time.sleep(0.01)

    def step_agent(self, steps):
        """`steps` is None for a spawn that fails."""
        call = {"tool_name": self.spawn_tool, "tool_use_id": uuid.uuid4().hex}
        if self.hook("PreToolUse", **call):
            return
        if steps is None:
            self.hook("PostToolUseFailure", **call, is_interrupt=False)
            self.record_spawn(call["tool_use_id"], None)
            return
        child = type(self)(self)
        child.hook("SubagentStart")
        child.perform(steps)
        child.hook("SubagentStop")
        self.hook("PostToolUse", **call, tool_response=self.record_spawn(call["tool_use_id"], child))


class Claude(Agent):
    spawn_tool = "Agent"

    def __init__(self, parent=None):
        super().__init__(parent)
        home = Path(os.environ.get("CLAUDE_CONFIG_DIR") or Path.home() / ".claude")
        if (home / "settings.json").exists():
            named = json.loads((home / "settings.json").read_bytes()).get("env", {}).get("CLAUDE_CONFIG_DIR")
            home = Path(named or home)
        self.project = home / "projects" / re.sub(r"\W", "-", str(Path.cwd()))
        if parent:
            self.id = uuid.uuid4().hex[:17]
            self.path = self.project / self.root.id / "subagents" / f"agent-{self.id}.jsonl"
            return
        origin = option("--resume")
        if "--continue" in ARGUMENTS:
            origin = max(self.project.glob("*.jsonl"), key=lambda path: path.stat().st_mtime_ns).stem
        if origin and "--fork-session" not in ARGUMENTS:
            self.begin(origin, "resume")
        else:
            named = HOOKS != "deaf" and option("--session-id")
            self.begin(named or str(uuid.uuid4()), "fork" if origin else "startup")
            if origin:
                self.path.write_text((self.project / f"{origin}.jsonl").read_text().replace(origin, self.id))

    def begin(self, session_id, source):
        self.id, self.path = session_id, self.project / f"{session_id}.jsonl"
        self.hook("SessionStart", source=source)

    def env(self):
        kept = {name: value for name, value in os.environ.items() if name != "CLAUDE_CODE_OAUTH_TOKEN"}
        return kept | {"CLAUDE_CODE_SESSION_ID": self.root.id, "CLAUDE_PID": str(os.getpid())}

    def hook_configs(self):
        plugins = filter(None, os.environ.get("CLAUDE_CODE_PLUGIN_DIRS", "").split(":"))
        return [json.loads(Path(plugin, "hooks/hooks.json").read_text())["hooks"] for plugin in plugins]

    def say(self, role, content, **fields):
        record = {"type": role, "uuid": str(uuid.uuid4()), "sessionId": self.root.id, "cwd": str(Path.cwd())}
        record |= {"isSidechain": True, "agentId": self.id} if self.parent else {}
        self.write({**record, "message": {"role": role, "content": content}, **fields})

    def record_spawn(self, call_id, child):
        result = {"status": "completed", "agentId": child.id} if child else "Error"
        self.say("assistant", [{"type": "tool_use", "id": call_id, "name": "Agent", "input": {}}])
        block = {"type": "tool_result", "tool_use_id": call_id, "content": "", "is_error": not child}
        self.say("user", [block], toolUseResult=result)
        return result

    def step_fail(self, text):
        self.say("user", [{"type": "tool_result", "tool_use_id": text, "content": text, "is_error": True}])

    def step_spend(self, output):
        usage = {"input_tokens": 1, "output_tokens": output}
        message = {"id": f"msg_{uuid.uuid4().hex}", "model": "claude-opus-4-1", "content": [], "usage": usage}
        self.say("assistant", "", message=message)

    def step_clear(self):
        self.hook("SessionEnd", reason="clear")
        self.begin(str(uuid.uuid4()), "clear")

    def main(self, steps):
        if "stream-json" in ARGUMENTS:
            print(json.dumps({"type": "system", "subtype": "init", "session_id": self.id}), flush=True)
        if steps is not None:
            self.hook("UserPromptSubmit")
            self.perform(steps)
        self.hook("SessionEnd", reason="other")


class Codex(Agent):
    spawn_tool = "spawn_agent"

    def __init__(self, parent=None):
        super().__init__(parent)
        day = Path(os.environ.get("CODEX_HOME") or Path.home() / ".codex") / "sessions/2026/01/02"
        resumed, forked = (None, None) if parent else (option("resume"), option("fork"))
        self.id = resumed or str(uuid.uuid4())
        self.path = day / f"rollout-2026-01-02T03-04-05-{self.id}.jsonl"
        source = {"subagent": {"thread_spawn": {"parent_thread_id": parent.id}}} if parent else "exec"
        if not resumed:
            meta = {"id": self.id, "timestamp": now(), "cwd": str(Path.cwd()), "source": source}
            self.write({"type": "session_meta", "payload": {**meta, "forked_from_id": forked}})
        if not parent:
            self.hook("SessionStart", source="resume" if resumed else "fork" if forked else "startup")

    def env(self):
        return os.environ | {"CODEX_THREAD_ID": self.id}

    def hook_configs(self):
        settings = [value for name, value in zip(ARGUMENTS, ARGUMENTS[1:], strict=False) if name == "-c"]  # noqa: RUF007
        return [tomllib.loads("\n".join(settings)).get("hooks", {})]

    def say(self, role, text):
        kind = "user_message" if role == "user" else "agent_message"
        self.write({"type": "event_msg", "payload": {"type": kind, "message": text}})

    def record_spawn(self, call_id, child):
        result = json.dumps({"agent_id": child.id})
        call = {"type": "function_call", "name": "spawn_agent", "arguments": "{}", "call_id": call_id}
        self.write({"type": "response_item", "payload": call})
        output = {"type": "function_call_output", "call_id": call_id, "output": result}
        self.write({"type": "response_item", "payload": output})
        return result

    def main(self, steps):
        if "--json" in ARGUMENTS:
            print(json.dumps({"type": "thread.started", "thread_id": self.id}), flush=True)
        self.perform(steps)
        if "--json" in ARGUMENTS:
            print('{"type":"turn.completed"}')


def main():
    if ARGUMENTS == ["auth", "status"]:
        print(json.dumps({"loggedIn": "ANTHROPIC_API_KEY" in os.environ}))
    elif "--version" in ARGUMENTS or "login" in ARGUMENTS:
        print(json.dumps(ARGUMENTS))
    else:
        prompt, is_headless = ARGUMENTS[-1], "-p" in ARGUMENTS or "exec" in ARGUMENTS
        steps = json.loads(prompt) if prompt.startswith("[") else [] if is_headless else None
        (Claude if sys.argv[0].endswith("claude") else Codex)().main(steps)


main()
