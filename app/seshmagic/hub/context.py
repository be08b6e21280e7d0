"""The long-lived parts of one hub process."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from uuid import UUID

from sqlalchemy import text

from seshmagic.hub.access.authenticator import Authenticator
from seshmagic.hub.access.keys import Keyring
from seshmagic.hub.audit.reads import ReadLog
from seshmagic.hub.bucket.objects import open_bucket
from seshmagic.hub.db.database import Database, open_database
from seshmagic.hub.http.budget import Budget
from seshmagic.hub.limits import Admission
from seshmagic.hub.offload import Offloader
from seshmagic.hub.policy.rulebook import Rulebook
from seshmagic.hub.recovery.ledger import Ledger
from seshmagic.hub.recovery.presence import Presence
from seshmagic.hub.runs.pages import PageReader
from seshmagic.hub.runs.shared_commit import SharedCommit
from seshmagic.hub.sessions.recent import recent_pages
from seshmagic.hub.settings import HubSettings
from seshmagic.hub.sources.activity import Activity


class Hub:
    def __init__(self, settings: HubSettings, db: Database, hub_id: UUID) -> None:
        self.id = hub_id
        self.settings = settings
        self.db = db
        self.bucket = open_bucket(settings.blob_url, hub_id.hex) if settings.blob_url else None
        db.attach(bucket=self.bucket)
        self.admission = Admission(settings.tenant_requests)
        self.keyring = Keyring(settings.master_key, settings.previous_master_key)
        self.authenticator = Authenticator(db)
        self.body_budget = Budget(settings.body_budget_bytes)
        self.jobs_added = asyncio.Event()
        """Set after a commit that queued urgent work, so that this process need not wait to poll."""
        self.offload = Offloader()
        self.activity = Activity(db)
        self.record_writer = SharedCommit(db)
        self.pages = PageReader(db)
        self.rulebook = Rulebook(db, self.keyring)
        self.row_pages = recent_pages()
        self.read_log = ReadLog(db)
        self.ledger = Ledger(db, settings, hub_id)
        self.presence = Presence(settings, hub_id)


@asynccontextmanager
async def open_hub(settings: HubSettings) -> AsyncIterator[Hub]:
    """Connect to a migrated database. Raises `Problem` if the master key does not open it."""
    async with open_database(settings.database_url, settings.tenant_connections) as db:
        async with db.read() as tx:
            hub = Hub(settings, db, await tx.scalar(text("SELECT id FROM hub_identity")))
            await hub.keyring.check(tx)
        yield hub
