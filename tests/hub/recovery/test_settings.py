import pytest
from standardwebhooks import Webhook

from seshmagic.hub.admin.tenants import remove_tenant
from tests.hub.alerts.test_alerts import calls, fail, put
from tests.support.installation import wait_for
from tests.support.reading import spend
from tests.support.scripted_server import scripted_server

LISTS = ("/v1/prices", "/v1/budgets", "/v1/actions/rules", "/v1/actions?kind=risk", "/v1/usage")


@pytest.fixture
def receiver():
    with scripted_server(lambda _: (204, b"")) as server:
        yield server


def answers(hub):
    wait_for(lambda: not hub.sql("SELECT 1 FROM jobs"))
    alerts = [
        (each["id"], each["kinds"], each["host"]) for each in hub.admin.get("/v1/alerts").json()["items"]
    ]
    return alerts, {path: hub.admin.get(path).raise_for_status().json()["items"] for path in LISTS}


def test_a_restore_undoes_no_change_of_a_price_budget_risk_rule_or_alert(site, receiver):
    site.options["alert_allow_private"] = True
    hub = site.start()

    def change(method, path, **body):
        """Each is in the ledger's copy before its reply."""
        before = set(hub.sql("SELECT id FROM ledger"))
        reply = hub.admin.request(method, path, json=body or None).raise_for_status()
        copied = {file.name for file in site.ledger.glob("*/*")}
        added = {entry.id.hex for entry in set(hub.sql("SELECT id FROM ledger")) - before}
        assert added and added <= copied, path
        return reply

    put(hub, "s", [spend("a", 1000), *calls("git push -f", "deploy staging", "deploy production")])
    change("POST", "/v1/prices", model="opus", input=1, output=2)
    change("POST", "/v1/prices", model="claude-sonnet-4-5", input=50)
    change("PUT", "/v1/budgets", monthly_usd=10)
    change("POST", "/v1/actions/rules/staging", pattern="staging")
    former = change("POST", "/v1/alerts", url=f"{receiver.url}/former", kinds=["run_failed"]).json()
    put(hub, "leaky", calls("echo ghp_" + "k3Jd92LmQx7Vb1Nc8Zr4Ty6Wp0Hs5Fg2Aa9E"))
    finding = hub.admin.get("/v1/audit/report").json()["items"][0]["id"]
    acknowledgement = f"/v1/audit/findings/{finding}/acknowledgement"
    hub.admin.post(acknowledgement, json={"note": "Harmless"}).raise_for_status()
    answers(hub)
    site.back_up()
    change("POST", "/v1/prices", model="opus", output=0.123456)
    change("DELETE", "/v1/prices?model=claude-sonnet-4-5")
    change("PUT", "/v1/budgets", monthly_usd=99.99, scope="team", name="Core")
    change("DELETE", "/v1/budgets")
    change("POST", "/v1/actions/rules/production", pattern="production", severity="high")
    change("POST", "/v1/actions/rules/force_push", is_enabled=False)
    change("DELETE", "/v1/actions/rules/staging")
    added = change("POST", "/v1/alerts", url=f"{receiver.url}/present", kinds=["run_failed"]).json()
    change("DELETE", f"/v1/alerts/{former['alert']['id']}")
    change("DELETE", acknowledgement)
    expected = answers(hub)

    # The second also meets the entries that the first made.
    for _ in range(2):
        assert site.restore()["failures"] == []

    hub = site.start()
    assert answers(hub) == expected
    assert hub.admin.delete(acknowledgement).status_code == 404
    fail(hub, "nightly")
    [request] = wait_for(lambda: receiver.requests)
    assert request.target == "/present"
    assert Webhook(added["secret"]).verify(request.body, request.headers)["type"] == "run_failed"
    hub.server.call(remove_tenant(hub.server.hub, hub.name))
    assert hub.sql("SELECT 1 FROM ledger WHERE change->>'kind' NOT IN ('recovered', 'tenant_removed')") == []
