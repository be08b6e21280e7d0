"""`seshmagic run` as a process: streams, signals, terminals, and being killed."""

import json
import os
import pty
import re
import shlex
import signal
import sys

import pytest

from tests.source.capture.machine import SHEBANG, claude, codex, script, sh
from tests.support.installation import PROGRAM, wait_for

RUN = ("run", "--execution", "run", "--end", "--")
WAITING = (["touch", "started"], ["await", "go"], ["say", "last words"], ["touch", "finished"])


def test_streams_arguments_and_the_exit_code_pass_through(machine):
    code = "import sys; print(sys.stdin.read(), sys.argv[1:]); print('warning', file=sys.stderr); sys.exit(7)"

    done = machine.cli("run", sys.executable, "-c", code, "--help", "", "--", "a b", stdin="é\0")

    assert (done.returncode, done.stdout) == (7, "é\0 ['--help', '', '--', 'a b']\n")
    assert re.match(
        r"seshmagic: recording exec-\w{12} \(source laptop\), on this machine only\nwarning\n", done.stderr
    )


def test_the_command_gets_no_credential_of_the_hub(machine):
    names = {
        "SESHMAGIC": ("TOKEN", "READ_TOKEN", "MASTER_KEY", "DATABASE_URL"),
        "SESSIONS": ("READ_TOKEN", "WRITE_TOKEN"),
        "SYN": ("API_PASSWORD",),
        "SYN_SESSION_INVENTORY": ("REPLICATION_WRITE_TOKEN", "CAPTURE_WRITE_TOKEN"),
    }
    ours = {f"{prefix}_{name}": "made-up" for prefix in names for name in names[prefix]}

    machine.record(script("env > seen"), ANTHROPIC_API_KEY="theirs", GITHUB_TOKEN="theirs", **ours)

    seen = (machine.work / "seen").read_text()
    assert (seen.count("made-up"), seen.count("=theirs")) == (0, 2)


def test_a_users_own_bash_env_and_plugins_are_kept(machine):
    (machine.home / "own").write_text("export OWN=kept\n")
    command = ["bash", "-c", 'echo "$OWN $CLAUDE_CODE_PLUGIN_DIRS" > seen']

    machine.record(command, BASH_ENV="$HOME/own", CLAUDE_CODE_PLUGIN_DIRS="/theirs", SHLVL="2")

    assert (machine.work / "seen").read_text().startswith("kept /theirs:")


def test_an_interpreter_whose_path_cannot_follow_a_shebang_still_runs_the_shims(machine, monkeypatch):
    awkward = machine.directory / "my python"
    awkward.symlink_to(sys.executable)
    monkeypatch.setattr(sys, "executable", str(awkward))

    run = machine.record(script(claude(["agent", []])))

    assert (run.coverage, run.summary.invocations) == ("reconciled", 3)


def test_commands_that_start_no_agent_get_their_arguments_unchanged(machine):
    machine.record(script("claude --version > seen", "codex -c a=b login >> seen"))

    lines = (machine.work / "seen").read_text().splitlines()
    assert list(map(json.loads, lines)) == [["--version"], ["-c", "a=b", "login"]]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_signal_reaches_the_agent_whose_transcript_is_still_archived(machine, number):
    wrapper = machine.start(*RUN, "sh", "-c", "exec " + shlex.join(claude(*WAITING)))
    machine.signal_of("started")

    wrapper.send_signal(number)

    assert wrapper.wait() == 128 + number
    run = machine.view()
    assert (run.coverage, run.gaps) == ("reconciled", ["invocation_cancelled"] * 2)
    assert run.holds_exactly(machine.files())


def test_a_signal_to_the_whole_group_settles_the_delegates_too(machine):
    wrapper = machine.start(*RUN, *claude(sh(codex(*WAITING))))
    machine.signal_of("started")

    os.killpg(wrapper.pid, signal.SIGTERM)

    assert wrapper.wait() == 143
    assert machine.view().gaps == ["invocation_cancelled"] * 2


def on_a_terminal(machine, *command, shell=()):
    """Start `run` with a controlling terminal, and give the other end of that."""
    ours, theirs = pty.openpty()
    take = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
    wrapper = machine.start(
        *RUN, *command, program=[sys.executable, "-c", take, *shell, *PROGRAM], stdin=theirs
    )
    os.close(theirs)
    return wrapper, ours


def read_until(terminal, text):
    seen = b""
    while text not in seen:
        seen += os.read(terminal, 4096)
    return seen


def test_a_terminal_is_the_agents_own_and_ctrl_c_reaches_it_once(machine):
    machine.install(
        "claude",
        f"{SHEBANG}\nimport os, signal, time\nseen = []\n"
        "signal.signal(signal.SIGINT, lambda *_: seen.append(1))\n"
        "print('ready', [os.isatty(each) for each in range(3)])\n"
        "line = input()\ntime.sleep(0.2)\nprint(f'got {line} after {len(seen)}!')",
    )
    wrapper, terminal = on_a_terminal(machine, "sh", "-c", "exec claude")

    assert b"[True, True, True]" in read_until(terminal, b"]")
    os.write(terminal, b"\x03")
    read_until(terminal, b"^C")
    os.write(terminal, b"hello\n")

    assert b"got hello after 1!" in read_until(terminal, b"details")
    assert wrapper.wait() == 0
    os.close(terminal)


def test_an_agent_that_suspends_itself_suspends_the_job(machine):
    machine.install("claude", "#!/bin/sh\nkill -STOP $$\necho resumed\n")
    shell = ["/bin/bash", "-mc", '"$@"; echo "the shell is back"; fg > /dev/null', "bash"]
    wrapper, terminal = on_a_terminal(machine, "sh", "-c", "claude; true", shell=shell)

    seen = read_until(terminal, b"details")

    assert seen.index(b"the shell is back") < seen.index(b"resumed")
    assert wrapper.wait() == 0
    os.close(terminal)


def test_an_agent_opened_and_left_without_a_prompt_is_no_gap(machine):
    wrapper, terminal = on_a_terminal(machine, "claude", "--model", "x")

    read_until(terminal, b"details")

    assert (wrapper.wait(), machine.view().coverage, machine.view().transcripts) == (0, "reconciled", set())
    os.close(terminal)


def test_relayed_output_arrives_whole_even_through_a_non_blocking_pipe(machine):
    machine.install("codex", "#!/bin/sh\nexec seq 300000\n")
    unblock = "import os, sys; os.set_blocking(1, False); os.execvp(sys.argv[1], sys.argv[1:])"

    machine.record(
        script(shlex.join([sys.executable, "-c", unblock, *codex(options=["--json"])]) + " | wc -l > n")
    )

    assert int((machine.work / "n").read_text()) == 300_000


def test_a_reader_that_leaves_stops_a_writer_as_it_would_without_us(machine):
    machine.install("codex", "#!/bin/sh\nexec yes\n")

    run = machine.record(script("codex exec --json x | head -n 1"))

    assert (run.exit_code, "invocation_cancelled" in run.gaps) == (0, True)


def test_a_callers_timeout_that_kills_the_shim_kills_the_agent(machine):
    caller = (
        "import os, subprocess, sys, time\n"
        "agent = subprocess.Popen(sys.argv[1:], stdout=subprocess.PIPE)\n"
        "while not os.path.exists('started'): time.sleep(0.01)\n"
        "agent.kill()\nagent.communicate()"
    )

    machine.record([sys.executable, "-c", caller, *claude(*WAITING)])

    assert not (machine.work / "finished").exists()
    wait_for(lambda: machine.source.sync() and machine.view().gaps == ["invocation_cancelled"])


@pytest.mark.parametrize(("agent", "hooks"), [(claude, "1"), (claude, "0"), (codex, "1"), (codex, "0")])
def test_a_killed_wrapper_leaves_a_gap_and_its_transcript_is_still_collected(machine, agent, hooks):
    grace = {"SYN_SESSION_INVENTORY_SETTLEMENT_GRACE_SECONDS": "0"}
    wrapper = machine.start(*RUN, *agent(*WAITING), STANDIN_HOOKS=hooks)
    native_id, _ = machine.signal_of("started")
    wrapper.kill()
    wrapper.wait()

    assert machine.cli("sync", **grace).returncode == 0
    (machine.work / "go").touch()
    machine.signal_of("finished")
    machine.source.sync()

    run = machine.view()
    assert run.coverage == "missing"
    assert {"capture_wrapper_killed", "invocation_unsettled_at_seal"} <= set(run.gaps)
    assert b"last words" in run.body(native_id)


@pytest.mark.parametrize(
    ("agent", "hooks"), [(claude, "1"), (claude, "0"), (claude, "deaf"), (codex, "1"), (codex, "0")]
)
def test_two_runs_at_once_in_one_directory_each_get_their_own_session(machine, agent, hooks):
    wrappers = [
        machine.start(
            *("run", "--execution", own, "--end"),
            *agent(["touch", own], ["await", other], ["say", "more"]),
            STANDIN_HOOKS=hooks,
        )
        for own, other in ("ab", "ba")
    ]

    assert [wrapper.wait() for wrapper in wrappers] == [0, 0]
    for name in "ab":
        run = machine.view(name)
        assert (run.coverage, run.transcripts) == ("reconciled", {machine.signal_of(name)[0]})


def test_a_run_inside_a_run_records_for_itself(machine):
    inner = [*PROGRAM, "run", "--execution", "run", "--phase", "inner", *claude(["touch", "a"])]

    run = machine.record(script(inner))

    assert (run.coverage, run.summary.invocations) == ("reconciled", 2)
    assert run.places(machine.signal_of("a")[0]) == {("inner", "1")}
