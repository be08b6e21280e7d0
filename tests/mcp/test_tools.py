"""Every tool, through the SDK's client, over both transports."""

import json
import re
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator
from mcp import MCPError

from seshmagic.mcp.fitting import REPLY_BYTES, fit_page
from tests.harnesses.examples import claude, claude_call, claude_result
from tests.mcp.agents import over_http, over_stdio
from tests.support import wire
from tests.support.hub import Tenant
from tests.support.indexed import store
from tests.support.reading import delegation, nightly, own, spend, subagent

RUN = {"source_instance_id": "lab", "execution_id": "nightly"}
SESSION = {"source": "claude", "session_id": "a/b c"}
EDIT = {"file_path": "/src/app.py", "old_string": "old", "new_string": "new"}

# The arguments of each tool, a part of its reply, and what that part must be.
CALLS = {
    "list_runs": ({"failed": True}, lambda reply: reply["items"][0]["execution_id"], "nightly"),
    "export_rows": ({"kind": "runs"}, lambda reply: reply["items"][0]["execution_id"], "nightly"),
    "list_workflows": ({"period": "2026"}, lambda reply: reply["runs_without_workflow"], 1),
    "get_run": (RUN, lambda reply: reply["gaps"][0]["meaning"], "Exited with an error"),
    "get_run_tree": (RUN, lambda reply: [node["depth"] for node in reply["nodes"]], [0, 0, 1, 2]),
    "get_run_failures": (RUN, lambda reply: reply["items"][0]["last_error"]["text"], "disk \x1b[2J full"),
    "get_run_usage": (RUN, lambda reply: reply["usage"]["output_tokens"], 123),
    "workflow_run_sessions": (RUN, lambda reply: len(reply["records"]), 9),
    "get_session_events": (
        {"session_id": "a/b c"},
        lambda reply: reply["events"][0]["text"],
        "tune the zither",
    ),
    "get_session_tool_calls": (SESSION, lambda reply: reply["toolCalls"][0]["args"], EDIT),
    "get_session_file_edits": (SESSION, lambda reply: reply["fileEdits"][0]["filePath"], "/src/app.py"),
    "get_session_markers": (SESSION, lambda reply: reply["markers"][0]["kind"], "compaction_boundary"),
    "get_session_requests": (SESSION, lambda reply: reply["requests"][0]["usage"]["outputTokens"], 7),
    "get_session_usage": (SESSION, lambda reply: reply["usage"]["cacheWrite5mTokens"], None),
    "get_session_relationships": (SESSION, lambda reply: reply["asParent"][0]["childSessionId"], "agent-x"),
    "get_session_tree": (
        SESSION | {"relationship_kinds": ["delegated", "fork"]},
        lambda r: len(r["nodes"]),
        2,
    ),
    "hydrate_session": (SESSION, lambda reply: reply["relatedSessionIds"], ["agent-x"]),
    "get_source_capabilities": ({"source": "claude"}, lambda reply: reply["fullCoverage"], True),
    "search_sessions": ({"query": "zither"}, lambda reply: reply["items"][0]["matches"][0]["event_id"], 1),
    "get_usage": ({"group_by": "source"}, lambda reply: reply["items"][0]["key"], "lab"),
    "list_actions": (
        {"kind": "tool_call"},
        lambda reply: {each["tool"] for each in reply["items"]} >= {"Edit"},
        True,
    ),
    "list_pull_requests": ({}, lambda reply: reply["items"], []),
    "get_tool_totals": ({"session_id": "a/b c"}, lambda reply: len(reply["items"]), 2),
    "get_audit_report": ({}, lambda reply: [each["kind"] for each in reply["items"]], ["failed_delegate"]),
}


@pytest.fixture(scope="module")
def owner(server):
    owner = Tenant(server)
    nightly(owner, wire.Installation(), "nightly")
    records = [
        claude("user", "tune the zither"),
        spend("first", 7),
        claude_call("edit", "Edit", **EDIT),
        claude_result("edit", "done"),
        {"type": "system", "subtype": "compact_boundary"},
        *delegation("task", "x"),
    ]
    store(owner, "a/b c", own("a/b c", *records))
    store(owner, "agent-x", subagent("a/b c", "x", claude("user", "help")))
    owner.finish_jobs()
    return owner


@pytest.fixture(params=["stdio", "http"])
def connect(request, server, tmp_path):
    def connected(token, mode="auto"):
        if request.param == "http":
            return over_http(server.url, token, mode)
        return over_stdio(tmp_path, mode, SESHMAGIC_URL=server.url, SESHMAGIC_READ_TOKEN=token)

    return connected


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_every_listed_tool_is_read_only_and_gives_the_right_answer(owner, connect, mode):
    async with connect(owner.token("read"), mode) as agent:
        listed = {tool.name: tool for tool in (await agent.client.list_tools()).tools}
        answers = {name: await agent(name, **arguments) for name, (arguments, _, _) in CALLS.items()}

    assert listed.keys() - {"syn_get_session_inventory"} == CALLS.keys()
    for name, (arguments, part, expected) in CALLS.items():
        assert part(answers[name]) == expected, name
        Draft202012Validator(listed[name].input_schema).validate(arguments)
    for tool in listed.values():
        Draft202012Validator.check_schema(tool.input_schema)
        assert tool.annotations.read_only_hint


@pytest.mark.parametrize("outsider", ["tenant", "source"])
async def test_a_token_of_another_tenant_or_source_sees_nothing(owner, hub, connect, outsider):
    token = hub.admin_token if outsider == "tenant" else owner.token("read", source="elsewhere")
    async with connect(token) as agent:
        results = {name: await agent.texts(name, **arguments) for name, (arguments, _, _) in CALLS.items()}

    del results["get_source_capabilities"]
    for name, (failed, [text]) in results.items():
        if failed:
            assert "HTTP 404" in text or "HTTP 403" in text, name
        else:
            assert json.loads(text)["records" if name == "workflow_run_sessions" else "items"] == [], name


async def test_text_needs_the_read_scope_and_its_reading_is_logged(owner, connect):
    metadata, reader = owner.token("metadata"), owner.token("read")
    async with connect(metadata) as agent:
        assert (await agent("list_runs"))["items"]
        with pytest.raises(MCPError, match="401"):
            await agent("get_session_events", **SESSION)
    async with connect(reader) as agent:
        await agent("get_session_events", **SESSION)

    actor = owner.http(reader).get("/v1/whoami").json()["id"]
    logged = owner.sql("SELECT subject FROM audit_entries WHERE actor = :actor", actor=actor)
    assert [entry.subject["session_id"] for entry in logged] == ["a/b c"]


async def test_a_mistake_is_explained_to_the_model(hub):
    for source in ("lab", "ci"):
        wire.upload(hub.admin, wire.envelope("twin", f'"{source}"\n'), source)
    async with over_http(hub.url, hub.admin_token) as agent:
        mistakes = {
            "execution_id": await agent.texts("get_run", source_instance_id="lab"),
            "limit": await agent.texts("list_runs", limit=0),
            "since": await agent.texts("list_runs", since="yesterday"),
            "unknown": await agent.texts("list_runs", sorce="lab"),
            '"source_instance_id":"ci"': await agent.texts("get_session_events", session_id="twin"),
        }

    for hint, (failed, texts) in mistakes.items():
        assert failed and hint in " ".join(texts)


async def test_an_id_may_be_its_start_and_a_run_needs_no_source(hub):
    nightly(hub, wire.Installation(), "weekly")
    wire.Installation("ci").publish(hub.admin, "nightly-1", 1)
    wire.Installation("desk").publish(hub.admin, "nightly-12", 1)
    async with over_http(hub.url, hub.admin_token) as agent:
        run, note = await agent.read("get_run", execution_id="week")
        assert (run["execution_id"], "'lab'" in note, "'weekly'" in note) == ("weekly", True, True)
        for arguments, source in (
            ({"execution_id": "nightly-1"}, "ci"),
            ({"execution_id": "night", "source_instance_id": "desk"}, "desk"),
            ({"execution_id": "last"}, "desk"),
        ):
            assert (await agent("get_run", **arguments))["source_instance_id"] == source
        events = await agent("get_session_events", session_id="weekly-p")
        assert events["events"][0]["text"] == "Do weekly-plan"
        assert len((await agent("search_sessions", execution_id="week"))["items"]) == 3
        assert len((await agent("list_runs", session_id="weekly-d", since="50y"))["items"]) == 1
        # A program that names a run in full must never get another.
        unpublished = await agent("workflow_run_sessions", source_instance_id="lab", execution_id="week")
        assert (unpublished["coverage"], unpublished["records"]) == ("unknown", [])
        refused = {
            "nightly-12": await agent.texts("get_run", execution_id="night"),
            "weekly-build": await agent.texts("get_session_events", session_id="weekly-"),
            "no run matches": await agent.texts("get_run", execution_id="monthly"),
            "no run matches 'yearly'": await agent.texts("search_sessions", execution_id="yearly"),
        }
    for hint, (failed, texts) in refused.items():
        assert failed and hint in " ".join(texts)


async def test_a_long_session_comes_in_pages_that_fit_and_lose_no_event(hub):
    prompts = [f"{number} " + "語" * (50_000 if number == 3 else 300) for number in range(120)]
    store(hub, "long", own("long", *(claude("user", prompt) for prompt in prompts)))
    pages, after = [], None
    async with over_http(hub.url, hub.admin_token) as agent:
        while not pages or after:
            _, (text, *notes) = await agent.texts("get_session_events", session_id="long", after=after)
            assert len(text.encode()) <= REPLY_BYTES
            pages.append((json.loads(text)["events"], " ".join(notes)))
            after = json.loads(text)["nextCursor"]
        brief = await agent("get_session_events", session_id="long", brief=True)
        huge, note = await agent.read(
            "get_session_events", session_id="long", after={"id": 3}, limit=1, max_characters=30_000
        )

    assert [event["text"] for events, _ in pages for event in events] == [text[:2000] for text in prompts]
    assert "to fit" in pages[0][1] and "`clipped`): 1" in pages[0][1]
    assert len(brief["events"]) > len(pages[0][0])
    assert brief["events"][0] == {"id": 1, "role": "user", "kind": "text", "text": prompts[0]}
    assert huge["events"][0]["text"] == prompts[3][:8000] + "…" and "Cut to fit" in note


async def test_fitting_ends_even_if_a_page_has_more_rows_than_its_limit_as_an_export_may():
    asked = []

    async def fetch(limit):
        assert limit not in asked
        asked.append(limit)
        return {"items": ["x" * 9000] * (limit + 2)}

    assert len((await fit_page(fetch, 50, "items")).value["items"]) == 4


async def test_a_shared_id_is_refused_with_arguments_that_the_tool_takes(hub):
    for source in ("lab", "ci"):
        store(hub, "s1", own("s1", claude("user", source)), source=source)
    async with over_http(hub.url, hub.admin_token) as agent:
        _, (message, choices) = await agent.texts("get_session_events", session_id="s1")
        first = json.loads(choices)["candidates"][0]
        page = await agent("get_session_events", session_id="s1", **first)

    assert set(re.findall(r"`(\w+)`", message)) == first.keys()
    assert page["events"][0]["text"] == "lab"


async def test_a_large_run_is_paged_and_an_explicit_limit_of_records_is_exact(hub):
    refs = [wire.ref(f"session-{number}") for number in range(600)]
    facts = [*map(wire.node, refs), wire.gap("expected_body_unavailable", *refs[:500])]
    wire.Installation().publish(hub.admin, "nightly", facts, "missing")
    nodes = []
    async with over_http(hub.url, hub.admin_token) as agent:
        while len(nodes) < len(refs):
            tree, note = await agent.read("get_run_tree", **RUN, offset=len(nodes))
            nodes += tree["nodes"]
            assert len(json.dumps(tree, separators=(",", ":"))) <= REPLY_BYTES
            assert (
                (f"offset={len(nodes)}" in note) == tree.get("truncated", False) == (len(nodes) < len(refs))
            )
        pages = [await agent("workflow_run_sessions", **RUN, limit=limit) for limit in (None, 500)]

    assert [node["ref"] for node in nodes] == refs
    path = "/v1/workflow-runs/lab/nightly/sessions"
    assert pages == [hub.admin.get(path).json(), hub.admin.get(path, params={"limit": 500}).json()]


async def test_a_default_page_of_large_records_fits_in_what_claude_code_keeps(hub):
    refs = [wire.ref(f"{number:0>200}") for number in range(100)]
    wire.Installation().publish(hub.admin, "nightly", list(map(wire.node, refs)))
    async with over_http(hub.url, hub.admin_token) as agent:
        _, texts = await agent.texts("workflow_run_sessions", **RUN)

    assert len(hub.admin.get("/v1/workflow-runs/lab/nightly/sessions").text) > 50_000 > len("".join(texts))
    assert json.loads(texts[0])["next_after"] is not None


@pytest.mark.parametrize("page", ["docs/mcp.md", "skills/review-run/SKILL.md"])
def test_the_manual_and_the_skill_name_only_tools_that_exist(page):
    text = (Path(__file__).parents[2] / page).read_text()
    named = set(re.findall(r"`((?:get|list|search|hydrate)_\w+)`", text))

    assert named and named <= CALLS.keys()
