"""The report, the run list and the totals on 30 sources and 100,000 runs, against what feels immediate.

One run in a hundred arrives over the wire. The others are copies of its rows under new keys, since sending
them all would take a quarter of an hour. They lack records and text, which none of these routes reads.
"""

import json
from collections import Counter
from datetime import UTC, datetime, timedelta
from urllib.parse import urlencode

from tests.bench.harness import Bench, default_hub
from tests.support import wire
from tests.support.postgres import fetch_value

_SOURCES = 30
_SECRET = "ghp_" + "k3Jd92LmQx7Vb1Nc8Zr4Ty6Wp0Hs5Fg2Aa9E"
_ID_STRIDE = 10**6


def run(bench: Bench):
    sent, multiple = bench.size((1000, 100), (120, 5))
    with default_hub() as hub:
        expected = fill(hub, sent, multiple)
        runs, sessions = sent * multiple, expected.pop("sessions")

        def timed(work, path, allowed_ms):
            milliseconds = hub.median_ms([path] * 7)
            bench.report(f"{work}, {runs:,} runs", milliseconds, allowed_ms, "ms", at_most=1)
            return json.loads(hub.request("GET", path))

        report = timed("report", "/v1/audit/report", 1000)
        assert {tally["kind"]: tally["count"] for tally in report["tallies"] if tally["count"]} == expected
        assert timed("report on one source", "/v1/audit/report?source_instance_id=source-7", 1000)["total"]
        page = timed("500 findings", "/v1/audit/findings?kind=incomplete_run&limit=500", 100)
        assert len(page["items"]) == min(500, expected["incomplete_run"])
        assert len(timed("run list", "/v1/workflow-runs?limit=50", 100)["items"]) == 50
        assert timed("run list, by a gap that no run has", "/v1/workflow-runs?gap=none", 100)["items"] == []
        containing = timed("runs that contain a session", "/v1/sessions/session-3-0/runs", 100)
        assert [each["execution_id"] for each in containing["items"]] == ["run-3"]
        sources = timed("sources", "/v1/sources", 1000)["items"]
        assert (len(sources), sum(source["runs"] for source in sources)) == (_SOURCES, runs)
        status = timed("status", "/status", 1000)
        assert (status["runs"], status["sessions"]) == (runs, sessions)


def fill(hub, sent, multiple):
    """The findings that were planted, by kind, and the number of sessions."""
    planted = Counter()
    installations = [wire.Installation(f"source-{number}") for number in range(_SOURCES)]
    for number in range(sent):
        planted.update(_send_run(hub, installations[number % _SOURCES], number))
    for number in range(sent // 2):
        expired = wire.identity(f"gone-{number}", "source-1", content_hash=f"sha256:{number:064}")
        hub.request("DELETE", "/v1/transcripts?" + urlencode(expired))
    planted["deletion_burst"] = 1
    hub.settle()
    _multiply(hub.database_url, multiple)
    return {kind: amount * multiple for kind, amount in planted.items()}


def _send_run(hub, installation, number):
    """A run of three sessions. Yields what is planted in it."""
    source, at = installation.source, (datetime.now(UTC) - timedelta(minutes=number)).isoformat()
    names = [f"session-{number}-{index}" for index in range(3)]
    facts = [wire.node(wire.ref(name, source=source)) for name in names]
    coverage = {1: "missing", 2: "missing", 3: "conflicting", 4: "open"}.get(number % 20, "reconciled")
    if coverage != "reconciled":
        facts.append(wire.gap("expected_body_unavailable"))
        yield "open_run" if coverage == "open" else "incomplete_run"
    if number % 20 == 5:
        facts.append(wire.gap("invocation_failed"))
        yield "failed_delegate"
    if number % 20 == 6:
        names.pop()
        yield "missing_bodies"
    operations = installation.snapshot(f"run-{number}", facts, coverage).operations()
    if number % 100 == 7:
        operations.append(("stage", installation.snapshot(f"run-{number}", facts).header))
        yield "stuck_replication"
    batch = {"operations": [{"operation": operation, "body": body} for operation, body in operations]}
    hub.request("POST", "/v1/inventory/batch", json.dumps(batch))

    def upload(name, text, source=source):
        body = wire.envelope(name, json.dumps({"text": text}) + "\n", at, started_at=at)
        body["origin"]["host"] = source
        hub.request("POST", "/v1/transcripts?" + urlencode(wire.identity(name, source)), json.dumps(body))

    for name in names:
        upload(name, _SECRET if name == names[0] and number % 10 == 8 else "hello")
        yield "sessions"
    if number % 10 == 8:
        yield "redacted_secrets"
    if number % 100 == 9:
        upload(names[0], "edited")
        yield "rewritten_transcript"
    if number % 50 == 11:
        upload(names[0], "hello", "source-0")
        yield "shared_session"


def _multiply(database_url, multiple):
    def rekeyed(*names):
        return {name: f"(left({name}::text, 8) || left(md5({name}::text || n), 24))::uuid" for name in names}

    def renumbered(*names):
        return {name: f"{name} + n * {_ID_STRIDE}" for name in names}

    def earlier(*names):
        return {name: f"{name} - n * interval '1 day'" for name in names}

    changes = {
        "revisions": rekeyed("key", "run_key", "parent_key"),
        "heads": rekeyed("run_key", "revision_key"),
        "runs": rekeyed("key")
        | earlier("started_at", "ended_at")
        | {"execution_id": "execution_id || '.' || n"},
        "run_sessions": rekeyed("run_key", "session_key"),
        "copies": rekeyed("key", "session_key") | renumbered("latest_version") | earlier("last_activity_at"),
        "versions": rekeyed("copy_key") | renumbered("id") | earlier("received_at"),
        "tombstones": rekeyed("session_key")
        | renumbered("number")
        | {"deleted_at": "deleted_at + n * interval '1 day'"},
        "comparisons": rekeyed("session_key") | renumbered("older_id", "newer_id"),
    }
    columns_of = "SELECT array_agg(column_name::text) FROM information_schema.columns WHERE table_name = '{}'"
    for table, changed in changes.items():
        columns = fetch_value(database_url, columns_of.format(table))
        fetch_value(
            database_url,
            f"INSERT INTO {table} ({', '.join(columns)}) OVERRIDING SYSTEM VALUE "
            f"SELECT {', '.join(changed.get(name, name) for name in columns)} "
            f"FROM generate_series(1, {multiple - 1}) AS n, {table} ORDER BY n",
        )
    fetch_value(database_url, "VACUUM ANALYZE")
