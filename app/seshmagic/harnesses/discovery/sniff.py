"""Tells a transcript's format from its first bytes. It errs towards None: what it accepts gets sent."""

import json
import re
from contextlib import suppress

from seshmagic.harnesses.discovery.layouts import all_layouts
from seshmagic.harnesses.formats import Format

SNIFFED_BYTES = 256 * 1024

_SNIFFED_LINES = 100


def sniff(raw: bytes) -> Format | None:
    head = raw[:SNIFFED_BYTES].removeprefix(b"\xef\xbb\xbf").lstrip().rstrip(b"\0")
    layouts = all_layouts()
    for layout in layouts:
        for form, opening in layout.openings:
            if re.match(opening, head, re.DOTALL):
                return form
    for text in (*head.split(b"\n", _SNIFFED_LINES)[:_SNIFFED_LINES], head):
        with suppress(ValueError, RecursionError):
            record = json.loads(text) if text.startswith(b"{") else {}
            for layout in layouts:
                if found := layout.format_of(record):
                    return found
    return None
