"""How a recorded run ended, as the hub's command, MCP tools and pages tell it."""

import asyncio
import json
import os
import signal
import subprocess
from contextlib import chdir

from seshmagic.protocol.inventory import Run
from seshmagic.source.capture.recording import Phase, Recording
from seshmagic.web.local.reads import LocalReads
from tests.mcp.agents import over_http
from tests.source.capture.machine import claude, script
from tests.support.remains import readable_in
from tests.web.visiting import signed_in, words

GITHUB = {
    "GITHUB_ACTIONS": "true",
    "GITHUB_SERVER_URL": "https://github.com",
    "GITHUB_REPOSITORY": "acme/orchard",
    "GITHUB_SHA": "a" * 40,
    "GITHUB_RUN_ID": "77",
    "GITHUB_ACTOR": "mallory",
}


def test_a_retry_that_resumes_a_session_has_its_own_error_and_a_later_run_its_own_start(connected, hub):
    def record(execution, text, exit_code, *options):
        command = claude(["fail", text], ["exit", exit_code], options=options)
        connected.cli("run", "--execution", execution, "--attempt", text, "--", *command)

    def read(path=""):
        return hub.admin.get(f"/v1/workflow-runs/laptop/{path}").json()

    record("mon", "disk-full", 1)
    record("mon", "harmless", 0, "--resume", connected.files()[0].stem)
    record("tue", "no-route", 1, "--resume", connected.files()[0].stem)
    connected.cli("execution", "end", "mon")
    connected.cli("sync")

    assert (read("mon")["outcome"], read("mon")["failed_count"]) == ("succeeded", 1)
    for execution, text in (("mon", "disk-full"), ("tue", "no-route")):
        [failure] = read(f"{execution}/failures")["items"]
        assert (failure["placements"][0]["attempt_id"], failure["last_error"]["text"]) == (text, text)
    assert read("mon")["started_at"] < read("mon")["ended_at"] < read("tue")["started_at"]


def test_a_run_is_not_charged_what_a_session_spent_before_it_on_the_hub_or_the_panel(connected, hub):
    def outside(*steps, options=()):
        command = claude(*steps, options=options)
        subprocess.run(command, env=connected.environment, cwd=connected.work, check=True)

    outside(["spend", 1000], ["fail", "long ago"])
    resume = "--resume", connected.files()[0].stem
    connected.record(claude(["spend", 20], options=(*resume, "--fork-session")), "forked")
    connected.record(claude(["spend", 3], ["exit", 1], options=resume), "resumed")
    outside(["spend", 50_000], options=resume)
    connected.record(claude(["spend", 400], options=resume), "again")
    assert connected.cli("sync").returncode == 0
    spent, panel = {"forked": 20, "resumed": 3, "again": 400}, LocalReads(connected.source)

    for name, output in spent.items():
        usage = hub.admin.get(f"/v1/workflow-runs/laptop/{name}/usage").json()
        local = asyncio.run(panel.run(Run("laptop", name), None))
        assert (usage["usage"]["output_tokens"], local.spending.usage.output_tokens) == (output, output)
        assert "inherited-requests" in usage["diagnostics"]
        assert "long ago" not in str(local.last_errors)
    totals = hub.admin.get("/v1/usage", params={"group_by": "run"}).json()
    assert {each["key"]: each["usage"]["output_tokens"] for each in totals["items"]} == spent | {None: 51_000}
    assert totals["total"]["session_count"] == 2
    assert "long ago" not in hub.admin.get("/v1/workflow-runs/laptop/resumed/failures").text


def test_runs_that_take_turns_with_a_session_keep_their_own_parts_on_the_hub_and_the_panel(connected, hub):
    def record(execution, tokens, *options):
        command = claude(["spend", tokens], options=options)
        assert connected.cli("run", "--execution", execution, "--", *command).returncode == 0

    record("mon", 100)
    for execution, tokens in (("tue", 20), ("mon", 3), ("tue", 4000)):
        record(execution, tokens, "--resume", connected.files()[0].stem)
    assert connected.cli("sync").returncode == 0
    spent, panel = {"mon": 103, "tue": 4020}, LocalReads(connected.source)

    for name, output in spent.items():
        usage = hub.admin.get(f"/v1/workflow-runs/laptop/{name}/usage").json()
        local = asyncio.run(panel.run(Run("laptop", name), None))
        assert (usage["usage"]["output_tokens"], local.spending.usage.output_tokens) == (output, output)
    totals = hub.admin.get("/v1/usage", params={"group_by": "run"}).json()
    assert {each["key"]: each["usage"]["output_tokens"] for each in totals["items"]} == spent


def test_erasing_a_person_s_sessions_removes_their_name_from_their_runs(connected, hub):
    hub.assign("laptop", owner="m@example.com")
    connected.record(claude(), **GITHUB | {"GITHUB_ACTOR": "mallory-to-erase"})
    connected.cli("sync")
    labels = hub.admin.get("/v1/workflow-runs/laptop/run").json()["labels"]
    assert labels.pop("ci_actor") == ["mallory-to-erase"]

    hub.admin.post("/v1/bulk-erasures", json={"owner": "m@example.com"}).raise_for_status()
    hub.finish_jobs()

    assert hub.admin.get("/v1/workflow-runs").json()["items"][0]["labels"] == labels
    assert readable_in(hub, "mallory-to-erase") == []


def test_a_run_keeps_its_actor_when_another_forks_its_session(machine, hub):
    machine.record(claude(), "first", **GITHUB | {"GITHUB_ACTOR": "alice"})
    forking = claude(options=("--resume", machine.files()[0].stem, "--fork-session"))
    machine.record(forking, "second", **GITHUB | {"GITHUB_ACTOR": "bob"})
    machine.cli(
        "sync", SESHMAGIC_URL=hub.url, SESHMAGIC_TOKEN=hub.token("inventory", "capture", source="laptop")
    )

    listed = hub.admin.get("/v1/workflow-runs").json()["items"]
    actors = {run["execution_id"]: run["labels"]["ci_actor"] for run in listed}
    assert actors == {"first": ["alice"], "second": ["bob"]}


def test_no_workflow_passes_between_a_run_and_the_history_that_it_continues(connected, hub):
    def record(execution, workflow, tokens, *options):
        phase = Phase(execution_id=execution, workflow_id=workflow, ends_execution=True)
        recording = Recording(connected.source, phase, environment=connected.environment)
        with chdir(connected.work):
            recording.run(claude(["spend", tokens], ["touch", execution], options=options))

    outside = claude(["spend", 1000], ["touch", "outside"])
    subprocess.run(outside, env=connected.environment, cwd=connected.work, check=True)
    record("resumed", "nightly", 200, "--resume", connected.signal_of("outside")[0])
    record("new", "nightly", 30)
    record("forked", None, 4, "--resume", connected.signal_of("new")[0], "--fork-session")
    assert connected.cli("sync").returncode == 0

    totals = hub.admin.get("/v1/usage", params={"group_by": "workflow"}).json()["items"]
    assert {each["key"]: each["usage"]["output_tokens"] for each in totals} == {"nightly": 230, None: 1004}


def test_an_error_that_a_retry_overcame_is_not_the_cause_of_a_later_failure(connected, hub):
    def record(phase, attempt, command, *options):
        place = "--execution", "mon", "--workflow", "nightly", "--phase", phase, "--attempt", attempt
        connected.cli("run", *place, *options, "--", *command)

    record("build", 1, script(claude(["agent", [["fail", "flaky"]]], ["fail", "flaky"], ["exit", 1])))
    record("build", 2, claude())
    record("ship", 1, script("echo no credentials >&2", "exit 3"), "--end")
    connected.cli("sync")
    hub.finish_jobs()

    [workflow] = hub.admin.get("/v1/workflows").json()["items"]
    assert "no credentials" in str(workflow["causes"]) and "flaky" not in str(workflow["causes"])


def test_every_face_tells_how_runs_ended_and_groups_them(connected, hub):
    def run(name):
        return "run", "--execution", name, "--end", "--workflow", "nightly", "--tag", name[:3], "--"

    def on_hub(*arguments):
        return connected.cli(*arguments, SESHMAGIC_TOKEN=hub.admin_token, COLUMNS="200").stdout

    async def ask():
        async with over_http(hub.url, hub.admin_token) as agent:
            return (
                (await agent("list_runs", failed=True))["items"],
                (await agent("get_run_failures", source_instance_id="laptop", execution_id="bad-1"))["items"],
                (await agent("list_workflows"))["items"],
            )

    connected.cli(*run("fine"), *claude(), **GITHUB)
    for name in ("bad-1", "bad-2"):
        connected.cli(*run(name), *script(claude(["say", name]), "echo oops >&2; exit 3"))
    process = connected.start(*run("killed"), *claude(["touch", "up"], ["await", "never"]))
    os.kill(connected.signal_of("up")[1], signal.SIGKILL)
    process.communicate()

    listed = json.loads(on_hub("runs", "list", "--workflow", "nightly", "--json"))["items"]
    assert {each["execution_id"]: (each["outcome"], each["agent_count"]) for each in listed} == {
        "fine": ("succeeded", 1),
        "bad-1": ("failed", 1),
        "bad-2": ("failed", 1),
        "killed": ("stopped", 1),
    }
    assert not any(each["follows_latest"] for each in listed)
    assert len(on_hub("runs", "list", "--tag", "bad").splitlines()) == 3
    assert "stopped (SIGKILL)" in on_hub("runs", "show", "killed")

    failed, [failure], [nightly] = asyncio.run(ask())
    assert sorted(each["execution_id"] for each in failed) == ["bad-1", "bad-2", "killed"]
    assert failure["command_error"]["text"].endswith("exit code 3\noops")
    assert [(cause["outcome"], cause["run_count"]) for cause in nightly["causes"]] == [
        ("failed", 2),
        ("stopped", 1),
    ]

    browser = signed_in(hub)
    pages = {
        name: words(
            browser.get("/run", params={"source": "laptop", "execution": name}, follow_redirects=True)
        )
        for name in ("fine", "bad-1", "killed")
    }
    assert "fine succeeded reconciled" in pages["fine"] and "CI actor: mallory" in pages["fine"]
    assert "bad-1 failed reconciled" in pages["bad-1"] and "exit code 3 oops" in pages["bad-1"]
    assert "killed stopped (SIGKILL)" in pages["killed"]
    assert "killed nightly stopped" in words(browser.get("/runs?outcome=stopped"))


def test_a_retried_attempt_lends_a_stopped_run_neither_its_signal_nor_its_reason(connected, hub):
    for attempt, ending in enumerate(("exit 3", "kill -KILL $$", "kill -TERM $$"), 1):
        place = "--execution", "mon", "--workflow", "nightly", "--attempt", attempt
        connected.cli("run", *place, *["--end"] * (attempt == 3), "--", *script(ending))
    connected.cli("sync")

    assert "stopped (SIGTERM)" in connected.cli("runs", "show", "mon", SESHMAGIC_TOKEN=hub.admin_token).stdout
    [workflow] = hub.admin.get("/v1/workflows").json()["items"]
    assert [cause["reasons"] for cause in workflow["causes"]] == [["invocation_cancelled"]]
