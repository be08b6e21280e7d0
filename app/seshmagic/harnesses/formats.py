"""The transcript formats that have a reader. A new harness is one module and one row here."""

from typing import NamedTuple


class Format(NamedTuple):
    """`name` and `agent` are the envelope's `source_format` and `agent`.

    `reader` is `module:class` in `readers`.
    """

    name: str
    agent: str
    harness: str
    reader: str


CLAUDE = Format("claude-code-jsonl", "ClaudeCode", "claude", "claude:ClaudeReader")
CODEX = Format("codex-rollout-jsonl", "Codex", "codex", "codex:CodexReader")
CURSOR_AGENT = Format("cursor-agent-jsonl", "Cursor", "cursor", "cursor_agent:CursorAgentReader")
CURSOR_STATE = Format("cursor-state-vscdb", "Cursor", "cursor", "cursor_state:CursorStateReader")
GROK = Format("grok-session-jsonl", "Grok", "grok", "grok:GrokReader")
GEMINI = Format("gemini-chat", "Gemini", "gemini", "gemini:GeminiReader")
OPENCODE = Format("opencode-export-json", "OpenCode", "opencode", "opencode:OpenCodeReader")

FORMATS = {each.name: each for each in (CLAUDE, CODEX, CURSOR_STATE, CURSOR_AGENT, GROK, GEMINI, OPENCODE)}
FORMATS |= {"claude-jsonl-v1": CLAUDE, "codex-turns-v1": CODEX}

UNKNOWN = Format("", "", "unknown", "unknown:UnknownReader")
