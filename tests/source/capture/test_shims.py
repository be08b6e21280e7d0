"""Shims are in the way of every agent, and change nothing else that a script can see."""

import shlex
import shutil

import pytest

from tests.source.capture.machine import codex, script

CODEX = shlex.join(codex())
needs_zsh = pytest.mark.skipif(not shutil.which("zsh"), reason="zsh is not installed")


@pytest.fixture
def uninstalled(machine):
    """Where Codex is, having been moved off PATH."""
    (machine.home / "aside").mkdir()
    return (machine.bin / "codex").rename(machine.home / "aside/codex")


def test_a_script_that_installs_a_missing_agent_finds_it_missing_and_is_then_recorded(machine, uninstalled):
    install = f"command -v codex || cp {uninstalled} {machine.bin}"
    wait = "until command -v codex | grep -q shims; do sleep 0.01; done"

    run = machine.record(script(install, wait, "hash -r", CODEX))

    assert (machine.bin / "codex").exists()
    assert (run.coverage, len(run.transcripts)) == ("reconciled", 1)


def test_an_agent_that_only_a_profile_puts_on_path_is_recorded(machine, uninstalled):
    (machine.home / ".bash_profile").write_text(f"PATH={uninstalled.parent}:$PATH\n")

    run = machine.record(["bash", "-leuc", CODEX])

    assert (run.coverage, len(run.transcripts)) == ("reconciled", 1)


def test_bash_reports_a_missing_agent_to_us_and_any_other_program_as_usual(machine, uninstalled):
    if machine.cli("-c", "[ $BASH_VERSINFO -ge 4 ]", program=["bash"]).returncode:
        pytest.skip("this Bash has no handler for missing commands")

    run = machine.record(["bash", "-c", f"no-such-tool 2> said; echo $? >> said; {CODEX}"])

    assert (machine.work / "said").read_text() == "bash: line 1: no-such-tool: command not found\n127\n"
    assert (run.exit_code, "invocation_launch_failed_process_start_failed" in run.gaps) == (127, True)


@needs_zsh
@pytest.mark.parametrize("directory", ["", "zsh"])
def test_zsh_reads_the_users_profiles_and_still_finds_the_shims(machine, directory):
    profiles = machine.home / directory
    profiles.mkdir(exist_ok=True)
    (profiles / ".zshenv").write_text("echo env >> read\n")
    (profiles / ".zprofile").write_text(f"echo profile >> read; PATH={machine.environment['PATH']}\n")
    inner = shlex.join(["zsh", "-lc", f"env {CODEX}"])

    run = machine.record(
        ["zsh", "-lc", f"{CODEX}; {inner}"], **{"ZDOTDIR": str(profiles)} if directory else {}
    )

    assert (machine.work / "read").read_text().split() == ["env", "profile"] * 2
    assert (run.coverage, len(run.transcripts)) == ("reconciled", 2)
