"""Claude Code: a log for each session in its project's folder, with its subagents' logs beneath."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from operator import attrgetter
from pathlib import Path
from typing import Any

from seshmagic.harnesses.discovery.found import Found, found_file
from seshmagic.harnesses.discovery.layouts import LINES_SUFFIXES, UUID, Home, Layout, Place, json_object, stem
from seshmagic.harnesses.formats import CLAUDE, Format

_ID = re.compile(rf"{UUID}|agent-[\w-]+")
_XCODE = "Library/Developer/Xcode/CodingAssistant/ClaudeAgentConfig/projects"
_WINDOWS_STORE_APP = "Packages/*Claude_*/LocalCache/Roaming/Claude*"
_DESKTOP = "local-agent-mode-sessions"
_OUTPUTS = "tool-results"
_OUTPUT_NAME = re.compile(r"[\w-][\w.-]{0,200}\.(?:txt|json|jsonl|md|log|csv|html|xml)", re.ASCII)
_OUTPUT_PATH = re.compile(rb"tool-results[/\\]+([\w.-]*\w)")
_TYPES = ("user", "assistant", "system", "attachment", "progress", "queue-operation")


class ClaudeLayout(Layout):
    ignored = ("/tool-results", ".meta.json", "/journal.jsonl")
    openings = ((CLAUDE, rb'\{\s*"parentUuid"\s*:'),)

    def places(self, home: Home) -> Iterator[Place]:
        yield Place(home.directory("CLAUDE_CONFIG_DIR", ".claude"), "projects", LINES_SUFFIXES)
        yield Place(home.directory("XDG_CONFIG_HOME", ".config"), "claude/projects", LINES_SUFFIXES)
        yield Place(home.path, _XCODE, LINES_SUFFIXES)
        # Claude Desktop runs each task with a configuration directory of its own.
        apps = [(directory, "Claude*") for directory in home.application_data()]
        apps.append((home.directory("LOCALAPPDATA", "AppData/Local"), _WINDOWS_STORE_APP))
        for directory, app in apps:
            for task in ("*/*/local_*", "*/*/agent/local_*"):
                yield Place(directory, f"{app}/{_DESKTOP}/{task}/.claude/projects", LINES_SUFFIXES)

    def file(self, path: str, stat: os.stat_result) -> Found | None:
        *folders, name = path.split("/")
        # Cursor has a `subagents` folder too, in `agent-transcripts`.
        is_subagent = "subagents" in folders[-3:] and "agent-transcripts" not in folders[-3:]
        is_in_place = is_subagent or folders[-2:-1] == ["projects"]
        if is_in_place and name.endswith(LINES_SUFFIXES) and _ID.fullmatch(stem(name)):
            return found_file(CLAUDE, path, stat)
        return None

    def format_of(self, record: dict[str, Any]) -> Format | None:
        kind = record.get("type")
        is_ours = (kind in _TYPES and "sessionId" in record) or (kind == "summary" and "leafUuid" in record)
        return CLAUDE if is_ours else None

    def session_id(self, form: Format, path: Path, recorded: str | None) -> str | None:
        name = stem(path.name)
        return name if _ID.fullmatch(name) else recorded or name

    def other_projects(self, form: Format, path: Path, session_id: str) -> tuple[str, ...]:
        """Claude Desktop works in a virtual machine, on the folders that a file beside the task lists."""
        if task := re.match(rf".*/{_DESKTOP}/.*/local_[^/]+(?=/\.claude/)", path.as_posix()):
            match json_object(Path(f"{task[0]}.json")):
                case {"userSelectedFolders": list(folders)}:
                    return tuple(folder for folder in folders if isinstance(folder, str))
        return ()

    def agent_type(self, path: Path) -> str | None:
        if path.name.startswith("agent-"):
            match json_object(path.with_name(f"{stem(path.name)}.meta.json")):
                case {"agentType": str(agent_type)}:
                    return agent_type
        return None

    def side_files(self, transcript: Found) -> list[Found]:
        """A long tool output is saved to a file, and the log keeps only its start."""
        folder, _, name = transcript.path.rpartition("/")
        folder = f"{folder}/{stem(name)}/{_OUTPUTS}"
        files = []
        # No link is followed: a tool could make one to any file of its user's.
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(folder) as listing:
            for entry in () if Path(folder).is_symlink() else listing:
                if _OUTPUT_NAME.fullmatch(entry.name) and entry.is_file(follow_symlinks=False):
                    found = found_file(CLAUDE, f"{folder}/{entry.name}", entry.stat())
                    files.append(
                        found._replace(
                            kind="side file", name=f"{_OUTPUTS}/{entry.name}", transcript=transcript
                        )
                    )
        return sorted(files, key=attrgetter("name"))

    def writer_of(self, side_file: Found) -> Found:
        """Subagents save their outputs in their session's folder."""
        session = super().writer_of(side_file)
        logs = sorted(Path(side_file.path).parents[1].glob("subagents/**/agent-*.jsonl"))
        subagents = [found_file(CLAUDE, path.as_posix(), path.stat()) for path in logs]
        name = Path(side_file.path).name.encode()
        writer = next((each for each in subagents if name in _outputs_named(each)), session)
        return session if writer is session or name in _outputs_named(session) else writer


@lru_cache(maxsize=1024)
def _outputs_named(log: Found) -> set[bytes]:
    """The argument includes the file's stamp, so an unchanged one is not read again."""
    with Path(log.path).open("rb") as lines:
        return {name for line in lines for name in _OUTPUT_PATH.findall(line)}


LAYOUT = ClaudeLayout()
