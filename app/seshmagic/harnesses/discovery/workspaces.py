"""The folders that a window of VS Code, or of an editor built on it, had open."""

import os
import re
from contextlib import suppress
from pathlib import Path

from seshmagic.harnesses.base.locations import path_of_uri
from seshmagic.harnesses.discovery.layouts import json_object
from seshmagic.harnesses.discovery.stores import parsed

# A workspace file may have comments and trailing commas, so it is not parsed as JSON.
_FOLDER = re.compile(r'\{[^{}]*?"(?:path|uri)"\s*:\s*("(?:[^"\\]|\\.)*")')


def workspace_folders(storage: Path) -> list[str]:
    """`storage` is a directory of `workspaceStorage`."""
    with suppress(OSError, ValueError):
        match json_object(storage / "workspace.json"):
            case {"folder": str(uri)}:
                return [path_of_uri(uri)]
            case {"workspace": str(uri)} | {"configuration": str(uri)}:
                return _listed_folders(Path(path_of_uri(uri)))
    return []


def _listed_folders(file: Path) -> list[str]:
    """If the file is gone, or on another machine, its own folder is the best evidence left."""
    folders = []
    with suppress(OSError, ValueError):
        listing = file.read_text("utf-8-sig").partition('"folders"')[2]
        listing = re.split(r"\}\s*,?\s*\]", listing, maxsplit=1)[0]
        folders = [path_of_uri(parsed(quoted)) for quoted in _FOLDER.findall(listing)]
    return [os.path.normpath(file.parent / folder) for folder in folders or ["."]]
