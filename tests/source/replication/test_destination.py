import pytest

from seshmagic.client.login import Login, save_login
from tests.source.archive.transcripts import transcript

HUB, OTHER = "https://hub.invalid", "https://other.invalid"
USUAL = {"SESHMAGIC_URL": HUB, "SESHMAGIC_TOKEN": "usual"}
OWN = {"replication_store_url": OTHER, "replication_write_token": "inv"}


@pytest.mark.parametrize(
    ("environment", "settings", "expected"),
    [
        ({}, {}, None),
        (USUAL, {}, (HUB, "usual", "usual")),
        (USUAL, {"replication_enabled": False, "capture_replication_enabled": True}, None),
        (USUAL, {"capture_replication_enabled": False}, (HUB, "usual", None)),
        (USUAL, OWN, (OTHER, "inv", None)),
        ({}, OWN | {"capture_write_token": "cap"}, (OTHER, "inv", "cap")),
        ({}, OWN | {"capture_replication_enabled": True}, (OTHER, "inv", "inv")),
    ],
)
def test_a_url_and_token_turn_it_on_and_the_switches_turn_it_off(
    user, open_source, environment, settings, expected
):
    user.export(**environment)

    replication = open_source(**settings).replication

    found = replication.destination
    assert (found and (found.url, found.inventory.token, found.capture and found.capture.token)) == expected
    assert replication.problem is None


def test_a_saved_login_turns_it_on(open_source):
    save_login(Login(HUB, "saved"))

    assert open_source().replication.url == HUB


@pytest.mark.parametrize(
    ("environment", "settings", "remedy"),
    [
        ({"SESHMAGIC_URL": HUB}, {}, "SESHMAGIC_TOKEN"),
        ({}, {"replication_enabled": True}, "SESHMAGIC_URL"),
        (USUAL, {"replication_store_url": OTHER}, "REPLICATION_WRITE_TOKEN"),
        (USUAL | {"SESHMAGIC_URL": "http://hub.invalid"}, {}, "SESHMAGIC_ALLOW_HTTP"),
    ],
)
def test_half_done_settings_stop_only_replication_and_say_why(
    user, open_source, environment, settings, remedy
):
    user.export(**environment)
    source = open_source(**settings)
    source.archive.capture("run", "claude", "s", transcript("s", 1))

    report = source.sync()

    assert not report.done
    assert remedy in report.backlog.lines()[0]
    assert source.inventory.status("run").summary.native_transcripts == 1
