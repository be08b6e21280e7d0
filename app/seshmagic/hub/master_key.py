"""The master key, which wraps every tenant's key: from the environment, or a private file."""

import base64
import os
import secrets
from contextlib import suppress
from pathlib import Path

from seshmagic.client.private_files import write_private
from seshmagic.protocol.errors import Problem

VARIABLE = "SESHMAGIC_MASTER_KEY"
_KEY_BYTES = 32


def key_path(data_directory: Path) -> Path:
    return data_directory / "master.key"


def find_master_key(data_directory: Path) -> bytes | None:
    if text := os.environ.get(VARIABLE):
        return _decode(text.encode(errors="replace"), VARIABLE)
    path = key_path(data_directory)
    try:
        return _decode(path.read_bytes(), str(path))
    except FileNotFoundError:
        return None


def create_master_key(data_directory: Path) -> bytes:
    """The key is whole and on disk before anything is encrypted with it. Of two racing callers, one wins."""
    path = key_path(data_directory)
    write_private(path, base64.b64encode(secrets.token_bytes(_KEY_BYTES)) + b"\n", replace=False)
    directory = os.open(data_directory, os.O_RDONLY)
    try:
        os.fsync(directory)
    finally:
        os.close(directory)
    return _decode(path.read_bytes(), str(path))


def _decode(text: bytes, origin: str) -> bytes:
    with suppress(ValueError):
        key = base64.b64decode(text.decode("utf-8-sig").strip(), altchars=b"-_", validate=True)
        if len(key) == _KEY_BYTES:
            return key
    raise Problem(
        f"{origin} is not a master key: it must be 32 bytes in base64, as from `openssl rand -base64 32`"
    )
