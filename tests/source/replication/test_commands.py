import time
from types import SimpleNamespace

import pytest

from seshmagic.cli.source import delivery
from seshmagic.source import Source
from tests.source.archive.transcripts import transcript
from tests.source.replication.evidence import add_members


@pytest.fixture
def recorded(user):
    user.export(SESHMAGIC_SOURCE="ci")
    with Source() as source:
        source.archive.capture("nightly", "claude", "s", transcript("s", 2))


def test_without_a_hub_sync_reconstructs_and_succeeds(user, recorded):
    assert user.run("source", "status", "--json").json["unresolved"][0]["execution_id"] == "nightly"

    assert user.run("sync") == (0, "Up to date; replication is off\n", "")

    status = user.run("source", "status", "--json").json
    assert (status["hub_url"], status["unresolved"], status["archive"]["bodies"]) == (None, [], 1)


def test_sync_fails_while_work_remains_and_status_says_why_without_asking(user, recorded, site):
    user.export(SESHMAGIC_URL=site.url, SESHMAGIC_TOKEN="revoked-long-ago")

    refused = user.run("sync")
    site.requests.clear()
    status = user.run("source", "status")

    assert refused.status == 1
    assert "1 inventory undelivered (nightly)" in refused.err
    assert "use a token with the scope capture" in status.out
    assert "claude/s@" in status.out
    assert "revoked-long-ago" not in refused.err + status.out
    assert site.requests == []

    user.export(SESHMAGIC_TOKEN=site.token)
    assert user.run("sync").out == f"Sent 2 revisions, 4 records, 1 transcript to {site.url}\n"
    assert user.run("sync") == (0, f"Up to date with {site.url}\n", "")
    assert user.run("source", "status", "--json").json["waiting"] == []


def test_resend_fills_a_hub_that_lost_everything(user, recorded, site):
    user.export(SESHMAGIC_URL=site.url, SESHMAGIC_TOKEN=site.token)
    user.run("sync")
    facts = site.facts("nightly")
    assert user.run("sync", "--resend").status == 0
    site.lose_everything()
    user.export(SESHMAGIC_TOKEN=site.token)

    assert user.run("sync", "--resend", "--json").json["done"]

    assert (site.facts("nightly"), site.raw("s")) == (facts, transcript("s", 2))


def test_sync_says_what_it_keeps_for_the_hub_and_status_what_the_hub_will_never_get(user, recorded, site):
    site.intercept = lambda request: (400, b"") if "/v1/transcripts" in request.target else None
    user.export(
        SESHMAGIC_URL=site.url, SESHMAGIC_TOKEN=site.token, SYN_SESSION_INVENTORY_LOCAL_BODY_MAX_BYTES=1
    )

    assert "1 transcript kept past retention: the hub has not received it" in user.run("sync").err
    user.export(SYN_SESSION_INVENTORY_CAPTURE_REPLICATION_ENABLED="false")
    assert "1 transcript expired" in user.run("sync").out
    user.export(SYN_SESSION_INVENTORY_CAPTURE_REPLICATION_ENABLED="true")
    assert "1 transcript revoked or expired before reaching the hub" in user.run("source", "status").out


def test_a_clash_fails_sync_with_its_remedy_until_the_run_is_abandoned(user, recorded, site, connect):
    add_members(first := connect("first"), "nightly", [1])
    first.sync()
    user.export(SESHMAGIC_URL=site.url, SESHMAGIC_TOKEN=site.token)

    clashed = user.run("sync")

    assert clashed.status == 1
    assert "Give each job its own id" in clashed.err
    assert user.run("sync", "--abandon", "night").status == 0
    assert user.run("sync").status == 0


def test_ending_a_run_that_must_be_delivered_waits_out_a_short_outage(user, recorded, site, monkeypatch):
    user.export(SESHMAGIC_URL=site.url, SESHMAGIC_TOKEN=site.token)
    site.intercept = lambda _: site.HANG_UP
    unmet = user.run("execution", "end", "nightly", "--require-delivery", "--delivery-timeout", "0")
    monkeypatch.setattr(delivery, "time", SimpleNamespace(monotonic=time.monotonic, sleep=come_back(site)))

    met = user.run("execution", "end", "nightly", "--require-delivery")

    assert (unmet.status, "'seshmagic sync'" in unmet.err) == (1, True)
    assert (met.status, met.err, site.raw("s")) == (0, "", transcript("s", 2))


def come_back(site):
    return lambda _: setattr(site, "intercept", None)
