"""Backup, destroy, restore and resend, with the ledger lost too: the sources are all that is left."""

import shutil

import httpx

from seshmagic.source import Source
from tests.source.archive.transcripts import transcript
from tests.source.replication.evidence import add_members
from tests.support import natives, wire
from tests.support.audit import findings
from tests.support.natives import uuid


def connect(site, hub):
    token = hub.token("inventory", "capture", source="lab")
    site.user.export(SESHMAGIC_URL=site.url, SESHMAGIC_TOKEN=token, SESHMAGIC_SOURCE="lab")


def lose_all_but_the_backup(site):
    site.stop()
    shutil.rmtree(site.ledger)
    epoch = site.restore()["epochs"]["acme"]
    return site.start(), epoch


def inventories(hub, *runs):
    return [hub.admin.get(f"/v1/workflow-runs/lab/{run}/sessions").json() for run in runs]


def actions_since_the_restore(hub):
    actions = [row.action for row in hub.sql("SELECT action FROM audit_entries ORDER BY id")]
    return actions[actions.index("epoch_started") :]


def test_sync_notices_a_restore_and_resends_deletions_first_and_then_what_is_missing(site, user):
    connect(site, hub := site.start())
    with Source() as source:
        for session in ("kept", "erased"):
            source.archive.capture("monday", "claude", session, transcript(session, 2))
        deleted = source.archive.capture("monday", "claude", "deleted", transcript("deleted", 2))
        site.operate("sync")
        site.back_up()
        source.archive.delete("monday", "claude", "deleted", deleted.archive_sha256)
        source.archive.capture("monday", "claude", "kept", transcript("kept", 5))
        add_members(source, "tuesday", range(40))
    hub.admin.delete("/v1/sessions/erased?harness=claude").raise_for_status()
    site.operate("sync")
    before = inventories(hub, "monday", "tuesday")

    hub, epoch = lose_all_but_the_backup(site)
    assert wire.read_raw(hub.admin, "deleted").is_success

    for _ in range(2):
        noticed = user.run("sync")
        assert (noticed.status, "run 'seshmagic sync --resend'" in noticed.err) == (1, True)
        assert not any(wire.read_raw(hub.admin, session).is_success for session in ("deleted", "erased"))
        site.operate("audit", "verify", "--accept-epoch", epoch)
    assert "went back in time" in user.run("source", "status").out

    site.operate("sync", "--resend")

    assert inventories(hub, "monday", "tuesday") == before
    assert wire.read_raw(hub.admin, "kept").content == transcript("kept", 5)
    assert site.operate("sync").out == f"Up to date with {site.url}\n"
    assert findings(hub) == []


def test_a_resend_that_comes_before_any_notice_still_begins_with_the_deletions(site, user):
    connect(site, hub := site.start())
    with Source() as source:
        deleted = source.archive.capture("monday", "claude", "deleted", transcript("deleted", 2))
        site.operate("sync")
        site.back_up()
        source.archive.capture("monday", "claude", "later", transcript("later", 2))
        source.archive.delete("monday", "claude", "deleted", deleted.archive_sha256)
    site.operate("sync")
    hub, _ = lose_all_but_the_backup(site)

    resent = user.run("sync", "--resend", "--json").json

    assert (resent["backlog"]["items"], resent["backlog"]["resend_due"]) == ([], False)
    actions = actions_since_the_restore(hub)
    assert actions.index("version_deleted") < actions.index("revision_published")
    assert actions.index("version_deleted") < actions.index("version_stored")


def test_push_notices_a_restore_and_never_brings_back_what_the_hub_had_deleted(site, user):
    connect(site, hub := site.start())
    erased, deleted, captured, later, fresh = map(uuid, range(5))
    natives.claude(user.home, erased)
    site.operate("push", "--yes")
    site.back_up()
    paths = {session: natives.claude(user.home, session) for session in (deleted, captured)}
    site.operate("push")
    hub.admin.delete(f"/v1/sessions/{erased}?harness=claude").raise_for_status()
    wire.delete(hub.admin, wire.envelope(deleted, paths[deleted].read_text())).raise_for_status()
    natives.claude(user.home, later)
    site.operate("push")
    with Source() as source:
        kept = source.archive.capture("run", "claude", captured, paths[captured].read_bytes())
        source.archive.delete("run", "claude", captured, kept.archive_sha256)

    hub, epoch = lose_all_but_the_backup(site)
    natives.claude(user.home, fresh)
    natives.claude(user.home, erased, text="it grew")
    noticed = user.run("push")

    assert (noticed.status, "run 'seshmagic push --resend'" in noticed.err) == (1, True)
    site.operate("audit", "verify", "--accept-epoch", epoch)
    connect(site, hub)
    resent = site.operate("push", "--resend", "--yes", "--json").json
    assert (resent["deletions_repeated"], resent["counts"]["sent"], resent["counts"]["deleted"]) == (3, 1, 3)
    served = [each for each in map(uuid, range(5)) if wire.read_raw(hub.admin, each).is_success]
    assert served == [later, fresh]
    actions = actions_since_the_restore(hub)
    assert actions.index("version_deleted") < actions.index("version_stored")


def test_a_stock_installation_replays_its_history_through_an_alias(site):
    hub, lab = site.start(), wire.Installation()
    history = [lab.publish(hub.admin, "run", 2)]
    site.back_up()
    history.append(lab.publish(hub.admin, "run", 3))
    site.restore()
    hub = site.start()
    history.append(lab.snapshot("run", 4))
    assert wire.send_batch(hub.admin, history[-1].operations())[-1]["body"] == "pending_parent"

    with httpx.Client(base_url=f"{site.url}/replay/1", headers=hub.admin.headers, trust_env=False) as alias:
        for snapshot in history:
            for operation in snapshot.operations():
                wire.send(alias, *operation).raise_for_status()

    assert inventories(hub, "run")[0]["revision"] == history[-1].header
    assert findings(hub) == []
