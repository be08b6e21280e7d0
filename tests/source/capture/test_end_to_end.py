"""From agents on a laptop to the hub and back, through the command line alone."""

import json
import os
from datetime import UTC, datetime
from urllib.parse import urlsplit

from seshmagic.harnesses.discovery.native import native_from_bytes
from seshmagic.source import Source
from seshmagic.source.push.envelopes import seal
from tests.source.capture.machine import claude, codex, script, sh
from tests.support.hub import Tenant, running_server
from tests.support.postgres import create_database


def facts_on_the_hub(client):
    """Every fact of the head revision, read in small pages."""
    facts, query = [], {"limit": 7}
    while True:
        page = client.get("/v1/workflow-runs/laptop/release/sessions", params=query).json()
        facts += [record["fact"] for record in page["records"]]
        if page["next_after"] is None:
            return page["revision"], facts
        query |= {"revision_id": page["revision"]["revision_id"], "after": page["next_after"]}


def in_order(facts):
    return sorted(json.dumps(fact, sort_keys=True) for fact in facts)


def test_a_run_recorded_while_the_hub_is_down_arrives_whole_and_a_deletion_follows(
    machine, postgres_url, user
):
    database, master_key = create_database(postgres_url), os.urandom(32)
    with running_server(database, master_key=master_key) as server:
        tenant = Tenant(server)
        token = tenant.token("inventory", "capture", source="laptop")
    machine.environment |= {"SESHMAGIC_URL": server.url, "SESHMAGIC_TOKEN": token}

    nested = sh(codex(["touch", "reviewer"], sh(claude(["touch", "failing"], ["exit", 2]))))
    planner = claude(["touch", "planner"], ["agent", [["touch", "helper"], nested]])
    plan = machine.cli("run", "--execution", "release", "--phase", "plan", "--", *planner)
    planner, helper, reviewer, failing = (
        machine.signal_of(name)[0] for name in ("planner", "helper", "reviewer", "failing")
    )
    resumed = script(claude(sh(codex(options=["resume", reviewer])), options=["--resume", planner]))
    build = machine.cli("run", "--execution", "release", "--phase", "build", "--end", "--", *resumed)

    run = machine.view("release")
    assert (plan.returncode, build.returncode, machine.cli("sync").returncode) == (0, 0, 1)
    assert "undelivered" in build.stderr
    assert (run.coverage, run.gaps, run.affected("invocation_failed")) == (
        "reconciled",
        ["invocation_failed"],
        {failing},
    )
    assert run.edges() == {
        (planner, f"agent-{helper}"),
        (f"agent-{helper}", reviewer),
        (reviewer, failing),
        ("invocation", planner),
        (planner, reviewer),
    }
    assert run.edges("resume") == {(planner, planner), (reviewer, reviewer)}
    assert (run.places(reviewer), run.places(failing)) == ({("plan", "1"), ("build", "1")}, {("plan", "1")})

    with running_server(database, master_key=master_key, port=urlsplit(server.url).port) as server:
        admin = server.http(tenant.admin_token)
        assert machine.cli("sync").returncode == 0

        listed = machine.cli("execution", "sessions", "release", "--all", "--json", "--require-complete")
        local = json.loads(listed.stdout)
        revision, facts = facts_on_the_hub(admin)
        assert (listed.returncode, revision["revision_id"]) == (0, local["snapshot_id"])
        assert in_order(facts) == in_order(
            {"kind": page["kind"], "payload": item} for page in local["pages"] for item in page["items"]
        )
        assert admin.get("/v1/workflow-runs/laptop/release").json()["body_counts"]["present"] == 4

        url, identity = f"/v1/sessions/{failing}/raw", {"harness": "claude", "source_instance_id": "laptop"}
        assert admin.get(url, params=identity).content == run.body(failing)
        envelope = seal(native_from_bytes("claude", failing, run.body(failing), datetime.now(UTC))).body
        user.export(**machine.environment)
        with Source() as source:
            versions = [
                ("release", "claude", failing, each.archived_byte_hash) for each in run.captures(failing)
            ]
            for version in versions:
                source.archive.delete(*version)
            assert machine.cli("sync").returncode == 0
            deletions = [source.archive.deletion(*version).deletion for version in versions]

        assert {(each.local_status, each.replicas[0].status) for each in deletions} == {
            ("deleted", "propagated")
        }
        assert admin.get(url, params=identity).status_code == 404
        again = server.http(token).post(
            "/v1/transcripts",
            params={**identity, "native_session_id": failing},
            content=envelope,
            headers={"Content-Type": "application/json"},
        )
        assert again.status_code == 410
        assert failing in machine.view("release").transcripts
