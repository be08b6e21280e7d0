"""What scripts and proxies rely on, beyond what the SDK's client does."""

import json
import subprocess
import sys

from seshmagic.client.login import Login, save_login
from tests.support import wire
from tests.support.installation import PROGRAM

RUN = {"source_instance_id": "lab", "execution_id": "run"}


def call(number=1, name="workflow_run_sessions", **arguments):
    params = {"name": name, "arguments": RUN | arguments}
    return {"jsonrpc": "2.0", "id": number, "method": "tools/call", "params": params}


def pipe(tmp_path, *messages, **environment):
    """The replies by id, from a program that has no PATH and must exit 0 at the end of its input."""
    lines = "\n".join(each if isinstance(each, str) else json.dumps(each) for each in messages)
    environment["HOME"] = str(tmp_path)
    done = subprocess.run([*PROGRAM, "mcp"], input=lines, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return {reply["id"]: reply for reply in map(json.loads, done.stdout.splitlines())}, done.stderr


def test_bare_calls_are_all_answered_before_the_exit_and_nothing_else_is_printed(hub, tmp_path):
    wire.Installation().publish(hub.admin, "run", 2)
    store = {"SESSION_STORE_URL": hub.url, "SESSIONS_READ_TOKEN": hub.token("read")}

    replies, stderr = pipe(
        tmp_path, *map(call, range(20)), call(20, limit=1), **store, SESHMAGIC_TOKEN="other"
    )

    page = hub.admin.get("/v1/workflow-runs/lab/run/sessions").json()
    pages = [json.loads(replies[number]["result"]["content"][0]["text"]) for number in range(21)]
    assert (pages[:20], pages[20]["next_after"]) == ([page] * 20, 0)
    assert (len(replies), stderr, list(tmp_path.iterdir())) == (21, "", [])


def test_a_refused_token_is_a_json_rpc_error_that_says_401(hub, tmp_path):
    replies, _ = pipe(tmp_path, call(), SESSION_STORE_URL=hub.url, SESSIONS_READ_TOKEN="wrong")

    assert "401" in replies[1]["error"]["message"]
    assert not -32768 <= replies[1]["error"]["code"] <= -32000
    assert "result" not in replies[1]


def test_bad_lines_and_cancelled_calls_neither_end_the_program_nor_keep_it_alive(hub, tmp_path):
    cancel = {"jsonrpc": "2.0", "method": "notifications/cancelled", "params": {"requestId": 1}}
    messages = call(1), cancel, "", "{not json", call(2, "no_such_tool"), call(3), call(3)

    replies, _ = pipe(tmp_path, *messages, SESHMAGIC_URL=hub.url, SESHMAGIC_TOKEN=hub.admin_token)

    assert replies[2]["error"]["code"] == -32602
    assert not replies[3]["result"]["isError"]


def test_without_a_hub_a_tool_says_how_to_set_one(tmp_path):
    result = pipe(tmp_path, call())[0][1]["result"]

    assert result["isError"] and "seshmagic login" in result["content"][0]["text"]


def test_the_hub_answers_a_bare_call_under_any_host_name_and_refuses_a_huge_one(hub):
    headers = {"Host": "hub.example.com", "Accept": "application/json, text/event-stream"}

    reply = hub.admin.post("/mcp", json=call(), headers=headers)

    assert json.loads(reply.json()["result"]["content"][0]["text"])["coverage"] == "unknown"
    assert hub.admin.post("/mcp", json=call(padding="x" * 300_000), headers=headers).status_code == 413
    assert hub.admin.get("/mcp").status_code == 405


def test_neither_the_hub_nor_any_command_imports_the_sdk_until_it_is_used():
    script = """
import sys, importlib
from seshmagic.cli.main import COMMANDS
for module, _ in COMMANDS.values():
    importlib.import_module("seshmagic.cli." + module.partition(":")[0])
import seshmagic.servers.hub
sys.exit("mcp" in sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", script], env={}).returncode == 0


def test_a_saved_login_serves_an_agent_unless_it_is_an_admins(hub, tmp_path, monkeypatch):
    monkeypatch.setenv("SESHMAGIC_HOME", str(tmp_path))

    def is_served(saved, **environment):
        save_login(Login(hub.url, saved))
        result = pipe(tmp_path, call(), SESHMAGIC_HOME=str(tmp_path), **environment)[0][1]["result"]
        assert result["isError"] == ("an admin's" in result["content"][0]["text"])
        return not result["isError"]

    assert is_served(hub.token("read"))
    assert not is_served(hub.admin_token)
    assert not is_served(hub.admin_token, SESHMAGIC_URL=hub.url, SESHMAGIC_READ_TOKEN="")
    assert is_served(hub.admin_token, SESHMAGIC_READ_TOKEN=hub.token("metadata"))


def test_a_page_of_another_site_is_refused(hub):
    def status(http, origin):
        headers = {"Origin": origin, "Accept": "application/json, text/event-stream"}
        return http.post("/mcp", json=call(), headers=headers).status_code

    assert status(hub.admin, hub.url) == 200
    for origin in ("https://other.example", "null", ""):
        assert (status(hub.admin, origin), status(hub.http(), origin)) == (403, 403)


def test_a_call_may_follow_a_byte_order_mark_and_a_bad_line_is_reported(tmp_path):
    replies, stderr = pipe(tmp_path, f"\ufeff{json.dumps(call())}\r", "{not json")

    assert list(replies) == [1]
    assert stderr.count("not a JSON-RPC message in UTF-8") == 1
