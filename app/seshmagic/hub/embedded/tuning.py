"""The embedded server's configuration. `ALTER SYSTEM` overrides any of it."""

import os
import sys
from pathlib import Path

from seshmagic.protocol.limits import MIB

PORT = 5432
"""Only names the socket: nothing listens on TCP."""


def configuration(socket_directory: Path, *, durable: bool) -> str:
    memory_mib = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // MIB
    settings: dict[str, object] = {
        "cluster_name": "seshmagic",
        # Whoever reaches the socket is trusted, so its private directory is the only way in.
        "listen_addresses": "",
        "port": PORT,
        "unix_socket_directories": socket_directory,
        "max_connections": 500,
        "shared_buffers": f"{min(max(memory_mib // 16, 128), 1024)}MB",
        "effective_cache_size": f"{memory_mib // 2}MB",
        "work_mem": "16MB",
        "maintenance_work_mem": "128MB",
        # Each checkpoint makes the next change to a page log all of it: ingest wants them rare.
        "checkpoint_timeout": "15min",
        "max_wal_size": "4GB",
        "wal_buffers": "32MB",
        "wal_writer_delay": "10ms",
        "random_page_cost": 1.1,
        # The hub's queries are short: compiling one, or starting helpers for it, costs more than it saves.
        "jit": "off",
        "max_parallel_workers_per_gather": 0,
        # A failed statement and its detail can quote what a tenant sent.
        "log_min_error_statement": "panic",
        "log_error_verbosity": "terse",
        "log_checkpoints": "off",
    }
    if not durable:
        settings |= {"fsync": "off", "full_page_writes": "off", "shared_buffers": "128MB"}
    elif sys.platform == "darwin":
        # The default there leaves commits in the drive's cache.
        settings["wal_sync_method"] = "fsync_writethrough"
    lines = (f"{name} = '{value}'\n" for name, value in settings.items())
    return "# Rewritten at every start. Change a setting with ALTER SYSTEM.\n" + "".join(lines)
