"""The `execution` reads, of a source that another home serves."""

import pytest

from seshmagic.source import Settings, Source
from tests.source.local_api.test_serving import serving
from tests.support.scripted_server import in_turn, scripted_server
from tests.support.source import native, two_phases

RUN = "ci/7"


def test_a_served_run_reads_as_it_does_on_its_own_machine(user, local_source):
    digest = two_phases(local_source, RUN)["c"]
    user.export(SYN_API_USER="ada", SYN_API_PASSWORD="pässword")
    reads = [
        ("list",),
        ("show", "ci"),
        ("sessions", "ci", "--all", "--limit", 2),
        ("sessions", RUN, "--all", "--json", "--require-complete"),
        ("sessions", RUN, "--kind", "capture", "--phase", "implement", "--limit", 1),
        ("transcript", RUN, "claude", "c", digest, "--json"),
        ("transcript", RUN, "claude", "c", digest, "--raw"),
        ("transcript", RUN, "claude", "r", digest),
    ]
    with serving(user) as (url, _):
        at_home = [user.run("execution", *read)[:2] for read in reads]
        user.export(SYN_API_URL=url, SESHMAGIC_HOME=user.home / "elsewhere")

        assert [user.run("execution", *read)[:2] for read in reads] == at_home
        assert [status for status, _ in at_home] == [0] * 7 + [1]
        assert at_home[-2][1].encode() == native("c")

        jobs = [
            user.run("execution", "sessions", RUN, "--refresh", "--idempotency-key", "k", "--json")
            for _ in "12"
        ]
        assert jobs[0].json["refresh"]["job_id"] == jobs[1].json["refresh"]["job_id"]
        assert "no execution 'typo'" in user.run("execution", "show", "typo").err
        user.export(SYN_API_PASSWORD="wrong")
        assert "SYN_API_PASSWORD" in user.run("execution", "list").err
    assert "cannot reach" in user.run("execution", "list").err


def test_a_run_of_this_machine_is_read_here_unless_the_server_is_asked_for(user, local_source):
    two_phases(local_source, RUN)
    with scripted_server(in_turn((404, {"detail": "unknown here"}))) as server:
        user.export(SYN_API_URL=server.url)

        assert (user.run("execution", "sessions", RUN).status, server.requests) == (0, [])
        assert "unknown here" in user.run("execution", "sessions", RUN, "--remote").err


CHANGED = {"status": "present", "archive_sha256": "a" * 64, "content_format": "native", "size": 1}


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        ((200, CHANGED | {"redaction": "source", "content_base64": "eA=="}), "does not match its hash"),
        ((200, b"<html>"), "check SYN_API_URL"),
        ((302, b"", {"Location": "/elsewhere"}), "HTTP 302"),
    ],
)
def test_a_wrong_reply_is_not_printed(user, reply, said):
    with scripted_server(in_turn(reply)) as server:
        user.export(SYN_API_URL=server.url)

        done = user.run("execution", "transcript", RUN, "claude", "c", "a" * 64, "--raw")

    assert (done.status, done.out, len(server.requests)) == (1, "", 1)
    assert said in done.err


def test_the_password_is_not_sent_to_another_machine_in_the_clear(user, monkeypatch):
    monkeypatch.setattr("seshmagic.source.local_api.client.is_loopback", lambda _: False)
    with scripted_server(in_turn((200, {}))) as server:
        user.export(SYN_API_URL=server.url, SYN_API_PASSWORD="secret")

        assert ("plain HTTP" in user.run("execution", "list").err, server.requests) == (True, [])


def test_an_exact_id_on_the_server_beats_a_prefix_on_this_machine(user, local_source):
    two_phases(local_source, "release-4")
    two_phases(local_source, "nightly-1")
    user.export(SYN_API_PASSWORD="password")

    def judged(name):
        return user.run("execution", "show", name, "--json").json["execution_id"]

    with serving(user) as (url, _):
        user.export(SYN_API_URL=url, SESHMAGIC_HOME=user.home / "elsewhere")
        with Source(user.home / "elsewhere", Settings(source_instance_id=local_source.source_id)) as here:
            for name in ("release-42", "nightly-2", "hotfix-1"):
                two_phases(here, name)
            assert [*map(judged, ("release-4", "nightly", "hot"))] == ["release-4", "nightly-2", "hotfix-1"]
            two_phases(here, "release-43")
            assert judged("release-4") == "release-4"

    unsure = user.run("execution", "sessions", "hot", "--require-complete")
    assert (unsure.status, "cannot reach" in unsure.err, "full id" in unsure.err) == (1, True, True)
    assert judged("hotfix-1") == "hotfix-1"
