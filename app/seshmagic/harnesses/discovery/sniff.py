"""Tells a transcript's format from its first bytes. It errs towards None: what it accepts gets sent."""

import json
import re
from contextlib import suppress

from seshmagic.harnesses import formats
from seshmagic.harnesses.formats import Format

SNIFFED_BYTES = 256 * 1024

_SNIFFED_LINES = 100
_CODEX_TYPES = ("session_meta", "response_item", "event_msg", "turn_context")
_CLAUDE_TYPES = ("user", "assistant", "system", "attachment", "progress", "queue-operation")

# For documents on many lines, and first lines too long to parse.
_OPENINGS = (
    (formats.OPENCODE, rb'\{\s*"info"\s*:\s*\{.*?"id"\s*:\s*"ses_|\{"messages":\[\n\{"info":'),
    (formats.CURSOR_STATE, rb'\{\s*"(?:composerData"\s*:\s*\{|bubbles"\s*:\s*\[)'),
    (formats.GEMINI, rb'\{\s*"sessionId"\s*:[^{\[]*"projectHash"\s*:'),
    (formats.CLAUDE, rb'\{\s*"parentUuid"\s*:'),
    (formats.CODEX, rb'\{[^{]*"type"\s*:\s*"session_meta"'),
)


def sniff(raw: bytes) -> Format | None:
    head = raw[:SNIFFED_BYTES].removeprefix(b"\xef\xbb\xbf").lstrip()
    for form, opening in _OPENINGS:
        if re.match(opening, head, re.DOTALL):
            return form
    for text in (*head.split(b"\n", _SNIFFED_LINES)[:_SNIFFED_LINES], head):
        with suppress(ValueError, RecursionError):
            if text.startswith(b"{") and (found := _format_of(json.loads(text))):
                return found
    return None


def _format_of(record: dict[str, object]) -> Format | None:
    keys, kind = record.keys(), record.get("type")
    if (kind in _CLAUDE_TYPES and "sessionId" in keys) or (kind == "summary" and "leafUuid" in keys):
        return formats.CLAUDE
    if (kind in _CODEX_TYPES and "payload" in keys) or keys >= {"id", "timestamp", "instructions"}:
        return formats.CODEX
    if record.get("role") in ("user", "assistant") and isinstance(record.get("message"), dict):
        return formats.CURSOR_AGENT
    if keys >= {"sessionId", "projectHash"}:
        return formats.GEMINI
    if (
        "messages" in keys
        and isinstance(info := record.get("info"), dict)
        and str(info.get("id")).startswith("ses_")
    ):
        return formats.OPENCODE
    return formats.GROK if "seshmagic_file" in keys else None
