from dataclasses import dataclass, field

from seshmagic.protocol.limits import MIB


@dataclass(frozen=True)
class HubSettings:
    database_url: str = field(repr=False)
    master_key: bytes = field(repr=False)
    body_budget_bytes: int = 256 * MIB
    """Large request bodies wait while this many bytes are in flight in one process."""
    run_jobs: bool = True
