"""Listing sessions and reading their events at 8 connections, beside agentsview."""

import json
from datetime import datetime
from itertools import takewhile
from statistics import mean

from tests.bench.harness import wrk
from tests.bench.peer import rates_beside

_CONNECTIONS = 8
_MESSAGES = 100


def compare_reads(bench, hub, server, truth):
    roots = [each for each in truth["sessions"] if each["source"] == "claude" and not each["parent_id"]]
    longest, *others = (each["session_id"] for each in sorted(roots, key=lambda each: -each["requests"]))
    listing = "/v1/sessions/search?limit=50", "/api/v1/sessions?limit=50"
    assert len(fetch(hub, listing[0])["items"]) == len(server.json(listing[1])["sessions"]) == 50
    compare(bench, hub, server, "50 sessions listed", *listing)

    events = events_holding_the_messages(hub, server, longest)
    paths = (
        f"/v1/sessions/%s/events?limit={events}",
        f"/api/v1/sessions/%s/messages?limit={_MESSAGES}",
    )
    work = f"{_MESSAGES} messages ({events} events)"
    compare(bench, hub, server, work, *(path % longest for path in paths))

    ours = each_once(hub, hub.url, paths[0], others, token=hub.token)
    theirs = each_once(hub, server.url, paths[1], others, token="none", inside=server.inside)
    bench.report("first pages that nobody has read", ours, theirs, "pages/s", at_least=1)
    # The peer keeps only part of the tool output, and neither decrypts nor commits an audit entry.
    sample = others[:: len(others) // 10]
    ours = mean(len(hub.request("GET", paths[0] % each)) for each in sample)
    theirs = mean(len(server.get(paths[1] % each)) for each in sample)
    print(f"  their size: {ours / 1000:,.0f} kB, baseline {theirs / 1000:,.0f}")


def fetch(hub, path):
    return json.loads(hub.request("GET", path))


def compare(bench, hub, server, work, path, peer_path):
    rates = rates_beside(bench, hub, server, path, peer_path, connections=_CONNECTIONS)
    bench.report(work, *rates, "pages/s", at_least=3)


def events_holding_the_messages(hub, server, session_id):
    """The peer folds tool results into the messages that called for them; for us they are events too."""
    *messages, following = server.json(f"/api/v1/sessions/{session_id}/messages?limit={_MESSAGES + 1}")[
        "messages"
    ]
    assert len(messages) == _MESSAGES
    end_ms = datetime.fromisoformat(following["timestamp"]).timestamp() * 1000
    page = fetch(hub, f"/v1/sessions/{session_id}/events?limit=1000")["events"]
    events = list(takewhile(lambda event: event["ts_ms"] < end_ms - 0.5, page))
    assert _MESSAGES <= len(events) < len(page)
    said = {event["text"].strip() for event in events if not event["clipped"]}
    assert {message["content"].strip() for message in messages if message["role"] == "user"} <= said
    return len(events)


def each_once(hub, url, path, session_ids, **options):
    paths_file = hub.installation.directory / "paths"
    paths_file.write_text("".join(f"{path % session_id}\n" for session_id in session_ids))
    return wrk(url, "each_page_once", paths_file, connections=_CONNECTIONS, seconds=120, **options)
