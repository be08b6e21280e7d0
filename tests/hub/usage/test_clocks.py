"""Which run is charged for what, when the clocks of sources are wrong."""

import json
from datetime import datetime
from itertools import product

import pytest
from msgspec import to_builtins

from seshmagic.harnesses.formats import COMMAND
from seshmagic.inventory.labels import EXITED_MS, STARTED_MS, WORKFLOW, Label
from seshmagic.protocol.inventory import Run
from seshmagic.protocol.units import in_ms
from tests.harnesses.examples import claude, claude_call, claude_result
from tests.support import wire
from tests.support.indexed import minute, store
from tests.support.reading import failure, own, spend

FAST, SLOW = 50_000_000, -5_000_000
"""In minutes."""
SESSION, FORK = wire.ref("s1"), wire.ref("fork")


def work(name, tokens, at):
    """One request and one command."""
    call = claude_call(f"toolu_{name:0>24}", "Bash", command=f"echo {name}")
    call["message"] |= spend(name, tokens)["message"] | {"content": call["message"]["content"]}
    return [each | {"timestamp": minute(at)} for each in (call, claude_result(f"toolu_{name:0>24}", "ok"))]


def launch(name, start, end=None):
    times = {STARTED_MS: start} | ({} if end is None else {EXITED_MS: end})
    labels = (Label(key, str(in_ms(datetime.fromisoformat(minute(at))))) for key, at in times.items())
    evidence = [to_builtins(each.proof(each.name, "p")) for each in labels]
    return {"kind": "node", "payload": {"ref": wire.ref(name, "invocation"), "evidence": evidence}}


def fork(hub, name, history, start, relation="fork"):
    """A launch that continues `SESSION` under a new id, and spends 7 tokens."""
    version = store(hub, "fork", history + own("fork", *work("new", 7, start + 1)), start + 1)
    return [launch(name, start, start + 2), wire.edge(SESSION, FORK, relation), wire.capture(FORK, version)]


def resume(name, version, start, end=None):
    edge = wire.edge(SESSION, wire.ref(name, "invocation"), "resume")
    return [launch(name, start, end), edge, wire.capture(SESSION, version)]


def error(text, at):
    return [each | {"timestamp": minute(at)} for each in failure(f"toolu_{text:0>24}", text)]


def failed(name):
    agent = wire.ref(name, "invocation")
    return [wire.binding(agent, SESSION), wire.gap("invocation_failed", agent)]


def errors(client, run):
    return [each.last_error and each.last_error.text for each in client.usage.failures(Run("lab", run)).items]


def charged(hub, client, run):
    """Its output tokens and its commands. Every route must agree."""
    spent = client.usage.of_run(Run("lab", run))
    tokens = spent.usage.output_tokens if spent.usage else 0
    groups = [each for each in client.usage.totals("run").items if each.key == run]
    assert sum(each.usage.output_tokens for each in groups if each.usage) == tokens
    assert sum(each.session_count for each in groups) == spent.session_count
    rows = hub.admin.get("/v1/export/requests").raise_for_status().json()["items"]
    assert sum(row["output_tokens"] for row in rows if row["execution_id"] == run) == tokens
    actions = client.actions.list(execution_id=run).items
    return tokens, sorted(each.text.removeprefix("echo ") for each in actions)


CLOCKS = [(0, 0), (FAST, FAST), (SLOW, SLOW), (FAST, 0), (SLOW, 0), (0, FAST), (2 * FAST, FAST), (FAST, SLOW)]


@pytest.mark.parametrize(
    ("then", "now", "earlier_push"),
    [*((*clocks, None) for clocks in CLOCKS), *product([FAST], [0, FAST], ["lab", "desk", "deleted"])],
)
def test_a_run_is_not_charged_for_the_history_that_it_resumes(hub, client, then, now, earlier_push):
    history = own("s1", *work("old", 100, then + 1))
    if earlier_push:
        pushed = store(hub, "s1", history, then + 1, "desk" if earlier_push == "desk" else "lab")
        hub.finish_jobs()
    version = store(hub, "s1", history + own("s1", *work("new", 7, now + 3)), max(then + 1, now + 3))
    wire.Installation().publish(hub.admin, "mon", resume("mon", version, now + 2, now + 4))
    if earlier_push == "deleted":
        wire.delete(hub.admin, pushed)

    assert charged(hub, client, "mon") == (7, ["new"])
    assert client.usage.totals().total.usage.output_tokens == 107


@pytest.mark.parametrize(("then", "now"), CLOCKS)
def test_a_run_is_not_charged_for_the_history_that_it_forks(hub, client, then, now):
    lab, history = wire.Installation(), own("s1", *work("old", 100, then + 1))
    facts = [launch("mon", now + 2, now + 4), wire.edge(SESSION, FORK, "fork")]
    lab.publish(hub.admin, "mon", [launch("mon", now + 2)])
    origin = store(hub, "s1", history, then + 1)
    forked = store(hub, "fork", history + own("fork", *work("new", 7, now + 3)), max(then + 1, now + 3))
    lab.publish(hub.admin, "mon", [*facts, wire.capture(SESSION, origin), wire.capture(FORK, forked)])

    assert charged(hub, client, "mon") == (7, ["new"])
    assert client.usage.of_run(Run("lab", "mon")).session_count == 1


@pytest.mark.parametrize("relation", ["fork", "resume"])
@pytest.mark.parametrize("is_captured", [True, False])
def test_an_origin_that_goes_on_working_stays_with_its_own_run(hub, client, relation, is_captured):
    lab, history = wire.Installation(), own("s1", *work("old", 100, 1))
    lab.publish(hub.admin, "mon", [launch("mon", 0), wire.capture(SESSION, store(hub, "s1", history, 1))])
    facts = fork(hub, "tue", history, 2, relation)
    history += own("s1", *work("meanwhile", 20, 3))
    origin = wire.capture(SESSION, store(hub, "s1", history, 3))
    lab.publish(hub.admin, "tue", [*facts, *[origin] * is_captured])
    last = store(hub, "s1", history + own("s1", *work("last", 3, 6)), 6)
    lab.publish(hub.admin, "mon", [launch("mon", 0, 7), wire.capture(SESSION, last)])

    assert charged(hub, client, "mon") == (123, ["last", "meanwhile", "old"])
    assert charged(hub, client, "tue") == (7, ["new"])
    spent = client.usage.of_run(Run("lab", "tue"))
    assert (spent.session_count, spent.sessions_not_held) == (1, 0)


def test_a_run_that_takes_its_session_back_keeps_what_it_did_first(hub, client):
    lab, history = wire.Installation(), own("s1", *work("first", 100, 1), *error("first", 1))
    facts = [launch("one", 0, 2), wire.capture(SESSION, store(hub, "s1", history, 1)), *failed("one")]
    lab.publish(hub.admin, "mon", facts)
    history += own("s1", *work("between", 20, 4))
    lab.publish(hub.admin, "tue", resume("tue", store(hub, "s1", history, 4), 3, 5))
    history += own("s1", *work("again", 3, 7))
    lab.publish(hub.admin, "mon", facts + resume("two", store(hub, "s1", history, 7), 6, 8))

    assert charged(hub, client, "mon") == (108, ["again", "first", "make"])  # `make` spends 5.
    assert charged(hub, client, "tue") == (20, ["between"])
    assert errors(client, "mon") == ["first"]


def test_a_killed_run_that_captures_a_later_resume_does_not_take_it(hub, client):
    lab, history = wire.Installation(), own("s1", *work("old", 100, 1))
    first = store(hub, "s1", history, 1)
    second = store(hub, "s1", history + own("s1", *work("new", 7, 3)), 3)
    lab.publish(
        hub.admin, "mon", [launch("mon", 0), *(wire.capture(SESSION, each) for each in (first, second))]
    )
    lab.publish(hub.admin, "tue", resume("tue", second, 2, 4))

    assert [charged(hub, client, run) for run in ("mon", "tue")] == [(100, ["old"]), (7, ["new"])]


def test_a_version_that_ends_before_a_run_resumed_it_is_outdated(hub, client):
    history = own("s1", *work("old", 100, 1))
    store(hub, "s1", history, 1)
    wire.Installation().publish(hub.admin, "mon", resume("mon", wire.envelope("s1", "awaited"), 2, 4))
    assert client.runs.summary(Run("lab", "mon")).bodies[0].outdated

    store(hub, "s1", history + own("s1", *work("new", 7, 3)), 3)

    assert not client.runs.summary(Run("lab", "mon")).bodies[0].outdated


def test_a_run_keeps_its_start_when_the_clock_is_set_back_into_it(hub, client):
    lab, history = wire.Installation(), own("s1", *work("early", 100, 1), *work("ahead", 20, FAST))
    lab.publish(hub.admin, "mon", [wire.capture(SESSION, store(hub, "s1", history, FAST))])
    version = store(hub, "s1", history + own("s1", *work("new", 7, 3)), FAST)
    lab.publish(hub.admin, "tue", resume("tue", version, 2, 4))

    assert [charged(hub, client, run) for run in ("mon", "tue")] == [(120, ["ahead", "early"]), (7, ["new"])]


@pytest.mark.parametrize("start", [2, 4])
def test_history_that_one_run_inherited_does_not_pass_to_the_next(hub, client, start):
    lab, history = wire.Installation(), own("s1", *work("old", 100, 1), *work("maybe", 20, 3))
    lab.publish(hub.admin, "mon", resume("mon", store(hub, "s1", history, 3), start, 5))
    version = store(hub, "s1", history + own("s1", *work("new", 7, 6)), 6)
    lab.publish(hub.admin, "tue", [wire.capture(SESSION, version)])

    assert charged(hub, client, "mon") == ((20, ["maybe"]) if start == 2 else (0, []))
    assert charged(hub, client, "tue") == (7, ["new"])


@pytest.mark.parametrize("has_grown", [True, False])
def test_runs_that_are_published_in_one_batch_keep_their_order(hub, client, has_grown):
    lab, history = wire.Installation(), own("s1", *work("old", 100, 1))
    first = store(hub, "s1", history, 1)
    second = store(hub, "s1", history + own("s1", *work("new", 7, 3)), 3) if has_grown else first
    mon, tue = (
        lab.snapshot(run, [wire.capture(SESSION, each)]) for run, each in (("mon", first), ("tue", second))
    )
    wire.send_batch(hub.admin, mon.operations() + tue.operations())

    assert charged(hub, client, "mon") == (100, ["old"])
    assert charged(hub, client, "tue") == ((7, ["new"]) if has_grown else (0, []))


def test_a_comparison_counts_neither_an_origin_nor_a_commands_log_as_a_session(hub, client):
    history, log = own("s1", *work("old", 100, 1)), wire.ref("mon", harness=COMMAND.harness)
    facts = [*fork(hub, "mon", history, 2), wire.capture(SESSION, store(hub, "s1", history, 1))]
    facts += [wire.membership(each, "mon") for each in (FORK, log, wire.ref("lost"))]
    wire.Installation().publish(hub.admin, "mon", facts)

    compared = client.usage.compare(Run("lab", "mon"), Run("lab", "mon"))

    assert (compared.after.outline.sessions, compared.after.sessions_not_held) == (2, 1)
    assert [(each.phase_id, each.after.sessions) for each in compared.phases] == [("build", 2), (None, 0)]


def test_a_workflow_has_only_its_own_runs_parts_of_a_session(hub, client):
    def of_workflow(name):
        proof = to_builtins(Label(WORKFLOW, name).proof("w", "p"))
        return {"kind": "node", "payload": {"ref": wire.ref("script", "invocation"), "evidence": [proof]}}

    lab, history = wire.Installation(), own("s1", *work("old", 100, 1))
    whole = wire.capture(wire.ref("s2"), store(hub, "s2", own("s2", *work("whole", 20, 1)), 1))
    first = wire.capture(SESSION, store(hub, "s1", history, 1))
    lab.publish(hub.admin, "mon", [of_workflow("plan"), first, whole])
    version = store(hub, "s1", history + own("s1", *work("new", 7, 3)), 3)
    lab.publish(hub.admin, "tue", [of_workflow("build"), *resume("tue", version, 2, 4)])

    for name, tokens, calls in (("plan", 120, 2), ("build", 7, 1)):
        rows = hub.admin.get("/v1/export/requests", params={"workflow_id": name}).json()["items"]
        assert client.usage.totals(workflow_id=name).total.usage.output_tokens == tokens
        assert sum(row["output_tokens"] for row in rows) == tokens
        assert len(client.actions.list(workflow_id=name).items) == calls
        assert [each.call_count for each in client.actions.tools("tool", workflow_id=name).items] == [calls]


def test_a_run_keeps_a_call_that_is_dated_after_the_end_of_its_envelope(hub, client):
    version = store(hub, "s1", own("s1", *work("late", 7, 2)), 1)
    wire.Installation().publish(hub.admin, "mon", [wire.capture(SESSION, version)])

    assert charged(hub, client, "mon") == (7, ["late"])


def test_a_run_keeps_its_error_when_history_from_a_fast_clock_is_deleted(hub, client):
    lab, history = wire.Installation(), own("s1", *work("old", 100, FAST))
    lab.publish(hub.admin, "mon", [wire.capture(SESSION, first := store(hub, "s1", history, FAST))])
    version = store(hub, "s1", history + own("s1", *error("new", 3)), FAST)
    lab.publish(hub.admin, "tue", [*resume("tue", version, 2, 4), *failed("tue")])
    hub.finish_jobs()

    wire.delete(hub.admin, first)

    assert errors(client, "tue") == ["new"]


def test_an_agent_that_outlives_its_launch_is_charged_by_a_fast_clock_too(hub, client):
    lab = wire.Installation()
    lab.publish(hub.admin, "mon", [launch("mon", FAST + 2)])
    hub.sql(
        "UPDATE revisions SET published_at = published_at - interval '10 minutes'"
        " WHERE tenant_id = :id RETURNING key",
        id=hub.id,
    )
    version = store(hub, "s1", own("s1", *work("old", 100, FAST + 1), *work("new", 7, FAST + 9)), FAST + 9)
    lab.publish(hub.admin, "mon", resume("mon", version, FAST + 2, FAST + 4))

    assert charged(hub, client, "mon") == (7, ["new"])


@pytest.mark.parametrize(
    ("then", "now", "is_recorded"),
    [*((*clocks, True) for clocks in CLOCKS), *((clock, clock, False) for clock in (0, FAST, SLOW))],
)
def test_runs_that_share_a_session_each_keep_their_own_part(hub, client, then, now, is_recorded):
    lab, history = wire.Installation(), own("s1", *work("old", 100, then + 1))
    first = store(hub, "s1", history, then + 1)
    lab.publish(hub.admin, "mon", [wire.capture(SESSION, first)])
    hub.finish_jobs()
    second = store(hub, "s1", history + own("s1", *work("new", 7, now + 3)), max(then + 1, now + 3))
    facts = resume("tue", second, now + 2, now + 4) if is_recorded else [wire.capture(SESSION, second)]
    lab.publish(hub.admin, "tue", facts)

    assert [charged(hub, client, run) for run in ("mon", "tue")] == [(100, ["old"]), (7, ["new"])]
    wire.delete(hub.admin, first)
    assert charged(hub, client, "tue") == (7, ["new"])


@pytest.mark.parametrize(("clock", "end"), [(FAST, None), (0, 3)])
def test_a_resuming_run_keeps_what_comes_after_its_last_recorded_time(hub, client, clock, end):
    version = store(hub, "s1", own("s1", *work("old", 100, clock + 1), *work("new", 7, clock + 9)), clock + 9)
    wire.Installation().publish(hub.admin, "mon", resume("mon", version, clock + 2, end))

    assert charged(hub, client, "mon") == (7, ["new"])


@pytest.mark.parametrize("clock", [0, FAST])
def test_versions_that_arrive_out_of_order_are_divided_alike(hub, client, clock):
    lab, history = wire.Installation(), own("s1", *work("old", 100, clock + 1))
    second = store(hub, "s1", history + own("s1", *work("new", 7, clock + 3)), clock + 3)
    first = store(hub, "s1", history, clock + 1)
    lab.publish(hub.admin, "mon", [wire.capture(SESSION, first)])
    lab.publish(hub.admin, "tue", [wire.capture(SESSION, first), wire.capture(SESSION, second)])

    assert [charged(hub, client, run) for run in ("mon", "tue")] == [(100, ["old"]), (7, ["new"])]


def test_an_error_from_a_fast_clock_is_not_that_of_the_run_that_resumes_it(hub, client):
    version = store(hub, "s1", own("s1", *error("old", FAST), *work("new", 7, 3)), FAST)
    wire.Installation().publish(hub.admin, "mon", [*resume("mon", version, 2, 4), *failed("mon")])

    assert errors(client, "mon") == [None]


@pytest.mark.parametrize("clock", [0, FAST])
def test_each_launch_of_a_run_keeps_its_own_error(hub, client, clock):
    history = own("s1", *error("first", clock + 1))
    first = store(hub, "s1", history, clock + 1)
    second = store(hub, "s1", history + own("s1", *error("second", clock + 4)), clock + 4)
    facts = [launch("one", clock, clock + 2), wire.capture(SESSION, first), *failed("one")]
    facts += [*resume("two", second, clock + 3, clock + 5), *failed("two")]
    wire.Installation().publish(hub.admin, "mon", facts)

    assert errors(client, "mon") == ["first", "second"]


@pytest.mark.parametrize(("clock", "is_recorded"), [(0, False), (FAST, True)])
@pytest.mark.parametrize(("added", "count"), [("prompt", 1), ("undated", 0), ("nothing", 0)])
def test_a_resumed_session_with_no_request_counts_alike_by_either_route(
    hub, client, clock, is_recorded, added, count
):
    lab, history = wire.Installation(), own("s1", *work("old", 100, clock + 1))
    lab.publish(hub.admin, "mon", [wire.capture(SESSION, store(hub, "s1", history, clock + 1))])
    more, at = {
        "prompt": (own("s1", claude("user", "Carry on", timestamp=minute(clock + 3))), clock + 3),
        "undated": (json.dumps({"type": "last-prompt"}).encode() + b"\n", clock + 1),
        "nothing": (b"", clock + 1),
    }[added]
    version = store(hub, "s1", history + more, at)
    facts = resume("tue", version, clock + 2, clock + 4) if is_recorded else [wire.capture(SESSION, version)]
    lab.publish(hub.admin, "tue", facts)

    assert [charged(hub, client, run) for run in ("mon", "tue")] == [(100, ["old"]), (0, [])]
    assert client.usage.of_run(Run("lab", "tue")).session_count == count
    assert client.usage.totals("run").total.session_count == 1


def test_each_run_says_that_its_session_records_no_usage_but_only_in_its_own_period(hub, client):
    lab, records = wire.Installation(), []
    for run, at in (("mon", 0), ("tue", 60), ("wed", 120)):
        records.append(claude("user", run, timestamp=minute(at)))
        lab.publish(hub.admin, run, [wire.capture(SESSION, store(hub, "s1", own("s1", *records), at))])

    def lacking(**period):
        return {each.key: each.sessions_without_usage for each in client.usage.totals("run", **period).items}

    assert lacking() == {"mon": 1, "tue": 1, "wed": 1}
    assert lacking(since=datetime.fromisoformat(minute(90))) == {"wed": 1}
    assert lacking(until=datetime.fromisoformat(minute(90))) == {"mon": 1, "tue": 1}
    assert client.usage.of_run(Run("lab", "wed")).sessions_without_usage == 1


def test_a_version_from_a_clock_that_was_put_right_outranks_the_one_that_it_extends(hub, client):
    history = own("s1", *work("old", 100, FAST))
    first = store(hub, "s1", history, FAST)
    second = store(hub, "s1", history + own("s1", *work("new", 7, 3)), 3)
    wire.Installation().publish(hub.admin, "mon", [wire.capture(SESSION, each) for each in (first, second)])

    assert client.usage.of_run(Run("lab", "mon")).usage.output_tokens == 107
    assert charged(hub, client, "mon") == (107, ["new", "old"])
