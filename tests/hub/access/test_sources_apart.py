"""A source speaks only for itself. Walks the route table, so that a new route is covered too."""

import random
import re

import pytest

from seshmagic.hub.features import ROUTES
from tests.harnesses.examples import claude, claude_call, claude_reply, claude_result
from tests.harnesses.transcripts import jsonl
from tests.hub.deletion.test_erasure import codex, delegation
from tests.support import wire
from tests.support.fuzzing import EFFORT

SESSIONS = ("s1", "s2", "agent-a1", "p", "f")
QUERIES = (
    {},
    {"q": "quokka"},
    {"tags": "ci"},
    {"tree": "true"},
    {"kind": "command"},
    {"to_execution_id": "run"},
    *({"group_by": name} for name in ("source", "run", "repo", "day", "owner,team")),
)
# The audit log is one tree for the tenant, so its size and proofs move with every source's entries.
OF_THE_LOG = re.compile(r"/proof$|/audit/(checkpoint|consistency)")
# The feed's cursor counts all of the tenant's tombstones.
MOVING = {"generated_at", "cursor"}


def session(name, dice, word):
    """Whoever makes it, it has the same ids of events and requests, but other text and counts."""
    records = [claude("user", f"a quokka {word}", uuid=f"{name}-0")]
    for number in range(dice.randint(1, 4)):
        reply = claude_reply(f"msg-{number}", {"type": "text", "text": word}, output=dice.randint(1, 99))
        records.append(reply | {"requestId": f"req-{number}", "uuid": f"{name}-{number + 1}"})
    records += [claude_call("c1", "Bash", command=f"rm -rf /{word}"), claude_result("c1", word, failed=True)]
    records += delegation("a1") if dice.random() < 0.5 else ()
    at = dice.choice(["0001-01-01T00:00:00Z", "2026-05-02T09:00:00Z", "9999-01-01T00:00:00Z"])
    metadata = {"tags": ["ci", "execution_id:run"], "repo": word, "workflow_id": word}
    return wire.envelope(name, jsonl(*records).decode(), at, metadata=metadata)


def publish(http, installation, dice):
    named = [wire.ref(name, source=installation.source) for name in SESSIONS[:3]]
    facts = [*map(wire.node, named), *(wire.membership(each, "run") for each in named)]
    installation.publish(http, "run", [*facts, wire.gap("invocation_failed", dice.choice(named))])


def steady(value):
    if isinstance(value, dict):
        return {name: steady(each) for name, each in value.items() if name not in MOVING}
    if isinstance(value, list):
        # A source's health lists its own refused reads, of which asking makes more.
        return [steady(each) for each in value if "'route': 'GET " not in str(each)[:20]]
    return value


def answers(http, source="a"):
    found = {}
    for route in ROUTES:
        if route.method != "GET" or OF_THE_LOG.search(route.path):
            continue
        accepted = set(route.query_shape.__struct_encode_fields__ if route.query_shape else ())
        for name in SESSIONS if "{session_id}" in route.path or "native_session_id" in accepted else ["-"]:
            names = {"source": source, "execution": "run", "session_id": name, "harness": "claude"}
            path = re.sub(r"\{(\w+)\}", lambda part, names=names: names.get(part[1], "x"), route.path)
            identity = wire.identity(name, source) if "native_session_id" in accepted else {}
            for query in (each for each in QUERIES if accepted.issuperset(each)):
                reply = http.get(path, params=query | identity)
                assert reply.status_code < 500, reply.url
                is_json = reply.headers.get("content-type") == "application/json"
                found[str(reply.url)] = reply.status_code, steady(reply.json()) if is_json else reply.text
    return found


@pytest.mark.parametrize("seed", range(EFFORT))
def test_nothing_that_one_source_does_changes_an_answer_to_another_s_token(hub, seed):
    dice, scopes = random.Random(seed), ("write", "inventory", "capture", "read")
    a, b = hub.client(*scopes, source="a"), hub.client(*scopes, source="b")
    installation, sent = (
        wire.Installation("b"),
        [session("s1", dice, "honest"), session("s2", dice, "honest")],
    )

    def act(times):
        for _ in range(times):
            body = dice.choice(
                [*sent, session(dice.choice(SESSIONS[:3]), dice, "forged"), codex("p", "f", "p")]
            )
            harness = "codex" if body["agent"] == "Codex" else "claude"
            match dice.randrange(6):
                case 0 | 1:
                    wire.upload(b, body, dice.choice("bba"), harness)
                case 2 | 3:
                    wire.upload_batch(b, body)
                case 4:
                    wire.delete(b, body, dice.choice("bba"), harness)
                case 5:
                    publish(b, installation, dice)

    # What B sent first has no claim on A's answers either.
    act(4)
    wire.upload(a, sent[0], "a").raise_for_status()
    wire.upload(a, codex("p", "p"), "a", "codex").raise_for_status()
    assert wire.upload_batch(a, sent[1])[0]["status"] == "accepted"
    publish(a, wire.Installation("a"), dice)
    hub.finish_jobs()
    before = answers(a)
    assert "honest" in str(before)
    assert "forged" not in str(before)

    act(25)
    hub.finish_jobs()

    after = answers(a)
    assert {url: answer for url, answer in after.items() if answer != before[url]} == {}
