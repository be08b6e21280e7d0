"""`serve` as it is run behind a load balancer."""

import json
import os
import re
import socket
import ssl
from base64 import b64encode

import httpx
import pytest

from tests.support import wire
from tests.support.certificates import write_self_signed
from tests.support.installation import scratch_installation, wait_for
from tests.support.postgres import create_database, fetch_value

SCRAPER = "scraper-" + "x" * 16


@pytest.fixture
def machine(postgres_url):
    with scratch_installation() as installation:
        installation.environment |= {
            "SESHMAGIC_DATABASE_URL": create_database(postgres_url),
            "SESHMAGIC_MASTER_KEY": b64encode(os.urandom(32)).decode(),
        }
        yield installation


@pytest.fixture
def certificate(tmp_path):
    return write_self_signed(tmp_path / "hub.pem")


def client_of(hub, token, **options):
    return httpx.Client(
        base_url=hub.url, headers={"Authorization": f"Bearer {token}"}, trust_env=False, **options
    )


def test_the_hub_speaks_tls_and_logs_requests_without_their_secrets(machine, certificate):
    hub = machine.serve("--tls-cert", str(certificate), SESHMAGIC_LOG_LEVEL="debug")

    with client_of(hub, hub.admin_token, verify=ssl.create_default_context(cafile=certificate)) as admin:
        wire.upload(admin, wire.envelope("medlar", raw="medlar\n")).raise_for_status()
        admin.get("/v1/sessions/search?q=medlar").raise_for_status()
        name = admin.get("/v1/sessions/medlar/raw").raise_for_status().headers["x-request-id"]
    assert "lab" in machine.output("sessions", "list", "--json", SSL_CERT_FILE=str(certificate))
    assert "certificate" in machine.run("sources", "list").stderr

    wait_for(lambda: name in hub.output)
    logged = [line for line in hub.output.splitlines() if line.startswith("{")]
    [entry] = [entry for entry in map(json.loads, logged) if entry.get("request_id") == name]
    assert (entry["route"], entry["status"], entry["tenant_id"]) == ("/v1/sessions/{session_id}/raw", 200, 1)
    assert not re.search(f"medlar|{hub.admin_token}", "".join(logged))


def test_a_bad_certificate_is_refused_in_one_line(machine, tmp_path):
    done = machine.run("serve", "--port", "0", "--tls-cert", str(tmp_path / "absent.pem"))

    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "absent.pem" in done.stderr


def test_a_node_counts_for_all_its_processes_runs_no_jobs_and_drains_before_it_stops(machine):
    unused_redis = f"unix://{machine.directory}/redis.sock"
    hub = machine.serve(
        "--workers",
        "2",
        "--drain-seconds",
        "2",
        SESHMAGIC_METRICS_TOKEN=SCRAPER,
        SESHMAGIC_REDIS_URL=unused_redis,
    )
    fresh_connections = httpx.Limits(max_keepalive_connections=0)
    with client_of(hub, hub.admin_token, limits=fresh_connections, verify=False) as admin:
        wire.upload(admin, wire.envelope()).raise_for_status()
        processes, sent = set(), 0
        while len(processes) < 2:
            processes.add(admin.get("/healthz").headers["x-request-id"].partition("-")[0])
            sent += 1
        counted = f'seshmagic_request_seconds_count{{method="GET",route="/healthz",status="200"}} {sent}.0'
        wait_for(
            lambda: counted in admin.get("/metrics", headers={"Authorization": f"Bearer {SCRAPER}"}).text
        )

        body = json.dumps({"envelopes": [wire.envelope("slow")]}).encode()
        head = f"Authorization: Bearer {hub.admin_token}\r\nContent-Length: {len(body)}\r\n\r\n"
        with socket.create_connection((admin.base_url.host, admin.base_url.port)) as slow:
            slow.sendall(f"POST /v1/sessions/batch HTTP/1.1\r\nHost: hub\r\n{head}".encode() + body[:10])
            hub.process.terminate()
            wait_for(lambda: admin.get("/readyz").status_code == 503)
            assert wire.read_raw(admin).is_success
            with pytest.raises(httpx.TransportError):
                wait_for(lambda: not admin.get("/healthz"))
            slow.sendall(body[10:])
            assert slow.recv(100).split()[1] == b"200"

    assert hub.process.wait(60) == 0
    waiting = "SELECT count(*) FROM jobs WHERE kind = 'index'"
    assert fetch_value(machine.environment["SESHMAGIC_DATABASE_URL"], waiting) == 2
