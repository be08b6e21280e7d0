"""Installs a conda-forge program for this user, where the machine has none."""

import asyncio
import os
import shutil
import subprocess
import sys
from pathlib import Path

import platformdirs

from seshmagic.client.file_locks import locked
from seshmagic.hub.embedded.account import is_root
from seshmagic.protocol.errors import Problem


def programs_directory() -> Path:
    # Root's servers run as another user, who cannot enter root's home.
    cache = platformdirs.site_cache_path if is_root() else platformdirs.user_cache_path
    return cache("seshmagic") / "programs"


def install(package: str, version: str | None = None) -> Path:
    """The `bin` directory of `package`, which is downloaded on first use. Version `17` means any 17.x."""
    prefix = programs_directory() / (f"{package}-{version}" if version else package)
    finished = prefix / ".installed"
    if finished.exists():
        return prefix / "bin"
    for directory in (prefix.parent.parent, prefix.parent):
        directory.mkdir(parents=True, exist_ok=True)
        directory.chmod(0o755)
    with locked(prefix.parent):
        if not finished.exists():
            print(f"Installing {prefix.name} from conda-forge into {prefix.parent} ...", file=sys.stderr)
            shutil.rmtree(prefix, ignore_errors=True)
            _run_installer(f"{package} {version}.*" if version else package, prefix)
            finished.touch()
    return prefix / "bin"


def _run_installer(requirement: str, prefix: Path) -> None:
    # In a process of its own, so that the hub keeps neither the solver's memory nor its threads.
    command = [sys.executable, "-P", "-m", __name__, requirement, str(prefix)]
    done = subprocess.run(command, capture_output=True, text=True, umask=0o022)
    if done.returncode:
        cause = done.stderr.strip().rpartition("\n")[2]
        raise Problem(
            f"cannot install {prefix.name} from conda-forge ({cause}): check the network, or install it"
        )


async def _install(requirement: str, prefix: Path) -> None:
    import rattler

    cache = prefix.parent / "downloads"
    try:
        records = await rattler.solve(
            ["conda-forge"],
            [requirement],
            gateway=rattler.Gateway(cache_dir=cache / "index"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=cache / "packages", show_progress=False)
    finally:
        shutil.rmtree(cache, ignore_errors=True)


if __name__ == "__main__":
    try:
        asyncio.run(_install(sys.argv[1], Path(sys.argv[2])))
    except Exception as error:
        print(*str(error).rpartition("Caused by:")[2].split(), file=sys.stderr, flush=True)
        os._exit(1)
    # The installer's native threads can crash an interpreter that is shutting down.
    os._exit(0)
