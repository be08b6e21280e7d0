"""Collection after the command: late agents, damage, eviction, and backfill."""

import json
import os
import shlex
import subprocess
import sys
import time

import pytest
from msgspec.structs import replace

from seshmagic.inventory.evidence import Evidence, MembershipClaim, NodeClaim
from seshmagic.protocol.inventory import Membership
from seshmagic.source.capture.backfill import backfill
from seshmagic.source.capture.collect import collect
from seshmagic.source.capture.spool import Spool
from tests.source.capture.machine import claude, codex, script, sh
from tests.support.installation import wait_for


def synced(machine):
    machine.source.sync()
    return machine.view()


def leave_one_running(machine):
    late = shlex.join(codex(["touch", "late"], ["await", "go"]))
    run = machine.record(
        claude(["sh", f"(until [ -e now ]; do sleep 0.02; done; {late}) > /dev/null 2>&1 &"])
    )
    (machine.work / "now").touch()
    machine.signal_of("late")
    return run


def test_an_agent_that_starts_after_the_end_reopens_the_run_until_it_is_captured(machine):
    assert leave_one_running(machine).coverage == "reconciled"
    assert synced(machine).coverage == "open"

    (machine.work / "go").touch()

    wait_for(lambda: synced(machine).coverage == "reconciled")
    assert machine.view().holds_exactly(machine.files())


def test_collecting_again_from_nothing_changes_nothing(machine):
    before = machine.record(claude(["agent", [sh(codex(["exit", 1]))]], ["agent", None]))
    (spool,) = Spool.all_in(machine.state)
    (spool.path / "progress.json").write_text("{")

    assert synced(machine).summary.revision == before.summary.revision


def test_what_a_user_adds_to_a_session_after_the_run_is_not_collected(machine):
    before = machine.record(claude(["touch", "a"]))
    machine.cli(*claude(options=["--resume", machine.signal_of("a")[0]]), program=[])

    assert synced(machine).summary.revision == before.summary.revision


@pytest.mark.parametrize("agent", [claude, codex])
def test_a_run_that_was_killed_with_its_agent_does_not_collect_a_later_resume(machine, agent):
    machine.record(agent(["touch", "a"]))
    native_id, (spool,), (file,) = machine.signal_of("a")[0], Spool.all_in(machine.state), machine.files()
    spool.journal.write_bytes(spool.read_journal().partition(b'{"event": "exited"')[0])
    (spool.path / "progress.json").unlink()
    file.write_bytes(left := file.read_bytes() + b"{}\n")

    machine.record(agent(options=["--resume" if agent is claude else "resume", native_id]), "next")

    assert synced(machine).body(native_id) == left != file.read_bytes()


@pytest.mark.parametrize("damage", ['printf \'{"event": "int\' >>', "echo '[1]' >>", "rm"])
def test_a_damaged_child_journal_is_a_gap(machine, damage):
    run = machine.record(claude(["sh", f'{damage} "$(echo "$SESHMAGIC_HOME"/spool/*)/children.jsonl"']))

    assert (run.exit_code, run.coverage, "child_journal_unreadable" in run.gaps) == (0, "open", True)


def test_a_transcript_line_that_cannot_be_read_is_archived_and_is_a_gap(machine):
    run = machine.record(claude(["sh", "echo '{broken' >> $(echo ~/.claude/projects/*/*.jsonl)"]))

    assert run.gaps == ["unparseable_line"]
    assert run.holds_exactly(machine.files())


def test_the_harness_home_that_a_delegate_was_given_is_searched(machine):
    run = machine.record(claude(sh(codex(), "CODEX_HOME=~/elsewhere ")), STANDIN_HOOKS="0")

    assert (run.coverage, len(run.transcripts)) == ("reconciled", 2)


@pytest.mark.skipif(sys.platform == "darwin", reason="its file systems refuse such names")
def test_a_directory_whose_name_is_not_utf8_is_no_obstacle(machine):
    machine.work = machine.work / os.fsdecode(b"caf\xe9")
    machine.work.mkdir()

    assert machine.record(script(codex())).coverage == "reconciled"


def test_a_subagent_that_cannot_be_recorded_is_blocked_and_later_hooks_are_not(machine):
    machine.record(claude())
    (spool,) = Spool.all_in(machine.state)
    spool.journal.unlink()

    def exit_code(text):
        return subprocess.run([spool.path / "hook", "claude"], input=text.encode(), env={}).returncode

    call = {"session_id": "s", "tool_name": "Agent", "tool_use_id": "t"}
    assert exit_code(json.dumps({**call, "hook_event_name": "PreToolUse"})) == 2
    assert exit_code(json.dumps({**call, "hook_event_name": "PostToolUse"})) == 1
    assert [exit_code(text) for text in ("", "[]", "{}")] == [1, 1, 1]


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("raise OSError", "capture_hook_failed"), ("signal.raise_signal(signal.SIGALRM)", "hook_watchdog")],
)
def test_a_hook_that_fails_after_writing_its_intent_records_the_cause(machine, fault, cause):
    patch = f"import os, signal\\ndef fsync(_): {fault}\\nos.fsync = fsync"
    rewrite = f"import sys; t = open(sys.argv[1]).read(); open(sys.argv[1], 'w').write(t.replace('import sys', 'import sys\\n{patch}'))"  # noqa: E501
    break_the_disk = f'{shlex.join([sys.executable, "-c", rewrite])} "$SESHMAGIC_HOME"/spool/*/hook'

    run = machine.record(claude(["sh", break_the_disk], ["agent", []]))

    assert (run.coverage, len(run.transcripts)) == ("missing", 1)
    assert f"invocation_launch_failed_{cause}" in run.gaps


def test_shims_and_hooks_import_only_the_standard_library(machine):
    machine.record(claude())
    (spool,) = Spool.all_in(machine.state)

    for program in (["hook", "claude"], ["seshmagic-shims/codex", *codex()[1:]]):
        done = machine.cli(
            "-IS", "-X", "importtime", spool.path / program[0], *program[1:], program=[sys.executable]
        )
        lines = [line for line in done.stderr.splitlines() if line.startswith("import time")][1:]
        packages = {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}
        assert packages - sys.stdlib_module_names == {"inside"}


def test_a_quiet_spool_is_removed_after_its_time(machine):
    machine.record(claude())
    assert (collect(machine.source), len(Spool.all_in(machine.state))) == (0, 1)

    machine.source.clock = lambda: time.time() + machine.source.settings.spool_retention_seconds + 1

    assert synced(machine).coverage == "reconciled"
    assert list((machine.state / "spool").iterdir()) == []


def test_a_fork_of_a_session_that_has_expired_is_complete(machine):
    machine.record(claude(), "first")
    origin = machine.files()[0].stem
    machine.source.settings = replace(machine.source.settings, local_body_max_bytes=1)
    assert machine.source.sync().expired

    run = machine.record(claude(options=["--resume", origin, "--fork-session"]))

    assert (run.coverage, run.gaps, run.body(origin)) == ("reconciled", [], None)
    assert [each.status for each in machine.source.archive.overrides(run.captures(origin))] == ["expired"]


def test_a_run_can_be_read_while_another_cannot_be_collected(machine):
    machine.record(claude())
    (machine.state / "archive").rename(machine.state / "aside")
    (machine.state / "archive").touch()

    broken = machine.cli("run", "--execution", "other", *claude())

    assert (broken.returncode, "its record is unfinished" in broken.stderr) == (1, True)
    assert machine.cli("execution", "sessions", "run", "--all", "--require-complete").returncode == 0


def test_a_backfill_that_cannot_archive_fails_its_job_and_can_be_asked_for_again(machine, user):
    machine.cli(*claude(["touch", "a"]), program=[])
    user.export(**machine.environment)
    source, native_id = machine.source, machine.signal_of("a")[0]
    named = NodeClaim(source.ref("transcript", native_id, "claude"), source.proof("old"))
    source.record("old", Evidence(source.run("run"), nodes=(named,)))
    source.reconstruct()
    (machine.state / "archive").touch()

    source.queue_backfill("first")
    source.reconstruct()

    assert source.jobs.failure("run").failure_code == "backfill_failed"
    (machine.state / "archive").unlink()
    source.queue_backfill("second")
    assert (synced(machine).holds_exactly(machine.files()), source.jobs.failure("run")) == (True, None)


def test_evicting_an_unfinished_spool_leaves_a_gap(machine):
    leave_one_running(machine)
    machine.source.settings = replace(machine.source.settings, spool_max_bytes=1)

    run = synced(machine)

    (machine.work / "go").touch()
    assert ("capture_spool_expired" in run.gaps, len(run.transcripts)) == (True, 2)
    assert Spool.all_in(machine.state) == []


def test_backfill_finds_named_transcripts_and_their_subagents_but_proves_nothing(machine):
    for agent in (claude(["touch", "a"], ["agent", [["touch", "b"]]]), codex(["touch", "c"], ["agent", []])):
        machine.cli(*agent, program=[])
    wanted = machine.files()
    machine.cli(*claude(), program=[])
    a, b, c = (machine.signal_of(name)[0] for name in "abc")
    source, run = machine.source, machine.source.run("run")
    members = tuple(
        MembershipClaim(
            source.ref("transcript", native_id, harness), run, "registered", source.proof("old"), "plan"
        )
        for harness, native_id in (("claude", a), ("codex", c), ("claude", "gone"), ("gemini", "gone-too"))
    )
    source.record("old", Evidence(run, memberships=members))
    source.end("run")

    first, second = (backfill(source, "ru", machine.environment) for _ in range(2))

    view = synced(machine)
    assert (first.receipts, second.receipts, second.materialized) == (4, 0, 0)
    assert sorted(map(view.body, view.transcripts - {"gone", "gone-too"})) == sorted(
        f.read_bytes() for f in wanted
    )
    assert (view.coverage, (a, f"agent-{b}") in view.edges()) == ("unsupported", True)
    assert view.affected("legacy_transcript_unavailable") == {"gone", "gone-too"}
    (member,) = (each for each in view.items(Membership) if each.node.local_id == f"agent-{b}")
    assert (member.confidence, member.phase_id) == ("candidate", "plan")


def test_backfill_completes_a_run_whose_transcript_turns_up_later(machine, no_early_pass):
    machine.record(
        claude(["touch", "a"], ["agent", []], ["sh", "mv ~/.claude/projects/*/*/subagents ~/aside"])
    )
    assert machine.view().coverage == "missing"
    (project,) = (machine.home / ".claude/projects").iterdir()
    (machine.home / "aside").rename(project / machine.signal_of("a")[0] / "subagents")

    backfill(machine.source, "run", machine.environment)

    assert synced(machine).coverage == "reconciled"


def test_files_from_before_any_recording_become_a_run_that_claims_no_completeness(machine, user):
    machine.cli(*claude(["touch", "a"], ["agent", [["touch", "b"]]]), program=[])
    machine.cli(*codex(["touch", "c"]), program=[])
    a, b, c = (machine.signal_of(name)[0] for name in "abc")
    (root,) = machine.home.rglob(f"{a}.jsonl")
    user.export(**machine.environment)
    command = (
        "execution",
        "backfill",
        "old",
        str(root),
        str(machine.home / ".codex"),
        "--phase",
        "plan",
        "--json",
    )

    first, again = user.run(*command), user.run(*command)

    run = machine.view("old")
    assert (first.json["receipts"], again.json["materialized"]) == (3, 0)
    assert (run.coverage, run.edges()) == ("unsupported", {(a, f"agent-{b}")})
    assert run.affected("legacy_launch_unobserved") == {a, c}
    assert run.places(f"agent-{b}") == run.places(c) == {("plan", None)}
    assert run.holds_exactly(machine.files())


@pytest.mark.parametrize("name", ["absent", "notes.txt", "."])
def test_backfill_from_a_path_without_transcripts_is_refused_and_makes_no_run(machine, user, name):
    (machine.work / "notes.txt").write_text("no transcript")
    user.export(**machine.environment)

    done = user.run("execution", "backfill", "old", str(machine.work / name))

    assert (done.status, str(machine.work) in done.err) == (1, True)
    assert machine.source.journal.runs() == []
