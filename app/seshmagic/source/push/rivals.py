"""Several places can hold the same session id. This tells copies of one session from a clash."""

from contextlib import suppress
from pathlib import Path

from seshmagic.harnesses.discovery import walk
from seshmagic.harnesses.discovery.found import Found
from seshmagic.harnesses.discovery.native import Native, read_native
from seshmagic.harnesses.formats import CURSOR_AGENT, GEMINI
from seshmagic.source.push.screening import READ_ERRORS

_COMPARED = 3


def is_superseded(native: Native, rival_keys: list[str]) -> bool:
    """Cursor's database has all that its agent transcript has, and times, results and models too."""
    return native.format is CURSOR_AGENT and any(
        key.endswith(f".vscdb#{native.session_id}") for key in rival_keys
    )


def first_clash(found: Found, native: Native, rival_keys: list[str]) -> str | None:
    """A rival of the same form that is neither the start of this transcript nor its continuation."""
    for key in rival_keys[-_COMPARED:]:
        path = key.removesuffix(f"#{native.session_id}")
        # A resumed Gemini session moves from .json to .jsonl, and leaves both.
        if native.format is GEMINI and Path(path).with_suffix("") == Path(found.path).with_suffix(""):
            continue
        for rival in walk.at_paths([Path(path)], lambda *_: None):
            if rival.kind == "store":
                rival = rival._replace(kind="row", row=native.session_id)
            with suppress(*READ_ERRORS):
                other = read_native(rival) if rival.kind == found.kind else None
                if other and other.format is native.format and not _agree(found, native.raw, other.raw):
                    return key
    return None


def _agree(found: Found, one: bytes, other: bytes) -> bool:
    shorter, longer = sorted((one, other), key=len)
    # The last line of a session from a store is a summary, which changes as the session grows.
    return longer.startswith(shorter.rpartition(b"\n")[0] if found.kind == "row" else shorter)
