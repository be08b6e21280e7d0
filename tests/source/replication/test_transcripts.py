import json

import pytest

from seshmagic.protocol.errors import NotFound
from seshmagic.protocol.inventory import Capture
from seshmagic.source import Settings, Source
from seshmagic.source.push.exclusions import Exclusions
from seshmagic.web.local.reads import LocalReads
from tests.source.archive.transcripts import record, transcript
from tests.source.replication.evidence import local_facts
from tests.support.appends import sessions_in
from tests.support.natives import claude_line


def keep(source, session="s", lines=2, run="run"):
    captured = source.archive.capture(run, "claude", session, transcript(session, lines))
    return run, "claude", session, captured.archive_sha256


def remote_receipts(source, run="run"):
    receipts = source.inventory.items(run, Capture)
    return [
        (each.availability, each.transcript_revision) for each in receipts if each.destination == "remote"
    ]


def replicas(source, name):
    return [replica.status for replica in source.archive.deletion(*name).deletion.replicas]


def test_the_hubs_receipt_comes_back_to_every_run_that_captured_the_version(source, site):
    keep(source), keep(source, run="other")

    report = source.sync()

    stored = site.client.transcripts.get(site.identity("s"))
    assert (report.done, report.backlog.sent.transcripts) == (True, 1)
    assert stored.raw.encode() == transcript("s", 2)
    assert stored.metadata.tags == ["execution_id:run", "execution_id:other"]
    for run in ("run", "other"):
        assert remote_receipts(source, run) == [("present", stored.content_hash)]
        assert site.facts(run) == local_facts(source, run)


def test_a_longer_version_is_the_latest_even_if_its_times_run_backwards(source, site):
    keep(source, lines=9)
    longer = transcript("s", 9) + record("s", 1, uuid="late")
    source.archive.capture("run", "claude", "s", longer)

    source.sync()

    assert site.client.transcripts.raw(site.identity("s")) == longer


def test_with_capture_replication_off_only_inventories_travel(connect, site):
    source = connect(capture_replication_enabled=False)
    keep(source)

    assert source.sync().done

    assert site.facts("run") == local_facts(source, "run")
    assert not any("/v1/transcripts" in each.target for each in site.requests)


def test_a_deletion_propagates_and_the_hub_then_refuses_the_version(source, site):
    name = keep(source)
    source.sync()
    [upload] = [each for each in site.requests if "/v1/transcripts" in each.target]
    assert source.archive.delete(*name).deletion.replication == "propagate"
    assert replicas(source, name) == ["queued"]

    assert source.sync().done

    assert replicas(source, name) == ["propagated"]
    assert json.loads(site.forward(upload)[1])["results"][0]["status"] == 410
    with pytest.raises(NotFound):
        site.raw("s")


async def test_the_panel_calls_a_replica_deleted_only_once_the_hub_has_said_so(source, site):
    async def remark():
        [body] = (await LocalReads(source).run(source.run("run"), None)).bodies.values()
        return body.remarks[-1]

    name = keep(source)
    source.sync(), source.reconstruct()
    assert await remark() == "replica present"

    source.archive.delete(*name)
    assert await remark() == "replica present until the hub is told of the deletion"

    source.sync()
    assert (await remark()).startswith("replica deleted")
    keep(source, lines=3), source.reconstruct()
    assert await remark() == "replica of an earlier version"


def test_a_hub_that_is_no_longer_set_keeps_the_deletion_pending(connect, open_source):
    name = keep(source := connect())
    source.sync()

    deletion = open_source().archive.delete(*name).deletion

    assert (deletion.replication, [each.status for each in deletion.replicas]) == ("disabled", ["pending"])


def test_deleted_and_revoked_bytes_never_leave_the_machine(source, site):
    source.archive.delete(*keep(source, "s"))
    source.archive.revoke(*keep(source, "t"))

    assert source.sync().done

    assert [each.method for each in site.requests if "/v1/transcripts" in each.target] == ["DELETE"]


def test_a_session_that_was_resumed_in_an_excluded_project_stays_here(source, site):
    Exclusions([]).edited(source.home, ["/code/bank"], [])
    source.archive.capture("run", "claude", "s", claude_line("s") + claude_line("s", cwd="/code/bank"))

    sent = source.sync().backlog.sent

    assert (sent.transcripts, sent.withheld) == (0, 1)


def test_a_deletion_bars_later_captures_of_its_text_until_it_is_restored(source, site, clock):
    short, _ = keep(source, lines=1), keep(source, lines=2)
    source.sync()
    source.archive.delete(*short)
    clock.now += 1
    keep(source, lines=3)

    assert source.sync().done
    assert site.raw("s") == transcript("s", 2)

    [deletion] = site.tenant.admin.get("/v1/deletions").json()["items"]
    site.tenant.admin.post("/v1/deletions/restore", json={"ids": [deletion["id"]]}).raise_for_status()
    source.sync()
    assert site.raw("s") == transcript("s", 3)


def test_only_the_news_of_a_restoration_has_its_own_session_judged_again(source, site, clock):
    catalogue, short = source.archive.catalogue, keep(source, lines=1)
    [deleted] = catalogue.select("true")
    source.archive.delete(*short)
    clock.now += 1
    keep(source, lines=2)
    source.sync()

    def withheld_after(content_hash, destination_id):
        catalogue.note_restoration(content_hash, destination_id)
        return source.database.execute("SELECT count(*) FROM withheld_versions").fetchone()[0]

    assert withheld_after("sha256:of-another-session", "runs") == 1
    assert withheld_after(deleted.content_hash, "runs") == 0
    source.database.execute("INSERT INTO withheld_versions SELECT max(version_id), '' FROM versions")
    assert withheld_after(deleted.content_hash, "files") == 1


def test_an_erasure_reaches_what_was_captured_under_an_earlier_source_id(source, site):
    with Source(source.home, Settings(source_instance_id="earlier", replication_enabled=False)) as earlier:
        name = keep(earlier, lines=1)
        keep(source, lines=2)
        source.sync()
        site.client.erasures.erase("claude", "s")

        source.sync()

        assert earlier.archive.read(*name).status == "deleted"


def test_a_deletion_reaches_the_copy_that_push_sent(user, source, site):
    file = user.home / "0b7e6a52-1c1e-4a57-9d0c-5a3f1f0c2d11.jsonl"
    file.write_bytes(transcript(file.stem, 2))
    user.export(SESHMAGIC_URL=site.url, SESHMAGIC_TOKEN=site.token, SESHMAGIC_SOURCE="ci")
    assert user.run("push", "--yes", file).status == 0
    assert site.raw(file.stem) == file.read_bytes()

    source.archive.delete(*keep(source, file.stem))
    source.sync()

    with pytest.raises(NotFound):
        site.raw(file.stem)
    assert file.exists()


def test_a_version_deleted_on_the_hub_is_erased_here_and_then_acknowledged(source, site):
    short, long = keep(source, lines=1), keep(source, lines=3)
    source.sync()
    latest = site.client.transcripts.get(site.identity("s")).content_hash
    site.client.transcripts.delete(site.identity("s"), latest)
    seen_at_acknowledgement = []

    def watch(request):
        if request.target == "/v1/tombstones/ack":
            seen_at_acknowledgement.append(source.archive.deletion(*long).deletion.local_status)

    site.intercept = watch
    report = source.sync()
    source.sync()

    assert (report.done, report.backlog.sent.erased, seen_at_acknowledgement) == (True, 1, ["deleted"])
    assert [source.archive.read(*name).status for name in (short, long)] == ["present", "deleted"]
    assert replicas(source, long) == ["propagated"]
    assert not any(each.method == "DELETE" for each in site.requests)


def test_an_erased_session_is_erased_here_and_so_are_its_later_captures(source, site):
    early, other = keep(source), keep(source, "t")
    source.sync()
    site.client.erasures.erase("claude", "s")

    source.sync()
    late = keep(source, lines=5)

    assert [source.archive.read(*name).status for name in (early, late, other)] == [
        "deleted",
        "deleted",
        "present",
    ]
    assert len(list((source.home / "archive").rglob("*.zst"))) == 1
    assert source.sync().done


def test_another_sources_deletion_leaves_our_copy_alone(connect, site):
    ours, theirs = connect(), connect("theirs", source_instance_id="laptop")
    name = keep(ours)
    theirs.archive.delete(*keep(theirs))

    assert theirs.sync().done
    assert ours.sync().done

    assert ours.archive.read(*name).status == "present"


def test_a_410_ends_the_upload_but_only_the_feed_erases(source, site):
    site.intercept = lambda request: (410, b"gone") if "/v1/transcripts" in request.target else None
    name = keep(source)

    report = source.sync()

    assert (report.done, report.backlog.sent.barred) == (True, 1)
    assert [availability for availability, _ in remote_receipts(source)] == ["missing"]
    assert source.archive.read(*name).status == "present"


def test_a_lost_body_is_reported_and_holds_up_nothing_else(source, site):
    lost = keep(source)
    next((source.home / "archive").rglob("*.zst")).unlink()
    keep(source, "t")

    assert [item.code for item in source.sync().backlog.items] == ["body_lost"]

    assert site.raw("t") == transcript("t", 2)
    source.archive.delete(*lost)
    assert source.sync().done


def test_expiry_stays_local_and_a_deletion_still_names_the_hubs_longer_version(connect, site, clock):
    source = connect(local_body_retention_seconds=10)
    short, long = keep(source, lines=1), keep(source, lines=3)
    clock.now += 11

    report = source.sync()

    assert (report.expired, report.held) == (2, {})
    assert source.archive.deletion(*long).deletion.replication == "not_applicable"
    assert source.sync().done
    assert site.raw("s") == transcript("s", 3)
    assert [each.archive_sha256 for each in source.archive.delete(*short).deletion.longer_versions] == [
        long[3]
    ]


@pytest.mark.parametrize("limit", [{"local_body_retention_seconds": 10}, {"local_body_max_bytes": 1}])
def test_a_body_does_not_expire_before_the_hub_has_it(connect, site, clock, limit):
    source = connect(**limit)
    name = keep(source)
    clock.now += 11
    site.intercept = lambda _: (400, b"")

    for report in (source.sync(seconds=0), source.sync()):
        assert (report.expired, report.held) == (0, {"the hub has not received it yet": 1})

    site.intercept = None
    assert (source.sync().expired, source.archive.read(*name).status) == (1, "expired")
    assert site.raw("s") == transcript("s", 2)


def test_confirmed_expiry_waits_for_the_attestation_and_for_the_hubs_copy(connect, site, clock):
    settings = {"local_body_retention_seconds": 10, "archive_confirm_enabled": True}
    attested = connect(**settings, archive_offsite_backup_attested=True)
    sent, unsent = keep(attested, "s"), keep(attested, "t")
    site.intercept = lambda it: (400, b"") if "t" in sessions_in(it) else None
    clock.now += 11

    assert connect(**settings).sync().expired == 0
    assert attested.sync().held == {"the hub holds no copy": 1}
    site.intercept = None
    assert attested.sync().expired == 0
    assert [attested.archive.read(*name).status for name in (sent, unsent)] == ["expired", "present"]

    clock.now += 3600
    assert attested.sync().expired == 1
