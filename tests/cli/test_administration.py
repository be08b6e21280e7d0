"""`erase`, `redact`, `policy`, `token` and `sources` with an admin token, and the machines they reach."""

import shlex
from uuid import uuid4

import pytest

from seshmagic.source import Settings, Source
from tests.support import natives
from tests.support.indexed import prompts, store
from tests.support.remains import archived_text, readable_in, stored_text
from tests.support.wire import envelope, read_raw, upload

SESSION = natives.uuid(1)


@pytest.fixture
def admin(user, hub):
    """Runs a command that must end with `status`, logged in as the tenant's admin."""

    def command(*arguments, status=0, stdin=""):
        user.export(SESHMAGIC_HOME=user.home / "admin")
        done = user.run(*arguments, stdin=stdin)
        assert done.status == status, done.err
        return done

    command("login", hub.url, stdin=hub.admin_token)
    return command


class Machine:
    """Enrolled with one command by the admin, and one here."""

    def __init__(self, user, admin, name):
        self._user, self.name, self.state = user, name, user.home / name / "state"
        settings = admin("sources", "enrol", name, "--json").json
        self.run("login", settings["SESHMAGIC_URL"], stdin=settings["SESHMAGIC_TOKEN"])

    def run(self, *arguments, stdin=""):
        self._user.export(SESHMAGIC_HOME=self.state)
        done = self._user.run(*arguments, stdin=stdin)
        assert done.status == 0, done.err
        return done

    def work(self, text, run="run"):
        """Add to the harness's own file, and archive it."""
        self.file = self.state.parent / f"{SESSION}.jsonl"
        with self.file.open("ab") as file:
            file.write(natives.claude_line(SESSION, text))
        self.source = Source(self.state, Settings(archive_compression=False))
        self.source.archive.capture(run, "claude", SESSION, self.file.read_bytes(), path=self.file)


def test_an_erasure_reaches_every_archive_and_no_push_restores_it(user, hub, admin):
    mark = uuid4().hex
    north, south, offline = machines = [Machine(user, admin, name) for name in ("north", "south", "offline")]
    offline.run("sync")
    for machine in machines:
        machine.work(mark)
        machine.work("and more")
        assert mark.encode() in archived_text(machine.state)
    north.run("sync"), south.run("sync"), south.run("push", south.file)

    done = admin("erase", "claude", SESSION, stdin="y\n")

    assert "north" in done.err
    assert "pending" in done.out
    assert str(north.file) in done.out
    for machine in machines:
        machine.run("sync")
        assert mark.encode() not in archived_text(machine.state)
        assert mark in machine.file.read_text()
        machine.work(mark + " again", "later run")
        machine.run("sync")
        assert "1 deleted on the hub" in "".join(machine.run("push", machine.file)[1:])
        assert mark.encode() not in archived_text(machine.state)
    assert (stored_text(hub), readable_in(hub, mark)) == ("", [])
    receipt = admin("erasures", "claude", SESSION, "--json").json
    assert (receipt["state"], [each["state"] for each in receipt["archives"]]) == ("finished", ["erased"] * 3)
    assert admin("erasures", "--pending", "--json").json["items"] == []


def test_a_machine_that_only_records_runs_follows_erasures_too(user, admin):
    runner, mark = Machine(user, admin, "runner"), uuid4().hex
    runner.work(mark)
    runner.source.replication.deliver("run")
    admin("erase", "claude", SESSION, "--yes")

    runner.run("run", "--", "true")

    assert mark.encode() not in archived_text(runner.state)


def test_the_failed_command_that_quotes_a_prompt_is_related_to_its_session(hub, user, admin):
    runner, mark = Machine(user, admin, "runner"), uuid4().hex
    runner.work(mark)
    for run, word in (("run", mark), ("another", "unrelated")):
        assert user.run("run", "--execution", run, "--", "false", word).status == 1
    runner.run("sync")

    assert f"failed in a run with {SESSION}" in admin("erase", "claude", SESSION, "--yes").err
    assert mark in stored_text(hub)

    admin("erase", "claude", SESSION, "--yes", "--related")

    assert mark not in stored_text(hub) and "unrelated" in stored_text(hub)
    [receipt] = admin("erasures", "command", "--json").json["items"]
    assert "harness_file" not in [each["kind"] for each in receipt["unreachable"]]


@pytest.mark.parametrize(
    ("flags", "answers", "status", "left"),
    [
        ("", "", 1, 2),
        ("", "n\n", 1, 2),
        ("--dry-run --yes", "", 0, 2),
        ("", "y\n", 0, 1),
        ("--yes", "", 0, 1),
        ("", "y\ny\n", 0, 0),
        ("--yes --related", "", 0, 0),
    ],
)
def test_erase_shows_what_it_found_and_takes_only_what_was_agreed(hub, admin, flags, answers, status, left):
    upload(hub.admin, envelope("a/parent"))
    upload(hub.admin, envelope("helper", parent_session_id="a/parent"))

    done = admin("erase", "claude", "a/parent", *flags.split(), stdin=answers, status=status)

    assert "helper" in done.out + done.err
    assert hub.admin.get("/status").json()["sessions"] == left


def test_a_mistyped_id_is_not_reported_as_erased(hub, admin):
    upload(hub.admin, envelope())

    assert "under claude" in admin("erase", "codex", "s1", "--yes", status=1).err
    assert "never seen" in admin("erase", "claude", "s2", "--yes", status=1).err
    assert admin("erasures", "--json").json["items"] == []

    admin("erase", "claude", "s", "--yes", "--unseen")
    assert upload(hub.admin, envelope("s")).status_code == 410


@pytest.mark.parametrize("saved_as", ["{}", "{}\n", "\ufeff{}\r\n\r\n"])
def test_redact_takes_a_literal_from_stdin_and_never_prints_it(hub, admin, saved_as):
    secret = uuid4().hex[:14]
    store(hub, "s1", prompts(f"use {secret} here"))
    read_raw(hub.http(hub.token("read", name="alice")))
    given = saved_as.format(secret)

    shown = admin("redact", "add", "--dry-run", stdin=given)
    assert "use [REDACTED] here" in shown.out
    assert secret in stored_text(hub)
    done = admin("redact", "add", "--yes", stdin=given)

    assert secret not in stored_text(hub) + done.out + done.err + shown.out + shown.err
    assert "alice" in done.out and "Matches in" not in done.err


def test_a_pattern_is_added_only_once_agreed_and_can_be_removed(hub, admin):
    admin("redact", "add", "--pattern", r"ACME-\d+", stdin="n\n", status=1)
    assert "not a valid" in admin("redact", "add", "--pattern", "(", status=1).err
    assert "no secret given" in admin("redact", "add", "--yes", stdin="\n", status=1).err
    assert admin("redact", "list", "--json").json["items"] == []

    rule = admin("redact", "add", "--pattern", r"ACME-\d+", "--json", stdin="y\n").json["rule"]
    assert rule["id"] in admin("redact", "list").out
    assert admin("redact", "show", rule["id"], "--json").json["rule"] == rule

    admin("redact", "remove", rule["id"])
    assert admin("redact", "list", "--json").json["items"] == []


def test_retention_is_set_in_days_and_only_once_agreed(admin):
    admin("policy", "set", "--retention", "3m", "--yes", status=2)
    admin("policy", "set", "--retention", "90d", status=1)
    assert "off" in admin("policy", "show").out

    assert "90 days" in admin("policy", "set", "--retention", "90d", stdin="y\n").out
    assert admin("policy", "set", "--retention", "off", "--json").json["retention_days"] is None


def test_tokens_and_sources_are_managed_without_the_hubs_environment(hub, admin):
    secret = admin(
        *shlex.split("token create --scope capture --source lab --name ci --expires 9d")
    ).out.strip()
    assert upload(hub.http(secret), envelope()).status_code == 200
    assert "manages tenant" in admin("token", "list", "--tenant", "another", status=1).err
    assert "lacks the scope admin" in admin("token", "list", "--token", secret, status=1).err

    [revoked] = admin("sources", "retire", "lab", "--json").json["revoked"]

    [row] = [line.split() for line in admin("token", "list").out.splitlines() if revoked in line]
    assert row[2:4] == ["ci", "revoked"]
    reader = admin("token", "create", "--scope", "read").out.strip()
    admin("token", "revoke", reader)
    assert hub.http(reader).get("/v1/whoami").status_code == 401


@pytest.mark.parametrize(
    ("path", "for_workspaces"),
    [("/", "https://127.0.0.1:1"), ("/replay/2", "https://127.0.0.1:1"), ("/seshmagic", "")],
)
def test_a_workspace_is_never_given_a_url_with_a_path(admin, path, for_workspaces):
    url = f"https://127.0.0.1:1{path}"

    done = admin("sources", "enrol", "prod", "--syntropic", "--url", url, "--json")

    assert done.json["SYN_SESSION_INVENTORY_REPLICATION_STORE_URL"] == url.rstrip("/")
    assert done.json["SYN_SESSION_STORE_URL"] == for_workspaces
    assert ("refuse a URL with a path" in done.err) == (not for_workspaces)


def test_a_refused_rule_name_is_explained_in_words(admin):
    assert "lower-case" in admin("rules", "add", "Prod", "--pattern", "x", status=1).err
