"""Where each harness keeps its transcripts, and what their paths say about them."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from seshmagic.harnesses.formats import CLAUDE, CODEX, CURSOR_AGENT, CURSOR_STATE, GEMINI, OPENCODE, Format

LINES_SUFFIXES = (".jsonl", ".jsonl.zst")
TEXT_SUFFIXES = (*LINES_SUFFIXES, ".json")
STORE_SUFFIXES = (".vscdb", ".db")

_UUID = r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}"
_CLAUDE_ID = re.compile(rf"{_UUID}|agent-[\w-]+")
_GROK_FILES = ("summary.json", "chat_history.jsonl", "updates.jsonl", "signals.json")
_GROK_PATTERNS = ("subagents/*/meta.json", "compaction_checkpoints/*.json")


def usual_places(
    environment: Mapping[str, str], harness: str | None
) -> Iterator[tuple[Path, tuple[str, ...]]]:
    """Existing paths to walk, each with the suffixes that count there. Stores come before loose files."""
    home = Path(environment.get("HOME") or Path.home())

    def base(variable: str, default: str) -> Path:
        return Path(environment.get(variable) or home / default).expanduser().absolute()

    cursor_state = "Cursor/User/globalStorage/state.vscdb"
    codex, data = base("CODEX_HOME", ".codex"), base("XDG_DATA_HOME", ".local/share")
    places = (
        ("claude", base("CLAUDE_CONFIG_DIR", ".claude"), "projects", LINES_SUFFIXES),
        ("codex", codex, "sessions", LINES_SUFFIXES),
        ("codex", codex, "archived_sessions", LINES_SUFFIXES),
        ("cursor", base("XDG_CONFIG_HOME", ".config"), cursor_state, STORE_SUFFIXES),
        ("cursor", home / "Library/Application Support", cursor_state, STORE_SUFFIXES),
        ("cursor", home / ".cursor", "projects/*/agent-transcripts", LINES_SUFFIXES),
        ("grok", base("GROK_HOME", ".grok"), "sessions", ()),
        ("gemini", base("GEMINI_CLI_HOME", "") / ".gemini", "tmp/*/chats", TEXT_SUFFIXES),
        ("opencode", data, "opencode/opencode*.db", STORE_SUFFIXES),
        ("opencode", data, "opencode/storage/session", TEXT_SUFFIXES),
    )
    for owner, directory, pattern, suffixes in places:
        if harness in (None, owner):
            yield from ((path, suffixes) for path in sorted(directory.glob(pattern)))


def format_by_path(path: str) -> Format | None:
    """The format of a file that lies, and is named, as its harness leaves it."""
    *folders, name = path.split("/")
    if name.endswith(LINES_SUFFIXES):
        if "agent-transcripts" in folders[-3:]:
            return CURSOR_AGENT
        if name.startswith("rollout-2"):
            return CODEX
        if (folders[-2:-1] == ["projects"] or "subagents" in folders[-3:]) and is_claude_id(stem(name)):
            return CLAUDE
    if folders[-1] == "chats" and name.startswith("session-") and name.endswith(TEXT_SUFFIXES):
        return GEMINI
    return None


def store_format(name: str) -> Format | None:
    if name.endswith(".vscdb"):
        return CURSOR_STATE
    return OPENCODE if name.startswith("opencode") and name.endswith(".db") else None


def is_claude_id(text: str) -> bool:
    return _CLAUDE_ID.fullmatch(text) is not None


def codex_id(name: str) -> str | None:
    found = re.search(rf"{_UUID}\Z", name)
    return found[0] if found else None


def stem(name: str) -> str:
    return re.sub(r"(?i)(\.jsonl?)?(\.zst)?\Z", "", name)


def is_grok_session(names: set[str]) -> bool:
    return "summary.json" in names and not names.isdisjoint(("chat_history.jsonl", "updates.jsonl"))


def grok_files(directory: Path) -> list[Path]:
    nested = (path for pattern in _GROK_PATTERNS for path in directory.glob(pattern))
    return [path for name in _GROK_FILES if (path := directory / name).is_file()] + sorted(nested)


def is_opencode_session_file(path: str) -> bool:
    """Before its database, OpenCode kept a file for each session, message and part."""
    return path.endswith(".json") and path.split("/")[-4:-2] == ["storage", "session"]


def opencode_messages(session_file: Path) -> Path:
    return session_file.parents[2] / "message" / session_file.stem
