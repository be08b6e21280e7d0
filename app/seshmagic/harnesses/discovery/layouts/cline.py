"""Cline: a folder for each session, which also holds its subagents. Old builds have one for each task."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from seshmagic.harnesses.discovery.found import Found, found_group
from seshmagic.harnesses.discovery.layouts import Home, Layout, Place, json_object, stem
from seshmagic.harnesses.discovery.vscode import user_directories
from seshmagic.harnesses.formats import CLINE, CLINE_TASK, Format
from seshmagic.harnesses.readers.grok_bundle import bundle

_MESSAGES = ".messages.json"
_HISTORY = "api_conversation_history.json"
_FIRST_PROMPT = re.compile(rb'"text":\s*"(?:<user_input[^>]*>)?')
_NO_MESSAGES = re.compile(rb'\s*\[\s*\][\s\0]*\Z|\s*\{[^\[]*"messages":\s*\[\s*\]')
_TASK_FILES = ("ui_messages.json", "task_metadata.json")


class ClineLayout(Layout):
    openings = (
        (CLINE, rb'\{\s*"version"\s*:\s*\d+\s*,\s*"updated_at"\s*:[^\[]*"messages"\s*:\s*\['),
        (CLINE_TASK, rb'\[\s*\{\s*"role"\s*:\s*"user".{0,200}<task>'),
        (CLINE, rb'\{"seshmagic_file": "[^"]*\.json"\}\n[^\n]*\n\{"seshmagic_file": "[^"]*\.messages\.json"'),
        (CLINE_TASK, rb'\{"seshmagic_file": "api_conversation_history\.json"'),
    )

    def places(self, home: Home) -> Iterator[Place]:
        data = home.directory("CLINE_DATA_DIR", home.directory("CLINE_DIR", ".cline") / "data")
        yield Place(home.directory("CLINE_SESSION_DATA_DIR", data / "sessions"), "*", (_MESSAGES,))
        yield Place(data, "tasks", ())
        for user in user_directories(home, "Cursor", "Windsurf"):
            yield Place(user, "globalStorage/saoudrizwan.claude-dev/tasks", ())

    def file(self, path: str, stat: os.stat_result) -> Found | None:
        folder, _, name = path.rpartition("/")
        is_ours = name == _HISTORY or (name.endswith(_MESSAGES) and _root(Path(path)).exists())
        return _session(folder, name) if is_ours else None

    def directory(self, path: str, names: set[str]) -> list[Found] | None:
        if _HISTORY in names:
            return [_session(path, _HISTORY)]
        if path.rpartition("/")[2] + _MESSAGES in names:
            return [_session(path, name) for name in sorted(names) if name.endswith(_MESSAGES)]
        return None

    def format_of(self, record: dict[str, Any]) -> Format | None:
        return CLINE if record.keys() >= {"version", "updated_at", "messages"} else None

    def read_directory(self, found: Found) -> bytes:
        """The file alone, unless those beside it add usage or a title."""
        path = Path(found.path)
        raw, beside = (
            path.read_bytes(),
            [path.with_name(name) for name in _beside(path.parent.name, path.name)],
        )
        adds = (
            beside[0].is_file()
            if found.format is CLINE_TASK
            else path == _root(path) and _is_renamed(path, raw)
        )
        if adds and raw.strip() and not self.is_empty(raw):
            return bundle(
                {path.name: raw} | {file.name: file.read_bytes() for file in beside if file.is_file()}
            )
        return raw

    def is_empty(self, raw: bytes) -> bool:
        return _NO_MESSAGES.match(raw) is not None

    def session_id(self, form: Format, path: Path, recorded: str | None) -> str | None:
        if path.name == _HISTORY:
            return path.parent.name
        name = stem(path.name).removesuffix(".messages")
        # Early builds record the root's id in a subagent's file.
        if _is_subagent(path) and recorded in (None, path.parent.name):
            return f"{path.parent.name}__{name}"
        return recorded or name

    def parent_session_id(self, form: Format, path: Path) -> str | None:
        if _is_subagent(path):
            return path.parent.name
        match _manifest(path):
            case {"metadata": {"fork": {"forkedFromSessionId": str(origin)}}}:
                return origin
        return None

    def project(self, form: Format, path: Path, session_id: str) -> str | None:
        cwd = _manifest(path).get("cwd")
        return cwd if isinstance(cwd, str) else None


def _session(folder: str, name: str) -> Found:
    files = [f"{folder}/{each}" for each in (name, *_beside(folder.rpartition("/")[2], name))]
    return found_group("directory", CLINE_TASK if name == _HISTORY else CLINE, files[0], files)


def _beside(folder_name: str, name: str) -> tuple[str, ...]:
    return _TASK_FILES if name == _HISTORY else (f"{folder_name}.json",)


def _root(path: Path) -> Path:
    return path.with_name(path.parent.name + _MESSAGES)


def _is_subagent(path: Path) -> bool:
    return path != _root(path) and _root(path).exists()


def _manifest(path: Path) -> dict[str, Any]:
    return json_object(path.with_name(f"{path.parent.name}.json"))


def _is_renamed(path: Path, raw: bytes) -> bool:
    """By default a title is the start of the first prompt, with a note in a fork."""
    match _manifest(path):
        case {"metadata": {"title": str(title)}}:
            start = json.dumps(title.removesuffix(" (fork)"), ensure_ascii=False)[1:-1].encode(
                errors="replace"
            )
            prompt = _FIRST_PROMPT.search(raw)
            return not (prompt and raw.startswith(start, prompt.end()))
    return False


LAYOUT = ClineLayout()
