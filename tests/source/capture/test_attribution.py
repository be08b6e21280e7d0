"""Agents that run no hooks and take no session id from us."""

import shlex

import pytest

from seshmagic.source.capture.attribution import Fit, match
from tests.source.capture.machine import claude, codex, script, sh

NEARBY = Fit(same_prompt=False, same_directory=True, quiet_after_exit=True, succeeded=True)
ASKED = NEARBY._replace(same_prompt=True)
RUNNING = NEARBY._replace(succeeded=False)


@pytest.mark.parametrize(
    ("choices", "decided"),
    [
        ({"A": {"a": NEARBY, "b": NEARBY}, "B": {"a": NEARBY, "b": NEARBY}}, {}),
        ({"A": {"a": NEARBY}, "B": {"a": NEARBY}}, {}),
        ({"A": {"a": NEARBY, "b": NEARBY}}, {}),
        ({"A": {"a": NEARBY, "b": NEARBY}, "B": {"b": NEARBY}}, {"A": "a", "B": "b"}),
        ({"A": {"a": ASKED, "b": NEARBY}, "B": {"a": NEARBY, "b": ASKED}}, {"A": "a", "B": "b"}),
        ({"A": {"a": NEARBY}, "B": {"a": RUNNING}}, {"A": "a"}),
        ({"A": {"b": NEARBY}, "B": {"b": ASKED, "c": ASKED}}, {}),
    ],
)
def test_only_a_sole_best_fit_is_a_match(choices, decided):
    assert match(choices).decided == decided


@pytest.mark.parametrize("agent", [claude, codex])
def test_quick_delegates_of_the_same_harness_are_told_from_their_parent(machine, agent):
    delegates = [sh(agent(["touch", name])) for name in "bc"]

    run = machine.record(agent(["touch", "a"], *delegates), STANDIN_HOOKS="deaf")

    a, b, c = (machine.signal_of(name)[0] for name in "abc")
    assert (run.coverage, run.edges()) == ("reconciled", {(a, b), (a, c)})


def test_delegates_at_once_are_told_apart_by_their_prompts(machine):
    commands = [shlex.join(codex(["touch", name], ["exit", int(name == "b")])) + " &" for name in "abc"]

    run = machine.record(script(*commands, "wait"), STANDIN_HOOKS="deaf")

    assert (run.coverage, run.affected("invocation_failed")) == ("reconciled", {machine.signal_of("b")[0]})


@pytest.mark.parametrize(
    ("agent", "options"), [(claude, ["--output-format", "stream-json"]), (codex, ["--json"])]
)
def test_twins_are_told_apart_by_the_session_that_they_print(machine, agent, options):
    twin = shlex.join(agent(options=options))

    run = machine.record(script(f"{twin} > a &", f"{twin} > b &", "wait"), STANDIN_HOOKS="deaf")

    printed = [(machine.work / name).read_text() for name in "ab"]
    assert (run.coverage, len(run.transcripts)) == ("reconciled", 2)
    assert sorted(sum(each in text for each in run.transcripts) for text in printed) == [1, 1]


@pytest.mark.parametrize(("directory", "coverage"), [("/in/a/container", "reconciled"), ("/usr", "missing")])
def test_a_transcript_from_another_directory_of_this_machine_is_never_taken(machine, directory, coverage):
    record = (
        f'{{"type":"user","sessionId":"s","cwd":"{directory}","message":{{"role":"user","content":"x"}}}}'
    )
    project = "~/.claude/projects/p"
    machine.install("claude", f"#!/bin/sh\nmkdir -p {project}; echo '{record}' > {project}/s.jsonl\n")

    assert machine.record(claude()).coverage == coverage
