"""`source serve` as a real process, and the manual's examples run as they are printed."""

import json
import os
import re
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from shutil import which

import httpx
import msgspec
import pytest

from tests.support.evidence import base_run
from tests.support.installation import PROGRAM, wait_for
from tests.support.source import native, two_phases

ROOT = Path(__file__).parents[3]
SYNTROPIC_MANUAL = ROOT.parent / "shared/guides/session-inventory.md"
EXECUTION = "exec-43f430469266"

needs_tools = pytest.mark.skipif(not (which("jq") and which("curl")), reason="needs jq and curl")


@contextmanager
def serving(user):
    """Yields the server's URL, and what it said on starting."""
    log = user.home / "serve.log"
    with log.open("wb") as output:
        process = subprocess.Popen([*PROGRAM, "source", "serve", "--port", "0"], stderr=output)

    def started():
        assert process.poll() is None, log.read_text()
        return re.search(r"served at (\S+)\n.*\n.*\n", log.read_text())

    try:
        banner = wait_for(started)
        yield banner[1], banner[0]
    finally:
        process.terminate()
        process.wait()
    assert log.read_text().endswith(banner[0])


def examples(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.S)


def bash(script):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = ["bash", "-euo", "pipefail", "-c", script]
    done = subprocess.run(command, env=os.environ | {"PATH": path}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def served_run(user, local_source):
    hashes = two_phases(local_source, EXECUTION)
    user.export(SYN_API_PASSWORD="secret", EXEC=EXECUTION)
    with serving(user) as (url, _):
        user.export(SYN_API_URL=url)
        yield hashes


def test_a_server_makes_its_password_and_resolves_and_settles_unasked(user, local_source):
    user.export(SYN_SESSION_INVENTORY_SETTLEMENT_GRACE_SECONDS=1)
    kept = local_source.home / "api-password"
    with serving(user) as (url, said):
        password = kept.read_text().strip()
        assert str(kept) in said and password not in said and url.startswith("http://127.0.0.1:")
        with httpx.Client(base_url=f"{url}/api/v1", auth=("admin", password)) as api:
            [batch] = base_run("ci/7", receipt=None).end().batches()
            api.post("/evidence", content=msgspec.json.encode(batch)).raise_for_status()

            wait_for(lambda: api.get("/executions/ci%2F7").json()["summary"]["coverage_state"] == "missing")

        taken = user.run("source", "serve", "--port", url.rpartition(":")[2])
    assert taken.status == 1 and "choose another with --port" in taken.err
    assert (kept.read_text().strip(), kept.stat().st_mode & 0o777) == (password, 0o600)


@needs_tools
def test_the_manuals_examples_run(user, served_run):
    pages = [ROOT / "docs/inventory.md", ROOT / "docs/local-api.md"]
    [program] = examples(pages[1], "python")

    printed = bash("".join(script for page in pages for script in examples(page, "bash")))
    embedded = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)

    assert "\ninvocation_failed\n" in printed and '["r","resume","s"]' in printed
    assert "Appended 1 of 1" in printed
    assert (user.home / f"{served_run['c']}.jsonl").read_bytes() == native("c")
    assert embedded.stdout.startswith("reconciled:")


@needs_tools
@pytest.mark.skipif(not SYNTROPIC_MANUAL.exists(), reason="needs Syntropic137's manual beside the checkout")
def test_scripts_written_for_syntropic137_need_only_the_commands_name(user, served_run):
    user.export(SHA=served_run["r"], NATIVE_ID="r")
    script = "".join(each for each in examples(SYNTROPIC_MANUAL, "bash") if "SESHMAGIC_URL" not in each)
    blanks = {"execution-id": EXECUTION, "harness": "claude", "native-id": "r"}
    for name, value in (blanks | {"archived-bytes-sha256": served_run["r"]}).items():
        script = script.replace(f"<{name}>", value)

    printed = bash(script.replace("syn execution", "seshmagic execution"))

    assert "unavailable" not in printed and "not complete" not in printed
    assert '"coverage_state": "reconciled"' in printed and '"text": "said by r"' in printed
    assert "invocation_failed\tinvocation:-\tC\n" in printed
    assert "transcript:s -[spawn]-> invocation:C (corroborated)" in printed
    for name, digest in served_run.items():
        saved = json.loads((user.home / "transcripts" / f"{digest}.json").read_text())
        assert saved["conversation"]["messages"][0]["text"] == f"said by {name}"
