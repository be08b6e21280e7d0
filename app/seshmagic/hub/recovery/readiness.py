"""Finds an unusable ledger directory when a node starts, and not when a restore needs it."""

import errno
from tempfile import TemporaryFile

from seshmagic.client.private_files import make_private_directory
from seshmagic.hub.environment import data_directory
from seshmagic.hub.settings import HubSettings
from seshmagic.protocol.errors import Problem


def check_ledger_directory(settings: HubSettings) -> None:
    """Only one that the operator chose: a node with an outside database and key need not have a disk."""
    directory = settings.ledger_directory
    if directory is None or directory.parent == data_directory():
        return
    try:
        TemporaryFile(dir=make_private_directory(directory)).close()
    except OSError as error:
        if error.errno != errno.ENOSPC:
            raise Problem(
                f"cannot write the ledger to {directory} ({error.strerror}): check SESHMAGIC_LEDGER_DIR"
            ) from None
