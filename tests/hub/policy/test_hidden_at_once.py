"""No read shows a secret once its rule is added. Walks the routes and pages, so a new one is covered too."""

import asyncio
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from seshmagic.hub.features import ROUTES
from seshmagic.hub.read.view import View
from seshmagic.servers.dashboard import PAGES
from tests.harnesses.examples import claude, claude_call
from tests.hub.policy.test_rules import add, preview
from tests.support import wire
from tests.support.hub import Tenant, running_server
from tests.support.indexed import prompts, store
from tests.support.reading import failure, own, spend
from tests.web.test_every_page import FIELDS, NAMING
from tests.web.visiting import signed_in

BEGINNING = "plumquince"
# Longer than a title or a snippet, which then holds a part that the rule does not match.
IN_TEXT = BEGINNING + "x" * 400
IN_METADATA = BEGINNING + "<&>"
NAMES = {"kind": "actions", "source": "lab", "execution": "run", "session_id": "s1", "harness": "claude"}
QUERIES = ({}, {"q": "quokka"}, {"kind": "command"}, {"group_by": "repo"}, {"group_by": "model"})


def leaking(server, secret):
    hub = Tenant(server)
    text, label = (secret, "plain") if secret == IN_TEXT else ("plain", secret)
    agent, invocation = wire.ref("s1"), wire.ref("i1", "invocation")
    facts = [wire.node(agent), wire.binding(invocation, agent), wire.gap("invocation_failed", invocation)]
    wire.Installation().publish(hub.admin, "run", facts)
    said = claude("user", f"quokka {text}"), claude_call("c0", "Bash", command=f"echo {text}")
    raw = own("s1", *said, spend("m1", 5, model=label), *failure("c1", text))
    store(hub, "s1", raw, metadata={"repo": label, "tags": [label]})
    hub.finish_jobs()
    return hub


def reads():
    """Each is whether it needs a sign-in, and the arguments of a request."""
    for route in (each for each in ROUTES if each.is_read):
        path = re.sub(r"\{(\w+)\}", lambda part: NAMES.get(part[1], "x"), route.path)
        accepted = set(route.query_shape.__struct_encode_fields__ if route.query_shape else ())
        identity = wire.identity() if "native_session_id" in accepted else {}
        body = {"session_ids": ["s1"]} if route.takes else None
        for query in (each for each in QUERIES if accepted.issuperset(each)):
            yield False, {"method": route.method, "url": path, "params": query | identity, "json": body}
    for page in (each for each in PAGES if each.is_read and not each.path.startswith("/sign-in")):
        yield True, {"method": "GET", "url": page.path, "params": FIELDS if page.path in NAMING else {}}
    yield True, {"method": "GET", "url": "/sessions", "params": {"q": "quokka"}}
    called = {"name": "search_sessions", "arguments": {"query": "quokka"}}
    message = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": called}
    yield False, {"method": "POST", "url": "/mcp", "json": message, "headers": {"accept": "application/json"}}


@pytest.mark.parametrize(
    ("secret", "fewest"),
    [(IN_TEXT, 14), (IN_METADATA, 12)],
    ids=["text", "metadata"],
)
@pytest.mark.long
def test_the_first_read_after_a_rule_is_added_is_clean(quiet_server, secret, fewest):
    hub = leaking(quiet_server, secret)
    clients = hub.admin, signed_in(hub)
    showing = [each for each in reads() if BEGINNING in clients[each[0]].request(**each[1]).text]
    assert len(showing) >= fewest and showing[-1][1]["url"] == "/mcp"

    for is_page, request in showing:
        hub = leaking(quiet_server, secret)
        http = signed_in(hub) if is_page else hub.admin
        http.request(**request)  # It may be cached now.
        add(hub, secret)

        reply = http.request(**request)

        assert (reply.status_code, BEGINNING in reply.text) == (200, False), request
        assert '"isError":true' not in reply.text
        quiet_server.close_clients()


def test_a_read_scrubs_only_the_session_that_it_needs(quiet_server):
    hub = Tenant(quiet_server)
    for name in ("s1", "s2", "s3"):
        store(hub, name, prompts(f"{IN_TEXT} medlar"))
    rule_id = add(hub, IN_TEXT)

    assert "[REDACTED] medlar" in wire.read_raw(hub.admin).text
    assert len(hub.admin.get("/v1/sessions/search").json()["items"]) == 3
    assert len(hub.admin.get(f"/v1/redaction/rules/{rule_id}").json()["scrubbed"]) == 1
    assert [each["session_id"] for each in preview(hub, "medlar") if each["excerpt"]] == ["s1"]


def test_a_session_that_cannot_be_scrubbed_is_refused_and_the_others_are_served(quiet_server):
    hub = Tenant(quiet_server)
    store(hub, "s1", prompts(IN_TEXT))
    store(hub, "s2", prompts(IN_TEXT))
    add(hub, IN_TEXT)
    parked = "UPDATE jobs SET attempts = 10, due_at = 'infinity' FROM copies WHERE jobs.tenant_id = :id"
    hub.sql(f"{parked} AND kind = 'scrub' AND subject = session_key AND session_id = 's1'", id=hub.id)

    assert hub.admin.get("/v1/sessions/s1/raw").status_code == 503
    assert "[REDACTED]" in hub.admin.get("/v1/sessions/s2/raw").text
    hub.sql("DELETE FROM jobs WHERE tenant_id = :id", id=hub.id)


def test_a_read_that_began_before_the_rule_is_refused(quiet_server, monkeypatch):
    hub = Tenant(quiet_server)
    store(hub, "s1", prompts(IN_TEXT))
    has_read, is_added, log_read = threading.Event(), threading.Event(), View.log_read

    async def slowly(view, *read):
        await log_read(view, *read)
        has_read.set()
        await asyncio.to_thread(is_added.wait, 60)

    monkeypatch.setattr(View, "log_read", slowly)
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(wire.read_raw, hub.client("raw"))
        assert has_read.wait(60)
        add(hub, IN_TEXT)
        is_added.set()

    assert (reading.result().status_code, BEGINNING in reading.result().text) == (503, False)
    assert "[REDACTED]" in wire.read_raw(hub.admin).text


def test_another_node_hides_it_as_soon_as_the_rule_is_acknowledged(quiet_server):
    reader, settings = Tenant(quiet_server), quiet_server.settings
    store(reader, "s1", prompts(IN_TEXT))
    with running_server(settings.database_url, master_key=settings.master_key, run_jobs=False) as other:
        admin = Tenant(other, reader.name)
        assert BEGINNING in wire.read_raw(reader.admin).text

        add(admin, IN_TEXT)

        assert BEGINNING not in wire.read_raw(reader.admin).text
