"""Every route gives one answer to what a run spent and did, however runs share a session."""

import random
from collections import Counter, defaultdict

import pytest

from seshmagic.protocol.inventory import Run
from tests.hub.usage.test_clocks import (
    FAST,
    FORK,
    SESSION,
    SLOW,
    charged,
    error,
    errors,
    failed,
    launch,
    resume,
    work,
)
from tests.support import wire
from tests.support.fuzzing import EFFORT
from tests.support.indexed import store
from tests.support.reading import connect, own

SEEDS = 2 * EFFORT
TURNS = 5


class Story:
    """Turn number `n` makes one request of `10 ** n` tokens, and runs one command."""

    def __init__(self, hub, dice):
        self.hub, self.dice, self.lab = hub, dice, wire.Installation()
        self.clock = dice.choice([0, FAST, SLOW])
        self.stock = {run for run in "abcd" if dice.random() < 0.2}
        self.history, self.versions, self.steps = b"", [], []
        self.facts, self.tokens, self.unpublished = defaultdict(list), Counter(), set()

    def take_turn(self, number, run):
        dice, start = self.dice, self.clock + 10 * number
        forks = bool(number) and run not in {"-", *self.stock} and dice.random() < 0.2
        name = f"fork{number}" if forks else "s1"
        text = self.history + own(name, *work(f"w{number}", 10**number, start + 1))
        senders = dice.choice([["lab"]] * 4 + [["desk", "lab"], ["lab", "desk"]])
        version, *_ = (store(self.hub, name, text, start + 1, each) for each in senders)
        self.steps.append((run, name, senders))
        if not forks:
            self.history = text
            self.versions.append(version)
        if run == "-":
            return
        self.tokens[run] += 10**number
        self.unpublished.add(run)
        if run in self.stock:
            self.facts[run] += [wire.capture(SESSION, version)]
        elif forks:
            self.facts[run] += [launch(name, start, start + 2), wire.capture(wire.ref(name), version)]
            self.facts[run] += [
                wire.edge(SESSION, wire.ref(name), "fork"),
                wire.capture(SESSION, self.versions[-1]),
            ]
            self.facts[run] += [wire.binding(wire.ref(name, "invocation"), wire.ref(name))]
        else:
            agent = wire.ref(f"l{number}", "invocation")
            began = [launch(agent["local_id"], start, start + 2), wire.capture(SESSION, version)]
            self.facts[run] += resume(agent["local_id"], version, start, start + 2) if number else began
            self.facts[run] += [wire.binding(agent, SESSION)]

    def publish(self, chance):
        for run in self.dice.sample(sorted(self.unpublished), len(self.unpublished)):
            if self.dice.random() < chance:
                self.lab.publish(self.hub.admin, run, self.facts[run])
                self.unpublished.remove(run)
                self.steps.append(f"publish {run}")

    def delete_a_version(self):
        number = self.dice.randrange(len(self.versions))
        wire.delete(self.hub.admin, self.versions[number]).raise_for_status()
        self.steps.append(f"delete {number}")


def output(total):
    return total.usage.output_tokens if total and total.usage else 0


def agreed_tokens(client, story):
    groups = {each.key: each for each in client.usage.totals("run").items}
    costs = {each.execution_id: each.estimated_cost_usd for each in client.runs.list()}
    tokens = {}
    for run in story.facts:
        spent, group = client.usage.of_run(Run("lab", run)), groups.get(run)
        commands = sum(10 ** int(each.text[-1]) for each in client.actions.list(execution_id=run).items)
        told = f"{run} of {story.steps}, clock {story.clock}, stock {story.stock}"
        assert output(spent) == output(group) == commands, told
        assert spent.session_count == (group.session_count if group else 0), told
        assert costs[run] == (spent.usage and spent.usage.estimated_cost_usd), told
        tokens[run] = commands
    return tokens


@pytest.mark.parametrize("seed", range(SEEDS))
def test_usage_totals_the_run_list_and_actions_agree(hub, client, seed):
    hub.admin.post("/v1/prices", json={"model": "opus", "input": 1, "output": 1000}).raise_for_status()
    story = Story(hub, random.Random(seed))
    for number in range(TURNS):
        story.take_turn(number, story.dice.choice("aabbc-"))
        story.publish(chance=0.5)
    story.publish(chance=1)

    with connect(hub, hub.token("read", source="lab")) as bound:
        tokens = agreed_tokens(bound, story)
    # A run that records no times cannot tell its own turns from those of no run.
    assert all(tokens[run] == story.tokens[run] for run in tokens.keys() - story.stock), story.steps
    before = [client.usage.of_run(Run("lab", run)) for run in story.facts]
    story.take_turn(TURNS, "d")
    story.publish(chance=1)
    assert [client.usage.of_run(each.run, each.revision_id) for each in before] == before, story.steps
    agreed_tokens(client, story)
    story.delete_a_version()
    agreed_tokens(client, story)


def turns(count):
    """The session's text after each turn. Turn `n` is at minute `10 * n + 1`."""
    records = [work(f"w{number}", 10**number, 10 * number + 1) for number in range(count)]
    return [own("s1", *(each for turn in records[: last + 1] for each in turn)) for last in range(count)]


def test_a_run_is_not_charged_for_a_turn_between_its_commands(hub, client):
    version = store(hub, "s1", turns(3)[-1], 21)
    wire.Installation().publish(hub.admin, "mon", [launch("one", 0, 2), *resume("two", version, 20, 22)])

    assert charged(hub, client, "mon") == (101, ["w0", "w2"])


def test_a_run_gives_up_what_an_earlier_run_is_later_shown_to_have_captured(hub, client):
    lab, history = wire.Installation(), own("s1", *work("old", 100, 1), *error("old", 1))
    second = store(hub, "s1", history + own("s1", *work("new", 7, 3)), 3)
    lab.publish(hub.admin, "tue", [wire.capture(SESSION, second), *failed("tue")])
    hub.finish_jobs()
    lab.publish(hub.admin, "mon", [wire.capture(SESSION, store(hub, "s1", history, 1))])
    hub.finish_jobs()

    assert [charged(hub, client, run) for run in ("mon", "tue")] == [(105, ["make", "old"]), (7, ["new"])]
    assert hub.sql("SELECT cause FROM runs WHERE tenant_id = :id", id=hub.id) == [(None,), (None,)]


def test_a_turn_goes_to_the_source_that_delivered_it_first_by_every_route(hub, client):
    first, second, third = turns(3)
    store(hub, "s1", first, 1)
    store(hub, "s1", second, 11, "desk")
    wire.Installation().publish(hub.admin, "mon", [wire.capture(SESSION, store(hub, "s1", third, 21))])

    assert charged(hub, client, "mon") == (101, ["w0", "w2"])
    with connect(hub, hub.token("metadata", source="lab")) as bound:
        assert output(bound.usage.of_run(Run("lab", "mon"))) == 111


@pytest.mark.parametrize("captures_again", [False, True])
def test_a_run_that_forks_its_own_session_is_not_charged_what_others_added(hub, client, captures_again):
    first, second = turns(2)
    facts = [launch("one", 0, 2), wire.binding(wire.ref("one", "invocation"), SESSION)]
    facts += [wire.capture(SESSION, store(hub, "s1", first, 1)), wire.edge(SESSION, FORK, "fork")]
    facts += [wire.capture(SESSION, store(hub, "s1", second, 11))] * captures_again
    forked = store(hub, "fork", second + own("fork", *work("w2", 100, 21)), 21)
    facts += [
        launch("two", 20, 22),
        wire.binding(wire.ref("two", "invocation"), FORK),
        wire.capture(FORK, forked),
    ]
    wire.Installation().publish(hub.admin, "mon", facts)

    assert charged(hub, client, "mon") == (101, ["w0", "w2"])


@pytest.mark.parametrize("minutes", [(9, 5, 1), (1, 1, 1), (5, 1, 9)])
def test_runs_keep_what_they_added_to_a_log_whatever_its_times_say(hub, client, minutes):
    lab, history, names = wire.Installation(), b"", ("mon", "tue", "wed")
    for number, (run, at) in enumerate(zip(names, minutes, strict=True)):
        failure = error(run, at) if run != "wed" else []
        history += own("s1", *work(run, 10 ** (number + 1), at), *failure)
        lab.publish(hub.admin, run, [wire.capture(SESSION, store(hub, "s1", history, at)), *failed(run)])
        hub.finish_jobs()

    done = [(15, ["make", "mon"]), (105, ["make", "tue"]), (1000, ["wed"])]
    assert [charged(hub, client, run) for run in names] == done
    listed = {(each.execution_id, each.text) for each in client.actions.list().items}
    assert listed == {(run, f"echo {run}") for run in names} | {("mon", "make"), ("tue", "make")}
    assert [errors(client, run) for run in names] == [["mon"], ["tue"], [None]]
