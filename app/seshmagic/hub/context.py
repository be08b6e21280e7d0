"""The long-lived parts of one hub process."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from seshmagic.hub.access.authenticator import Authenticator
from seshmagic.hub.access.keys import Keyring
from seshmagic.hub.audit.reads import ReadLog
from seshmagic.hub.db.database import Database, open_database
from seshmagic.hub.http.budget import Budget
from seshmagic.hub.offload import Offloader
from seshmagic.hub.policy.rulebook import Rulebook
from seshmagic.hub.runs.pages import PageReader
from seshmagic.hub.runs.shared_commit import SharedCommit
from seshmagic.hub.sessions.recent import recent_pages
from seshmagic.hub.settings import HubSettings
from seshmagic.hub.sources.activity import Activity


class Hub:
    def __init__(self, settings: HubSettings, db: Database) -> None:
        self.settings = settings
        self.db = db
        self.keyring = Keyring(settings.master_key)
        self.authenticator = Authenticator(db)
        self.body_budget = Budget(settings.body_budget_bytes)
        self.offload = Offloader()
        self.activity = Activity(db)
        self.record_writer = SharedCommit(db)
        self.pages = PageReader(db)
        self.rulebook = Rulebook(db, self.keyring)
        self.row_pages = recent_pages()
        self.read_log = ReadLog(db)


@asynccontextmanager
async def open_hub(settings: HubSettings) -> AsyncIterator[Hub]:
    """Connect to a migrated database. Raises `Problem` if the master key does not open it."""
    async with open_database(settings.database_url) as db:
        hub = Hub(settings, db)
        try:
            async with db.read() as tx:
                await hub.keyring.check(tx)
            yield hub
        finally:
            hub.offload.close()
