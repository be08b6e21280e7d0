from datetime import UTC, datetime
from urllib.parse import parse_qs, urlsplit

import pytest
import zstandard

from seshmagic.client import connection
from seshmagic.client.errors import BadReply, Unreachable
from seshmagic.client.hub import HubClient
from seshmagic.client.login import Login
from seshmagic.protocol import errors, hashes
from seshmagic.protocol.envelope import TranscriptIdentity
from seshmagic.protocol.inventory import Run
from tests.support.scripted_server import HANG_UP, in_turn, scripted_server

EMPTY_PAGE = (200, {"items": []})
IDENTITY = TranscriptIdentity("laptop", "claude", "Native/雪 %2F+")
HASH = "sha256:" + "a" * 64


@pytest.fixture(autouse=True)
def pauses(monkeypatch):
    taken = []
    monkeypatch.setattr(connection.time, "sleep", taken.append)
    return taken


def client(server, prefix="", **options):
    return HubClient(Login(server.url + prefix, "secret-token"), **options)


def refusal(status, code="some_code", **more):
    return status, {"error": code, "message": "the reason", **more}


def test_requests_share_a_connection_and_keep_the_path_prefix():
    with scripted_server(in_turn(EMPTY_PAGE)) as server, client(server, "/hubs/a/") as hub:
        hub.sources()
        hub.sources()

    first, second = server.requests
    assert urlsplit(first.target).path == "/hubs/a/v1/sources"
    assert first.headers["Authorization"] == "Bearer secret-token"
    assert first.client_port == second.client_port


def test_passing_failures_are_retried_with_growing_pauses(pauses):
    replies = in_turn(HANG_UP, refusal(503), (502, b"<html>"), (429, b"", {"Retry-After": "7"}), EMPTY_PAGE)
    with scripted_server(replies) as server, client(server) as hub:
        assert hub.sources() == []

    assert pauses[:3] == sorted(pauses[:3])
    assert pauses[3] == 7


def test_retries_end():
    with scripted_server(in_turn(HANG_UP)) as server, pytest.raises(Unreachable, match=server.url):
        client(server, attempts=3).sources()

    assert len(server.requests) == 3


def test_a_redirect_is_never_followed():
    with (
        scripted_server(in_turn(EMPTY_PAGE)) as elsewhere,
        scripted_server(in_turn((307, b"", {"Location": elsewhere.url}))) as server,
        pytest.raises(BadReply, match="redirects"),
    ):
        client(server).sources()

    assert elsewhere.requests == []


@pytest.mark.parametrize(
    ("reply", "raised"),
    [
        (refusal(400), errors.Malformed),
        (refusal(401), errors.Unauthenticated),
        (refusal(403), errors.Forbidden),
        (refusal(404), errors.NotFound),
        (refusal(409), errors.Conflict),
        (refusal(409, "ambiguous", candidates=[]), errors.Ambiguous),
        (refusal(410), errors.Tombstoned),
        (refusal(413), errors.TooLarge),
        (refusal(500), errors.Unavailable),
        ((404, b"<html>Not Found</html>"), BadReply),
        ((200, b"<html>Welcome</html>"), BadReply),
    ],
)
def test_a_refusal_keeps_its_kind_and_is_not_retried(reply, raised):
    with scripted_server(in_turn(reply)) as server, pytest.raises(raised):
        client(server).sources()

    assert len(server.requests) == 1


def test_ids_and_times_survive_paths_and_queries():
    since = datetime(2026, 5, 1, tzinfo=UTC)
    with scripted_server(in_turn(EMPTY_PAGE)) as server, client(server) as hub:
        list(hub.runs.revisions(Run("..", "a/b %2F?")))
        list(hub.runs.list(execution_id="a+b &雪", since=since, gap=None))

    path, query = (
        urlsplit(server.requests[0].target).path,
        parse_qs(urlsplit(server.requests[1].target).query),
    )
    assert path == "/v1/workflow-runs/%2E%2E/a%2Fb%20%252F%3F/revisions"
    assert query.keys() == {"execution_id", "since", "limit"}
    assert query["execution_id"] == ["a+b &雪"]
    assert datetime.fromisoformat(query["since"][0]) == since


@pytest.mark.parametrize(
    ("limit", "expected", "requests"), [(None, [1, 2, 3, 4], 3), (3, [1, 2, 3], 3), (2, [1, 2], 1)]
)
def test_lists_follow_cursors_only_as_far_as_needed(limit, expected, requests):
    pages = in_turn(
        (200, {"items": [1, 2], "next_cursor": "a"}),
        (200, {"items": [], "next_cursor": "b"}),
        (200, {"items": [3, 4], "next_cursor": None}),
    )
    with scripted_server(pages) as server, client(server) as hub:
        assert list(hub.connection.items("/list", int, limit=limit)) == expected

    assert len(server.requests) == requests


@pytest.mark.parametrize("loopback", [True, False])
def test_bodies_are_compressed_except_on_loopback(loopback, monkeypatch):
    monkeypatch.setattr(connection, "is_loopback", lambda _: loopback)
    body = b'"%b"' % (b"text " * 1000)
    with scripted_server(in_turn((200, {}))) as server, client(server) as hub:
        hub.connection.request("POST", "/anything", body=body)

    (request,) = server.requests
    assert request.headers.get("Content-Encoding") == (None if loopback else "zstd")
    assert (request.body if loopback else zstandard.decompress(request.body)) == body


@pytest.mark.parametrize(
    "wrong", [{"content_hash": "sha256:" + "b" * 64}, {"storage_key": "qts1:" + "b" * 64}]
)
def test_a_receipt_for_something_else_is_refused(wrong):
    key = hashes.storage_key("laptop", "claude", IDENTITY.native_session_id)
    receipt = {"storage_key": key, "content_hash": HASH, "stored_content_hash": HASH, "duplicate": False}
    with scripted_server(in_turn((200, receipt), (200, receipt | wrong))) as server, client(server) as hub:
        assert hub.transcripts.upload_encoded(IDENTITY, b"{}", HASH).content_hash == HASH
        with pytest.raises(BadReply, match="receipt"):
            hub.transcripts.upload_encoded(IDENTITY, b"{}", HASH)


def test_raw_bytes_that_fail_their_hash_are_refused():
    claimed = {"X-Stored-Content-Hash": hashes.stored_content_hash(b"true")}
    with scripted_server(in_turn((200, b"true", claimed), (200, b"fake", claimed))) as server:
        assert client(server).sessions.raw("id") == b"true"
        with pytest.raises(BadReply, match="hash"):
            client(server).sessions.raw("id")


def test_a_long_body_arrives_whole_when_it_is_sent_again():
    body = bytes(range(256)) * 4001
    with scripted_server(in_turn(refusal(503), (200, {}))) as server, client(server) as hub:
        hub.connection.request("POST", "/anything", body=body)

    assert [request.body == body for request in server.requests] == [True, True]
