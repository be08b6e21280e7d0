"""An export is built beside its place and moved there whole, so a folder is never half of one."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from seshmagic.protocol.errors import Problem


@contextmanager
def drafted(folder: Path) -> Iterator[Path]:
    """`folder` must be new or empty. Only its owner may enter it."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise Problem(f"{folder} is not empty; name a new folder with --out")
    folder = folder.resolve()
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=folder.parent) as scratch:
        (draft := Path(scratch, "draft")).mkdir(mode=0o700)
        yield draft
        if folder.exists():  # Kept, since it may be a mount point or somebody's working directory.
            folder.chmod(0o700)
            for part in draft.iterdir():
                shutil.move(part, folder)
        else:
            draft.rename(folder)
