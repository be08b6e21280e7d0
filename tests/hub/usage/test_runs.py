from datetime import datetime

import pytest
from msgspec import to_builtins

from seshmagic.inventory.labels import STARTED_MS, Label
from seshmagic.protocol.inventory import Run
from seshmagic.protocol.units import in_ms
from tests.support import wire
from tests.support.indexed import minute, store
from tests.support.reading import nightly, own, spend

MONDAY, TUESDAY = Run("lab", "mon"), Run("lab", "tue")


def output(usage):
    return usage and usage.output_tokens


def started(launch, at):
    start = Label(STARTED_MS, str(in_ms(datetime.fromisoformat(at))))
    return {"kind": "node", "payload": {"ref": launch, "evidence": [to_builtins(start.proof("e", "p"))]}}


def test_a_runs_phases_models_and_sessions_each_add_up_to_its_total(hub, client):
    nightly(hub, wire.Installation(), "mon", extra=[wire.node(wire.ref("lost"))])

    spent = client.usage.of_run(MONDAY)

    assert (output(spent.usage), spent.session_count, spent.sessions_not_held) == (123, 3, 1)
    assert [(phase.phase_id, output(phase.usage)) for phase in spent.phases] == [("build", 23), ("plan", 100)]
    assert [(group.key, output(group.usage)) for group in spent.models] == [("opus", 123)]
    assert [
        (a.session_id, a.depth, a.state, output(a.usage), output(a.tree_usage)) for a in spent.sessions
    ] == [
        ("mon-plan", 0, "present", 100, 100),
        ("mon-build", 0, "present", 20, 23),
        ("mon-delegate", 1, "present", 3, 3),
        ("lost", 0, "not_received", None, None),
    ]


def test_a_session_in_two_phases_is_charged_to_the_first(hub, client):
    nightly(hub, wire.Installation(), "mon", extra=[wire.membership(wire.ref("mon-plan"), "mon", "review")])

    spent = client.usage.of_run(MONDAY)

    assert spent.diagnostics == ["session-in-several-phases"]
    assert [(p.phase_id, output(p.usage)) for p in spent.phases] == [
        ("build", 23),
        ("plan", 100),
        ("review", None),
    ]


def test_a_session_that_two_runs_name_and_neither_captures_is_the_first_ones(hub, client):
    lab = wire.Installation()
    nightly(hub, lab, "mon")
    lab.publish(hub.admin, "tue", [wire.node(wire.ref("mon-plan"))])

    tuesday = client.usage.of_run(TUESDAY)

    assert (output(tuesday.usage), tuesday.diagnostics) == (None, ["session-divided-among-runs"])
    assert [(group.key, output(group.usage)) for group in client.usage.totals("run").items] == [("mon", 123)]


def test_runs_that_resume_one_session_in_place_are_each_charged_their_own_part(hub, client):
    lab, session, records = wire.Installation(), wire.ref("s1"), []
    days = {"mon": 1, "tue": 20, "wed": 300}
    for at, (day, tokens) in enumerate(days.items()):
        records.append(spend(day, tokens, at=minute(at)))
        version = store(hub, "s1", own("s1", *records), at)
        lab.publish(hub.admin, day, [wire.node(session), wire.capture(session, version)])

    spent = {day: client.usage.of_run(Run("lab", day)) for day in days}

    assert {day: output(each.usage) for day, each in spent.items()} == days
    assert [each.diagnostics for each in spent.values()] == [[], *[["session-divided-among-runs"]] * 2]
    assert {group.key: output(group.usage) for group in client.usage.totals("run").items} == days


def test_a_run_is_not_charged_for_the_history_that_it_resumes(hub, client):
    lab = wire.Installation()
    history = nightly(hub, lab, "mon")["mon-plan"]["raw"].encode()
    store(hub, "resumed", history + own("resumed", spend("more", 5000)), at=-5)
    store(hub, "mon-plan", history, source="backup")
    store(hub, "stray", own("stray", spend("stray", 7)))
    lab.publish(hub.admin, "tue", [wire.node(wire.ref("resumed"))])

    monday, tuesday = client.usage.of_run(MONDAY), client.usage.of_run(TUESDAY)

    assert (output(monday.usage), monday.diagnostics) == (123, [])
    assert (output(tuesday.usage), tuesday.diagnostics) == (5000, ["inherited-requests"])
    assert [(g.key, g.source_instance_id, output(g.usage)) for g in client.usage.totals("run").items] == [
        ("mon", "lab", 123),
        ("tue", "lab", 5000),
        (None, None, 7),
    ]


def test_the_fleets_totals_follow_a_revision_that_shows_a_run_to_be_a_resume(hub, client):
    lab, session, launch = wire.Installation(), wire.ref("s1"), wire.ref("launch", "invocation")
    version = store(hub, "s1", own("s1", spend("old", 100, at=minute(1)), spend("new", 7, at=minute(3))), 4)
    facts = [started(launch, minute(2)), wire.capture(session, version)]

    for more, charged in (([], 107), ([wire.edge(session, launch, "resume")], 7)):
        lab.publish(hub.admin, "mon", facts + more)

        by_run = {group.key: output(group.usage) for group in client.usage.totals("run").items}
        assert (output(client.usage.of_run(MONDAY).usage), by_run["mon"]) == (charged, charged)


@pytest.mark.parametrize("is_of_earlier_run", [False, True])
def test_a_forks_origin_is_no_session_of_the_run_by_either_route(hub, client, is_of_earlier_run):
    lab, origin, fork = wire.Installation(), wire.ref("origin"), wire.ref("fork")
    history = own("origin", spend("old", 100, at=minute(1)))
    inherited = wire.capture(origin, store(hub, "origin", history, 1))
    version = store(hub, "fork", history + own("fork", spend("new", 7, at=minute(3))), 4)
    facts = [inherited, wire.capture(fork, version), wire.edge(origin, fork, "fork")]
    if is_of_earlier_run:
        lab.publish(hub.admin, "sun", [inherited])
    else:
        facts.append(started(wire.ref("launch", "invocation"), minute(2)))
    lab.publish(hub.admin, "mon", facts)

    spent = client.usage.of_run(MONDAY)

    [group] = (each for each in client.usage.totals("run").items if each.key == "mon")
    assert [(output(each.usage), each.session_count) for each in (spent, group)] == [(7, 1)] * 2
    assert (sum(phase.session_count for phase in spent.phases), spent.sessions_not_held) == (1, 0)


def test_a_resuming_run_whose_clock_is_ahead_is_charged_what_was_pushed_before_it_was_published(hub, client):
    session, launch, ahead = wire.ref("s1"), wire.ref("launch", "invocation"), 50_000_000
    records = []
    for at, tokens in ((1, 100), (ahead + 3, 20), (ahead + 4, 3)):
        records.append(spend(f"r{at}", tokens, at=minute(at)))
        version = store(hub, "s1", own("s1", *records), at)
        hub.finish_jobs()
    facts = [started(launch, minute(ahead + 2)), wire.edge(session, launch, "resume")]
    wire.Installation().publish(hub.admin, "mon", [*facts, wire.capture(session, version)])

    by_run = {group.key: output(group.usage) for group in client.usage.totals("run").items}
    assert (output(client.usage.of_run(MONDAY).usage), by_run) == (23, {"mon": 23, None: 100})


def test_a_run_counts_batch_uploads_but_not_another_sources_session_of_the_same_id(hub, client):
    first = wire.Installation()
    old = first.publish(hub.admin, "mon", [wire.node(wire.ref("s1"))])
    first.publish(hub.admin, "mon", [wire.node(wire.ref("s1")), wire.node(wire.ref("s2"))])
    store(hub, "s1", own("s1", spend("theirs", 900)), source="desk")
    wire.upload_batch(hub.admin, wire.envelope("s2", own("s2", spend("ours", 4)).decode()))

    assert output(client.usage.of_run(MONDAY).usage) == 4
    assert client.usage.of_run(MONDAY, old.id).usage is None


def test_a_failed_agent_comes_with_its_last_error_until_that_is_deleted(hub, client):
    never = wire.ref("never", "invocation")
    bodies = nightly(
        hub, wire.Installation(), "mon", extra=[wire.node(never), wire.gap("invocation_launch_failed", never)]
    )

    failed, unlaunched = client.usage.failures(MONDAY).items

    assert (failed.last_error.session_id, failed.last_error.text) == ("mon-build", "disk \x1b[2J full")
    assert (unlaunched.reason, unlaunched.last_error) == ("invocation_launch_failed", None)
    logged = hub.sql(
        "SELECT subject FROM audit_entries WHERE tenant_id = :id AND action = 'text_read'", id=hub.id
    )
    assert [row.subject["session_id"] for row in logged] == ["mon-build"]
    wire.delete(hub.admin, bodies["mon-build"])
    assert client.usage.failures(MONDAY).items[0].last_error is None


def test_two_runs_compare_by_phases_delegates_gaps_and_tokens(hub, client):
    lab, reviewer, helper = wire.Installation(), wire.ref("reviewer"), wire.ref("helper", harness="codex")
    more = [
        wire.membership(reviewer, "tue", "review"),
        wire.edge(wire.ref("tue-build"), helper),
        wire.gap("still_running"),
    ]
    nightly(hub, lab, "mon")
    nightly(hub, lab, "tue", outputs=(50, 60, 7), coverage="open", extra=more)

    compared = client.usage.compare(MONDAY, TUESDAY)

    before, after = compared.before.outline, compared.after.outline
    assert (before.delegates, after.delegates) == ({"claude": 1}, {"claude": 1, "codex": 1})
    assert (before.gaps, after.gaps) == (
        {"invocation_failed": 1},
        {"invocation_failed": 1, "still_running": 1},
    )
    assert (output(before.usage), output(after.usage), compared.after.sessions_not_held) == (123, 117, 2)
    build, plan, review = compared.phases
    assert (build.before.failed, output(build.before.usage), output(build.after.usage)) == (1, 23, 67)
    assert (plan.after.delegates, review.phase_id, review.before, review.after.sessions) == (
        {},
        "review",
        None,
        1,
    )


def test_an_agent_that_a_script_started_is_no_delegate_and_stays_in_the_phase_that_started_it(hub, client):
    script, launch, stillborn = (wire.ref(name, "invocation") for name in ("script", "launch", "stillborn"))
    lead, helper = wire.ref("lead"), wire.ref("helper")
    facts = [
        wire.membership(script, "mon", "plan"),
        wire.membership(lead, "mon", "build"),
        wire.membership(lead, "mon", "plan"),
        *(wire.edge(*ends) for ends in ((script, lead), (lead, launch), (lead, stillborn))),
        wire.binding(launch, helper),
    ]
    wire.Installation().publish(hub.admin, "mon", facts)

    build, plan = client.usage.compare(MONDAY, MONDAY).phases

    assert (build.after.sessions, plan.after.sessions) == (0, 2)
    assert plan.after.delegates == {"claude": 1, "invocation": 1}


def test_a_run_gets_its_labels_back_with_a_restored_transcript(hub):
    version = store(hub, "s1", own("s1", spend("m1", 1)), metadata={"repo": "acme/shop"})
    wire.Installation().publish(hub.admin, "mon", [wire.capture(wire.ref("s1"), version)])

    wire.delete(hub.admin, version)
    wire.settle(hub.admin, "restore")

    [run] = hub.admin.get("/v1/workflow-runs").json()["items"]
    assert run["labels"] == {"repository": ["acme/shop"]}
