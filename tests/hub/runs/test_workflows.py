import asyncio
import json
from datetime import UTC, datetime, timedelta

import pytest

from seshmagic.harnesses.causes import signature
from tests.harnesses.examples import claude_result
from tests.hub.deletion.test_erasure import erase
from tests.mcp.agents import over_http
from tests.support import wire
from tests.support.hub import Tenant
from tests.support.reading import own, spend
from tests.support.remains import readable_in
from tests.web.visiting import signed_in, words

TODAY = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
MODEL = "claude-sonnet-4-5"


def night(hub, lab, ago, minutes=10, error=None, gap=None, workflow="nightly", coverage="reconciled"):
    """A run of one agent, which began at 02:00 so many days ago."""
    name, started = f"{workflow}-{ago}"[-40:], TODAY - timedelta(days=ago, hours=-2)
    session, launch = wire.ref(name, source=lab.source), wire.ref(name, "invocation", lab.source)
    records = [spend(name, 1000, MODEL, started.isoformat())]
    records += [claude_result("call", error, failed=True)] if error else []
    ended = started + timedelta(minutes=minutes)
    body = wire.envelope(
        name, own(name, *records).decode(), ended.isoformat(), started_at=started.isoformat()
    )
    wire.upload(hub.admin, body | {"metadata": {"workflow_id": workflow}}, lab.source).raise_for_status()
    gaps = [wire.gap(gap or "invocation_failed", launch)] if error or gap else []
    lab.publish(
        hub.admin, name, [wire.binding(launch, session), wire.capture(session, body), *gaps], coverage
    )


def disk_full(ago):
    name = "abcdefghijklmno"[ago]
    return f"[02:0{ago % 10}:11] copying {ago} files\nOSError: [Errno 28] No space left: '/tmp/{name}'"


@pytest.fixture(scope="module")
def fleet(server):
    hub, lab = Tenant(server), wire.Installation()
    for ago in range(1, 15):
        night(hub, lab, ago, minutes=ago, error=disk_full(ago))
    night(hub, lab, 15, minutes=15, error="API Error: 429 <b>rate</b> limit")
    night(hub, lab, 16, minutes=120, gap="invocation_cancelled")
    for ago in (17, 18, 19, 20, 35, 36):
        night(hub, lab, ago, minutes=20)
    night(hub, lab, 21, minutes=900, coverage="open")
    night(hub, lab, 40, workflow="retired")
    night(hub, lab, 2, workflow=None)
    night(hub, wire.Installation("desk"), 3, error="private to desk", workflow="deploy")
    return hub


def report(http, **query):
    return http.get("/v1/workflows", params=query).raise_for_status().json()


def test_a_workflow_has_its_figures_by_day_and_against_the_period_before(fleet):
    found = report(fleet.admin)
    deploy, nightly, retired = found["items"]

    counts = ("run_count", "succeeded", "failed", "stopped", "running", "success_rate")
    assert [nightly[name] for name in counts] == [21, 4, 15, 1, 1, 0.2]
    assert (nightly["median_seconds"], nightly["slowest_seconds"]) == (10.5 * 60, 120 * 60)
    assert [nightly["previous"][name] for name in (*counts, "median_seconds")] == [2, 2, 0, 0, 0, 1, 1200]
    # One input token at $3 and 1,000 output tokens at $15 a million, each night.
    assert nightly["estimated_cost_usd"] == pytest.approx(21 * 0.015003)
    assert nightly["previous"]["estimated_cost_usd"] == pytest.approx(2 * 0.015003)
    yesterday = nightly["days"][-1]
    assert (len(nightly["days"]), yesterday["day"]) == (21, str(TODAY.date() - timedelta(days=1)))
    assert (yesterday["failed"], yesterday["slowest_seconds"], yesterday["estimated_cost_usd"]) == (
        1,
        60,
        0.015003,
    )
    assert (retired["run_count"], retired["success_rate"], retired["previous"]["run_count"]) == (0, None, 1)
    assert (deploy["workflow_id"], found["runs_without_workflow"], found["stale"]) == ("deploy", 1, 0)


def test_the_same_error_on_fourteen_nights_is_one_line_and_its_text_is_guarded_and_logged(fleet):
    def causes(*scopes):
        token = fleet.token(*scopes)
        [nightly] = report(fleet.http(token), workflow_id="nightly")["items"]
        actor = fleet.http(token).get("/v1/whoami").json()["id"]
        logged = fleet.sql(
            "SELECT subject FROM audit_entries WHERE actor = :id AND action = 'text_read'", id=actor
        )
        lines = [(c["run_count"], c["outcome"], c["error"] and c["error"]["text"]) for c in nightly["causes"]]
        return lines, sorted(row.subject["session_id"] for row in logged)

    assert causes("read") == (
        [
            (14, "failed", disk_full(1)),
            (1, "failed", "API Error: 429 <b>rate</b> limit"),
            (1, "stopped", None),
        ],
        ["nightly-1", "nightly-15"],
    )
    assert causes("metadata") == ([(14, "failed", None), (1, "failed", None), (1, "stopped", None)], [])
    assert readable_in(fleet, "No space left") == []


def test_a_bound_token_sees_only_its_sources_workflows_and_pages_follow_each_other(fleet):
    first = report(fleet.admin, limit=2)

    assert [each["workflow_id"] for each in report(fleet.admin, cursor=first["next_cursor"])["items"]] == [
        "retired"
    ]
    assert "desk" not in json.dumps(report(fleet.client("read", source="lab")))


@pytest.mark.parametrize(
    ("query", "status"),
    [
        ({"period": "soon"}, 400),
        ({"period": "2026", "since": "2026-01-01T00:00:00Z"}, 400),
        ({"timezone": "Mars/Olympus"}, 400),
        ({"since": "2026-02-01T00:00:00Z", "until": "2026-01-01T00:00:00Z"}, 400),
        ({"since": "1970-01-01T00:00:00Z", "until": "9000-01-01T00:00:00Z"}, 200),
        ({"until": "1970-01-02T00:00:00Z"}, 200),
        ({"until": "1900-01-02T00:00:00Z"}, 400),
        ({"period": "0001"}, 400),
        ({"period": "last-week", "timezone": "Pacific/Kiritimati"}, 200),
    ],
)
def test_a_period_is_answered_or_refused(fleet, query, status):
    assert fleet.admin.get("/v1/workflows", params=query).status_code == status


def test_the_command_the_tool_and_the_page_say_the_same(fleet, user):
    user.export(SESHMAGIC_URL=fleet.url, SESHMAGIC_TOKEN=fleet.admin_token, COLUMNS=200)

    async def ask():
        async with over_http(fleet.url, fleet.admin_token) as agent:
            return await agent("list_workflows", workflow_id="nightly")

    done, page = user.run("workflows", "nightly"), signed_in(fleet).get("/workflows?workflow=nightly")

    route = report(fleet.admin, workflow_id="nightly")
    assert user.run("workflows", "nightly", "--json").json == asyncio.run(ask()) == route
    assert "21 (2) 20% (100%)" in " ".join(done.out.split())
    assert "Runs 21 was 2 Success 20% was 100%" in words(page)
    assert "14 failed OSError: [Errno 28] No space left" in words(page) and "<b>rate" not in page.text
    assert "1 run with no workflow" in user.run("workflows").err


def test_an_erased_error_is_no_longer_a_cause(hub):
    lab = wire.Installation()
    for ago in (1, 2):
        night(hub, lab, ago, error=disk_full(ago))
    assert [cause["run_count"] for cause in report(hub.admin)["items"][0]["causes"]] == [2]

    erase(hub, "nightly-1")

    [nightly] = report(hub.admin)["items"]
    assert [(c["last_run"]["execution_id"], c["has_error"]) for c in nightly["causes"]] == [
        ("nightly-1", False),
        ("nightly-2", True),
    ]
    assert nightly["slowest_seconds"] == 600


def test_nights_that_resume_one_session_each_have_their_own_cause(hub):
    lab, raw, session = wire.Installation(), b"", wire.ref("s1")
    for ago in range(12, 0, -1):
        at = (TODAY - timedelta(days=ago)).isoformat()
        result = claude_result(f"call-{ago}", f"fatal: {'abcdefghijklm'[ago]}", failed=True)
        raw += own("s1", result | {"timestamp": at})
        body = wire.envelope("s1", raw.decode(), at, metadata={"workflow_id": "nightly"})
        wire.upload(hub.admin, body)
        lab.publish(
            hub.admin, str(ago), [wire.capture(session, body), wire.gap("invocation_failed", session)]
        )

    [nightly] = report(hub.admin)["items"]

    assert [cause["error"]["text"][-1] for cause in nightly["causes"]] == list("bcdefghijk")
    assert nightly["other_failures"] == 2


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("API Error: 529 req_011CXa7b overloaded", "API Error: 529 req_022DYzz9 overloaded", True),
        ("API Error: 529", "API Error: 401", False),
        (
            "$ claude -p 'fix errors'\nexit code 3\noops",
            "$ claude -p 'fix failures'\nexit code 3\noops",
            True,
        ),
        ("$ job\nexit code 3", "$ job\nexit code 4", False),
        ("ok 1\n\x1b[31m2 failed\x1b[0m in 0.31s", "ok 1\nok 2\n3 failed in 12.04s", True),
        (
            "Traceback\n  raise ValueError(x)\nValueError: no key",
            "Traceback\n  raise ValueError(x)\nValueError: no",
            False,
        ),
    ],
)
def test_errors_are_the_same_if_only_what_varies_differs(one, other, same):
    assert (signature(one) == signature(other)) == same
