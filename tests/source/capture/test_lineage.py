"""Who is recorded, under which parent, and what is a gap."""

import json
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir

import pytest

from seshmagic.protocol.errors import Malformed
from seshmagic.source.capture.recording import Phase, Recording
from tests.source.capture.machine import claude, codex, script, sh

with_and_without_hooks = pytest.mark.parametrize("hooks", ["1", "0"], ids=["hooks", "no hooks"])
each_harness = pytest.mark.parametrize("agent", [claude, codex])


def ids(machine, *names):
    return [machine.signal_of(name)[0] for name in names]


@with_and_without_hooks
@each_harness
def test_one_agent_is_reconciled_at_once(machine, agent, hooks):
    run = machine.record(agent(["touch", "a"]), phase_id="plan", STANDIN_HOOKS=hooks)

    assert (run.exit_code, run.coverage, run.gaps) == (0, "reconciled", [])
    assert run.holds_exactly(machine.files())
    assert run.places(*ids(machine, "a")) == {("plan", "1")}
    assert (run.summary.platform_sessions, run.summary.invocations, run.summary.native_transcripts) == (
        1,
        1,
        1,
    )


@with_and_without_hooks
def test_delegates_at_any_depth_are_bound_to_their_parents(machine, hooks):
    (machine.work / "other").mkdir()
    deepest = sh(codex(["touch", "../d"]), "cd other; ")
    top = claude(["touch", "a"], sh(codex(["touch", "b"], sh(claude(["touch", "c"], deepest)))))

    run = machine.record(script(top), STANDIN_HOOKS=hooks, CLAUDE_CODE_SESSION_ID="outside-the-run")

    a, b, c, d = ids(machine, *"abcd")
    assert (run.coverage, run.gaps) == ("reconciled", [])
    assert run.edges() == {("invocation", a), (a, b), (b, c), (c, d)}
    assert run.places(d) == {("main", "1")}
    assert run.holds_exactly(machine.files())


@with_and_without_hooks
@each_harness
def test_native_subagents_are_found_under_their_direct_parents(machine, agent, hooks):
    run = machine.record(
        agent(["touch", "a"], ["agent", [["touch", "b"], ["agent", [["touch", "c"]]]]]), STANDIN_HOOKS=hooks
    )

    a, *children = ids(machine, *"abc")
    b, c = (f"agent-{each}" if agent is claude else each for each in children)
    assert (run.coverage, run.gaps) == ("reconciled", [])
    assert run.edges() == {(a, b), (b, c)}
    assert run.places(c) == {("main", "1")}
    assert run.holds_exactly(machine.files())


@each_harness
def test_a_subagents_delegate_is_its_own_child(machine, agent):
    run = machine.record(agent(["agent", [["touch", "b"], sh(codex(["touch", "c"]))]]))

    b, c = ids(machine, "b", "c")
    assert (f"agent-{b}" if agent is claude else b, c) in run.edges()
    assert run.coverage == "reconciled"


@with_and_without_hooks
@pytest.mark.parametrize(("agent", "option"), [(claude, "--resume"), (codex, "resume")])
def test_a_resumed_session_joins_its_new_phase_without_its_old_subagents(machine, agent, option, hooks):
    first = machine.record(
        agent(["touch", "a"], ["agent", []]), phase_id="plan", end=False, STANDIN_HOOKS=hooks
    )
    (a,) = ids(machine, "a")
    (subagent,) = first.transcripts - {a}

    run = machine.record(agent(options=[option, a]), phase_id="build", STANDIN_HOOKS=hooks)

    assert (first.coverage, run.coverage) == ("open", "reconciled")
    assert run.edges("resume") == {(a, a)}
    assert run.places(a) == {("plan", "1"), ("build", "1")}
    assert run.places(subagent) == {("plan", "1")}
    assert run.holds_exactly(machine.files())


@with_and_without_hooks
def test_continuing_the_latest_session_is_a_resume(machine, hooks):
    machine.record(claude(["touch", "a"]), "earlier")

    run = machine.record(claude(options=["--continue"]), STANDIN_HOOKS=hooks)

    assert (run.coverage, run.edges("resume")) == ("reconciled", {tuple(ids(machine, "a", "a"))})


@pytest.mark.parametrize(
    ("agent", "options"),
    [(claude, "--resume {} --fork-session"), (claude, "--continue --fork-session"), (codex, "fork {}")],
)
def test_a_fork_names_its_origin_which_joins_no_phase(machine, agent, options):
    machine.record(agent(), "unrelated")
    machine.record(agent(["touch", "a"], ["agent", []]), "earlier")

    run = machine.record(agent(["touch", "b"], options=options.format(*ids(machine, "a")).split()))

    a, b = ids(machine, "a", "b")
    assert (run.coverage, run.transcripts, run.edges("fork")) == ("reconciled", {a, b}, {(a, b)})
    assert run.places(a) == set()


def test_a_second_session_of_one_process_is_recorded_without_conflict(machine):
    run = machine.record(claude(["touch", "a"], ["clear"], ["touch", "b"]))

    assert (run.coverage, run.edges()) == ("reconciled", {tuple(ids(machine, "a", "b"))})


def test_a_failed_delegate_is_captured_and_is_a_gap(machine):
    run = machine.record(claude(sh(codex(["touch", "b"], ["exit", 3]))))

    assert (run.exit_code, run.coverage, run.gaps) == (0, "reconciled", ["invocation_failed"])
    assert run.affected("invocation_failed") == set(ids(machine, "b"))


@with_and_without_hooks
@pytest.mark.parametrize(("agent", "option"), [(claude, "--no-session-persistence"), (codex, "--ephemeral")])
def test_an_agent_that_keeps_no_transcript_is_a_gap(machine, agent, option, hooks):
    run = machine.record(claude(sh(agent(options=[option]))), STANDIN_HOOKS=hooks)

    assert (run.coverage, run.gaps) == ("missing", ["expected_body_unavailable"])


def test_an_unrecorded_turn_does_not_pass_for_the_transcript_that_it_resumed(machine):
    machine.record(claude(["touch", "a"]), end=False)

    run = machine.record(claude(options=["--resume", *ids(machine, "a"), "--no-session-persistence"]))

    assert run.coverage == "missing"


@with_and_without_hooks
def test_a_subagent_whose_file_is_gone_is_a_gap(machine, hooks, no_early_pass):
    steps = ["agent", [["touch", "b"]]], ["sh", "rm ~/.claude/projects/*/*/subagents/*"]

    run = machine.record(claude(*steps), STANDIN_HOOKS=hooks)

    assert run.coverage == "missing"
    assert run.affected("expected_body_unavailable") == {"agent-" + machine.signal_of("b")[0]}


def test_a_failed_spawn_has_its_cause(machine):
    run = machine.record(claude(["agent", None]))

    assert run.coverage == "missing"
    assert run.gaps == ["expected_body_unavailable", "invocation_launch_failed_native_tool_failed"]


def test_without_hooks_a_spawn_that_names_no_child_is_still_a_gap(machine):
    run = machine.record(claude(["agent", None]), STANDIN_HOOKS="0")

    assert [gap.partition(":")[0] for gap in run.gaps] == ["unresolved_spawn"]


def test_a_subagent_dies_with_its_process(machine):
    run = machine.record(claude(["agent", [["touch", "b"], ["exit", 1]]]))

    assert "agent-" + machine.signal_of("b")[0] in run.transcripts
    assert run.gaps == ["expected_body_unavailable", "invocation_failed", "invocation_pending"]


@pytest.mark.parametrize("command", [["no-such-program"], script(codex())])
def test_a_program_that_cannot_start_has_its_cause(machine, command):
    machine.install("codex", "#!/no/such/interpreter\n")

    run = machine.record(command)

    assert run.exit_code == 127
    assert "invocation_launch_failed_process_start_failed" in run.gaps
    assert run.coverage == "missing"


def test_a_delegate_that_cannot_reach_the_journal_is_refused_and_reported_by_its_parent(machine):
    run = machine.record(codex(["sh", f"(ulimit -f 0; {shlex.join(claude())}); echo $? > code"]))

    assert (machine.work / "code").read_text() == "70\n"
    assert "invocation_launch_failed_nested_journal_unavailable" in run.gaps
    assert len(machine.files()) == 1


@pytest.mark.parametrize(("key", "refused"), [({}, True), ({"ANTHROPIC_API_KEY": "k"}, False)])
def test_a_nested_claude_that_lost_its_login_has_its_cause(machine, key, refused):
    run = machine.record(claude(sh(claude())), CLAUDE_CODE_OAUTH_TOKEN="made-up", **key)

    assert ("invocation_launch_failed_claude_nested_auth_unavailable" in run.gaps) == refused
    assert len(run.transcripts) == 2 - refused


@pytest.mark.parametrize(
    "command", [["gemini", "hi"], claude(sh(["gemini", "hi"])), claude(options=["--bg"]), ["./unknown-agent"]]
)
def test_an_agent_that_we_cannot_observe_makes_the_run_unsupported(machine, command):
    machine.install("gemini", "#!/bin/sh\n")
    (machine.work / "unknown-agent").symlink_to(machine.bin / "gemini")

    assert machine.record(command).coverage == "unsupported"


@pytest.mark.parametrize(
    "command", [["true"], script("exit 0"), ["./nothing-to-do.sh"], ["claude", "--version"]]
)
def test_an_ordinary_command_that_starts_no_agent_is_reconciled(machine, command):
    machine.install("idle", "#!/bin/sh\n")
    (machine.work / "nothing-to-do.sh").symlink_to(machine.bin / "idle")

    assert machine.record(command, end=False).coverage == "open"
    assert (machine.record(command).coverage, machine.view().gaps) == ("reconciled", [])


def test_a_program_that_may_be_an_unknown_agent_is_unsupported_until_the_run_shows_a_known_one(machine):
    assert machine.record([sys.executable, "-c", ""], end=False).coverage == "unsupported"
    assert machine.record(claude()).coverage == "reconciled"


def test_a_phase_without_agents_leaves_the_run_complete(machine):
    machine.record(claude(), end=False)

    run = machine.record(script("claude --version", "codex -c a=b login"), phase_id="check")

    assert (run.coverage, run.summary.invocations) == ("reconciled", 2)


def test_a_claude_that_bypasses_the_shim_is_caught_by_its_hooks(machine):
    direct = [str(machine.bin / "claude"), *claude(["touch", "b"], sh(codex(["touch", "c"])))[1:]]

    run = machine.record(claude(["touch", "a"], sh(direct)))

    a, b, c = ids(machine, *"abc")
    assert (run.coverage, run.edges()) == ("reconciled", {(a, b), (b, c)})


def test_a_session_that_nothing_explains_is_a_gap_and_is_not_taken(machine):
    run = machine.record(claude(sh([str(machine.bin / "codex"), *codex()[1:]])))

    assert (run.coverage, run.gaps, len(run.transcripts)) == ("open", ["unattributed_transcript"], 1)


def test_a_users_own_session_beside_a_run_can_be_dismissed_as_the_run_says(machine):
    wrapper = machine.start("run", "--execution", "run", "--end", *claude(["touch", "a"], ["await", "own"]))
    machine.signal_of("a")
    machine.cli(*claude(["touch", "own"]), program=[])
    remedy = wrapper.communicate()[1].partition("this run: seshmagic ")[2].splitlines()[0].split()

    assert machine.cli(*remedy[:-1], "claude/another").returncode == 1
    assert machine.view().gaps == ["unattributed_transcript"]
    assert [machine.cli(*remedy).returncode for _ in range(2)] == [0, 0]
    assert (machine.view().coverage, machine.view().transcripts) == ("reconciled", set(ids(machine, "a")))


def test_sessions_from_before_the_run_or_from_elsewhere_are_no_concern(machine):
    machine.cli(*codex(["touch", "old"]), program=[])
    unshimmed = [str(machine.bin / "codex"), "exec"]
    old = sh([*unshimmed, "resume", *ids(machine, "old"), "[]"])

    run = machine.record(codex(["touch", "a"], old, sh([*unshimmed, "[]"], "cd ..; ")))

    assert (run.coverage, run.transcripts) == ("reconciled", set(ids(machine, "a")))


def test_the_shim_survives_a_cleared_environment_a_reset_path_and_a_wrapper(machine):
    (machine.work / "first").mkdir()
    wrapper = machine.work / "first/claude"
    wrapper.write_text('#!/bin/sh\nPATH=$(echo "$PATH" | sed "s|[^:]*/first:||") exec claude "$@"\n')
    wrapper.chmod(0o755)
    (machine.work / "reset.sh").write_text(shlex.join(codex()))
    command = script(
        f'env -i HOME="$HOME" PATH="$PATH" {shlex.join(codex())}',
        f"PATH={machine.bin}:/usr/bin:/bin bash reset.sh",
        claude(),
    )

    run = machine.record(command, PATH=f"{wrapper.parent}:{machine.environment['PATH']}")

    assert (run.coverage, run.summary.invocations, len(run.transcripts)) == ("reconciled", 4, 3)


def test_many_delegates_at_once_are_all_recorded(machine):
    commands = [shlex.join(agent()) + " &" for agent in (claude, codex) for _ in range(6)]

    run = machine.record(script(*commands, "wait"))

    assert (run.coverage, len(run.transcripts)) == ("reconciled", 12)


def test_no_prompt_reaches_the_spool_and_no_configuration_is_written(machine):
    machine.record(claude(["say", "private-words"], ["sh", "echo private-words"], options=["--model", "x"]))

    spooled = b"".join(path.read_bytes() for path in (machine.state / "spool").rglob("*") if path.is_file())
    assert b"private-words" not in spooled
    assert [path for path in machine.home.rglob("*") if path.is_file()] == machine.files()


def test_an_orchestrator_can_start_agents_itself(machine):
    recording = Recording(machine.source, Phase(phase_id="review"), environment=machine.environment)

    with pytest.raises(ZeroDivisionError), recording.observing() as environment:
        done = subprocess.run(
            codex(options=["--json"]), env=environment, cwd=machine.work, capture_output=True
        )
        print(1 / 0)

    run = machine.view(recording.execution_id)
    started, completed = map(json.loads, done.stdout.splitlines())
    assert (run.coverage, run.gaps, completed["type"]) == (
        "reconciled",
        ["invocation_failed"],
        "turn.completed",
    )
    assert run.places(started["thread_id"]) == {("review", "1")}


def test_recordings_in_several_threads_keep_their_phases_apart(machine):
    def record(name):
        phase = Phase(execution_id="run", phase_id=name)
        command = codex(["touch", name], ["await", "a"], ["await", "b"])
        return Recording(machine.source, phase, environment=machine.environment).run(command)

    with chdir(machine.work), ThreadPoolExecutor() as threads:
        assert list(threads.map(record, "ab")) == [0, 0]

    assert [machine.view().places(each) for each in ids(machine, *"ab")] == [{("a", "1")}, {("b", "1")}]


@pytest.mark.parametrize("field", ["execution_id", "phase_id", "attempt_id"])
def test_a_blank_id_is_refused_before_anything_runs(machine, field):
    with pytest.raises(Malformed, match=field):
        Recording(machine.source, Phase(**{field: " "}))
