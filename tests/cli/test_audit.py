"""Witnesses: `audit verify`, `push` and `sync` against a hub whose past is changed."""

import os
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest

from seshmagic.cli.audit import verify as audit_verify
from seshmagic.client.hub import HubClient
from seshmagic.client.login import Login
from seshmagic.client.witness import LogWitness
from tests.support import natives
from tests.support.audit import as_operator, findings, log_size
from tests.support.hub import Tenant, running_server
from tests.support.postgres import create_database, fetch_value
from tests.support.source import two_phases
from tests.support.wire import Installation, envelope, read_raw, upload


@pytest.fixture
def auditor(hub, user):
    user.export(SESHMAGIC_URL=hub.url, SESHMAGIC_TOKEN=hub.token("audit"))
    return user


def grow(hub, count=3):
    for _ in range(count):
        upload(hub.admin, envelope(os.urandom(4).hex())).raise_for_status()


def roll_back_later(hub):
    """Gives a function that returns the tenant's log to this moment."""
    size = log_size(hub)
    note = hub.admin.get("/v1/audit/checkpoint").text

    def roll_back():
        log_size(hub)
        hub.sql(
            "WITH dropped AS (DELETE FROM audit_entries WHERE tenant_id = :id AND position >= :size)"
            " UPDATE audit_logs SET checkpoint = :note WHERE tenant_id = :id",
            id=hub.id,
            size=size,
            note=note,
        )

    return roll_back


def witnesses(hub):
    return {each["name"]: each["fault"] for each in hub.admin.get("/v1/audit/witnesses").json()["items"]}


def fault(user, *arguments):
    done = user.run("audit", "verify", "--json", *arguments)
    assert done.status == (not done.json["ok"])
    return done.json.get("fault")


def test_a_growing_log_verifies_and_the_verifier_is_listed(hub, auditor):
    first = auditor.run("audit", "verify", "--name", "vault")
    grow(hub)
    second = auditor.run("audit", "verify", "--name", "vault", "--json").json

    assert (first.status, "First contact" in first.err) == (0, True)
    assert (second["earlier_size"], second["size"], second["entries_hashed"]) == (3, 6, 6)
    assert second["key"] == auditor.run("audit", "key").out.strip()
    assert witnesses(hub) == {"vault": None}
    hub.server.call(hub.server.hub.activity.flush())
    assert [each["source_instance_id"] for each in hub.admin.get("/v1/sources").json()["items"]] == ["lab"]


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ("UPDATE audit_entries SET actor = 'somebody'", "entry 604 of the audit log was rewritten"),
        ("DELETE FROM audit_entries", "entry 604 of the audit log is missing"),
    ],
)
def test_an_entry_changed_in_the_database_is_named_even_at_first_contact(hub, auditor, change, said):
    hub.sql(
        "INSERT INTO audit_entries (tenant_id, action, actor, subject)"
        " SELECT :id, 'policy_changed', 'hub', '{}' FROM generate_series(1, 1100)",
        id=hub.id,
    )
    log_size(hub)
    hub.sql(f"{change} WHERE tenant_id = :id AND position = 604", id=hub.id)

    done = auditor.run("audit", "verify", "--name", "vault")

    assert (done.status, done.out) == (1, "")
    assert said in done.err
    assert witnesses(hub) == {"vault": "rewritten"}
    assert auditor.run("audit", "export").status == 1
    assert not (auditor.home / "audit-log").exists()


def test_a_second_publication_of_one_revision_is_an_alarm_though_the_log_only_grew(hub, auditor):
    Installation().publish(hub.admin, "run", 1)
    assert fault(auditor) is None
    hub.sql(
        "INSERT INTO audit_entries (tenant_id, action, actor, subject)"
        " SELECT tenant_id, action, actor, subject FROM audit_entries"
        " WHERE tenant_id = :id AND action = 'revision_published'",
        id=hub.id,
    )
    assert "entry 4 publishes the revision of entry 3 a second time" in auditor.run("audit", "verify").err


def test_a_shortened_log_stays_an_alarm_when_it_grows_again_or_the_token_changes(hub, auditor):
    roll_back = roll_back_later(hub)
    grow(hub)
    assert fault(auditor) is None

    roll_back()
    assert fault(auditor) == "shortened"
    grow(hub)
    assert fault(auditor) == "forked"
    auditor.export(SESHMAGIC_TOKEN=hub.token("audit"))
    assert fault(auditor) == "forked"
    assert fault(auditor, "--accept-epoch", "1") == "forked"
    [evidence] = auditor.home.rglob("*.conflict-*")
    assert evidence.read_text().count("\n— seshmagic/") == 2


def test_another_key_is_trusted_only_when_the_user_supplies_it(hub, auditor):
    assert fault(auditor) is None
    other = hub.neighbour()
    other_key = other.admin.get("/v1/audit/key").text.strip()
    assert fault(auditor, "--key", other_key) == "key_changed"

    hub.sql("UPDATE tokens SET tenant_id = :other WHERE tenant_id = :id", id=hub.id, other=other.id)
    hub.server.hub.authenticator.forget()

    assert fault(auditor) == "key_changed"
    assert fault(auditor, "--key", other_key) is None
    assert fault(auditor) is None


def test_two_tenants_of_one_hub_do_not_alarm_each_other(hub, auditor):
    for token in (hub.admin_token, hub.neighbour().admin_token, hub.admin_token):
        assert fault(auditor, "--token", token) is None


def test_a_rolled_back_database_alarms_until_its_epoch_is_accepted_by_number(postgres_url, user):
    live, master_key, port = create_database(postgres_url), os.urandom(32), 0

    def copy_of(url):
        name = f"copy_{os.urandom(4).hex()}"
        fetch_value(postgres_url, f"CREATE DATABASE {name} TEMPLATE {urlsplit(url).path[1:]}")
        return url.replace(urlsplit(url).path, f"/{name}")

    @contextmanager
    def serving(url, name=None):
        with running_server(url, master_key=master_key, port=port) as server:
            yield Tenant(server, name)

    with serving(live) as hub:
        port = urlsplit(hub.url).port
        user.export(SESHMAGIC_URL=hub.url, SESHMAGIC_TOKEN=hub.admin_token)
    backup = copy_of(live)
    with serving(live, hub.name) as hub:
        grow(hub)
        assert fault(user) is None

    with serving(backup, hub.name) as hub:
        assert fault(user) in ("shortened", "new_epoch")  # The hub may have noticed the restore itself.
        as_operator(user, hub)
        [started] = user.run("audit", "new-epoch", "--yes", "--json").json["items"]
        refused = user.run("audit", "verify")
        assert refused.status == 1
        assert "HAS LOST some of the 6 entries" in refused.err
        assert f"--accept-epoch {started['epoch']}" in refused.err
        assert fault(user, "--accept-epoch", started["epoch"] + 1) == "new_epoch"
        accepted = user.run("audit", "verify", "--json", "--accept-epoch", started["epoch"])
        assert accepted.json["lost_history"] is True
        assert fault(user) is None
        assert findings(hub) == []

    with serving(live, hub.name):
        assert fault(user) == "shortened"


def test_a_log_too_damaged_to_extend_can_be_rebuilt_in_a_new_epoch(hub, auditor):
    assert fault(auditor) is None
    hub.sql("DELETE FROM audit_entries WHERE tenant_id = :id AND position = 1", id=hub.id)
    grow(hub)
    assert fault(auditor) == "rewritten"

    as_operator(auditor, hub)
    rebuilt = auditor.run("audit", "new-epoch", "--rebuild", "--tenant", hub.name, "--yes", "--json")

    assert fault(auditor) == "new_epoch"
    assert fault(auditor, "--accept-epoch", rebuilt.json["items"][0]["epoch"]) is None


def test_a_watch_follows_growth_and_stops_at_the_first_fault(hub, auditor, monkeypatch):
    steps = iter([lambda: grow(hub), lambda: None, roll_back_later(hub)])
    monkeypatch.setattr(audit_verify, "sleep", lambda _: next(steps)())

    done = auditor.run("audit", "verify", "--watch")

    assert (done.status, done.out.count("Verified")) == (1, 2)
    assert "shortened" in done.err


def test_a_hub_that_stops_serving_its_log_alarms_only_those_who_saw_it(hub, tmp_path):
    login = Login(hub.url, hub.admin_token)

    def alarm(served_at):
        with HubClient(login._replace(url=served_at)) as client:
            return LogWitness(client.audit, login, tmp_path, "laptop").look_in_passing()

    assert alarm(hub.url + "/no-log-here") is None
    assert alarm(hub.url) is None
    assert alarm(hub.url + "/no-log-here").endswith("is no longer served")


def test_push_is_a_witness_whenever_it_sends(hub, user):
    user.export(SESHMAGIC_URL=hub.url, SESHMAGIC_TOKEN=hub.token("capture", source="laptop"))
    roll_back = roll_back_later(hub)
    natives.claude(user.home, natives.uuid(1))
    assert user.run("push", "--yes").status == 0
    assert witnesses(hub) == {"laptop": None}

    roll_back()
    assert user.run("push").status == 0
    assert witnesses(hub) == {"laptop": None}
    natives.claude(user.home, natives.uuid(2))
    done = user.run("push")

    assert done.status == 1
    assert "Sent 1 transcript" in done.out
    assert done.err.startswith("ALARM: ")
    assert witnesses(hub) == {"laptop": "forked"}
    assert fault(user) == "forked"


def test_sync_is_a_witness(hub, user, local_source):
    user.export(SESHMAGIC_URL=hub.url, SESHMAGIC_TOKEN=hub.token("capture", "inventory"))
    roll_back = roll_back_later(hub)
    two_phases(local_source)
    assert user.run("sync").status == 0

    roll_back()
    done = user.run("sync")

    assert done.status == 1
    assert "ALARM: " in done.err
    assert witnesses(hub) == {local_source.source_id: "shortened"}


def test_the_log_command_says_who_read_a_session(hub, auditor):
    upload(hub.admin, envelope("s\x1b[2J"))
    upload(hub.admin, envelope("other"))
    reader = hub.client("read")
    read_raw(reader, "s\x1b[2J")
    reader_id = reader.get("/v1/whoami").json()["id"]

    def actions(*arguments):
        return [entry["action"] for entry in auditor.run("audit", "log", "--json", *arguments).json["items"]]

    assert actions("--session", "s\x1b[2J") == ["text_read", "version_stored"]
    assert actions("--session", "s\x1b") == ["text_read", "version_stored"]
    assert actions("--token-id", reader_id, "--since", "1h") == ["text_read"]
    assert actions("--until", "1h") == []
    newest = auditor.run("audit", "log", "-n", "1").out.splitlines()[1]
    assert newest.split()[-5:] == ["text_read", reader_id, "lab", "claude", "s\\x1b[2J"]
