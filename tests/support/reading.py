"""Reads sessions and runs through the client, and builds transcripts that spend or delegate."""

import json

from seshmagic.client.contents import pages
from seshmagic.client.hub import HubClient
from seshmagic.client.login import Login
from tests.harnesses.examples import NOON, claude, claude_call, claude_result
from tests.harnesses.transcripts import jsonl
from tests.support import wire
from tests.support.indexed import store

ROWS = {
    "events": "events",
    "tools": "tool_calls",
    "edits": "file_edits",
    "markers": "markers",
    "requests": "requests",
}


def connect(hub, token=None):
    return HubClient(Login(hub.url, token or hub.admin_token), attempts=1)


def all_rows(client, part, session_id, **options):
    read = getattr(client.contents, part)
    return [row for page in pages(read, session_id, **options) for row in getattr(page, ROWS[part])]


def own(session_id, *records):
    """A Claude transcript whose records carry this id."""
    return jsonl(*(record | {"sessionId": session_id} for record in records))


def spend(name, output, model="opus", at=NOON, **usage):
    """A request whose id is long enough to be the same request wherever it appears."""
    message = {
        "id": f"msg_{name:0>24}",
        "model": model,
        "usage": {"input_tokens": 1, "output_tokens": output} | usage,
    }
    return claude("assistant", [{"type": "text", "text": "done"}], message=message, timestamp=at)


def failure(call_id, text):
    return claude_call(call_id, "Bash", command="make"), claude_result(call_id, text, failed=True)


def delegation(call_id, agent_id=None):
    detail = agent_id and {"agentId": agent_id}
    return claude_call(call_id, "Task", subagent_type="Explore"), claude_result(call_id, "report", detail)


def subagent(root, agent_id, *records):
    return own(root, *(record | {"agentId": agent_id, "isSidechain": True} for record in records))


def exported(session_id, raw, harness, source_format):
    """The envelope that the stock exporter makes of a file."""
    agent, value = "ClaudeCode", raw.decode()
    if harness == "codex":
        agent, value = "Codex", [json.loads(line) for line in raw.splitlines()]
    elif harness == "cursor":
        agent, value = "Cursor", json.loads(raw)
    return wire.envelope(session_id, value, agent=agent, source_format=source_format)


def nightly(hub, lab, execution, *, outputs=(100, 20, 3), coverage="reconciled", extra=()):
    """A run that plans, then builds with a delegate, and fails. Its sessions are named after it."""
    plan, build = wire.ref(f"{execution}-plan"), wire.ref(f"{execution}-build")
    delegate, launch = wire.ref(f"{execution}-delegate"), wire.ref(f"{execution}-launch", "invocation")
    facts = [
        *map(wire.node, (plan, launch, build, delegate)),
        wire.membership(plan, execution, "plan"),
        wire.membership(launch, execution, "build"),
        wire.binding(launch, build),
        wire.edge(build, delegate),
        wire.gap("invocation_failed", launch),
        *extra,
    ]
    lab.publish(hub.admin, execution, facts, coverage)
    bodies = {}
    for ref, output in zip((plan, build, delegate), outputs, strict=True):
        name = ref["local_id"]
        errors = [
            claude_result("a", "first trouble", failed=True),
            claude_result("b", "disk \x1b[2J full", failed=True),
        ]
        records = [claude("user", f"Do {name}"), spend(name, output), *(errors if ref is build else ())]
        bodies[name] = store(hub, name, own(name, *records))
    return bodies
