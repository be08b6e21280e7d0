"""The long-lived parts of one hub process."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any, TypeVar
from uuid import UUID

from sqlalchemy import text

from seshmagic.hub.core.access import Authenticator
from seshmagic.hub.core.activity import Activity
from seshmagic.hub.core.audit import ReadLog
from seshmagic.hub.core.bucket import open_bucket
from seshmagic.hub.core.budgets import Admission, Budget
from seshmagic.hub.core.database import Database, open_database
from seshmagic.hub.core.encryption import Keyring
from seshmagic.hub.core.ledger import Ledger
from seshmagic.hub.core.offload import Offloader
from seshmagic.hub.core.presence import Presence
from seshmagic.hub.core.settings import HubSettings

T = TypeVar("T")


class Hub:
    def __init__(self, settings: HubSettings, db: Database, hub_id: UUID) -> None:
        self.id = hub_id
        self.settings = settings
        self.db = db
        self.bucket = open_bucket(settings.blob_url, hub_id.hex) if settings.blob_url else None
        self.admission = Admission(settings.tenant_requests)
        self.keyring = Keyring(settings.master_key, settings.previous_master_key)
        self.authenticator = Authenticator(db)
        self.body_budget = Budget(settings.body_budget_bytes)
        self.reply_budget = Budget(settings.body_budget_bytes)
        self.jobs_added = asyncio.Event()
        """Set after a commit that queued urgent work, so that this process need not wait to poll."""
        self.offload = Offloader(settings.worker_count)
        self.activity = Activity(db)
        self.read_log = ReadLog(db)
        self.ledger = Ledger(db, settings, hub_id)
        self.presence = Presence(settings, hub_id)
        self._states: dict[object, Any] = {}

    def state(self, make: Callable[["Hub"], T]) -> T:
        """This process's one `make(hub)`: a cache or a writer that a feature keeps between requests."""
        if make not in self._states:
            self._states[make] = make(self)
        return self._states[make]  # type: ignore[no-any-return]


@asynccontextmanager
async def open_hub(settings: HubSettings) -> AsyncIterator[Hub]:
    """Connect to a migrated database. Raises `Problem` if the master key does not open it."""
    async with open_database(settings.database_url, settings.tenant_connections) as db:
        async with db.read() as tx:
            hub = Hub(settings, db, await tx.scalar(text("SELECT id FROM hub_identity")))
            await hub.keyring.check(tx)
        yield hub
