"""Sessions that are rows of a live SQLite database, or scattered files, each rendered as one document."""

import json
import sqlite3
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar

from seshmagic.harnesses.discovery.found import Found, check_size, found_store
from seshmagic.harnesses.discovery.layouts import opencode_messages
from seshmagic.harnesses.formats import CURSOR_STATE
from seshmagic.protocol.errors import Problem

T = TypeVar("T")

_LOCK_FREE_ATTEMPTS = 3
_CURSOR_SECRETS = ("blobEncryptionKey", "speculativeSummarizationEncryptionKey")


def sessions_in(store: Found) -> list[Found]:
    """One entry for each session of a store, stamped without reading its messages."""
    stamps = _read(store, _cursor_stamps if store.format is CURSOR_STATE else _opencode_stamps)
    return [store._replace(kind="row", row=row, stamp=stamp, size_bytes=0) for row, stamp in stamps]


def read_row(found: Found) -> bytes:
    render = _cursor_thread if found.format is CURSOR_STATE else _opencode_session
    return _read(found, lambda database: render(database, found.row))


def read_opencode_files(session_file: Path) -> bytes:
    def message(path: Path) -> dict[str, object]:
        parts = sorted((session_file.parents[2] / "part" / path.stem).glob("*.json"))
        return {"info": _value(path.read_bytes()), "parts": [_value(part.read_bytes()) for part in parts]}

    messages = map(message, sorted(opencode_messages(session_file).glob("*.json")))
    return _document("messages", messages, "info", _value(session_file.read_bytes()))


def _read(store: Found, query: Callable[[sqlite3.Connection], T]) -> T:
    """Run `query` on one consistent state, without making the harness wait or leaving files beside its own.

    With a write-ahead log, a reader blocks nobody. Without one, a reader would lock writers out or create
    the log, so we read without locks and check afterwards that nothing moved.
    """
    assert store.format is not None
    path = Path(store.path).resolve()
    for _ in range(_LOCK_FREE_ATTEMPTS):
        before = found_store(store.format, store.path).stamp
        if Path(f"{path}-wal").exists() or Path(f"{path}-journal").exists():
            break
        try:
            result = _query(f"{path.as_uri()}?immutable=1", query)
        except Problem:
            if found_store(store.format, store.path).stamp == before:
                raise
        else:
            if found_store(store.format, store.path).stamp == before:
                return result
    return _query(f"{path.as_uri()}?mode=ro", query)


def _query(uri: str, query: Callable[[sqlite3.Connection], T]) -> T:
    try:
        with closing(sqlite3.connect(uri, uri=True, isolation_level=None)) as database:
            database.text_factory = lambda data: data.decode(errors="replace")
            database.row_factory = sqlite3.Row
            database.execute("BEGIN")
            return query(database)
    except sqlite3.Error as error:
        raise Problem(f"cannot read the database: {error}") from None


def _cursor_stamps(database: sqlite3.Connection) -> list[tuple[str, str]]:
    if not _has_table(database, "cursorDiskKV"):
        return []
    # Cursor replaces a row to change it, so the index alone shows that a bubble has changed.
    bubbles = "SELECT count(*), max(rowid) FROM cursorDiskKV WHERE key > ? AND key < ?"
    threads = "SELECT key, CAST(value AS BLOB) FROM cursorDiskKV WHERE key > ? AND key < ? AND value NOTNULL"
    stamps = []
    for key, value in database.execute(threads, _keys_under("composerData")):
        thread = key.partition(":")[2]
        count, newest = database.execute(bubbles, _keys_under(f"bubbleId:{thread}")).fetchone()
        stamps.append((thread, f"{len(value)}:{zlib.crc32(value)}:{count}:{newest}"))
    return stamps


def _cursor_thread(database: sqlite3.Connection, thread: str) -> bytes:
    def value_at(key: str) -> Any:
        row = database.execute("SELECT value FROM cursorDiskKV WHERE key = ?", (key,)).fetchone()
        return row and row[0] and _value(row[0])

    if not isinstance(composer := value_at(f"composerData:{thread}"), dict):
        raise Problem("the thread's record is not a JSON object")
    for secret in _CURSOR_SECRETS:
        composer.pop(secret, None)
    position = {
        f"bubbleId:{thread}:{header.get('bubbleId')}": index
        for index, header in enumerate(composer.get("fullConversationHeadersOnly") or [])
        if isinstance(header, dict)
    }
    listing = "SELECT key FROM cursorDiskKV WHERE key > ? AND key < ? ORDER BY rowid"
    keys = [key for (key,) in database.execute(listing, _keys_under(f"bubbleId:{thread}"))]
    if not keys and not composer.get("conversation"):
        return b""
    keys.sort(key=lambda key: position.get(key, len(position)))
    return _document("bubbles", filter(None, map(value_at, keys)), "composerData", composer)


def _keys_under(prefix: str) -> tuple[str, str]:
    return f"{prefix}:", f"{prefix};"


def _opencode_stamps(database: sqlite3.Connection) -> list[tuple[str, str]]:
    changes = "(SELECT count(*) || ':' || total(time_updated) FROM {} WHERE session_id = session.id)"
    stamp = f"time_updated || ':' || {changes.format('message')} || ':' || {changes.format('part')}"
    return [(row[0], row[1]) for row in database.execute(f"SELECT id, {stamp} FROM session ORDER BY id")]


def _opencode_session(database: sqlite3.Connection, session_id: str) -> bytes:
    session = database.execute("SELECT * FROM session WHERE id = ?", (session_id,)).fetchone()
    if session is None:
        return b""
    info = {name: session[name] for name in ("id", "directory", "title", "version")}
    info["time"] = {"created": session["time_created"], "updated": session["time_updated"]}
    if session["parent_id"]:
        info["parentID"] = session["parent_id"]

    def rows(table: str, order: str) -> Iterator[tuple[sqlite3.Row, Any]]:
        for row in database.execute(
            f"SELECT * FROM {table} WHERE session_id = ? ORDER BY {order}", (session_id,)
        ):
            data = _value(row["data"])
            yield row, {**data, "id": row["id"]} if isinstance(data, dict) else data

    parts = defaultdict(list)
    for row, part in rows("part", "id"):
        parts[row["message_id"]].append(part)
    messages = [
        {"info": data, "parts": parts[row["id"]]} for row, data in rows("message", "time_created, id")
    ]
    if messages:
        return _document("messages", messages, "info", info)
    newer = "SELECT 1 FROM session_message WHERE session_id = ? AND type IN ('user', 'assistant')"
    if _has_table(database, "session_message") and database.execute(newer, (session_id,)).fetchone():
        raise Problem(
            "kept in a newer table than push can read; push the output of 'opencode export' instead"
        )
    return b""


def _has_table(database: sqlite3.Connection, name: str) -> bool:
    return database.execute("SELECT 1 FROM sqlite_master WHERE name = ?", (name,)).fetchone() is not None


def _value(stored: str | bytes) -> Any:
    """Parsed JSON. A broken value stays as its text, so that it costs only itself and is still kept."""
    try:
        return json.loads(stored)
    except (ValueError, RecursionError):
        return stored if isinstance(stored, str) else stored.decode(errors="replace")


def _document(list_name: str, items: Iterable[object], summary_name: str, summary: object) -> bytes:
    """One JSON object, an item to a line. The summary, which always changes, is the unfinished last line,
    so that the hub sees a longer session as an extension of the shorter one."""
    document = bytearray(b'{"%b":[\n' % list_name.encode())
    for index, item in enumerate(items):
        document += b"%b%b\n" % (b"," if index else b"", _json(item))
        check_size(len(document))
    return b'%b],"%b":%b}' % (bytes(document), summary_name.encode(), _json(summary))


def _json(value: object) -> bytes:
    # A lone surrogate goes back to the escape that it came from.
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace")
