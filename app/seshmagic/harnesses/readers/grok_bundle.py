"""A session that is a directory, as one JSONL text: each file follows a line that names it."""

import json
import re
from collections.abc import Iterator, Mapping

from seshmagic.harnesses.base.padding import without_padding

_HEADING = re.compile(rb'^(?:\xef\xbb\xbf)?\{"seshmagic_file": ?"([^"\n]*)"\}\r?$\n?', re.MULTILINE)


def bundle(files: Mapping[str, bytes]) -> bytes:
    """Join files, keyed by their relative POSIX paths. A `.json` file becomes one line."""
    parts = []
    for name, content in sorted(files.items()):
        content = without_padding(content.removeprefix(b"\xef\xbb\xbf"))
        if name.endswith(".json"):
            content = content.translate(None, b"\r\n")
        parts += [json.dumps({"seshmagic_file": name}).encode(), content.removesuffix(b"\n")]
    return b"\n".join([*parts, b""])


def sections(raw: bytes) -> Iterator[tuple[str, int, int]]:
    """The name, start and end of each file in a bundle."""
    headings = list(_HEADING.finditer(raw))
    ends = [heading.start() for heading in headings[1:]] + [len(raw)]
    for heading, end in zip(headings, ends, strict=False):
        yield heading[1].decode(errors="replace"), heading.end(), end
