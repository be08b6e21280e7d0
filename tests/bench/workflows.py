"""The report on workflows, with ten times the runs: in its period, and before it."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import partial
from urllib.parse import urlencode

from tests.bench.harness import default_hub
from tests.harnesses.examples import claude_result
from tests.support import wire
from tests.support.reading import own, spend

_WORKFLOWS = 10
_ERRORS = ("fatal: could not read from remote", "API Error: 529 overloaded", "OSError: No space left")


def _add_runs(hub, lab, numbers, first_day):
    """Spread over 28 days. One in ten fails."""
    now, uploads, operations = datetime.now(UTC), {}, []
    for number in numbers:
        name, started = (
            f"run-{number}",
            now - timedelta(days=first_day + number % 28, minutes=60 + number % 600),
        )
        error = _ERRORS[number % 3] if number // _WORKFLOWS % 10 == 0 else None
        records = [spend(name, 1000, "claude-sonnet-4-5", started.isoformat())]
        records += [claude_result("call", error, failed=True)] if error else []
        ended, session = started + timedelta(minutes=number % 50), wire.ref(name)
        body = wire.envelope(
            name, own(name, *records).decode(), ended.isoformat(), started_at=started.isoformat()
        )
        body["metadata"] = {"workflow_id": f"workflow-{number % _WORKFLOWS}"}
        uploads[f"/v1/transcripts?{urlencode(wire.identity(name))}"] = json.dumps(body)
        facts = [wire.capture(session, body), *[wire.gap("invocation_failed", session)] * bool(error)]
        operations += [
            {"operation": kind, "body": each} for kind, each in lab.snapshot(name, facts).operations()
        ]
    with ThreadPoolExecutor(8) as senders:
        list(senders.map(partial(hub.request, "POST"), uploads, uploads.values()))
    for low in range(0, len(operations), 400):
        hub.request("POST", "/v1/inventory/batch", json.dumps({"operations": operations[low : low + 400]}))
    hub.settle()


def _time(hub, expected):
    assert (
        sum(each["run_count"] for each in json.loads(hub.request("GET", "/v1/workflows"))["items"])
        == expected
    )
    return hub.median_ms(["/v1/workflows"] * 21)


def run(bench):
    size, lab = bench.size(500, 300), wire.Installation()
    with default_hub() as hub:
        _add_runs(hub, lab, range(size), 1)
        small = _time(hub, size)
        _add_runs(hub, lab, range(size, 10 * size), 70)
        bench.report(f"{size:,} runs, and 9 times as many before", _time(hub, size), small, "ms", at_most=2)
        _add_runs(hub, lab, range(10 * size, 19 * size), 1)
        bench.report(f"{10 * size:,} runs in the period", _time(hub, 10 * size), small, "ms", at_most=2)
