"""Totals over the whole corpus beside agentsview, and again once every session came by both routes."""

import json

from tests.bench.harness import wrk
from tests.bench.peer import rates_beside

_DOLLARS = "/v1/usage?group_by=day,model&limit=500"
_ALL_TIME = "from=2000-01-01&to=2100-01-01&timezone=UTC"


def compare_totals(bench, hub, server, truth):
    total = json.loads(hub.request("GET", _DOLLARS))["total"]
    assert total["request_count"] == sum(each["requests"] for each in truth["sessions"])
    assert total["usage"]["estimated_cost_usd"] > 0 and not total["usage"]["unpriced_request_count"]
    assert json.loads(hub.request("GET", "/v1/tools"))["items"]
    for work, path, peer_path, rows in [
        ("dollars by day and model", _DOLLARS, f"/api/v1/usage/summary?{_ALL_TIME}", "daily"),
        ("calls and failures by tool", "/v1/tools", f"/api/v1/analytics/tools?{_ALL_TIME}", "by_category"),
    ]:
        assert server.json(peer_path)[rows]
        rates = rates_beside(bench, hub, server, path, peer_path, connections=1)
        bench.report(work, *(1000 / each for each in rates), "ms", at_most=0.2)


def compare_routes(bench, hub, truth):
    report = hub.request("GET", _DOLLARS)

    def milliseconds():
        load = {"connections": 1, "seconds": bench.size(3, 1)}
        return 1000 / wrk(hub.url + _DOLLARS, "same_page", len(report), token=hub.token, **load)

    by_one_route = milliseconds()
    upload_again_by_batch(hub, truth)
    assert hub.request("GET", _DOLLARS) == report
    bench.report(
        "dollars, once every session came by both routes", milliseconds(), by_one_route, "ms", at_most=1.2
    )


def upload_again_by_batch(hub, truth):
    for session in truth["sessions"]:
        path = f"/v1/sessions/{session['session_id']}"
        envelope = json.loads(hub.request("GET", path))
        for name in ("content_hash", "stored_content_hash", "harness", "source_instance_id", "size_bytes"):
            del envelope[name]
        reply = json.loads(hub.request("POST", "/v1/sessions/batch", json.dumps({"envelopes": [envelope]})))
        assert reply["results"][0]["status"] == "accepted", reply
    hub.settle()
