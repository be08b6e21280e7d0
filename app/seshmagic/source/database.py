"""The source's one SQLite database, shared by any number of processes and threads.

The schema is the numbered files of `schema/`, applied in order; they only ever append.
"""

import sqlite3
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

from seshmagic.client.file_locks import locked
from seshmagic.protocol.errors import Problem

DATABASE_NAME = "source.sqlite"
BUSY_TIMEOUT_SECONDS = 120
_SCHEMA = Path(__file__).with_name("schema")

Parameters = Sequence[object] | Mapping[str, object]


class Database:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._local = threading.local()
        try:
            self._migrate()
        except sqlite3.DatabaseError as error:
            raise Problem(f"cannot use {path}: {error}") from None

    @property
    def connection(self) -> sqlite3.Connection:
        """This thread's connection. Outside `read` and `write`, each statement commits by itself."""
        connection: sqlite3.Connection | None = getattr(self._local, "connection", None)
        if connection is None:
            connection = sqlite3.connect(self.path, timeout=BUSY_TIMEOUT_SECONDS, isolation_level=None)
            connection.execute("PRAGMA synchronous = FULL")
            connection.execute("PRAGMA fullfsync = ON")
            connection.execute("PRAGMA foreign_keys = ON")
            connection.execute("PRAGMA journal_size_limit = 16777216")
            self._local.connection = connection
        return connection

    def execute(self, sql: str, parameters: Parameters = ()) -> sqlite3.Cursor:
        return self.connection.execute(sql, parameters)

    def write(self) -> AbstractContextManager[sqlite3.Connection]:
        """Hold the write lock, and commit durably at the end. A nested call joins the outer one."""
        return self._transaction("BEGIN IMMEDIATE")

    def read(self) -> AbstractContextManager[sqlite3.Connection]:
        """See one state of the database throughout, without blocking writers. Do not write inside."""
        return self._transaction("BEGIN")

    def close(self) -> None:
        """Close this thread's connection; those of other threads close when they end."""
        if connection := self._local.__dict__.pop("connection", None):
            connection.close()

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[sqlite3.Connection]:
        connection = self.connection
        nested = connection.in_transaction
        connection.execute("SAVEPOINT nested" if nested else begin)
        try:
            yield connection
            connection.execute("RELEASE nested" if nested else "COMMIT")
        except BaseException:
            # After some errors, a full disk for one, SQLite has already rolled back.
            if connection.in_transaction:
                for statement in ("ROLLBACK TO nested", "RELEASE nested") if nested else ("ROLLBACK",):
                    connection.execute(statement)
            raise

    def _migrate(self) -> None:
        scripts = sorted(_SCHEMA.glob("*.sql"))
        if self.path.exists() and self._version(len(scripts)) == len(scripts):
            return
        # Switching to WAL ignores the busy timeout, so first users queue on a lock of their own.
        with locked(self.path.with_suffix(".lock")):
            if not self.path.exists():
                self.path.touch(0o600)
            applied = self._version(len(scripts))
            self.execute("PRAGMA journal_mode = WAL")
            pending = "\n".join(script.read_text() for script in scripts[applied:])
            self.connection.executescript(
                f"BEGIN IMMEDIATE;\n{pending}\nPRAGMA user_version = {len(scripts)}; COMMIT"
            )

    def _version(self, newest_known: int) -> int:
        version: int = self.execute("PRAGMA user_version").fetchone()[0]
        if version > newest_known:
            raise Problem(f"{self.path} was written by a newer SeshMagic: upgrade this one")
        return version
