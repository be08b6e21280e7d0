import csv
import io
from datetime import UTC, datetime, timedelta
from itertools import combinations

import pytest

from seshmagic.harnesses.formats import COMMAND
from seshmagic.hub.derive.subtotals import PERIODIC
from seshmagic.inventory.spending import GROUPINGS
from seshmagic.inventory.usage_tables import usage_csv
from seshmagic.protocol.errors import Malformed, NotFound, Refusal
from seshmagic.protocol.inventory import Run
from seshmagic.protocol.prices import NewBudget, NewPrices
from tests.harnesses.examples import claude
from tests.support import wire
from tests.support.indexed import store
from tests.support.reading import connect, nightly, own, spend

SONNET, HAIKU = "claude-sonnet-4-5-20250929", "claude-haiku-4-5"


def dollars(name, amount, at, model=HAIKU):
    """Haiku's output is $5 a million tokens."""
    return spend(name, round(amount * 200_000), model, at, input_tokens=0)


def costs(report):
    return {",".join(map(str, group.keys)): group.cost_usd for group in report.items}


def test_every_usage_has_the_estimate_and_names_what_has_no_price(hub, client):
    cached = {
        "input_tokens": 1000,
        "cache_read_input_tokens": 100_000,
        "cache_creation_input_tokens": 30_000,
        "cache_creation": {"ephemeral_5m_input_tokens": 10_000, "ephemeral_1h_input_tokens": 20_000},
    }
    store(hub, "s1", own("s1", spend("a", 2000, SONNET, **cached), spend("b", 7, "composer-1")))
    wire.Installation().publish(hub.admin, "mon", [wire.node(wire.ref("s1"))])
    run = client.usage.of_run(Run("lab", "mon"))
    session, total = client.contents.usage("s1").usage, client.usage.totals().total.usage

    # 1,000 at $3, 2,000 at $15, 100,000 at $0.30, 10,000 at $3.75 and 20,000 at $6; or 131,000 at $3.
    for usage in (total, session, run.usage, run.phases[0].usage, run.sessions[0].tree_usage):
        assert (usage.estimated_cost_usd, usage.cache_saved_usd) == (0.2205, 0.2025)
        assert (usage.unpriced_request_count, usage.unpriced_models) == (1, ("composer-1",))
        assert usage.reported_cost_usd is None
    assert [each.usage.estimated_cost_usd for each in client.contents.requests("s1").requests] == [
        0.2205,
        None,
    ]
    assert costs(client.usage.totals()) == {SONNET: 0.2205, "composer-1": None}


def test_a_clock_in_the_future_takes_no_request_out_of_this_month(hub, client):
    store(hub, "s1", own("s1", dollars("a", 2, "2999-01-01T00:00:00Z")))

    assert costs(client.usage.totals(period="this-month")) == {HAIKU: 2}


def test_a_tenants_prices_apply_to_the_past_are_audited_and_stay_its_own(hub, client):
    neighbour = hub.neighbour()
    for tenant in (hub, neighbour):
        store(tenant, "s1", own("s1", spend("a", 10**6, SONNET, input_tokens=0), spend("b", 10**6, "Mine")))
    assert costs(client.usage.totals()) == {SONNET: 15, "Mine": None}

    client.usage.set_prices(NewPrices("claude-sonnet-4-5", output=10))
    client.usage.set_prices(NewPrices("mine", output=2))
    assert costs(client.usage.totals()) == {SONNET: 10, "Mine": None}
    client.usage.set_prices(NewPrices("MINE", input=1))

    assert costs(client.usage.totals()) == {SONNET: 10, "Mine": 2.000001}
    assert client.contents.usage("s1").usage.estimated_cost_usd == 12.000001
    assert [(each.model, each.input, each.output, each.overridden) for each in client.usage.prices()] == [
        ("claude-sonnet-4-5", 3, 10, ["output"]),
        (SONNET, 3, 10, ["output"]),
        ("mine", 1, 2, ["input", "output"]),
    ]
    with connect(neighbour) as other:
        assert other.usage.totals().total.cost_usd == 15
    client.usage.remove_prices("claude-sonnet-4-5")
    assert costs(client.usage.totals())[SONNET] == 15
    logged = hub.sql(
        "SELECT subject FROM audit_entries WHERE tenant_id = :id AND action ~ 'price'", id=hub.id
    )
    assert {"model": "mine", "output": "2.0"} in [row.subject for row in logged] and len(logged) == 4


def test_a_price_that_cannot_be_is_refused(hub, client):
    for prices in ({}, {"input": -1}, {"input": 1e-9}, {"input": 1e9}):
        with pytest.raises(Malformed):
            client.usage.set_prices(NewPrices("mine", **prices))
    with pytest.raises(NotFound):
        client.usage.remove_prices("mine")
    with connect(hub, hub.token("read")) as reader, pytest.raises(Refusal):
        reader.usage.set_prices(NewPrices("mine", input=1))
    assert client.usage.prices() == []


def test_the_groups_of_any_two_groupings_add_up_to_the_total(hub, client):
    client.usage.set_prices(NewPrices("opus", input=0.7, output=3.3))
    nightly(hub, wire.Installation(), "mon")
    spent = dollars("x", 0.1, "2026-05-31T23:00:00Z"), dollars("y", 0.2, "2026-06-01T01:00:00Z")
    store(hub, "s1", own("s1", *spent), source="desk", metadata={"repo": "a/b", "workflow_id": "w"})

    for pair in combinations(GROUPINGS, 2):
        report = client.usage.totals(",".join(pair))
        assert sum(group.cost_usd for group in report.items) == pytest.approx(0.300408, abs=1e-12)
        assert (report.total.cost_usd, sum(group.request_count for group in report.items)) == (0.300408, 5)
    assert costs(client.usage.totals("week,month", workflow_id="w")) == {
        "2026-W22,2026-05": 0.1,
        "2026-W23,2026-06": 0.2,
    }
    for wrong in ("day,day", "day,model,run", "colour", ""):
        with pytest.raises(Malformed):
            client.usage.totals(wrong)


def test_groups_are_paged_by_cost(hub):
    for number, amount in enumerate((2, 3, 1, 3)):
        store(hub, f"s{number}", own(f"s{number}", dollars(number, amount, None)), source=f"m{number}")
    query, keys = {"group_by": "source", "sort": "cost", "limit": 1}, []

    while query.get("cursor", True):
        page = hub.admin.get("/v1/usage", params=query).json()
        keys, query["cursor"] = [*keys, page["items"][0]["key"]], page["next_cursor"]

    assert keys == ["m1", "m3", "m0", "m2"]


def test_runs_and_sessions_are_listed_with_their_cost_and_sorted_by_it(hub, client):
    lab, amounts = wire.Installation(), {"a": 2, "b": 3, "c": 1, "d": 3}
    for at, (name, amount) in enumerate(amounts.items()):
        body = store(hub, name, own(name, dollars(name, amount, None), spend(f"{name}-odd", 1, "odd")), at)
        lab.publish(hub.admin, name, [wire.node(wire.ref(name))])
    wire.upload_batch(hub.admin, body)
    store(hub, "idle", own("idle", claude("user", "hi")), at=9)
    lab.publish(hub.admin, "idle", [wire.node(wire.ref("idle"))])

    for path in ("/v1/workflow-runs", "/v1/sessions/search"):
        query, found = {"sort": "cost", "limit": 1}, []
        while query.get("cursor", True):
            page = hub.admin.get(path, params=query).json()
            found, query["cursor"] = found + page["items"], page["next_cursor"]
        assert [each["estimated_cost_usd"] for each in found] == [3, 3, 2, 1, None]
        assert [each["unpriced_request_count"] for each in found] == [1, 1, 1, 1, None]
    assert [each.estimated_cost_usd for each in client.sessions.list_with_costs()] == [None, 3, 1, 3, 2]
    for run in client.runs.list():
        spent = client.usage.of_run(Run("lab", run.execution_id)).usage
        assert run.estimated_cost_usd == (spent and spent.estimated_cost_usd) == amounts.get(run.execution_id)
    assert hub.admin.get("/v1/sessions/search?sort=cost&q=hi").status_code == 400


def test_a_period_is_compared_with_the_one_before(hub, client):
    times = {"2026-01-31T12:00:00Z": 8, "2026-02-28T23:30:00Z": 2, "2026-03-15T00:00:00Z": 3}
    store(hub, "s1", own("s1", *(dollars(at, amount, at) for at, amount in times.items())))
    store(hub, "s2", own("s2", dollars("new", 1, "2026-03-02T00:00:00Z")), source="desk")

    march = client.usage.totals("source", period="2026-03")
    in_paris = client.usage.totals(period="2026-03", timezone="Europe/Paris")
    since = client.usage.totals(since=march.since, until=march.until)

    assert (march.total.cost_usd, march.previous.total.cost_usd) == (4, 2)
    assert [(each.key, each.previous_cost_usd) for each in march.items] == [("desk", 0), ("lab", 2)]
    assert (in_paris.total.cost_usd, in_paris.previous.total.cost_usd) == (6, 0)
    assert (since.previous.since, since.previous.total.cost_usd) == (datetime(2026, 1, 29, tzinfo=UTC), 10)
    with pytest.raises(Malformed):
        client.usage.totals(period="2026-03", since=march.since)


@pytest.mark.parametrize("at", ["0001-01-01T00:00:01Z", "1969-12-31T23:59:59Z", "9999-12-31T23:59:59Z"])
def test_a_wrong_clock_leaves_every_total_whole(hub, client, at):
    store(hub, "s1", own("s1", dollars("a", 1, at), dollars("b", 2, at, "deepseek-chat")))

    for timezone in ("Pacific/Kiritimati", "America/Adak"):
        report = client.usage.totals("week,day", timezone=timezone)
        assert (report.unindexed, sum(group.request_count for group in report.items)) == (0, 2)
    assert client.usage.totals(model=HAIKU).total.cost_usd == 1


def test_csv_has_exact_figures_and_no_formula(hub, client):
    store(hub, "s1", own("s1", spend("a", 1, HAIKU), spend("b", 1, "=cmd")), metadata={"repo": "+1;=2"})

    rows = list(csv.DictReader(io.StringIO(usage_csv(client.usage.totals("repo,model")).decode())))

    assert [
        (row["repo"], row["model"], row["estimated_cost_usd"], row["unpriced_models"]) for row in rows
    ] == [
        ("'+1;'=2", "'=cmd", "", "'=cmd"),
        ("'+1;'=2", HAIKU, "0.000006", ""),
    ]


def test_csv_cannot_command_a_terminal_at_the_end_of_a_pipe(hub, client):
    store(hub, "s1", own("s1", spend("a", 1, "a\x1b[2J\x9b\u202e")))

    [row] = csv.DictReader(io.StringIO(usage_csv(client.usage.totals("model")).decode()))

    assert row["model"] == row["unpriced_models"] == r"a\x1b[2J\x9b\u202e"


def test_totals_count_what_was_not_understood_and_no_command_as_a_session(hub, client):
    store(hub, "make", b"", harness=COMMAND.harness, source_format=COMMAND.name)
    store(
        hub, "s1", own("s1", spend("a", 1), claude("user", [{"type": "hologram", "text": "hi"}])) + b"{oops\n"
    )

    report = client.usage.totals()

    total = report.total
    assert (total.session_count, total.sessions_without_usage, total.sessions_not_understood) == (1, 0, 1)
    assert [(group.key, group.sessions_not_understood) for group in report.items] == [("opus", 1)]


def test_a_budget_gives_a_finding_at_80_and_at_100_percent(hub, client):
    now = datetime.now(UTC)
    last_month = (now.replace(day=1) - timedelta(days=1)).isoformat()

    def findings_after(name, amount, token=None):
        store(hub, name, own(name, dollars(name, amount, now.isoformat())), source=name)
        with connect(hub, token) as reader:
            found = reader.connection.get("/v1/audit/findings", dict)["items"]
        return [(each["kind"], each["source_instance_id"]) for each in found if "budget" in each["kind"]]

    store(hub, "old", own("old", dollars("old", 50, last_month)))
    client.usage.set_budget(NewBudget(10))
    client.usage.set_budget(NewBudget(2, "source", "c"))

    assert findings_after("a", 7.99) == []
    assert findings_after("b", 0.01) == [("budget_nearly_spent", None)]
    assert sorted(findings_after("c", 2), key=str) == [("budget_exceeded", "c"), ("budget_exceeded", None)]
    assert [(each.name, each.estimated_cost_usd) for each in client.usage.budgets()] == [(None, 10), ("c", 2)]
    assert findings_after("d", 1, hub.token("metadata", source="d")) == []
    client.usage.remove_budget()
    assert findings_after("e", 1) == [("budget_exceeded", "c")]


def test_estimates_from_another_price_list_are_made_again(hub, client):
    store(hub, "s1", own("s1", dollars("a", 1, None)))
    assert client.usage.totals().total.cost_usd == 1
    hub.sql("UPDATE charges SET cost = 0 WHERE tenant_id = :id", id=hub.id)
    hub.sql("UPDATE copy_totals SET price_list = 'old' WHERE tenant_id = :id", id=hub.id)

    hub.server.call(PERIODIC[0].run(hub.server.hub))

    assert client.usage.totals().total.cost_usd == 1


def test_a_budget_counts_a_request_with_no_time_in_the_month_of_its_session(hub, client):
    now = datetime.now(UTC)
    for name, amount, at in ("new", 3, now), ("old", 50, now.replace(day=1) - timedelta(days=1)):
        store(hub, name, own(name, dollars(name, amount, None)), last_activity_at=at.isoformat())
    client.usage.set_budget(NewBudget(10))

    this_month = client.connection.get("/v1/usage?period=this-month", dict)["total"]["usage"]

    assert [each.estimated_cost_usd for each in client.usage.budgets()] == [3]
    assert this_month["estimated_cost_usd"] == 3
