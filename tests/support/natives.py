"""Small made-up transcripts, laid out as each harness leaves them."""

import json
import sqlite3


def uuid(number):
    return f"{number:08x}-0000-4000-8000-000000000000"


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def lines(*records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records).encode()


def claude_line(session_id, text="hello", cwd="/code/shop", at="2026-03-01T10:00:00Z"):
    message = {"role": "user", "content": text}
    return lines({"type": "user", "sessionId": session_id, "cwd": cwd, "timestamp": at, "message": message})


def claude(home, session_id, cwd="/code/shop", **fields):
    path = home / ".claude/projects" / cwd.replace("/", "-") / f"{session_id}.jsonl"
    return write(path, claude_line(session_id, cwd=cwd, **fields))


def codex(home, session_id):
    git = {"repository_url": "git@git.example.com:acme/shop.git"}
    meta = {"id": session_id, "timestamp": "2026-03-02T10:00:00Z", "cwd": "/code/shop", "git": git}
    prompt = {"type": "user_message", "message": "hello"}
    return write(
        home / f".codex/sessions/2026/03/02/rollout-2026-03-02T10-00-00-{session_id}.jsonl",
        lines(
            {"timestamp": "2026-03-02T10:00:00Z", "type": "session_meta", "payload": meta},
            {"timestamp": "2026-03-02T10:05:00Z", "type": "event_msg", "payload": prompt},
        ),
    )


def cursor_agent(home, session_id):
    path = home / f".cursor/projects/code-shop/agent-transcripts/{session_id}/{session_id}.jsonl"
    return write(path, lines({"role": "user", "message": {"content": "hello"}}))


def gemini(home, session_id, name=None):
    write(home / ".gemini/tmp/shop/.project_root", "/code/shop\n")
    at = "2026-03-03T10:00:00Z"
    chat = {"sessionId": session_id, "projectHash": "0" * 64, "startTime": at, "lastUpdated": at}
    chat["messages"] = [{"id": "m1", "timestamp": at, "type": "user", "content": "hello"}]
    name = name or f"session-2026-03-03T10-00-{session_id[:8]}.json"
    return write(home / ".gemini/tmp/shop/chats" / name, json.dumps(chat, indent=2))


def grok(home, session_id):
    directory = home / ".grok/sessions/%2Fcode%2Fshop" / session_id
    at = "2026-03-04T10:00:00Z"
    summary = {"info": {"id": session_id, "cwd": "/code/shop"}, "created_at": at, "updated_at": at}
    write(directory / "summary.json", json.dumps(summary, indent=2))
    write(directory / "chat_history.jsonl", lines({"type": "user", "content": "hello"}))
    return directory


def _database(path, schema, journal_mode):
    path.parent.mkdir(parents=True, exist_ok=True)
    database = sqlite3.connect(path, isolation_level=None, timeout=0)
    database.executescript(f"PRAGMA journal_mode = {journal_mode}; PRAGMA synchronous = OFF; {schema}")
    return database


class CursorStore:
    def __init__(self, home, journal_mode="WAL"):
        self.path = home / ".config/Cursor/User/globalStorage/state.vscdb"
        schema = "CREATE TABLE cursorDiskKV (key TEXT UNIQUE ON CONFLICT REPLACE, value BLOB)"
        self.database = _database(self.path, schema, journal_mode)

    def put(self, key, value):
        text = value if value is None or isinstance(value, str) else json.dumps(value)
        self.database.execute("INSERT INTO cursorDiskKV VALUES (?, ?)", (key, text))

    def thread(self, thread, *texts, **fields):
        """Bubble ids sort against the order of the conversation."""
        ids = [f"b{9 - index}" for index in range(len(texts))]
        headers = [{"bubbleId": bubble} for bubble in ids]
        composer = {"composerId": thread, "createdAt": 1772700000000, "fullConversationHeadersOnly": headers}
        self.put(f"composerData:{thread}", composer | fields)
        for bubble, text in sorted(zip(ids, texts, strict=True)):
            self.put(f"bubbleId:{thread}:{bubble}", {"bubbleId": bubble, "type": 1, "text": text})


class OpenCodeStore:
    def __init__(self, home):
        self.path = home / ".local/share/opencode/opencode.db"
        schema = """
            CREATE TABLE session (
                id PRIMARY KEY, parent_id, directory, title, version, time_created, time_updated
            );
            CREATE TABLE message (id PRIMARY KEY, session_id, time_created, time_updated, data);
            CREATE TABLE part (id PRIMARY KEY, message_id, session_id, time_created, time_updated, data);
        """
        self.database = _database(self.path, schema, "WAL")

    def session(self, session_id, text="hello", parent=None):
        at, message = 1772800000000, f"msg_{session_id}"
        rows = {
            "session": (session_id, parent, "/code/shop", "Title", "1.14.0", at, at),
            "message": (message, session_id, at, at, json.dumps({"role": "user", "time": {"created": at}})),
            "part": (
                f"prt_{session_id}",
                message,
                session_id,
                at,
                at,
                json.dumps({"type": "text", "text": text}),
            ),
        }
        for table, row in rows.items():
            self.database.execute(f"INSERT INTO {table} VALUES ({','.join('?' * len(row))})", row)


def one_of_each(home):
    """Fill `home` with a session in every format, and return their (harness, id) pairs."""
    claude(home, uuid(1))
    codex(home, uuid(2))
    cursor_agent(home, uuid(3))
    gemini(home, uuid(4))
    grok(home, uuid(5))
    cursor, opencode = CursorStore(home), OpenCodeStore(home)
    cursor.thread(uuid(6), "hello")
    opencode.session("ses_7")
    cursor.database.close()
    opencode.database.close()
    harnesses = ("claude", "codex", "cursor", "gemini", "grok", "cursor")
    return {(harness, uuid(number)) for number, harness in enumerate(harnesses, 1)} | {("opencode", "ses_7")}
