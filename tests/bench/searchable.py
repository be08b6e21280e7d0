"""From files on disk to search results, beside agentsview: time, size, an append, no change, and searches."""

import json
import os
import time
import uuid
from itertools import count
from urllib.parse import quote

from tests.bench import growth
from tests.bench.harness import default_hub, timed
from tests.bench.peer import rates_beside
from tests.bench.redaction import plant_secrets
from tests.support.installation import wait_for
from tests.support.postgres import fetch_value

_SIZE = "SELECT sum(pg_total_relation_size(relid))::bigint FROM pg_stat_user_tables"
_WAL = "SELECT (pg_current_wal_lsn() - '0/0')::bigint"
_SEARCHES = {
    "common word": ("error", "/api/v1/search?q=", 15),
    "word in tool output": ("vorplexidun", "/api/v1/search/content?pattern=", 60),
    "rare word": ("zyxquorvat", "/api/v1/search?q=", 1),
}


def compare_pushes(bench, hub, peer):
    """Gives the peer's seconds."""
    ours, theirs = loaded(hub, lambda: push_and_price(bench, hub)), loaded(peer, lambda: timed(peer.push))
    bench.report("until searchable", ours[0], theirs[0], "s", at_most=1 / 15)
    bench.report("database size", ours[1], theirs[1], "MB", at_most=0.6)
    bench.report("WAL written", ours[2], theirs[2], "MB", at_most=0.1)
    idle = bench.alternate(lambda: timed(hub.installation.output, "push", "--yes"), lambda: timed(peer.push))
    bench.report("push with nothing changed", *idle, "s", at_most=0.2)
    return theirs[0]


def push_with_secrets(bench):
    """Seconds for the same corpus with a secret and a near-miss every 20 kB."""
    with default_hub() as hub:
        truth, secrets = bench.place_corpus(hub.installation.home, bench.size(1000, 20)), {}
        for session in truth["sessions"]:
            path = hub.installation.home / session["path"]
            lines = [line.decode() for line in path.read_bytes().splitlines(keepends=True)]
            planted, secrets[session["session_id"]] = plant_secrets(lines)
            path.unlink()  # It is a link to a file that other benchmarks use.
            path.write_bytes(planted)
        os.sync()  # Or the hub's commits would wait behind these files.
        seconds = timed(push, hub)
        check_answers(hub, truth)
        for session_id, planted in secrets.items():
            stored = hub.request("GET", f"/v1/sessions/{session_id}/raw")
            assert not [secret for secret in set(planted) if secret.encode() in stored], session_id
    return seconds


def search(hub, word):
    return json.loads(hub.request("GET", f"/v1/sessions/search?limit=20&q={quote(word)}"))


def push(hub):
    hub.installation.output("push", "--yes")
    wait_for(lambda: not search(hub, "unheardof")["unindexed"], seconds=3600)


def push_and_price(bench, hub):
    """Seconds until searchable."""
    searchable = timed(push, hub)
    paths = "/v1/usage?group_by=model", "/v1/tools"
    rest = timed(
        wait_for, lambda: not any(json.loads(hub.request("GET", path))["unindexed"] for path in paths)
    )
    bench.report("until actions and prices are ready", searchable + rest, searchable, "s", at_most=1.25)
    return searchable


def loaded(store, load):
    """The seconds that `load` gives, then megabytes stored and of WAL, which include what follows it."""
    wal_bytes = fetch_value(store.database_url, _WAL)
    seconds = load()
    time.sleep(3)
    wal_bytes = fetch_value(store.database_url, _WAL) - wal_bytes
    return seconds, fetch_value(store.database_url, _SIZE) / 1e6, wal_bytes / 1e6


def check_answers(hub, truth):
    assert json.loads(hub.request("GET", "/status"))["sessions"] == truth["totals"]["transcripts"]
    for word, planted in truth["planted"].items():
        hits = search(hub, word)["items"]
        assert sorted(hit["session_id"] for hit in hits) == sorted(planted["sessions"]), word
        assert all(word in hit["matches"][0]["snippet"] for hit in hits), word
    assert len(search(hub, "error")["items"]) == 20


def compare_searches(bench, hub, server):
    for name, (word, route, times_faster) in _SEARCHES.items():
        path, peer_path = f"/v1/sessions/search?limit=20&q={word}", f"{route}{word}&limit=20"
        assert word.encode() in server.get(peer_path), f"agentsview did not find {word}"
        rates = rates_beside(bench, hub, server, path, peer_path, connections=1)
        bench.report(f"search, {name}", *(1000 / each for each in rates), "ms", at_most=1 / times_faster)


def compare_appends(bench, hub, peer):
    borrowed_id, lines = growth.transcript(bench.size(15_000_000, 1_000_000))
    session_id = str(uuid.uuid4())
    lines = [line.replace(borrowed_id, session_id) for line in lines]
    path = hub.installation.home / f".claude/projects/-home-dev-project/{session_id}.jsonl"
    path.parent.mkdir(parents=True)
    path.write_text("".join(lines), encoding="utf-8")
    push(hub)
    peer.push()
    prompt = next(record for record in map(json.loads, lines) if record["type"] == "user")
    words = (f"appended{number}" for number in count())

    def ours():
        word = next(words)
        message = {"role": "user", "content": f"{word} " + "more text " * 65}
        with path.open("a") as file:
            print(json.dumps(prompt | {"uuid": word, "message": message}), file=file)
        seconds = timed(push, hub)
        assert [hit["session_id"] for hit in search(hub, word)["items"]] == [session_id]
        return seconds

    times = bench.alternate(ours, lambda: timed(peer.push))
    bench.report("1 KB appended, until searchable", *times, "s", at_most=0.05)
    with peer.serving() as server:
        assert server.json("/api/v1/search?q=appended0")["results"], "agentsview missed the append"
