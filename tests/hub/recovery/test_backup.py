import json
import os
import shutil
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
import zstandard

from seshmagic.hub.admin.objects import hold_off_removals
from seshmagic.hub.admin.recovery.archive import read_manifest
from seshmagic.hub.core.jobs import Kind, Runner
from seshmagic.hub.features import JOBS
from tests.support import wire
from tests.support.audit import findings
from tests.support.installation import scratch_installation
from tests.support.postgres import fetch_value
from tests.support.remains import tables

TEXT = "".join(f'{{"said":"quokka {number} {os.urandom(40).hex()}"}}\n' for number in range(3000))
CHANGED_BY_A_RESTORE = {
    "ledger",
    "ledger_state",
    "tenants",
    "audit_entries",
    "audit_logs",
    "tokens",
    "sources",
}
SCHEMA = """
    SELECT indexdef FROM pg_indexes WHERE schemaname = 'public'
    UNION ALL SELECT conname || pg_get_constraintdef(oid) FROM pg_constraint WHERE connamespace = 2200
    UNION ALL SELECT tgname || tgenabled::text FROM pg_trigger WHERE NOT tgisinternal ORDER BY 1
"""


def fill(hub):
    wire.Installation().publish(hub.admin, "run", 30)
    wire.upload(hub.admin, wire.envelope("s1", TEXT)).raise_for_status()
    wire.upload(hub.admin, wire.envelope("s2")).raise_for_status()
    hub.finish_jobs()


def contents(server):
    return {
        table: sorted(server.sql(f"SELECT md5(t::text) FROM {table} AS t"))
        for table in set(tables(server)) - CHANGED_BY_A_RESTORE
    }


def test_a_restore_gives_back_every_row_index_key_and_trigger(site):
    fill(hub := site.start())
    rows, schema = contents(site.server), site.server.sql(SCHEMA)
    site.back_up()

    site.restore()

    restored = site.start()
    assert (contents(site.server), site.server.sql(SCHEMA)) == (rows, schema)
    assert wire.read_raw(restored.http(hub.admin_token), "s1").text == TEXT
    assert wire.upload(restored.admin, wire.envelope("s3")).is_success
    assert findings(restored) == []


def test_another_program_s_tables_are_neither_backed_up_nor_touched_by_a_restore(site):
    fill(site.start())
    own = set(tables(site.server)) - {"alembic_version"}
    fetch_value(site.database_url, "CREATE TABLE shop (id serial)")
    fetch_value(site.database_url, "INSERT INTO shop DEFAULT VALUES")
    site.back_up()
    manifest = read_manifest(site.backup)
    assert set(manifest.tables) == own
    assert manifest.sequences
    assert "shop_id_seq" not in manifest.sequences

    site.destroy()
    fetch_value(site.database_url, "CREATE TABLE shop AS SELECT 7 AS id")
    site.operate("restore", site.backup)

    assert fetch_value(site.database_url, "SELECT array_agg(id) FROM shop") == [7]


def test_a_backup_is_private_and_holds_neither_the_key_nor_readable_text(site):
    fill(site.start())

    advice = site.back_up().err

    assert "master key is NOT in it" in advice
    assert "SESHMAGIC_MASTER_KEY" in advice
    for path in [site.backup, *site.backup.iterdir()]:
        assert not path.stat().st_mode & 0o077
    packed = b"".join(zstandard.open(path).read() for path in site.backup.glob("*.zst"))
    assert b"runner-7" in packed
    for secret in (b"quokka", site.key, b64encode(site.key)):
        assert secret not in packed + (site.backup / "manifest.json").read_bytes()


def test_a_backup_taken_during_writes_is_of_one_moment(site):
    hub, lab = site.start(), wire.Installation()
    with ThreadPoolExecutor(1) as thread:
        backing_up, number = thread.submit(site.back_up), 0
        while not backing_up.done():
            number += 1
            lab.publish(hub.admin, "run", number)
            wire.upload(hub.admin, wire.envelope("s1", '{"n":1}\n' * number)).raise_for_status()
        backing_up.result()

    site.restore()

    assert findings(site.start()) == []


def test_what_cannot_be_restored_is_refused_and_changes_nothing(site, user):
    fill(site.start())
    site.back_up()
    assert "is not empty" in user.run("backup", site.backup).err
    assert "never overwrites a hub" in user.run("restore", site.backup).err
    site.destroy()
    manifest = json.loads((site.backup / "manifest.json").read_text())
    chunks = (site.backup / "chunks.copy.zst").read_bytes()

    for name, content, complaint in [
        ("chunks.copy.zst", chunks[:-1], "chunks.copy.zst is missing or damaged"),
        ("records.copy.zst", None, "records.copy.zst is missing or damaged"),
        ("manifest.json", None, "not a finished 'seshmagic backup'"),
        ("manifest.json", b'{"format": 1, "hub', "manifest.json is missing or damaged"),
        ("manifest.json", b'{"format": 2}', "newer release"),
        ("manifest.json", json.dumps(manifest | {"schema": "9999"}).encode(), "newer than this release"),
        (
            "manifest.json",
            json.dumps(manifest | {"tables": manifest["tables"] | {"versions": ["id"]}}).encode(),
            "the database refused the backup",
        ),
    ]:
        spoilt = shutil.copytree(site.backup, user.home / os.urandom(4).hex())
        (spoilt / name).unlink()
        if content:
            (spoilt / name).write_bytes(content)
        done = user.run("restore", spoilt)
        assert (done.status, complaint in done.err) == (1, True), done.err
        assert fetch_value(site.database_url, "SELECT to_regclass('tenants')") is None

    assert "holds the hub as of" in site.operate("restore", "--verify", site.backup).out
    assert fetch_value(site.database_url, "SELECT to_regclass('tenants')") is None


def test_a_backup_from_before_a_rotation_is_moved_to_the_present_key(site, user):
    fill(site.start())
    site.back_up()
    site.operate("tenant", "create", "younger")
    site.destroy()
    (old_key := user.home / "old.key").write_bytes(b64encode(site.key) + b"\r\n")
    site.key = os.urandom(32)
    user.export(SESHMAGIC_MASTER_KEY=b64encode(site.key).decode())

    assert "which is another: pass its file with --key-file" in user.run("restore", site.backup).err
    site.operate("restore", site.backup, "--key-file", old_key)

    assert wire.read_raw(site.start().admin, "s1").text == TEXT
    site.operate("check", "--deep")


def test_an_embedded_hub_is_destroyed_and_comes_back_from_its_backup_and_its_key():
    with scratch_installation() as machine:
        backup, key = machine.directory / "backup", machine.directory / "kept.key"
        served = machine.serve()
        headers = {"Authorization": f"Bearer {served.admin_token}"}
        with httpx.Client(base_url=served.url, headers=headers, trust_env=False) as admin:
            wire.upload(admin, wire.envelope("s1", TEXT)).raise_for_status()
        assert str(machine.data / "master.key") in machine.run("backup", backup).stderr
        shutil.copy(machine.data / "master.key", key)
        served.press_ctrl_c()
        shutil.rmtree(machine.data)

        assert "--key-file" in machine.run("restore", backup).stderr
        report = machine.output("restore", backup, "--key-file", key)

        assert "ledger: NOT FOUND" in report
        assert "Not covered: " in report
        with httpx.Client(base_url=machine.serve().url, headers=headers, trust_env=False) as admin:
            assert wire.read_raw(admin, "s1").text == TEXT


@pytest.mark.long
def test_bodies_in_a_bucket_come_back_to_a_bucket_or_to_the_database(bucket_site, s3):
    site = bucket_site
    fill(hub := site.start())
    wire.upload(hub.admin, wire.envelope("doomed", TEXT))
    hub_id = site.server.hub.id
    site.back_up()
    hub.admin.delete("/v1/sessions/doomed?harness=claude").raise_for_status()
    s3.store.delete(list(s3.objects_of(hub_id)))

    recovery = site.restore()

    hub = site.start()
    assert (recovery["ledger"], recovery["replayed"]) == ("s3://bodies/hubs/ledger", {"session_erased": 1})
    assert wire.read_raw(hub.admin, "s1").text == TEXT
    assert not wire.read_raw(hub.admin, "doomed").is_success
    hub.finish_jobs()
    assert (
        len(s3.objects_of(hub_id))
        == len(site.server.sql("SELECT object FROM chunks WHERE sealed IS NULL"))
        > 0
    )

    site.user.export(SESHMAGIC_BLOB_URL="")
    site.options = {}
    site.restore()

    hub = site.start()
    assert wire.read_raw(hub.admin, "s1").text == TEXT
    assert findings(hub) == []


def test_no_object_is_removed_during_a_backup_and_a_lost_one_does_not_stop_it(bucket_site, s3):
    site = bucket_site
    site.options["run_jobs"] = False
    fill(hub := site.start())
    own = site.server.hub
    objects = s3.objects_of(own.id)
    hub.admin.delete("/v1/sessions/s1?harness=claude").raise_for_status()
    hub.sql("UPDATE jobs SET due_at = now()")

    async def during_a_backup():
        async with own.db.transaction() as tx:
            await hold_off_removals(tx)
            await Runner(own, JOBS).run_batch(hub.id, Kind.REMOVE_OBJECT)

    site.server.call(during_a_backup())
    assert s3.objects_of(own.id) == objects
    hub.finish_jobs()
    assert s3.objects_of(own.id) < objects

    s3.store.delete(list(s3.objects_of(own.id)))
    done = site.user.run("backup", site.backup)
    assert (done.status, "the bucket lacked 1 object" in done.err) == (1, True)
    site.operate("restore", "--verify", site.backup)


def test_versions_that_a_database_restored_without_its_bucket_cannot_read_are_resent(bucket_site):
    site = bucket_site
    fill(hub := site.start())
    short, long = (wire.envelope("grown", text) for text in (TEXT[:5000], TEXT))
    for body in (long, short):
        wire.upload(hub.admin, body).raise_for_status()
    with site.copied():
        hub = site.start()
        hub.end_recovery_window()
        wire.delete(hub.admin, long).raise_for_status()
        hub.finish_jobs()

    [failure] = site.operate("recover", "--json").json["failures"]
    assert "no longer has all of 1 version" in failure
    site.user.export(SESHMAGIC_BLOB_URL="s3://bodies/mistyped")
    assert "has none of this hub's objects" in site.user.run("recover", "--drop-unreadable").err
    site.user.export(SESHMAGIC_BLOB_URL=site.options["blob_url"])
    assert "Dropped 1 unreadable version" in site.operate("recover", "--drop-unreadable").err

    hub = site.start()
    assert wire.upload(hub.admin, short).json()["duplicate"] is False
    assert wire.upload(hub.admin, long).status_code == 410
    assert [wire.read_raw(hub.admin, each).text for each in ("grown", "s1")] == [short["raw"], TEXT]
    assert findings(hub) == []
