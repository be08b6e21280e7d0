"""What one destination has been sent. Losing it costs only time: the hub recognises what it holds."""

import os
import sqlite3
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from seshmagic.client.login import Login
from seshmagic.client.private_files import make_private_directory
from seshmagic.protocol.errors import Problem
from seshmagic.source.home import configured_source_id
from seshmagic.source.push.report import Outcome

_SCHEMA = """
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS settled (
    key BLOB PRIMARY KEY, stamp TEXT NOT NULL, outcome TEXT NOT NULL, exclusions TEXT NOT NULL,
    last_active REAL,
    harness TEXT NOT NULL, session_id TEXT NOT NULL, content_hash TEXT NOT NULL, sent_active_at TEXT NOT NULL
) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS settled_by_session ON settled (harness, session_id);
CREATE TABLE IF NOT EXISTS consent (given INTEGER PRIMARY KEY);
"""


class Settled(NamedTuple):
    """A transcript that needs no work while its stamp holds.

    With `exclusions`, only while they stay the same; with `last_active`, only while `--since` is later.
    """

    stamp: str
    outcome: Outcome
    exclusions: str = ""
    last_active: float | None = None
    harness: str = ""
    session_id: str = ""
    content_hash: str = ""
    sent_active_at: str = ""
    """The `last_activity_at` that was sent, in ISO form."""


class PushState:
    """Kept apart for each hub, token and source, so that a new destination gets everything."""

    def __init__(self, home: Path, login: Login) -> None:
        destination = "\0".join((login.url, login.token, configured_source_id() or ""))
        name = sha256(os.fsencode(destination)).hexdigest()[:32]
        path = make_private_directory(home / "push") / f"{name}.sqlite3"
        try:
            self._database = sqlite3.connect(path, timeout=30, isolation_level=None)
            self._database.executescript(_SCHEMA)
            rows = self._database.execute("SELECT * FROM settled").fetchall()
        except sqlite3.Error as error:
            raise Problem(f"cannot read {path} ({error}); deleting it only makes push start over") from None
        self.settled = {os.fsdecode(row[0]): Settled._make(row[1:]) for row in rows}

    def close(self) -> None:
        self._database.close()

    def settle(self, key: str, settled: Settled) -> None:
        self._database.execute(
            "REPLACE INTO settled VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", (os.fsencode(key), *settled)
        )
        self.settled[key] = settled

    def forget(self, *, for_good: bool) -> None:
        self.settled.clear()
        if for_good:
            self._database.execute("DELETE FROM settled")

    def stamps_of_session(self, harness: str, session_id: str) -> dict[str, str]:
        """The places from which a session has been sent, and their stamps at the time."""
        query = "SELECT key, stamp FROM settled WHERE harness = ? AND session_id = ?"
        return {
            os.fsdecode(key): stamp for key, stamp in self._database.execute(query, (harness, session_id))
        }

    def hashes_of_session(self, harness: str, session_id: str) -> list[str]:
        query = "SELECT content_hash FROM settled WHERE harness = ? AND session_id = ? AND content_hash <> ''"
        return [content_hash for (content_hash,) in self._database.execute(query, (harness, session_id))]

    def has_consent(self) -> bool:
        """Whether the user has agreed to send the harnesses' usual homes here."""
        return self._database.execute("SELECT 1 FROM consent").fetchone() is not None

    def record_consent(self) -> None:
        self._database.execute("REPLACE INTO consent VALUES (1)")
