"""A request is bounded in time, in memory and by its token, from its first byte to its last."""

import asyncio
import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import asyncpg
import pytest

from seshmagic.hub.core import access
from seshmagic.hub.core.keys import lock_number, session_key
from seshmagic.hub.features import ROUTES
from seshmagic.protocol.limits import KIB, MIB
from seshmagic.servers import mcp_route
from seshmagic.servers.dashboard import PAGES
from seshmagic.serving import requests
from seshmagic.web.routing import ANYONE
from tests.support import wire
from tests.support.hub import Tenant, running_server
from tests.support.installation import wait_for
from tests.support.postgres import create_database
from tests.support.raw_http import in_progress, wait_for_requests
from tests.web.visiting import proof_of, signed_in

WITH_BODY = [*(route for route in ROUTES if route.takes), *mcp_route.routes]
FORMS = [page for page in PAGES if page.method == "POST" and page.scope != ANYONE]
RUN_PAGE = "/v1/workflow-runs/lab/run/sessions"
WAITING = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
SEARCH = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "tools/call",
    "params": {"name": "search_sessions", "arguments": {}},
}


@pytest.fixture(scope="module")
def small_server(postgres_url):
    """Its own database, since these tests lock whole tables."""
    limits = {"tenant_requests": 12, "body_budget_bytes": 2 * MIB}
    with running_server(create_database(postgres_url), run_jobs=False, **limits) as server:
        yield server


@pytest.fixture
def hub(small_server):
    return Tenant(small_server)


@contextmanager
def blocked_by(hub, statement):
    """Holds the statement's locks, on a connection outside the hub's pools."""

    async def begin():
        connection = await asyncpg.connect(hub.server.settings.database_url)
        await connection.execute(f"BEGIN; {statement}")
        return connection

    connection = hub.server.call(begin())
    try:
        yield
    finally:
        hub.server.call(connection.close())


def session_locked(hub, session_id="s1"):
    return blocked_by(hub, f"SELECT pg_advisory_lock({lock_number(session_key(hub.id, session_id))})")


def revoke(hub, token):
    hub.admin.post("/v1/tokens/revoke", json={"token": token}).raise_for_status()


def expire(hub, token):
    hub.sql("UPDATE tokens SET expires_at = now() WHERE secret_hash = sha256(:token)", token=token.encode())
    hub.server.hub.authenticator.forget()


def upload_of(http, raw="text\n", session_id="s1"):
    body = wire.envelope(session_id, raw)
    return http.build_request("POST", "/v1/transcripts", params=wire.identity(session_id), json=body)


@pytest.mark.parametrize("end", [revoke, expire])
@pytest.mark.parametrize("route", WITH_BODY, ids=lambda route: route.name)
def test_a_body_that_is_held_back_until_its_token_has_ended_gets_401(hub, connect, no_watchdog, route, end):
    token = hub.token("admin")
    named = route.query_shape.__struct_fields__ if route.query_shape else ()
    query = {name: value for name, value in wire.identity().items() if name in named}
    body = {"grants": [{"scope": "admin"}]}
    held = connect(hub).begin(
        hub.http(token).build_request(
            route.method, re.sub("{.*?}", "x", route.path), params=query, json=body
        ),
        1,
    )
    wait_for(lambda: in_progress(hub) or held.is_answered())
    assert not held.is_answered(), "give this route a path and a query that it accepts"

    end(hub, token)

    assert held.finish().status == 401
    assert len(hub.admin.get("/v1/tokens").json()["items"]) == 2


@pytest.mark.parametrize("face", ["route", "page"])
def test_an_admin_call_sees_at_once_that_another_process_has_revoked_its_token(hub, monkeypatch, face):
    monkeypatch.setattr(access, "_TRUST_SECONDS", 3600)
    token = hub.token("admin")
    http = signed_in(hub, token)
    fields = {"proof": proof_of(http), "scopes": "admin", "name": "late"}

    hub.sql("UPDATE tokens SET revoked_at = now() WHERE secret_hash = sha256(:token)", token=token.encode())

    if face == "page":
        assert http.post("/settings/tokens", data=fields).headers["location"] == "/sign-in"
    else:
        assert hub.http(token).post("/v1/tokens", json={"grants": [{"scope": "admin"}]}).status_code == 401
    assert len(hub.admin.get("/v1/tokens").json()["items"]) == 2


@pytest.mark.parametrize("form", FORMS, ids=lambda page: page.name)
def test_a_form_that_is_held_back_until_its_token_is_revoked_leads_to_signing_in(hub, connect, form):
    token = hub.token("admin")
    http = signed_in(hub, token)
    fields = {"proof": proof_of(http), "scopes": "admin", "name": "late"}
    held = connect(hub).begin(http.build_request("POST", form.path, data=fields), 1)

    revoke(hub, token)

    response = held.finish()
    assert (response.getheader("location"), response.getheader("set-cookie")) == ("/sign-in", None)
    assert len(hub.admin.get("/v1/tokens").json()["items"]) == 2


def test_a_token_that_is_narrowed_ends_its_upload_and_one_that_is_extended_does_not(hub, connect):
    token = hub.token("capture", source="other")
    hub.token("capture", source="lab", secret=token)
    first, second = (connect(hub).begin(upload_of(hub.http(token), session_id=name), 1) for name in "ab")
    wait_for_requests(hub, 2)

    hub.token("read", secret=token)
    assert first.finish().status == 200
    hub.admin.post("/v1/sources/lab/retire").raise_for_status()

    assert second.finish().status == 401
    assert [hub.admin.get(f"/v1/sessions/{name}").status_code for name in "ab"] == [200, 404]


def upload_by_batch(http, envelope):
    return http.post("/v1/sessions/batch", json={"envelopes": [envelope]})


@pytest.mark.parametrize("send", [wire.upload, upload_by_batch])
def test_a_write_that_waits_for_a_lock_until_its_token_is_revoked_changes_nothing(hub, no_watchdog, send):
    token = hub.token("capture", "write")
    with ThreadPoolExecutor() as threads:
        with session_locked(hub):
            waiting = threads.submit(send, hub.http(token), wire.envelope())
            wait_for(lambda: hub.sql(WAITING))
            revoke(hub, token)

        assert waiting.result().status_code == 401
    assert hub.admin.get("/v1/sessions/s1").status_code == 404


def test_a_write_that_has_taken_effect_finishes_though_its_token_is_revoked(hub, monkeypatch):
    token, ledger = hub.token("admin"), hub.server.hub.ledger
    wire.upload(hub.admin, wire.envelope())
    copy = ledger._copy

    async def copy_after_revocation():
        # The hub also copies the ledger in the background, which may come before the erasure.
        if await asyncio.to_thread(hub.sql, "SELECT 1 FROM erasures WHERE tenant_id = :id", id=hub.id):
            await asyncio.to_thread(expire, hub, token)
        await copy()

    monkeypatch.setattr(ledger, "_copy", copy_after_revocation)
    reply = hub.http(token).delete("/v1/sessions/s1?harness=claude")

    assert reply.status_code == 200
    assert hub.http(token).get("/v1/whoami").status_code == 401


def test_a_write_goes_on_after_its_sender_hangs_up_and_past_the_time_limit_of_reads(
    hub, connect, pass_seconds
):
    with session_locked(hub), blocked_by(hub, "LOCK heads"):
        sender = connect(hub).begin(upload_of(hub.admin))
        reader = connect(hub).begin(hub.admin.build_request("GET", RUN_PAGE))
        wait_for_requests(hub, 2)
        wait_for(lambda: hub.sql("SELECT 1 FROM pg_locks WHERE locktype = 'advisory' AND NOT granted"))
        sender.hang_up()
        pass_seconds(requests.READ_SECONDS)
        assert reader.response().status == 503

    wait_for_requests(hub, 0)
    assert wire.read_raw(hub.admin).text == "text\n"


def test_a_trickled_upload_holds_up_no_other_tenant_and_ends_with_its_token(hub, connect):
    token, neighbour, raw = hub.token("capture"), hub.neighbour(), "line\n" * (MIB // 2)
    trickled = connect(hub).begin(upload_of(hub.http(token), raw), held_back=KIB)
    wait_for(lambda: sum(held.size_bytes for held in [*hub.server.hub.body_budget._held.values()]) > 2 * MIB)

    assert wire.upload(neighbour.admin, wire.envelope(raw=raw)).is_success
    revoke(hub, token)

    assert trickled.response().status == 401
    assert wire.upload(hub.admin, wire.envelope(raw=raw)).is_success


@pytest.mark.parametrize("path", ["/v1/tokens", "/mcp", "/sign-in"])
def test_a_body_that_comes_a_byte_at_a_time_is_dropped(hub, connect, pass_seconds, path):
    slow = connect(hub).begin(hub.admin.build_request("POST", path, content=b" " * 60_000), 60_000)

    def is_answered():
        slow.socket.sendall(b" ")
        pass_seconds(requests.STALL_SECONDS / 4)
        return slow.is_answered(0.05)

    wait_for(is_answered)

    assert slow.response().status == 503


@pytest.mark.parametrize("sent", [b"", b"GET /v1/whoami HTTP/1.1\r\nHo"])
@pytest.mark.parametrize("is_reused", [False, True])
def test_a_connection_whose_headers_never_end_is_closed(hub, connect, monkeypatch, sent, is_reused):
    if is_reused:
        client = connect(hub).begin(hub.admin.build_request("GET", "/v1/whoami"))
        client.response().read()
    monkeypatch.setattr(requests, "STALL_SECONDS", 0.05)
    client = client if is_reused else connect(hub)

    with suppress(ConnectionError):
        client.socket.sendall(sent or b"\r\n" * is_reused)
        assert client.socket.recv(1) == b""


def reads_of(hub, token):
    http = hub.http(token)
    return {
        "route": http.build_request("GET", "/v1/sessions/corpus"),
        "page": signed_in(hub, token).build_request("GET", "/sessions"),
        "mcp": http.build_request("POST", "/mcp", json=SEARCH),
    }


@pytest.mark.parametrize("face", ["route", "page", "mcp"])
@pytest.mark.parametrize("cause", ["hang-up", "time limit", "revocation"])
def test_a_read_stops_and_so_does_its_sql(hub, connect, pass_seconds, face, cause):
    token = hub.token("read")
    request = reads_of(hub, token)[face]
    with blocked_by(hub, "LOCK copies"):
        reader = connect(hub).begin(request)
        wait_for(lambda: hub.sql(WAITING))

        if cause == "hang-up":
            reader.hang_up()
        elif cause == "time limit":
            pass_seconds(requests.READ_SECONDS)
            assert reader.response().status == 503
        else:
            revoke(hub, token)
            response = reader.response()
            assert response.status == (303 if face == "page" else 401) or b"is revoked" in response.read()

        wait_for(lambda: not hub.sql(WAITING) and not in_progress(hub))
    assert hub.admin.get("/v1/sessions/corpus").is_success


def test_a_read_that_is_stopped_does_not_cut_off_the_job_that_it_runs(hub, connect):
    wire.upload(hub.admin, wire.envelope())
    with blocked_by(hub, "LOCK readings IN SHARE MODE"):
        reader = connect(hub).begin(hub.admin.build_request("GET", "/v1/usage"))
        wait_for(lambda: hub.sql(WAITING))
        reader.hang_up()
        with blocked_by(hub, "LOCK heads"):
            connect(hub).begin(hub.admin.build_request("GET", RUN_PAGE)).hang_up()
            # By the time that a later read has been stopped, the first has been told to.
            wait_for(lambda: len(hub.sql(WAITING)) == 2)
            wait_for_requests(hub, 1)

    wait_for_requests(hub, 0)
    assert not hub.sql("SELECT 1 FROM jobs WHERE tenant_id = :id AND kind = 'index'", id=hub.id)


def test_reads_starve_neither_writes_nor_admin_calls(hub, connect):
    flooders, token = [hub, hub.neighbour(), hub.neighbour()], hub.token("read")
    lab = wire.Installation()
    paths = [RUN_PAGE] * 4 + ["/v1/workflow-runs/lab/run"] * 8
    with blocked_by(hub, "LOCK heads"):
        for flooder in flooders:
            for path in paths:
                connect(hub).begin(flooder.admin.build_request("GET", path))
            wait_for_requests(flooder, 12)
        wait_for(lambda: len(hub.sql(WAITING)) == 14)

        assert hub.admin.get("/v1/whoami").status_code == 429
        assert wire.upload(hub.admin, wire.envelope()).is_success
        assert wire.send(hub.admin, "record", lab.snapshot("run", 1).records[0]).is_success
        revoke(hub, token)


def test_a_flood_of_writes_cannot_put_off_the_revocation_of_its_token(hub, connect):
    token = hub.token("capture")
    with session_locked(hub):
        flood = [connect(hub).begin(upload_of(hub.http(token))) for _ in range(12)]
        wait_for_requests(hub, 12)
        wait_for(lambda: len(hub.sql(WAITING)) == 10)
        revoke(hub, token)

    assert {each.response().status for each in flood} == {401}
