import shutil
import subprocess

import pytest

from seshmagic.hub.admin import sign_ins, tenants, tokens
from seshmagic.hub.admin.recovery import replay, service
from seshmagic.hub.admin.tenants import remove_tenant
from seshmagic.hub.core.embedded.binaries import postgres_binaries
from seshmagic.protocol.errors import Conflict, Unavailable
from seshmagic.protocol.people import Provider
from tests.support import wire
from tests.support.audit import findings
from tests.support.hub import Tenant
from tests.support.installation import scratch_installation, wait_for
from tests.support.postgres import create_database
from tests.support.remains import stored_text
from tests.web.visiting import send_form, signed_in

DELETED = wire.envelope("deleted", "a private word\n")
RESTORED, WAITING = wire.envelope("restored", "wanted back\n"), wire.envelope("waiting", "undecided\n")
UNSEEN = wire.envelope("unseen", "sent and deleted after the backup\n")
PROVIDER = Provider("https://id.example.com", "hub")


class Story:
    """A tenant before a backup, and all that it forbids afterwards."""

    def __init__(self, hub):
        self.leaked, self.retired = hub.token("read"), hub.token("capture", source="old-laptop")
        self.admin_token = hub.admin_token
        hub.assign("lab", team="before")
        wire.upload(hub.admin, wire.envelope("theirs", "private\n"), "old-laptop").raise_for_status()
        self.old_team = hub.token("read", team="before")
        self.leavers = hub.token("read", bearer=tokens.Bearer("leaver@example.com"))
        for body in (
            DELETED,
            RESTORED,
            WAITING,
            wire.envelope("erased"),
            wire.envelope("kept", "the word is xyzzy-plugh\n"),
        ):
            wire.upload(hub.admin, body).raise_for_status()

    def forbid(self, hub):
        self.brief = hub.token("read")
        wire.upload(hub.admin, UNSEEN)
        for reply in (
            wire.delete(hub.admin, DELETED),
            wire.delete(hub.admin, UNSEEN),
            wire.settle(hub.admin, "purge"),
            wire.delete(hub.admin, RESTORED),
            wire.settle(hub.admin, "restore"),
            wire.delete(hub.admin, WAITING),
            hub.admin.put("/v1/policy/recovery", json={"recovery_window_seconds": 0}),
            hub.admin.delete("/v1/sessions/erased?harness=claude"),
            hub.admin.post("/v1/redaction/rules", json={"text": "xyzzy-plugh"}),
            hub.admin.post("/v1/sources/old-laptop/retire"),
            hub.admin.post("/v1/bulk-erasures", json={"source_instance_id": "old-laptop"}),
            hub.admin.post("/v1/sources/lab/assign", json={"team": "after"}),
            hub.admin.delete("/v1/people?email=leaver@example.com"),
            hub.admin.put("/v1/policy", json={"retention_days": 1}),
            hub.admin.put("/v1/policy", json={"retention_days": 400}),
        ):
            reply.raise_for_status()
        operator = hub.server.call(tenants.operator_of(hub.server.hub, hub.name))
        hub.server.call(sign_ins.set_provider(hub.server.hub, operator, PROVIDER, "client-secret"))
        for token in (self.leaked, self.brief):
            hub.server.call(tokens.revoke_by_name(hub.server.hub, token))

    def assert_still_forbidden(self, hub):
        admin = hub.http(self.admin_token)
        assert wire.read_raw(admin, "kept").text.startswith("the word is [")
        assert "private" not in stored_text(hub)
        assert "xyzzy" not in stored_text(hub)
        for body in (DELETED, UNSEEN, WAITING, wire.envelope("erased", "more\n")):
            assert not wire.read_raw(admin, body["session_id"]).is_success
            assert wire.upload(admin, body).status_code == 410
        for token in (self.leaked, self.retired, self.brief, self.leavers):
            assert hub.http(token).get("/v1/whoami").status_code == 401
        assert wire.read_raw(hub.http(self.old_team), "kept").status_code == 404
        assert hub.sql("SELECT settings ->> 'issuer', sealed_secret IS NULL FROM providers") == [
            (PROVIDER.issuer, False)
        ]
        [receipt] = admin.get("/v1/bulk-erasures").json()["items"]
        assert (receipt["source_instance_id"], receipt["sessions"], receipt["versions"]) == (
            "old-laptop",
            1,
            1,
        )
        assert admin.get("/v1/people").json()["items"][0]["removed_at"]
        with pytest.raises(Conflict):
            hub.token("read", secret=self.brief)
        assert admin.get("/v1/policy").json() == {"retention_days": 400}
        assert admin.get("/v1/policy/recovery").json() == {"recovery_window_seconds": 0}
        assert wire.delete(admin, RESTORED).status_code == 204
        assert wire.read_raw(admin, "restored").text == RESTORED["raw"]
        [waiting] = admin.get("/v1/deletions").json()["items"]
        assert (waiting["session_id"], waiting["size_bytes"]) == ("waiting", len(WAITING["raw"]))
        assert findings(hub) == []


def epoch(hub):
    return hub.sql("SELECT epoch FROM tenants WHERE id = :id", id=hub.id)[0].epoch


def postgres(program, *arguments):
    subprocess.run([postgres_binaries() / program, *arguments], check=True)


def test_a_restore_undoes_no_deletion_revocation_or_scrub_even_when_repeated(site):
    story = Story(hub := site.start())
    site.back_up()
    story.forbid(hub)

    recovery = site.restore()

    story.assert_still_forbidden(hub := site.start())
    assert recovery["replayed"] == {
        "version_deleted": 4,
        "version_purged": 2,
        "version_restored": 1,
        "recovery_window_changed": 1,
        "session_erased": 1,
        "rule_added": 1,
        "source_retired": 1,
        "copy_erased": 1,
        "receipt_written": 2,
        "source_assigned": 1,
        "person_removed": 1,
        "provider_changed": 1,
        "token_revoked": 4,
        "policy_changed": 1,
    }
    assert recovery["epochs"] == {"acme": epoch(hub)}
    assert recovery["restored_to"] < recovery["ledger_until"] == recovery["uncovered"][0]["since"]

    again = site.restore()

    story.assert_still_forbidden(site.start())
    assert (again["failures"], again["uncovered"][0]) == ([], recovery["uncovered"][0])


def test_a_restore_revives_no_cookie_that_was_signed_out(site):
    browser = signed_in(site.start())
    stolen = dict(browser.cookies)
    site.back_up()
    send_form(browser, "/sign-out")

    site.restore()

    thief = (hub := site.start()).http()
    thief.cookies = stolen
    assert thief.get("/runs").status_code == 303
    assert signed_in(hub).get("/runs").status_code == 200


def test_the_ledger_has_each_change_before_its_reply(site, user):
    story = Story(hub := site.start())
    site.back_up()
    story.forbid(hub)
    at_the_crash = shutil.copytree(site.ledger, user.home / "at the crash")
    site.stop()
    shutil.rmtree(site.ledger)
    at_the_crash.rename(site.ledger)

    site.restore()

    story.assert_still_forbidden(site.start())
    assert not any(b"deleted" in path.read_bytes() for path in site.ledger.glob("*/[!.]*"))


def test_a_hub_puts_a_plain_pg_restore_right_before_it_serves(site, user):
    story = Story(hub := site.start())
    postgres("pg_dump", "--format=custom", "--file", user.home / "dump", site.database_url)
    story.forbid(hub)
    site.destroy()
    postgres("pg_restore", "--exit-on-error", "--dbname", site.database_url, user.home / "dump")

    story.assert_still_forbidden(hub := site.start())

    assert "session erased 1" in site.operate("recover").out
    started = epoch(hub)
    site.stop()
    assert epoch(site.start()) == started > 1


def test_an_older_copy_of_the_files_starts_an_epoch_though_nothing_was_deleted(site):
    site.start()
    assert "no sign" in site.operate("recover").out
    with site.copied():
        wire.upload(site.start().admin, DELETED).raise_for_status()

    assert epoch(site.start()) > 1


@pytest.mark.parametrize("shift", ["-1 hour", "+1 hour"], ids=["first to stamp", "another node stamped"])
def test_a_running_node_notices_that_its_database_went_back(site, monkeypatch, shift):
    monkeypatch.setattr(service, "COPY_EVERY_SECONDS", 0.05)
    hub = site.start()
    token = hub.token("read")
    hub.server.call(tokens.revoke_by_name(hub.server.hub, token))

    hub.sql(f"""WITH unrevoked AS (UPDATE tokens SET revoked_at = NULL), unlisted AS (DELETE FROM ledger)
               UPDATE ledger_state SET stamp = stamp + interval '{shift}'""")

    wait_for(lambda: epoch(hub) > 1)
    assert hub.http(token).get("/v1/whoami").status_code == 401


def test_without_the_ledger_the_gap_is_reported_and_another_nodes_copy_closes_it(site, user):
    story = Story(hub := site.start())
    site.back_up()
    story.forbid(hub)
    site.stop()
    site.options["ledger_directory"] = site.ledger.rename(user.home / "other node")

    blind = site.restore()

    assert (blind["ledger_until"], blind["replayed"]) == (None, {})
    assert blind["uncovered"] == [{"since": blind["restored_to"], "until": blind["at"]}]

    story.assert_still_forbidden(hub := site.start())
    informed = site.operate("recover", "--json").json
    assert informed["epochs"] == blind["epochs"] == {"acme": epoch(hub)}
    assert informed["uncovered"] == [{"since": informed["ledger_until"], "until": blind["at"]}]


def test_a_removed_tenant_stays_removed_and_a_younger_one_keeps_its_tombstones(site):
    hub = site.start()
    removed = hub.neighbour()
    wire.upload(removed.admin, DELETED)
    site.back_up()
    wire.delete(removed.admin, DELETED)
    site.server.call(remove_tenant(site.server.hub, removed.name))
    site.operate("tenant", "create", removed.name)
    namesake = Tenant(site.server, removed.name)
    wire.delete(namesake.admin, UNSEEN)
    namesake.admin.post("/v1/redaction/rules", json={"text": "private"}).raise_for_status()

    assert site.restore()["failures"] == []

    namesake = site.start(removed.name)
    assert namesake.http(removed.admin_token).get("/v1/whoami").status_code == 401
    assert not wire.read_raw(namesake.admin, "deleted").is_success
    assert wire.upload(namesake.admin, UNSEEN).status_code == 410
    assert wire.upload(namesake.admin, DELETED).is_success
    assert "private" not in stored_text(namesake)
    held = {row.id.hex for row in site.server.sql("SELECT id FROM ledger")}
    assert {path.name for path in (site.ledger / site.server.hub.id.hex).iterdir()} == held | {"0" * 32}


@pytest.mark.parametrize(("cause", "status"), [(KeyboardInterrupt, 130), (Unavailable("a process died"), 1)])
def test_a_recovery_that_is_cut_off_is_finished_at_the_next_start(site, monkeypatch, cause, status):
    story = Story(hub := site.start())
    site.back_up()
    story.forbid(hub)
    site.destroy()
    sound, calls = replay.replay, []

    async def dying(hub, change):
        calls.append(change)
        if len(calls) == 3:
            raise cause
        await sound(hub, change)

    monkeypatch.setattr(replay, "replay", dying)
    assert site.user.run("restore", site.backup).status == status

    story.assert_still_forbidden(hub := site.start())
    assert epoch(hub) > 1


def test_a_damaged_entry_is_reported_and_the_others_are_replayed(site, user):
    hub = site.start()
    site.back_up()
    wire.delete(hub.admin, DELETED)
    wire.delete(hub.admin, UNSEEN)
    [(damaged,)] = hub.sql("SELECT id FROM ledger WHERE change->>'session_id' = 'deleted'")
    next(site.ledger.glob(f"*/{damaged.hex}")).write_bytes(b"")
    site.destroy()

    done = user.run("restore", site.backup)

    assert (done.status, "1 file of the ledger cannot be read" in done.out) == (1, True)
    assert wire.upload(site.start().admin, UNSEEN).status_code == 410


def test_a_ledger_that_cannot_be_written_stops_no_deletion_and_catches_up(site, user):
    site.options["metrics_token"] = "m" * 16
    hub = site.start()
    site.back_up()
    aside = site.ledger.rename(user.home / "unmounted")
    site.ledger.touch()

    assert wire.delete(hub.admin, DELETED).status_code == 204
    assert "seshmagic_ledger_up 0" in hub.http("m" * 16).get("/metrics").text

    site.ledger.unlink()
    aside.rename(site.ledger)
    assert site.restore()["replayed"] == {"version_deleted": 1}


def test_a_restored_database_is_not_served_while_its_ledger_cannot_be_read(site, user):
    site.start()
    site.back_up()
    site.destroy()
    shutil.rmtree(site.ledger)
    site.ledger.touch()

    for command in (["restore", site.backup], ["recover"]):
        assert "must be replayed from it first" in user.run(*command).err


def test_a_node_does_not_start_with_a_ledger_directory_that_it_cannot_write(postgres_url):
    with scratch_installation() as machine:
        done = machine.run(
            "serve",
            "--port",
            "0",
            SESHMAGIC_DATABASE_URL=create_database(postgres_url),
            SESHMAGIC_LEDGER_DIR="/dev/null/ledger",
        )

    assert (done.returncode, "cannot write the ledger to /dev/null/ledger" in done.stderr) == (1, True)
