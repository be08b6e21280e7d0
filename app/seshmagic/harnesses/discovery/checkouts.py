"""The repository that a session worked in, for harnesses that do not record it.

Git's files are read directly: starting `git` for each session would cost more than sending it.
"""

import os
import re
from contextlib import suppress
from pathlib import Path

from seshmagic.harnesses.projects import checkout_of

_REMOTE = re.compile(r'^\s*\[remote "([^"\n]*)"\][^\[]*?^[ \t]*url[ \t]*=[ \t]*"?([^\s"]+)', re.M | re.I)
_ADDRESS = re.compile(r"(?P<scheme>[a-z+]+://)?(?:.*@)?(?P<place>[\w.-]+(?(scheme)[:/]|:(?!//))[^?#]+).*")


def remote_of(cwd: str) -> str | None:
    """`origin`, else the first remote, without its login. None unless `cwd` is in a checkout here."""
    with suppress(OSError, ValueError):
        directory = Path(cwd if Path(cwd).is_dir() else checkout_of(cwd) or cwd)
        if directory.is_absolute() and directory.is_dir():
            for folder in (directory, *directory.parents):
                if (git := folder / ".git").exists():
                    return _chosen_remote(_text(_common_directory(git) / "config"))
    return None


def other_paths_of(cwd: str) -> list[str]:
    """The directory with its links resolved, and its place in the main checkout if it is in a worktree."""
    paths = []
    with suppress(OSError, ValueError):
        if _is_local(cwd):
            paths.append(directory := Path(os.path.realpath(cwd)))
            for folder in (directory, *directory.parents):
                if (git := folder / ".git").is_file():
                    common = Path(os.path.realpath(_common_directory(git)))
                    checkout = common.parent if common.name == ".git" else common
                    paths.append(checkout / directory.relative_to(folder))
    return [*map(str, paths)]


def may_be_removed_worktree(cwd: str, checkout: Path) -> bool:
    """Git forgets a removed worktree, but people and harnesses name its folder after the checkout.

    As in `../bank-fix`, `~/.codex/worktrees/1f2e/bank` and `~/.cursor/worktrees/bank/xyz`.
    """
    folders = set(Path(cwd.casefold()).parts) - set(Path(str(checkout).casefold()).parent.parts)
    is_named = re.compile(rf"{re.escape(checkout.name.casefold())}(?:[-_. ]|$)").match
    return any(map(is_named, folders)) and _is_local(cwd) and not os.path.lexists(cwd)


def _is_local(cwd: str) -> bool:
    # Merely looking at a UNC path makes Windows log in to the server that it names.
    return Path(cwd).is_absolute() and not Path(cwd).drive.startswith("\\\\")


def _text(path: Path) -> str:
    """Git takes any bytes, such as a user's name in Latin-1, and skips a byte order mark."""
    return path.read_text("utf-8-sig", "replace")


def _common_directory(git: Path) -> Path:
    """In a worktree or a submodule, `.git` is a file that points elsewhere."""
    if git.is_file():
        git = git.parent / _text(git).removeprefix("gitdir:").strip()
    pointer = git / "commondir"
    return git / _text(pointer).strip() if pointer.is_file() else git


def _chosen_remote(config: str) -> str | None:
    remotes = sorted(_REMOTE.findall(config), key=lambda remote: remote[0] != "origin")
    address = _ADDRESS.fullmatch(remotes[0][1]) if remotes else None
    return (address["scheme"] or "") + address["place"] if address else None
