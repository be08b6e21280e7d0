"""How the user starts this program."""

import shlex
import shutil
import sys
from pathlib import Path


def program_name() -> str:
    """What to type: after `make run`, the command is not on PATH."""
    if shutil.which("seshmagic"):
        return "seshmagic"
    script = Path(sys.executable).with_name("seshmagic")
    return shlex.join([str(script)] if script.exists() else [sys.executable, "-m", "seshmagic"])
