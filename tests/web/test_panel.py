"""The Sessions panel of `source serve`."""

import re
from datetime import UTC, datetime

import httpx
import pytest

from seshmagic.inventory.labels import Label
from seshmagic.servers.local import local_app
from seshmagic.source.local_api.gate import Credentials
from tests.support.evidence import SOURCE, Story, base_run
from tests.support.reading import failure, own, spend
from tests.support.source import native, publish, two_phases
from tests.web.visiting import BROWSER, links, words

RUN = {"source": SOURCE, "execution": "exec-1"}
SESSION = {"execution": "exec-1", "harness": "claude", "id": "c"}


@pytest.fixture
async def panel(local_source):
    transport = httpx.ASGITransport(local_app(local_source, Credentials("admin", "password")))
    options = {"auth": ("admin", "password"), "base_url": "http://127.0.0.1", "follow_redirects": True}
    async with httpx.AsyncClient(transport=transport, **options) as client:
        yield client


async def test_the_panel_needs_the_password(panel):
    for path in ("/", "/runs", "/run", "/session", "/session/raw"):
        assert (await panel.get(path, auth=("admin", "wrong"))).status_code == 401


async def test_a_run_repeats_the_servers_verdict_and_groups_its_sessions(panel, local_source):
    two_phases(local_source)
    summary = local_source.inventory.status("exec-1").summary
    listed = links(await panel.get("/"))

    seen = words(await panel.get(next(link for link in listed if link.startswith("/run?"))))
    planning = words(await panel.get("/run", params=RUN | {"phase": "plan"})).partition("Details")[2]

    assert summary.coverage_display in seen and summary.counts_display in seen
    assert re.search(
        r"claude said by c present – Exited with an error\. spawn of “said by s” \(corroborated\)", seen
    )
    assert "claude said by r present" in planning and "claude said by s" not in planning


async def test_a_runs_tokens_count_a_request_that_two_transcripts_repeat_once(panel, local_source):
    two_phases(local_source)
    for name, requests in {"r": [spend("m1", 100)], "s": [spend("m1", 100), spend("m2", 23)]}.items():
        local_source.archive.capture("exec-1", "claude", name, own(name, *requests))
    local_source.reconstruct()

    seen = words(await panel.get("/run", params=RUN))

    assert "Tokens, at least" in seen and "Of them output 123" in seen and "Tokens by phase" in seen


@pytest.mark.parametrize("times", [(1, 2, 3), (3, 2, 1), (2, 1, 3), (1, 1, 1)])
async def test_what_another_run_had_captured_of_a_session_stays_that_runs(panel, local_source, times):
    requests = []
    for execution in ("exec-0", "exec-1"):
        local_source.append_all(base_run(execution).batches())
    for seconds, execution, tokens in zip(times, ("exec-0", "exec-1", "exec-0"), (100, 23, 4), strict=True):
        requests.append(spend_at(f"m{tokens}", tokens, 1_700_000_000 + seconds))
        local_source.archive.capture(execution, "claude", "r", own("r", *requests))
    local_source.reconstruct()

    assert "Of them output 23 " in words(await panel.get("/run", params=RUN))
    assert "Of them output 104 " in words(await panel.get("/run", params=RUN | {"execution": "exec-0"}))


def recorded(story, **times):
    """Note when the launch `R` started and exited, in seconds."""
    for name, seconds in times.items():
        story.node("R", by=Label(name, str(int(seconds * 1000))).proof(name, "host"))
    return story


def spend_at(name, tokens, seconds):
    return spend(name, tokens, at=datetime.fromtimestamp(seconds, UTC).isoformat())


async def test_a_run_is_not_charged_for_what_the_origin_of_its_fork_does_meanwhile(panel, local_source):
    start = local_source.clock() - 60
    local_source.archive.capture("exec-1", "claude", "o", own("o", spend_at("m1", 100, start + 1)))
    local_source.archive.capture("exec-1", "claude", "r", own("r", spend_at("m2", 23, start + 1)))
    publish(local_source, recorded(base_run(receipt=None), started_ms=start).edge("o", "r", relation="fork"))

    assert "Of them output 23 " in words(await panel.get("/run", params=RUN))


async def test_history_from_a_fast_clock_is_not_charged_once_its_time_has_come(panel, local_source):
    local_source.clock.ahead_seconds = -7200
    start = local_source.clock() - 60
    requests = spend_at("m1", 100, start + 3600), spend_at("m2", 23, start + 1)
    local_source.archive.capture("exec-1", "claude", "r", own("r", *requests))
    story = recorded(base_run(receipt=None), started_ms=start, exited_ms=start + 2)
    publish(local_source, story.edge("r", "R", relation="resume"))

    assert "Of them output 23 " in words(await panel.get("/run", params=RUN))


async def test_a_failed_agent_shows_its_last_error_which_can_be_opened(panel, local_source):
    two_phases(local_source)
    local_source.archive.capture("exec-1", "claude", "c", own("c", *failure("c1", "no more pears")))
    local_source.reconstruct()

    reply = await panel.get("/run", params=RUN)
    opened = await panel.get(next(link for link in links(reply) if "show=errors" in link))

    assert "no more pears Read the whole error" in words(reply)
    assert re.search('(?s)target" id.*no more pears', opened.text)


async def test_a_wrong_address_is_a_page(panel):
    assert "there is no page at this address" in words(await panel.get("/rnus", headers=BROWSER))


async def test_a_run_with_no_revision_has_no_counts(panel, local_source):
    local_source.append_all(base_run().batches())

    assert "– –" in words(await panel.get("/runs"))
    assert "No published inventory (reconstruction pending)" in words(await panel.get("/run", params=RUN))


async def test_runs_are_filtered_and_paged(panel, local_source):
    for number in range(104):
        local_source.append_all(
            base_run(f"exec-{number}", ("failed",) if number % 2 else ("completed",)).batches()
        )
    local_source.reconstruct()

    first = await panel.get("/runs", params={"failed": "true"})
    second = await panel.get(next(link for link in links(first) if "cursor=" in link))

    assert list(map(int, re.findall(r"exec-(\d+)", words(first) + words(second)))) == list(range(103, 0, -2))


async def test_revisions_are_compared(panel, local_source):
    publish(local_source, base_run(life=("launched",)))
    publish(local_source, Story(prefix="later").life("R", "completed", start=2))

    assert "- invocation R: Still running" in words(await panel.get("/run/diff", params=RUN))


@pytest.mark.parametrize(
    ("act", "state", "status"), [("delete", "deleted", 410), ("revoke", "withheld", 403)]
)
async def test_a_body_that_was_just_read_is_refused_once_deleted_or_withheld(
    panel, local_source, act, state, status
):
    digest = two_phases(local_source)["c"]
    assert "said by c" in (await panel.get("/session", params=SESSION)).text
    assert (await panel.get("/session/raw", params=SESSION)).content == native("c")

    getattr(local_source.archive, act)("exec-1", "claude", "c", digest)

    for path in ("/session", "/session/raw", "/session/event"):
        assert (await panel.get(path, params=SESSION | {"version": digest})).status_code == status
    assert f"claude c {state} recorded present" in words(await panel.get("/run", params=RUN))


@pytest.mark.parametrize(
    "wrong", [{"execution": "other"}, {"id": "x"}, {"version": "0" * 64}, {"version": "../x"}]
)
async def test_a_transcript_that_the_run_never_captured_is_refused(panel, local_source, wrong):
    two_phases(local_source)

    assert (await panel.get("/session", params=SESSION | wrong)).status_code in (400, 404)
