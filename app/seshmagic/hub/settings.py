"""What one hub process is started with. `environment` and `variables` fill it in."""

from dataclasses import dataclass, field
from pathlib import Path

from seshmagic.protocol.limits import MIB


@dataclass(frozen=True)
class HubSettings:
    database_url: str = field(repr=False)
    master_key: bytes = field(repr=False)
    body_budget_bytes: int = 256 * MIB
    """Large request bodies wait while this many bytes are in flight in one process."""
    run_jobs: bool = True
    """False when arq workers do the background work."""
    blob_url: str | None = None
    ledger_directory: Path | None = None
    """Where the ledger's copy is kept; else in the bucket."""
    tenant_requests: int = 1024
    """The most requests that one tenant may have in progress in one process."""
    tenant_connections: int = 10
    """The most database connections that one tenant's requests may hold in one process."""
    path_prefix: str = ""
    """Where a proxy shows the hub, such as `/seshmagic`. Links begin with it."""
    metrics_token: str | None = field(default=None, repr=False)
    previous_master_key: bytes | None = field(default=None, repr=False)
    """Opens the tenants' keys that a rotation has not reached yet."""
