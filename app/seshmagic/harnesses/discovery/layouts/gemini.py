"""Gemini CLI: a `chats` folder for each project, with a subagent's file in a folder named for its parent."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from seshmagic.harnesses.discovery.found import Found, found_file
from seshmagic.harnesses.discovery.layouts import TEXT_SUFFIXES, Home, Layout, Place
from seshmagic.harnesses.formats import GEMINI, Format


class GeminiLayout(Layout):
    openings = ((GEMINI, rb'\{\s*"sessionId"\s*:[^{\[]*"projectHash"\s*:'),)

    def places(self, home: Home) -> Iterator[Place]:
        yield Place(home.directory("GEMINI_CLI_HOME", "") / ".gemini", "tmp/*/chats", TEXT_SUFFIXES)

    def file(self, path: str, stat: os.stat_result) -> Found | None:
        folder, _, name = path.rpartition("/")
        is_chat = folder.endswith("/chats") and name.startswith("session-") and name.endswith(TEXT_SUFFIXES)
        return found_file(GEMINI, path, stat) if is_chat else None

    def format_of(self, record: dict[str, Any]) -> Format | None:
        return GEMINI if record.keys() >= {"sessionId", "projectHash"} else None

    def parent_session_id(self, form: Format, path: Path) -> str | None:
        return path.parent.name if path.parent.parent.name == "chats" else None

    def project(self, form: Format, path: Path, session_id: str) -> str | None:
        for folder in path.parents[:2]:
            if folder.name == "chats":
                with suppress(OSError, ValueError):
                    return folder.with_name(".project_root").read_text("utf-8-sig").strip("\0 \t\r\n") or None
        return None


LAYOUT = GeminiLayout()
