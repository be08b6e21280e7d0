"""The account that a server runs as. PostgreSQL refuses to run as root."""

import grp
import os
import pwd
from itertools import count
from pathlib import Path
from typing import Any

from seshmagic.protocol.errors import Problem

_UNPRIVILEGED_USERS = ("seshmagic", "nobody")
_FIRST_SPARE_GROUP = 60700
"""Above the ids that `groupadd` hands out, below those that systemd does."""


def is_root() -> bool:
    return os.geteuid() == 0


def server_ids() -> tuple[int, int]:
    """The user and group of a server that root starts.

    Other daemons may be `nobody` too. A group that has no other member keeps them away from the
    server's socket and its memory.
    """
    groups = {group.gr_gid for group in grp.getgrall()}
    spare_group = next(gid for gid in count(_FIRST_SPARE_GROUP) if gid not in groups)
    for name in _UNPRIVILEGED_USERS:
        try:
            return pwd.getpwnam(name).pw_uid, spare_group
        except KeyError:
            continue
    raise Problem("PostgreSQL cannot run as root: add a user named seshmagic, or start as another user")


def server_process_options() -> dict[str, Any]:
    """Arguments for `subprocess`: no privilege, and none of the hub's environment, which holds secrets."""
    options: dict[str, Any] = {"env": {"PATH": os.defpath, "LC_ALL": "C", "TZ": "UTC"}, "cwd": "/"}
    if is_root():
        user, group = server_ids()
        options |= {"user": user, "group": group, "extra_groups": []}
    return options


def give_to_server(path: Path) -> None:
    if is_root():
        os.chown(path, *server_ids())


def share_with_server(directory: Path, *, writable: bool = False) -> None:
    """Let the server, and nobody else, into a private directory that stays ours."""
    if is_root():
        os.chown(directory, 0, server_ids()[1])
        directory.chmod(0o770 if writable else 0o710)
