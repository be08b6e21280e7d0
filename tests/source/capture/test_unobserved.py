"""A run is not called complete when an agent ran that it could not record; nor doubted without cause."""

import shlex

import pytest

from seshmagic.source.capture import lookout
from seshmagic.source.capture.inside.signs import sign_of_agent
from seshmagic.source.capture.ordinary import is_ordinary
from seshmagic.source.capture.strays import dismiss, strays_of
from tests.source.capture.machine import SHEBANG, claude, codex, script, sh

UNTIL_NOTED = """
for _ in $(seq 500); do
    grep -q '"sign"' "$SESHMAGIC_HOME"/spool/*/children.jsonl && break
    sleep 0.02
done
"""


@pytest.fixture
def looking(monkeypatch, no_look_at_processes):
    monkeypatch.setattr(lookout, "PROCESS_POLL_SECONDS", 0.02)


@pytest.mark.parametrize(
    ("command", "sign"),
    [
        ("/opt/tools/gemini -p hi", "local/gemini"),
        ("/opt/claude --bare -p hi", "local/claude"),
        ("node --no-warnings /w/node_modules/.bin/opencode run hi", "local/opencode"),
        ("node /usr/lib/node_modules/@google/gemini-cli/dist/index.js", "local/gemini"),
        ("/w/.venv/bin/python3.12 -m aider --yes", "local/aider"),
        ("/w/node_modules/@openai/codex/vendor/codex exec --experimental-json", "local/codex"),
        ("docker run --rm -it -v /w:/w -w /w node:22 claude -p hi", "docker/claude"),
        (
            "docker run -d --name=job img bash -lc 'cd /w && npx -y @openai/codex@latest exec hi'",
            "docker/codex",
        ),
        ("docker --context ci exec -u 1000 dev timeout 5m /usr/bin/gemini", "docker/gemini"),
        ("docker compose -f ci.yml run --rm dev claude", "docker/claude"),
        ("docker run --entrypoint aider img --yes", "docker/aider"),
        ("podman run ghcr.io/acme/claude-sandbox:1 -p hi", "podman/claude"),
        ("docker run -e ANTHROPIC_API_KEY=secret reviewer", "docker/ANTHROPIC_API_KEY"),
        ("docker run -v /home/me/.codex:/root/.codex reviewer", "docker/codex"),
        ("kubectl -n ci exec pod -c main -- claude -p hi", "kubectl/claude"),
        ("node /bin/devcontainer exec --workspace-folder . codex exec hi", "devcontainer/codex"),
        ("ssh -i key -p22 -t box 'cd w; FOO=1 claude -p hi'", "ssh/claude"),
        ("ssh box docker exec dev codex exec hi", "ssh/codex"),
    ],
)
def test_a_command_line_that_starts_an_agent_out_of_sight_is_a_sign(command, sign):
    assert sign_of_agent(shlex.split(command)) == sign


@pytest.mark.parametrize(
    "command",
    [
        "",
        "sh -c 'which gemini'",
        "bash -lc 'pytest tests/gemini'",
        "'npm test tests/gemini'",
        "/w/node_modules/@openai/codex/vendor/rg exec",
        "vim gemini",
        "python tests/gemini.py",
        "/opt/gemini --version",
        "goose -dir migrations up",
        "copilot svc deploy",
        "/opt/claude -p hi",
        "/opt/codex exec -c 'hooks.state={}' hi",
        "docker",
        "docker run",
        "docker run --entrypoint",
        "docker build -t claude .",
        "docker run -d --name claude -u claude -e POSTGRES_PASSWORD=x postgres:17",
        "docker run -v /home/claude/.claude/worktrees/a:/w node:22 npm test",
        "docker run claude-tools pytest",
        "docker run img claude --version",
        "docker run img sh -c 'npm install -g @openai/codex && grep -E \"a|claude\" log'",
        "docker exec codex-db-1 psql",
        "ssh git@example.com \"git-upload-pack 'openai/codex'\"",
        "ssh -l claude box ls",
    ],
)
def test_a_command_line_that_only_mentions_an_agent_is_none(command):
    assert sign_of_agent(shlex.split(command)) is None


@pytest.mark.parametrize(
    ("text", "ordinary"),
    [
        ('set -e; cd "$(dirname "$0")" # it\'s here\nwait', True),
        (
            "if [ -s todo ]; then claude -p 'a; b' 2>&1 | tee log; fi",
            True,
        ),
        ('for each in a b; do X=1 echo "$each; python" \\\n  more > out; done', True),
        ("./my-agent", False),
        ("echo # first\nmy-agent", False),
        ("true && /opt/codex exec hi", False),
        ('answer="it says $(my-agent)"', False),
        ('"$AGENT" hi', False),
        ("cat <(my-agent)", False),
        (". ./more.sh", False),
    ],
)
def test_a_script_is_ordinary_only_if_every_program_in_it_is(tmp_path, text, ordinary):
    file = tmp_path / "job.sh"
    file.write_text(f"#!/usr/bin/env bash\n{text}\n")

    commands = (
        (["bash", "-ec", text], "/bin/bash"),
        (["sh", "-e", str(file)], "/bin/sh"),
        (["job.sh"], str(file)),
    )

    assert [is_ordinary(*command) for command in commands] == [ordinary] * 3


@pytest.mark.parametrize("command", [script("my-agent hi"), script("docker run reviewer"), ["sh"]])
def test_a_shell_that_may_have_started_an_unknown_agent_and_no_known_one_is_unsupported(machine, command):
    for name in ("my-agent", "docker"):
        machine.install(name, "#!/bin/sh\n")

    machine.cli("run", "--execution", "run", "--end", "--", *command)

    assert (machine.view().coverage, machine.view().gaps) == ("unsupported", ["unsupported_harness_evidence"])


def test_an_agent_in_a_container_is_a_gap_of_the_agent_that_started_it_until_dismissed(machine):
    machine.install("docker", "#!/bin/sh\n")

    run = machine.record(claude(["touch", "a"], ["sh", "docker run -d -e OPENAI_API_KEY=private-key img"]))

    assert (run.coverage, run.affected("unobserved_agent")) == ("unsupported", {machine.signal_of("a")[0]})
    assert b"private-key" not in next(machine.state.glob("spool/*/children.jsonl")).read_bytes()
    dismiss(machine.source, "run", strays_of(machine.source, "run"))
    machine.source.sync()
    assert machine.view().coverage == "reconciled"


def test_a_phase_in_a_container_is_not_hidden_by_a_phase_that_was_recorded(machine):
    machine.install("docker", "#!/bin/sh\n")
    machine.record(claude(), end=False)

    run = machine.record(["docker", "run", "img", *codex()], phase_id="build")

    assert (run.coverage, strays_of(machine.source, "run")) == ("unsupported", ["docker/codex"])


def test_any_other_container_runs_as_it_would_without_us(machine, looking):
    machine.install("docker", '#!/bin/sh\necho "$@"; cat; exit 3\n')
    command = 'echo in | docker run -v "$(which docker):/bin/docker" postgres > out; echo $? >> out'

    run = machine.record(claude(["sh", command], sh(codex(["agent", []]))))

    said = (machine.work / "out").read_text().splitlines()
    assert said == [f"run -v {machine.bin}/docker:/bin/docker postgres", "in", "3"]
    assert (run.coverage, run.gaps) == ("reconciled", [])


@pytest.mark.parametrize(
    ("command", "sign"),
    [("gemini hi", "local/gemini"), ("codex exec hi", "local/codex"), ("ssh box claude", "ssh/claude")],
)
def test_an_agent_that_gets_past_the_shims_is_seen_among_the_processes(machine, looking, command, sign):
    program = machine.work / command.split()[0]
    program.write_text(f"#!/bin/sh\n{UNTIL_NOTED}\n")
    program.chmod(0o755)

    run = machine.record(claude(["sh", f"./{command}"]))

    assert (run.coverage, strays_of(machine.source, "run")) == ("unsupported", [sign])


def test_an_unknown_agent_that_names_itself_to_its_commands_is_a_gap(machine, looking):
    machine.install("homemade", f"#!/bin/sh\nexport AI_AGENT=homemade\n{UNTIL_NOTED}\n")

    run = machine.record(script(claude(), "homemade"))

    assert (run.coverage, strays_of(machine.source, "run")) == ("unsupported", ["local/AI_AGENT"])


def test_the_marks_of_a_recorded_agent_and_of_one_around_the_run_are_no_sign(machine, looking):
    command = claude(["sh", "AI_AGENT=claude-code_2_agent sleep 0.3"])

    assert machine.record(command, AI_AGENT="homemade", GEMINI_CLI="1").coverage == "reconciled"


def test_an_agent_whose_own_program_is_a_container_that_shares_its_home_is_complete(machine):
    real = (machine.bin / "claude").rename(machine.home / "claude")
    machine.install("claude", '#!/bin/sh\nexec docker run img claude "$@"\n')
    machine.install("docker", f'#!/bin/sh\nshift 3; exec {real} "$@"\n')

    run = machine.record(claude(), STANDIN_HOOKS="0")

    assert (run.coverage, len(run.transcripts)) == ("reconciled", 1)


@pytest.mark.parametrize("command", [["docker", "ps"], ["claude", "--version"], ["gemini", "hi"]])
def test_a_wrapper_that_calls_the_next_program_of_its_name_reaches_the_real_one(machine, command):
    name, first = command[0], machine.work / "first"
    first.mkdir()
    (first / name).write_text(
        f"{SHEBANG}\nimport os, sys\n"
        "assert int(os.environ.get('DEPTH', 0)) < 3\n"
        "os.environ['DEPTH'] = str(int(os.environ.get('DEPTH', 0)) + 1)\n"
        "others = [each for each in os.get_exec_path() if not each.endswith('first')]\n"
        f"os.execv(next(filter(os.path.exists, (each + '/{name}' for each in others))), sys.argv)\n"
    )
    (first / name).chmod(0o755)
    machine.install(name, "#!/bin/sh\necho $DEPTH > reached\n")

    machine.record(script(command), PATH=f"{first}:{machine.environment['PATH']}")

    assert (machine.work / "reached").read_text() == "1\n"
