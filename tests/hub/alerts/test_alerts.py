import json
import re
import ssl
import threading
import time
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from standardwebhooks import Webhook, WebhookVerificationError

from seshmagic.hub.admin.alerts import delivery, webhooks
from seshmagic.protocol.actions import RuleChange
from seshmagic.protocol.alerts import KINDS
from seshmagic.protocol.errors import Malformed, NotFound
from seshmagic.web.hub.sign_in import one_time_link
from tests.actions.calls import bash
from tests.harnesses.transcripts import jsonl
from tests.support import wire
from tests.support.certificates import write_self_signed
from tests.support.hub import Tenant, running_server
from tests.support.postgres import create_database
from tests.support.reading import connect, spend

SECRET = "ghp_" + "k3Jd92LmQx7Vb1Nc8Zr4Ty6Wp0Hs5Fg2Aa9E"


@contextmanager
def receiving(tls=None):
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.got.append((dict(self.headers), self.rfile.read(int(self.headers["content-length"]))))
            server.may_answer.wait()
            self.send_response(server.status)
            self.send_header("Location", "/elsewhere")
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.got, server.status, server.may_answer = [], 204, threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/private-path"
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.may_answer.set()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.may_answer.set()
        server.shutdown()


@pytest.fixture
def receiver():
    with receiving() as server:
        yield server


@pytest.fixture(scope="module")
def server(postgres_url):
    with running_server(create_database(postgres_url), run_jobs=False, alert_allow_private=True) as running:
        yield running


def turn(hub, *, early=False):
    """One look and one delivery of each alert."""
    hub.finish_jobs()
    due = "look_at = now(), send_at = now()" if early else "look_at = now()"
    for (alert_id,) in hub.sql(f"UPDATE alerts SET {due} WHERE tenant_id = :id RETURNING id", id=hub.id):
        hub.server.call(delivery.look_again(hub.server.hub, alert_id))
        hub.server.call(delivery.deliver(hub.server.hub, alert_id))


def fail(hub, name, reason="invocation_failed"):
    lab = vars(hub).setdefault("lab", wire.Installation())
    agent = wire.ref("agent", "invocation")
    lab.publish(hub.admin, name, [wire.node(agent), wire.gap(reason, agent)])


def calls(*commands, days_ago=0):
    at = (datetime.now(UTC) - timedelta(days=days_ago)).isoformat()
    return [record | {"timestamp": at} for command in commands for record in bash(command)]


def put(hub, session_id, records, **fields):
    at = records[-1]["timestamp"]
    wire.upload(
        hub.admin, wire.envelope(session_id, jsonl(*records).decode(), at, **fields)
    ).raise_for_status()


def counts(receiver):
    return [json.loads(body)["data"]["counts"] for _, body in receiver.got]


@pytest.mark.parametrize("reason", ["invocation_failed", "invocation_cancelled"])
def test_a_new_failure_is_signed_and_sent_once(hub, client, receiver, reason):
    fail(hub, "earlier")
    secret = client.alerts.add(receiver.url, ["run_failed"]).secret
    fail(hub, "nightly", reason)
    turn(hub)
    turn(hub)

    [(headers, body)] = receiver.got
    message = Webhook(secret).verify(body, headers)
    [notice] = message["data"]["items"]
    assert (message["type"], notice["execution_id"]) == ("run_failed", "nightly")
    assert notice["link"] == f"{hub.url}/run?source=lab&execution=nightly"
    with pytest.raises(WebhookVerificationError):
        Webhook(secret).verify(body + b" ", headers)
    [(sealed, stored)] = hub.sql("SELECT sealed, a::text FROM alerts a WHERE tenant_id = :id", id=hub.id)
    assert not any(each in stored or each.encode() in sealed for each in (secret, "private-path"))


def test_every_kind_can_be_watched_and_a_backfill_is_no_news(hub, client, receiver):
    client.alerts.add(receiver.url, KINDS)
    put(hub, "old", calls(f"git push -f # {SECRET}", days_ago=3))
    turn(hub)
    assert receiver.got == []

    records = calls(f"git push -f origin marmalade # {SECRET}")
    put(hub, "new", records)
    turn(hub)
    put(hub, "new", records + calls("ls"))
    put(hub, "fork", records[:1])
    turn(hub)

    assert counts(receiver) == [{"high_risk": 1, "redacted_secrets": 1}, {"redacted_secrets": 1}]
    assert b"marmalade" not in receiver.got[0][1]


def move_arrival_back(hub, name, by):
    """For the session and the run of this name."""
    copy = "SELECT key FROM copies WHERE tenant_id = :id AND session_id = :name"
    run = "tenant_id = :id AND convert_from(header, 'UTF8')::jsonb #>> '{run,execution_id}' = :name"
    for statement in (
        f"UPDATE versions SET received_at = received_at - CAST(:by AS interval) WHERE copy_key IN ({copy})",
        f"UPDATE revisions SET published_at = published_at - CAST(:by AS interval) WHERE {run}",
    ):
        hub.sql(statement, id=hub.id, name=name, by=by)


def test_a_slow_clock_s_live_work_is_news_and_a_backfill_in_stages_is_not(hub, client, receiver):
    client.alerts.add(receiver.url, ["run_failed", "failed_delegate", "high_risk", "redacted_secrets"])
    lab, hour = wire.Installation(), timedelta(hours=1)
    # How long the work took, and how long the hub waited between its two stages. It ended three days ago.
    for name, took, waited in ("slow", hour, hour), ("replay", 9 * hour, hour), ("offline", hour, 73 * hour):
        begun = calls("git push -f", days_ago=9) + calls("ls", days_ago=3 + took / timedelta(days=1))
        session, agent = wire.node(wire.ref(name)), wire.ref(name, "invocation")
        put(hub, name, begun, started_at=begun[-1]["timestamp"])
        lab.publish(hub.admin, name, [session], "open")
        move_arrival_back(hub, name, waited)
        put(
            hub, name, begun + calls(f"git push -f # {SECRET}", days_ago=3), started_at=begun[-1]["timestamp"]
        )
        lab.publish(hub.admin, name, [session, wire.node(agent), wire.gap("invocation_failed", agent)])
    turn(hub)
    turn(hub)

    assert counts(receiver) == [
        {"failed_delegate": 1, "high_risk": 1, "redacted_secrets": 1, "run_failed": 1}
    ]
    notices = json.loads(receiver.got[0][1])["data"]["items"]
    assert {each.get("session_id") or each["execution_id"] for each in notices} == {"slow"}


def test_a_further_secret_or_rewrite_in_a_known_session_is_news(hub, client, receiver):
    put(hub, "s", old := calls(f"echo {SECRET}", days_ago=3))
    client.alerts.add(receiver.url, ["redacted_secrets", "rewritten_transcript"])
    resumed = old + calls("ls")
    leaked = resumed + calls(f"cat {SECRET}")

    for records in (resumed, leaked, leaked[:-1] + calls("pwd"), leaked[:-1] + calls("id")):
        put(hub, "s", records)
        turn(hub)

    assert counts(receiver) == [{"redacted_secrets": 1}] + [{"rewritten_transcript": 1}] * 2


def test_a_new_rule_alerts_only_of_later_calls(hub, client, receiver):
    client.alerts.add(receiver.url, ["high_risk"])
    records = calls("frobnicate a")
    put(hub, "s", records)
    turn(hub)
    client.actions.set_rule("frob", RuleChange(pattern="frobnicate", severity="high"))
    put(hub, "s", records + calls("frobnicate b"))
    turn(hub)

    [notice] = json.loads(receiver.got[0][1])["data"]["items"]
    assert (notice["rule"], notice["event_id"]) == ("frob", 3)


def test_a_burst_is_a_few_messages_that_count_it_all(hub, client, receiver):
    client.alerts.add(receiver.url, ["run_failed"])
    for number in range(8):
        fail(hub, f"run-{number}")
        turn(hub)
    assert (len(receiver.got), client.alerts.list()[0].pending_count) == (5, 3)

    hub.sql("UPDATE alerts SET paced_until = now()")
    turn(hub)
    assert counts(receiver)[5:] == [{"run_failed": 3}]


def test_a_message_is_retried_as_it_was_and_follows_no_redirect(hub, client, receiver):
    alert_id = client.alerts.add(receiver.url, ["run_failed"]).alert.id
    fail(hub, "nightly")
    receiver.status = 307
    turn(hub)
    [alert] = client.alerts.list()
    assert (len(receiver.got), str(alert.last_result), alert.pending_count) == (1, "failed: HTTP 307", 1)
    assert alert.next_attempt_at - datetime.now(UTC) < timedelta(seconds=5)

    receiver.status = 410
    turn(hub, early=True)
    turn(hub, early=True)
    assert (len(receiver.got), client.alerts.list()[0].is_disabled) == (2, True)

    receiver.status = 200
    assert client.alerts.test(alert_id).is_delivered
    turn(hub)
    first, _, _, last = ((headers["webhook-id"], body) for headers, body in receiver.got)
    assert (first, client.alerts.list()[0].pending_count) == (last, 0)


def test_names_are_only_text_in_slack(hub, client, receiver):
    client.alerts.add(receiver.url, ["run_failed"], slack=True)
    fail(hub, "<!channel> `x` & <a|b>")
    turn(hub)

    assert "run `&lt;!channel&gt; 'x' &amp; &lt;a|b&gt;`" in json.loads(receiver.got[0][1])["text"]


def test_a_passing_condition_is_not_sent(hub, client, receiver):
    client.alerts.add(receiver.url, ["missing_bodies"])
    wire.Installation().publish(hub.admin, "mended", [wire.node(wire.ref("a"))])
    wire.Installation("other").publish(hub.admin, "lost", [wire.node(wire.ref("b", source="other"))])
    turn(hub)
    wire.upload(hub.admin, wire.envelope("a"))
    turn(hub)
    hub.sql("UPDATE alert_conditions SET due_at = now() WHERE due_at IS NOT NULL")
    turn(hub)

    assert counts(receiver) == [{"missing_bodies": 1}]


def test_a_hanging_receiver_delays_no_other_and_its_message_outlives_the_hub(postgres_url, receiver):
    def wait_for(condition):
        while not condition():
            time.sleep(0.02)

    database, options = create_database(postgres_url), {"master_key": bytes(32), "alert_allow_private": True}
    with receiving() as hanging:
        hanging.may_answer.clear()
        with running_server(database, **options) as first, connect(hub := Tenant(first)) as client:
            for url in [hanging.url] * 4 + [receiver.url]:
                client.alerts.add(url, ["run_failed"])
            fail(hub, "nightly")
            hub.finish_jobs()
            wait_for(lambda: receiver.got and len(hanging.got) == 4)
            assert [alert.last_result for alert in client.alerts.list()[:4]] == [None] * 4
            hub.sql("UPDATE alerts SET send_at = now()")
        hanging.may_answer.set()
        with running_server(database, **options):
            wait_for(lambda: len(hanging.got) >= 8)
    assert len({(headers["webhook-id"], body) for headers, body in hanging.got}) == 4


async def test_a_private_address_is_refused_when_it_is_added_and_when_it_is_used(receiver):
    for host in "127.0.0.1", "localhost", "[::ffff:127.0.0.1]":
        url = receiver.url.replace("127.0.0.1", host)
        with pytest.raises(Malformed, match="not public"):
            await webhooks.checked_host(url, allow_private=False)
        result = await webhooks.post(webhooks.Receiver(url, "whsec_AAAA"), "m", b"{}", allow_private=False)
        assert "not public" in result.error
    assert receiver.got == []


async def test_tls_checks_the_name_although_the_hub_connects_by_number(tmp_path, monkeypatch):
    certificate = write_self_signed(tmp_path / "for-127.0.0.1.pem")
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(certificate)
    monkeypatch.setattr(webhooks, "_tls", lambda: ssl.create_default_context(cafile=certificate))
    with receiving(tls) as server:
        results = []
        for host in "127.0.0.1", "localhost":
            receiver = webhooks.Receiver(f"https://{host}:{server.server_port}/", "whsec_AAAA")
            results.append(await webhooks.post(receiver, "m", b"{}", allow_private=True))
    assert [result.is_delivered for result in results] == [True, False]


def test_a_budget_alerts_once_while_spending_goes_on(hub, client, receiver):
    client.alerts.add(receiver.url, ["budget"])
    hub.admin.put("/v1/budgets", json={"monthly_usd": 1}).raise_for_status()
    for name in "ab":
        put(hub, name, [spend(name, 10**6, "claude-opus-4-5", datetime.now(UTC).isoformat())])
        turn(hub)

    assert counts(receiver) == [{"budget_exceeded": 1}]


def test_which_addresses_are_public():
    private = """0.0.0.0 10.1.2.3 100.64.0.1 127.0.0.2 169.254.1.1 172.16.0.1 192.168.1.1 224.0.0.1
        :: ::1 fe80::1 fd00::1 fec0::1 ff02::1 ::10.0.0.1 ::ffff:10.0.0.1
        64:ff9b::a00:1 2002:a00:1::1 2001::1"""
    assert list(filter(webhooks.is_public, private.split())) == []
    assert all(map(webhooks.is_public, ["93.184.216.34", "2606:2800::1", "64:ff9b::5db8:d822"]))


def test_the_commands(hub, user, receiver):
    user.export(SESHMAGIC_URL=hub.url, SESHMAGIC_TOKEN=hub.admin_token)
    secret = user.run("alerts", "add", receiver.url, "--on", "run_failed", "budget").out.strip()
    [alert] = user.run("alerts", "list", "--json").json["items"]
    assert alert["kinds"] == ["run_failed", "budget"]

    assert user.run("alerts", "test", alert["id"]).status == 0
    assert Webhook(secret).verify(*reversed(receiver.got[0]))["type"] == "test"
    assert "delivered: HTTP 204" in user.run("alerts", "list").out
    assert hub.neighbour().admin.delete(f"/v1/alerts/{alert['id']}").status_code == 404
    assert user.run("alerts", "add", receiver.url, "--on", "typo").status == 2
    for url in "http://", "http://a:b@127.0.0.1/", "http://127.0.0.1:99999/", "http://[x/":
        assert hub.admin.post("/v1/alerts", json={"url": url, "kinds": ["risk"]}).status_code == 400
    user.run("alerts", "remove", alert["id"])
    assert user.run("alerts", "list", "--json").json["items"] == []


def test_an_acknowledged_finding_is_left_out_until_it_changes(hub, client, user):
    user.export(SESHMAGIC_URL=hub.url, SESHMAGIC_TOKEN=hub.admin_token)
    gate = "audit", "report", "--fail-on", "redacted_secrets"
    put(hub, "s", records := calls(f"echo {SECRET}"))
    [finding] = client.report.findings()
    assert user.run(*gate).status == 1

    user.run("audit", "acknowledge", finding.id, "--note", "rotated")
    put(hub, "s", records := records + calls("ls"))
    assert (user.run(*gate).status, list(client.report.findings())) == (0, [])
    listed = user.run(*gate, "--acknowledged")
    assert (listed.status, "acknowledged: rotated" in listed.out) == (0, True)
    [entry] = hub.admin.get("/v1/audit/entries?action=finding_acknowledged").json()["items"]
    assert entry["subject"]["note"] == "rotated"

    put(hub, "s", records + calls(f"cat {SECRET}"))
    assert user.run(*gate).status == 1
    with pytest.raises(NotFound):
        client.report.acknowledge(finding.id, "again")
    [changed] = client.report.findings()
    client.report.acknowledge(changed.id, "again")
    client.report.reopen(changed.id)
    assert user.run(*gate).status == 1


def test_the_dashboard_adds_an_alert_and_acknowledges_a_finding(hub, client, receiver):
    browser = hub.http()
    browser.get(one_time_link(hub.server.settings.master_key, hub.url, hub.admin_token))
    form = {"proof": re.search(r'name="proof" value="(.*?)"', browser.get("/settings/alerts").text)[1]}
    added = browser.post("/settings/alerts/add", data=form | {"url": receiver.url, "kinds": "critical"})
    browser.post("/settings/alerts/test", data=form | {"id": client.alerts.list()[0].id})
    assert "whsec_" in added.text
    assert "delivered: HTTP 204" in browser.get("/settings/alerts").text

    fail(hub, "nightly")
    [finding] = client.report.findings()
    assert finding.id in browser.get("/audit").text
    browser.post("/audit/acknowledge", data=form | {"id": finding.id, "note": "<known>"})
    assert "Show 1 acknowledged" in browser.get("/audit").text
    assert "&lt;known&gt;" in browser.get("/audit?with_acknowledged=true").text
