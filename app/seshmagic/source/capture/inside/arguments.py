"""What an agent's command line says about its session, and what we add to it."""

import json
import os
import re
from binascii import crc32
from itertools import pairwise

from .events import HOOK, new_id
from .shell import quoted

OBSERVED = ("claude", "codex")
UNOBSERVED = (
    "aider", "amp", "auggie", "cline", "copilot", "crush", "cursor-agent", "droid", "gemini", "goose",
    "grok", "kimi", "kiro-cli", "opencode", "openhands", "qwen",
)  # fmt: skip
"""Agents whose sessions we cannot tie to a launch. Starting one makes the run `unsupported`."""
CONTAINER_LAUNCHERS = ("docker", "nerdctl", "podman")
"""These have shims too, since a detached container outlives the command that shows what it runs."""

HOOK_TIMEOUT_SECONDS = 30
CODEX_HOOKS_OPTION = "hooks.state="

_ASKS_ONLY = {"--help", "-h", "--version", "-V"}
_UTILITIES = {
    "claude": {
        "accept-program", "agents", "attach", "auth", "auto-mode", "config", "doctor", "gateway", "import",
        "install", "kill", "logs", "mcp", "migrate-installer", "plugin", "plugins", "purge", "rm",
        "setup-token", "stop", "update", "upgrade",
    },
    "codex": {
        "a", "apply", "archive", "completion", "debug", "delete", "doctor", "execpolicy", "features", "help",
        "login", "logout", "mcp", "migrate-nfs-db", "migrate-rollouts", "plugin", "sandbox", "unarchive",
        "update",
    },
    # Better known as AWS's deployment tool, and as a database migration tool.
    "copilot": {"app", "deploy", "env", "init", "job", "pipeline", "secret", "storage", "svc", "task"},
    "goose": {"-dir", "create", "down", "mysql", "postgres", "redo", "reset", "sqlite3", "status", "up"},
}  # fmt: skip
_USUAL_UTILITIES = {"auth", "login", "logout", "mcp", "models", "update", "upgrade", "version"}
_ELSEWHERE = {
    "claude": {"--background", "--bg", "--cloud", "--desktop", "--environment", "respawn", "ultrareview"},
    "codex": {"--cloud", "--remote", "agents", "cloud", "queue", "remote-control"},
}
"""Options and subcommands that hand the work to a process or machine that we do not see."""
_CODEX_VALUED = {
    "--add-dir", "--ask-for-approval", "--cd", "--color", "--config", "--disable", "--enable", "--image",
    "--local-provider", "--model", "--output-last-message", "--output-schema", "--profile", "--sandbox",
    "--thread-source", "-C", "-a", "-c", "-i", "-m", "-o", "-p", "-s",
}  # fmt: skip
_CODEX_HOOKS = {
    "SessionStart": None,
    "PreToolUse": ".*spawn_agent",
    "PostToolUse": "Bash|.*spawn_agent",
    "SubagentStart": None,
    "SubagentStop": None,
}


class Plan:
    """How to start one agent. `facts` go to the journal, so they never hold free text."""

    def __init__(self, arguments: list[str], *, announces: bool = False, **facts: object) -> None:
        self.arguments = arguments
        self.announces = announces
        """Whether the first line of its output names the session."""
        self.facts = facts


def starts_agent(harness: str, arguments: list[str]) -> bool:
    """False for the likes of `claude --version` and `codex login`."""
    words = _words(arguments)
    if _ASKS_ONLY.intersection(words) or words == ["-v"]:
        return False
    subcommand = subcommand_of(harness, arguments)
    if harness not in OBSERVED and subcommand in _USUAL_UTILITIES:
        return False
    return subcommand not in _UTILITIES.get(harness, ())


def plan(harness: str, arguments: list[str], spool: str, launch_id: str) -> Plan | None:
    """None when the command starts no agent."""
    if harness not in (*OBSERVED, *UNOBSERVED) or not starts_agent(harness, arguments):
        return None
    if harness not in OBSERVED:
        return Plan(arguments, observable=False)
    words = _words(arguments)
    if _ELSEWHERE[harness] & {
        subcommand_of(harness, arguments),
        *(word for word in words if word.startswith("--")),
    }:
        return Plan(arguments, observable=False)
    if harness == "claude":
        planned = _claude(arguments, words)
    else:
        planned = _codex(arguments, words, _codex_hooks(spool, launch_id))
    # One of these is the prompt, by which we know the transcript of an agent that names none.
    planned.facts["checksums"] = [checksum(argument) for argument in arguments]
    return planned


def checksum(text: str) -> int:
    return crc32(text.strip().encode(errors="replace"))


def _words(arguments: list[str]) -> list[str]:
    """The arguments before any `--`, with `--name=value` as two."""
    own = arguments[: arguments.index("--")] if "--" in arguments else arguments
    return [word for each in own for word in (each.split("=", 1) if each.startswith("--") else [each])]


def subcommand_of(harness: str, arguments: list[str]) -> str:
    words = _words(arguments)
    return next(iter(_codex_positionals(words) if harness == "codex" else words), "")


def _claude(arguments: list[str], words: list[str]) -> Plan:
    given = set(words)
    continues = bool(given & {"--resume", "-r", "--continue", "-c", "--from-pr", "--teleport"})
    forks = continues and "--fork-session" in given
    session = _as_uuid(_value(words, "--session-id"))
    # Naming the session ourselves binds it even when hooks are off, as with `--bare`.
    if "--session-id" not in given and (forks or not continues):
        session = new_id()
        arguments = ["--session-id", session, *arguments]
    return Plan(
        arguments,
        announces=_value(words, "--output-format") in ("json", "stream-json"),
        session=session,
        relation="fork" if forks else "resume" if continues else None,
        origin=_as_uuid(_value(words, "--resume", "-r")),
        interactive=os.isatty(0) and given.isdisjoint({"--print", "-p"}),
        ephemeral="--no-session-persistence" in given,
    )


def _codex(arguments: list[str], words: list[str], hooks: list[str]) -> Plan:
    positionals = _codex_positionals(words)
    in_exec = positionals[:1] in (["exec"], ["e"])
    verb, origin = [*positionals[in_exec:], None, None][:2]
    relation = verb if verb in ("resume", "fork") else None
    start = int(in_exec and arguments[0] == positionals[0])
    return Plan(
        [*arguments[:start], *hooks, *arguments[start:]],
        announces=in_exec and not {"--json", "--experimental-json"}.isdisjoint(words),
        relation=relation,
        origin=_as_uuid(origin) if relation else None,
        directory=_value(words, "--cd", "-C"),
        interactive=os.isatty(0) and not in_exec and verb != "review",
        ephemeral="--ephemeral" in words,
    )


def _codex_positionals(words: list[str]) -> list[str]:
    pairs = pairwise(["", *words])
    return [word for before, word in pairs if not word.startswith("-") and before not in _CODEX_VALUED]


def _codex_hooks(spool: str, launch_id: str) -> list[str]:
    """Options that add our hooks for one launch.

    Codex runs a hook only if it holds the hash of its definition, so the same options carry the hashes of
    ours. The trust that it places in any other hook is unchanged.
    """
    from hashlib import sha256

    command = f"{quoted(f'{spool}/{HOOK}')} codex {launch_id}"
    handler = {"type": "command", "command": command, "timeout": HOOK_TIMEOUT_SECONDS}
    handler_toml = ",".join(
        f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in handler.items()
    )
    options, trusted = [], []
    for event, matcher in _CODEX_HOOKS.items():
        name = re.sub(r"\B([A-Z])", r"_\1", event).lower()
        identity: dict[str, object] = {"event_name": name, "hooks": [{**handler, "async": False}]}
        group = f"hooks=[{{{handler_toml}}}]"
        if matcher:
            identity["matcher"] = matcher
            group += f',matcher="{matcher}"'
        canonical = json.dumps(identity, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
        digest = sha256(canonical.encode()).hexdigest()
        options += ["-c", f"hooks.{event}=[{{{group}}}]"]
        trusted.append(f'"/<session-flags>/config.toml:{name}:0:0"={{trusted_hash="sha256:{digest}"}}')
    return [*options, "-c", f"{CODEX_HOOKS_OPTION}{{{','.join(trusted)}}}"]


def _value(words: list[str], *options: str) -> str | None:
    return next((value for option, value in pairwise(words) if option in options), None)


def _as_uuid(word: str | None) -> str | None:
    # In place of an id there may be a session's title, or the prompt.
    return word if word and re.fullmatch(r"[0-9a-fA-F-]{36}", word) else None
