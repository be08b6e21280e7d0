"""Replaces secrets by offset."""

import re

from msgspec import Struct

from seshmagic.redaction.custom import CustomRule

RULES_VERSION = 1
PLACEHOLDER = "[REDACTED]"
_KEYS = re.compile(rb"sk-[\w-]{20,}|smg_[A-Za-z0-9]{43}|AKIA[A-Z0-9]{16}|gh[pousr]_[A-Za-z0-9]{36}")


class Redacted(Struct, frozen=True):
    data: bytes
    counts: dict[str, int]


def redact(data: bytes, extra: tuple[CustomRule, ...] = ()) -> Redacted:
    clean, found = _KEYS.subn(PLACEHOLDER.encode(), data)
    counts = {"key": found} if found else {}
    for rule in extra:
        pattern = rule.text if rule.is_pattern else re.escape(rule.text)
        clean, found = re.subn(pattern.encode(), PLACEHOLDER.encode(), clean)
        if found:
            counts["custom"] = counts.get("custom", 0) + found
    return Redacted(clean if counts else data, counts)
