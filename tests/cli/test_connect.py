"""`connect`, `status` and `disconnect`. Stand-ins take the place of the service managers."""

import os
import plistlib
import shlex
import shutil
import subprocess
import sys
from contextlib import contextmanager
from xml.etree import ElementTree

import pytest

from seshmagic.source.connect.services import Systemd, user_service
from tests.hub.report.asking import findings
from tests.support import natives
from tests.support.installation import wait_for
from tests.support.natives import uuid, write

SYSTEMD_ANALYZE = shutil.which("systemd-analyze")
STANDIN = """#!/bin/sh
echo "${0##*/} $*" >> "$HOME/calls"
if [ "$4" = /XML ]; then /bin/cp "$5" "$HOME/task.xml"; fi
"""
AWKWARD = ["/bin/sh", "-m", 'it\'s "é" 100% $HOME & \\ <more>']

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads a systemd unit")


@pytest.fixture
def user(user, tmp_path):
    for name in ("systemctl", "launchctl", "schtasks"):
        write(tmp_path / "bin" / name, STANDIN).chmod(0o755)
    user.export(PATH=tmp_path / "bin")
    return user


@pytest.fixture
def token(hub):
    return hub.token("inventory", "capture", source="laptop")


def connect(user, hub, token, *options):
    done = user.run("connect", hub.url, "--yes", *options, stdin=token)
    assert done.status == 0, done.err
    return done


def calls(user):
    return (user.home / "calls").read_text().splitlines()


def held(hub):
    return {each["session_id"] for each in hub.admin.get("/v1/sessions/search").json()["items"]}


def status(user):
    return user.run("status", "--json").json


@contextmanager
def service(user):
    """The unit's own command line, with the little environment that systemd gives it."""
    [line] = (each for each in Systemd().path.read_text().splitlines() if each.startswith("ExecStart="))
    command = shlex.split(line.removeprefix("ExecStart="))
    with subprocess.Popen(command, env={"HOME": str(user.home)}, cwd=user.home) as process:
        try:
            yield process
        finally:
            process.kill()


def test_connect_asks_sends_and_follows_until_it_is_undone(user, hub, token):
    user.export(CODEX_HOME=user.home / "moved/.codex")
    natives.claude(user.home, uuid(1))
    natives.claude(user.home, uuid(2), cwd="/clients/bank")

    done = user.run("connect", hub.url, "--exclude", "bank", stdin=f"{token}\ny\n")

    assert done.status == 0, done.err
    assert all(words in done.err for words in ("/code/shop", "Send 1 transcript", "after 30 days"))
    assert held(hub) == {uuid(1)}
    assert calls(user)[-1] == "systemctl --user enable --now seshmagic.service"
    assert token not in Systemd().path.read_text()

    natives.codex(user.home / "moved", uuid(3))
    assert (status(user)["service"], status(user)["waiting_transcripts"]) == ("stopped", 1)
    write(user.home / "click.py", "raise SystemExit('imported from the working directory')")
    with service(user) as process:
        wait_for(lambda: not status(user)["waiting_transcripts"])
        assert held(hub) == {uuid(1), uuid(3)}
        shown = user.run("status").out
        assert all(words in shown for words in (f"{hub.url}, as laptop", "  running", "  nothing", "  none"))

        assert user.run("disconnect").out == "Disconnected and logged out.\n"
        assert process.wait() == 0
    assert "systemctl --user disable --now seshmagic.service" in calls(user)
    assert not [
        path for path in user.home.rglob("*") if path.is_file() and token.encode() in path.read_bytes()
    ]
    assert not Systemd().path.exists()
    assert "Not connected" in user.run("status").out


def test_a_no_sends_saves_and_installs_nothing(user, hub, token):
    natives.claude(user.home, uuid(1))

    assert user.run("connect", hub.url, stdin=f"{token}\nn\n").status == 1

    assert (held(hub), status(user)["url"]) == (set(), None)
    assert not (user.home / "calls").exists()


def test_the_service_keeps_to_its_hub_after_another_login(user, hub, token):
    other = hub.neighbour()
    connect(user, hub, token)
    user.run("login", hub.url, stdin=other.admin_token)
    natives.claude(user.home, uuid(1))

    with service(user):
        wait_for(lambda: held(hub))

    assert held(other) == set()
    assert user.run("disconnect", "--json").json == {"disconnected": True, "logged_out": False}


def test_a_login_from_before_is_used_and_outlasts_the_connection(user, hub, token):
    user.run("login", hub.url, stdin=token)

    assert user.run("connect", hub.url, stdin="y\n").status == 0
    user.run("disconnect")

    assert user.run("login").status == 0


def test_a_token_may_come_from_a_file_that_windows_saved(user, hub, token):
    assert user.run("login", hub.url, stdin=f"\ufeff{token}\r\n").status == 0


def fall_silent(hub):
    hub.admin.get("/v1/sources")
    hub.sql("UPDATE sources SET last_contact_at = now() - interval '9 days' WHERE tenant_id = :id", id=hub.id)
    assert [each["causes"] for each in findings(hub.admin, "silent_source")] == [["stopped"]]


def test_an_idle_machine_is_not_reported_as_stopped(user, hub, token):
    natives.claude(user.home, uuid(1))
    connect(user, hub, token)
    fall_silent(hub)
    with service(user):
        wait_for(lambda: not findings(hub.admin, "silent_source"))

    user.run("sync")
    fall_silent(hub)
    assert user.run("sync").status == 0
    assert not findings(hub.admin, "silent_source")


def test_a_heartbeat_speaks_only_for_the_tokens_source(hub, token):
    assert hub.http(token).post("/v1/heartbeat", json={"source_instance_id": "other"}).status_code == 403
    assert [each["source_instance_id"] for each in hub.admin.get("/v1/sources").json()["items"]] == ["laptop"]


def test_the_service_delivers_a_run_that_waits(user, hub, token):
    connect(user, hub, token)
    user.export(SYN_SESSION_INVENTORY_REPLICATION_ENABLED="false")
    assert user.run("run", "--execution", "offline", "--", "/bin/sh", "-c", ":").status == 0
    assert "offline" in str(status(user)["waiting_runs"])

    with service(user):
        wait_for(lambda: not status(user)["waiting_runs"])

    assert [each["execution_id"] for each in hub.admin.get("/v1/workflow-runs").json()["items"]] == [
        "offline"
    ]


def test_status_says_why_the_service_fails_and_connect_mends_it(user, hub, token):
    connect(user, hub, token)
    hub.admin.post("/v1/sources/laptop/retire").raise_for_status()
    with service(user):
        assert "revoked" in wait_for(lambda: status(user)["last_failure"])["reason"]
    natives.claude(user.home, uuid(1))

    connect(user, hub, hub.token("capture", source="laptop"))

    assert held(hub) == {uuid(1)}


def test_without_a_service_manager_the_command_is_printed(user, hub, token, tmp_path):
    write(tmp_path / "bin/systemctl", "#!/bin/sh\necho 'Failed to connect to bus' >&2; exit 1")

    done = user.run("connect", hub.url, "--yes", stdin=token)

    assert done.status == 1
    assert "Failed to connect to bus" in done.err and "push --watch" in done.err
    assert not Systemd().path.exists()
    assert "push --watch" in connect(user, hub, token, "--no-service").out


def test_a_source_enrolled_with_read_reads_its_own_data_after_the_printed_login(user, hub):
    natives.claude(user.home, uuid(1), text="quince")
    user.run("push", "--yes", "--url", hub.url, "--token", hub.token("capture", source="other"))
    enrolled = user.run(
        "sources", "enrol", "box", "--read", "--json", "--url", hub.url, "--token", hub.admin_token
    )
    assert f"seshmagic login {hub.url}" in enrolled.err

    user.run("login", hub.url, stdin=enrolled.json["SESHMAGIC_TOKEN"])
    user.run("push", "--yes")

    assert [each["source_instance_id"] for each in user.run("sessions", "list", "--json").json["items"]] == [
        "box"
    ]


@pytest.mark.skipif(not SYSTEMD_ANALYZE, reason="needs systemd-analyze")
def test_systemd_reads_the_units_command_as_it_was_given(user):
    Systemd().install(AWKWARD)

    environment = os.environ | {"XDG_RUNTIME_DIR": str(user.home), "SYSTEMD_LOG_LEVEL": "debug"}
    command = [SYSTEMD_ANALYZE, "--user", "--man=no", "verify", Systemd().path]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)

    assert done.returncode == 0, done.stderr
    [line] = (each.partition("Command Line: ")[2] for each in done.stdout.splitlines() if "/bin/sh" in each)
    assert shlex.split(line.replace("\\$", "$")) == AWKWARD


def test_launchd_is_given_an_agent_that_is_kept_alive(user):
    launchd = user_service("darwin")

    launchd.install(AWKWARD)
    agent = plistlib.loads(launchd.path.read_bytes())
    launchd.remove()

    assert (agent["ProgramArguments"], agent["KeepAlive"]) == (AWKWARD, True)
    assert calls(user) == [
        f"launchctl bootstrap gui/{os.getuid()} {user.home}/Library/LaunchAgents/{agent['Label']}.plist",
        f"launchctl bootout gui/{os.getuid()}/{agent['Label']}",
    ]
    assert not launchd.path.exists()


def test_task_scheduler_is_given_a_task_without_a_window_or_time_limit(user):
    user.export(USER="ann", USERDOMAIN="R&D")
    scheduler = user_service("win32")

    scheduler.install(AWKWARD)
    scheduler.remove()

    task = {
        each.tag.partition("}")[2]: each.text for each in ElementTree.parse(user.home / "task.xml").iter()
    }
    assert (task["Command"], task["Arguments"]) == (
        '"/bin/pythonw.exe"',
        subprocess.list2cmdline(AWKWARD[1:]),
    )
    assert (task["UserId"], task["ExecutionTimeLimit"]) == ("R&D\\ann", "PT0S")
    assert [call.split()[1] for call in calls(user)] == ["/Create", "/Run", "/End", "/Delete"]
