"""Nothing here opens a connection."""

import pytest

from seshmagic.client.login import Login, find_login, login_path, resolve_login, save_login
from seshmagic.protocol.errors import Problem

SAVED = Login("https://saved.example", "saved-token")


def test_flags_beat_the_environment_which_beats_the_saved_login(user):
    assert find_login() is None
    save_login(SAVED)
    assert resolve_login() == SAVED

    user.export(SESHMAGIC_URL="https://environment.example/", SESHMAGIC_TOKEN="environment-token")

    assert resolve_login() == Login("https://environment.example", "environment-token")
    assert resolve_login("https://flag.example", "flag-token") == Login("https://flag.example", "flag-token")


def test_the_read_token_serves_only_for_reads(user):
    save_login(SAVED)
    user.export(SESHMAGIC_READ_TOKEN="read-token")

    assert (resolve_login(reading=True).token, resolve_login().token) == ("read-token", "saved-token")


def test_the_saved_token_never_goes_to_another_hub(user):
    save_login(SAVED)

    assert resolve_login("HTTPS://Saved.example/") == SAVED
    with pytest.raises(Problem, match="no token"):
        resolve_login("https://other.example")


def test_the_saved_login_is_private_and_its_token_stays_out_of_reprs(user):
    path = save_login(SAVED)

    assert (path.stat().st_mode & 0o777, path.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    assert SAVED.token not in repr(SAVED)


@pytest.mark.parametrize(
    "url", ["http://hub.example", "http://127.0.0.1.example", "http://localhost.example"]
)
def test_plain_http_to_another_machine_needs_permission(user, url):
    with pytest.raises(Problem, match="--allow-http"):
        resolve_login(url, "token")

    assert resolve_login(url, "token", allow_http=True).url == url


@pytest.mark.parametrize("url", ["http://localhost:1", "http://127.0.0.2", "http://[::1]:18090/prefix"])
def test_plain_http_on_this_machine_is_fine(user, url):
    assert resolve_login(url, "token").url == url


def test_permission_for_plain_http_covers_only_the_saved_hub(user):
    save_login(Login("http://saved.example", "token", allow_http=True))

    assert resolve_login().url == "http://saved.example"
    with pytest.raises(Problem, match="plain HTTP"):
        resolve_login("http://other.example", "token")


@pytest.mark.parametrize(
    ("url", "token"),
    [
        ("hunter2", "token"),
        ("https://me:hunter2@hub.example", "token"),
        ("https://hub.example:hunter2", "token"),
        ("https://hub.example/?hunter2", "token"),
        ("https://hub.example", "hunter2\r\nX-Injected: 1"),
    ],
)
def test_a_bad_url_or_token_is_refused_without_being_echoed(user, url, token):
    with pytest.raises(Problem) as refused:
        resolve_login(url, token)

    assert "hunter2" not in str(refused.value)


def test_a_damaged_login_names_its_remedy_and_does_not_block_explicit_settings(user):
    save_login(SAVED)
    login_path().write_text("[")

    with pytest.raises(Problem, match="seshmagic login"):
        resolve_login()
    assert resolve_login("https://flag.example", "token").token == "token"
