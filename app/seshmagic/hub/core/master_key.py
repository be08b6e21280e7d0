"""The master key, which wraps every tenant's key: from the environment, or a private file."""

import base64
import os
import secrets
from contextlib import suppress
from pathlib import Path

from seshmagic.client.private_files import sync_directory, write_private
from seshmagic.protocol.errors import Problem

VARIABLE = "SESHMAGIC_MASTER_KEY"
PREVIOUS_VARIABLE = "SESHMAGIC_PREVIOUS_MASTER_KEY"
_KEY_BYTES = 32


def key_path(data_directory: Path) -> Path:
    return data_directory / "master.key"


def previous_key_path(data_directory: Path) -> Path:
    """Exists only while a rotation is unfinished."""
    return data_directory / "master.key.previous"


def find_master_key(data_directory: Path) -> bytes | None:
    return _from_variable(VARIABLE) or _from_file(key_path(data_directory))


def find_previous_key(data_directory: Path) -> bytes | None:
    if os.environ.get(VARIABLE):
        return _from_variable(PREVIOUS_VARIABLE)
    return _from_file(previous_key_path(data_directory))


def _from_variable(name: str) -> bytes | None:
    text = os.environ.get(name)
    return _decode(text.encode(errors="replace"), name) if text else None


def _from_file(path: Path) -> bytes | None:
    try:
        return _decode(path.read_bytes(), str(path))
    except FileNotFoundError:
        return None


def create_master_key(data_directory: Path) -> bytes:
    """The key is whole and on disk before anything is encrypted with it. Of two racing callers, one wins."""
    return _write(key_path(data_directory), _new_key_text(), replace=False)


def read_master_key(path: Path) -> bytes:
    return _decode(path.read_bytes(), str(path))


def adopt_master_key(data_directory: Path, key: bytes) -> None:
    _write(key_path(data_directory), base64.b64encode(key) + b"\n", replace=False)


def replace_master_key(data_directory: Path) -> bytes:
    """The present key is safe on disk, as the previous one, before a new one takes its place."""
    path = key_path(data_directory)
    _write(previous_key_path(data_directory), path.read_bytes(), replace=True)
    return _write(path, _new_key_text(), replace=True)


def _new_key_text() -> bytes:
    return base64.b64encode(secrets.token_bytes(_KEY_BYTES)) + b"\n"


def _write(path: Path, text: bytes, *, replace: bool) -> bytes:
    write_private(path, text, replace=replace)
    sync_directory(path.parent)
    return _decode(path.read_bytes(), str(path))


def _decode(text: bytes, origin: str) -> bytes:
    with suppress(ValueError):
        key = base64.b64decode(text.decode("utf-8-sig").strip(), altchars=b"-_", validate=True)
        if len(key) == _KEY_BYTES:
            return key
    raise Problem(
        f"{origin} is not a master key: it must be 32 bytes in base64, as from `openssl rand -base64 32`, "
        "in UTF-8 text"
    )
