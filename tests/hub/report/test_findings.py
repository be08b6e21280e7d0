from datetime import UTC, datetime, timedelta

import pytest

from seshmagic.hub.core.jobs import MAX_ATTEMPTS
from seshmagic.protocol.report import MEANINGS
from tests.hub.report.asking import KINDS, counts, findings, report
from tests.support import wire
from tests.support.indexed import prompts, store

SECRET = "ghp_" + "k3Jd92LmQx7Vb1Nc8Zr4Ty6Wp0Hs5Fg2Aa9E"


def ago(**duration):
    return (datetime.now(UTC) - timedelta(**duration)).isoformat()


def run_of(session_id, source="lab"):
    return [wire.node(wire.ref(session_id, source=source))]


def test_a_healthy_fleet_has_no_findings_and_says_that_nobody_witnesses_the_log(hub):
    wire.Installation().publish(hub.admin, "run", run_of("s1"))
    store(hub, "s1", prompts("hello"))

    found = hub.admin.get("/v1/audit/report").json()

    assert (found["total"], found["items"], found["witnesses"]) == (0, [], [])
    assert [tally["kind"] for tally in found["tallies"]] == [
        kind for kind in MEANINGS if kind != "shared_session"
    ]


def test_incomplete_runs_are_counted_by_coverage_and_gap_reason(hub):
    lab = wire.Installation()
    lab.publish(hub.admin, "a", [wire.gap("expected_body_unavailable")], "missing")
    lab.publish(
        hub.admin, "b", [wire.gap("expected_body_unavailable"), wire.gap("lineage_cycle")], "conflicting"
    )
    lab.publish(hub.admin, "mended", [wire.gap("lineage_cycle")], "conflicting")
    lab.publish(hub.admin, "mended", 0)

    [tally] = report(hub.admin, kind="incomplete_run")["tallies"]

    assert tally["count"] == 2
    assert tally["causes"] == {
        "expected_body_unavailable": 2,
        "conflicting": 1,
        "lineage_cycle": 1,
        "missing": 1,
    }
    [cyclic] = findings(hub.admin, "incomplete_run", cause="lineage_cycle")
    assert (cyclic["source_instance_id"], cyclic["execution_id"]) == ("lab", "b")


def test_a_failed_delegate_is_found_even_in_a_reconciled_run(hub):
    agent = wire.ref("agent", "invocation")
    gaps = [wire.gap("invocation_failed", agent), wire.gap("other")]
    wire.Installation().publish(hub.admin, "run", [wire.node(agent), *gaps])

    [failed] = report(hub.admin)["items"]

    assert (failed["kind"], failed["execution_id"]) == ("failed_delegate", "run")
    assert failed["causes"] == ["invocation_failed"]
    assert findings(hub.admin, "failed_delegate", cause="other") == []


def test_a_reconciled_run_is_reported_until_each_body_has_arrived_or_was_deleted(hub):
    wire.Installation().publish(hub.admin, "run", 3)
    wire.upload(hub.admin, wire.envelope("session-0"), source="elsewhere")
    assert [each["count"] for each in findings(hub.admin, "missing_bodies")] == [3]

    wire.upload(hub.admin, wire.envelope("session-0"))
    assert findings(hub.admin, "missing_bodies", until="2026-05-02T08:30:00Z") == []
    wire.upload_batch(hub.admin, wire.envelope("session-1"))
    assert [each["count"] for each in findings(hub.admin, "missing_bodies")] == [1]

    wire.delete(hub.admin, wire.envelope("session-2"))
    assert findings(hub.admin, "missing_bodies") == []


def test_a_run_that_arrives_late_without_a_body_shows_in_a_daily_report(hub):
    wire.upload(hub.admin, wire.envelope("old"))
    wire.Installation().publish(hub.admin, "late", run_of("old") + run_of("lost"))

    assert counts(hub.admin, since=ago(days=1)) == {"missing_bodies": 1}


def test_an_open_run_becomes_abandoned_and_then_shows_in_a_daily_report(hub):
    wire.Installation().publish(hub.admin, "run", 0, "open")
    assert counts(hub.admin) == {"open_run": 1}
    times = ", ".join(
        f"{name} = now() - interval '30 hours'" for name in ("published_at", "started_at", "ended_at")
    )
    hub.sql(f"UPDATE runs SET {times} WHERE tenant_id = :id", id=hub.id)

    assert counts(hub.admin) == counts(hub.admin, since=ago(days=1)) == {"abandoned_run": 1}
    assert counts(hub.admin, since=ago(hours=1)) == {}
    assert counts(hub.admin, abandoned_seconds=2 * 86400) == {"open_run": 1}


def test_a_stuck_run_is_one_finding_that_names_the_first_cause_whatever_the_range(hub):
    lab = wire.Installation()
    first, second = lab.snapshot("run", 2, "missing"), lab.snapshot("run", 0, "open")
    wire.send_batch(hub.admin, second.operations())
    wire.send_batch(hub.admin, [step for step in first.operations() if step[0] != "record"])
    hub.sql("UPDATE revisions SET first_seen_at = now() - interval '9 days' WHERE tenant_id = :id", id=hub.id)

    [stuck] = findings(hub.admin, "stuck_replication", since=ago(days=1))

    assert (stuck["execution_id"], stuck["causes"], stuck["count"]) == ("run", ["records"], 2)
    assert "revision 1, begun 9d ago, lacks records" in stuck["detail"]
    wire.send_batch(hub.admin, first.operations())
    assert findings(hub.admin, "stuck_replication") == []


def test_a_refusal_gives_its_cause_and_leads_to_its_run_or_session(hub):
    header = wire.Installation().publish(hub.admin, "run", 0).header
    wire.send(hub.admin, "stage", header | {"coverage": "open"})
    wire.upload(hub.admin, wire.envelope("s1", raw=7))
    wire.delete(hub.admin, wire.envelope("deleted"))
    assert wire.upload(hub.admin, wire.envelope("deleted")).status_code == 410
    assert hub.client("read", source="lab").get("/v1/workflow-runs/ci/run").status_code == 403

    refused = {each["causes"][0]: each for each in findings(hub.admin, "refused_replication")}

    assert refused.keys() == {"conflict", "invalid"}
    assert refused["conflict"]["execution_id"] == "run"
    assert "another header" in refused["conflict"]["detail"]
    assert (refused["invalid"]["source_instance_id"], refused["invalid"]["session_id"]) == ("lab", "s1")


def test_a_silent_source_is_reported_until_it_is_retired(hub):
    wire.upload(hub.admin, wire.envelope())
    hub.token("capture", source="unused")
    assert counts(hub.admin) == {}
    earlier = (
        "first_seen_at = now() - interval '9 days', last_contact_at = last_contact_at - interval '4 days'"
    )
    hub.sql(f"UPDATE sources SET {earlier} WHERE tenant_id = :id", id=hub.id)

    silent = findings(hub.admin, "silent_source", since=ago(hours=1))

    assert [(each["source_instance_id"], each["causes"]) for each in silent] == [
        ("lab", ["stopped"]),
        ("unused", ["never_connected"]),
    ]
    hub.admin.post("/v1/sources/lab/retire").raise_for_status()
    assert counts(hub.admin) == {"silent_source": 1}


def test_deletions_make_a_burst_only_when_one_source_sends_many_without_a_pause(hub):
    for number in range(16):
        wire.delete(hub.admin, wire.envelope(f"s{number}"))
        wire.delete(hub.admin, wire.envelope(f"s{number}"), source=f"other-{number % 2}")
    paused = "UPDATE tombstones SET deleted_at = deleted_at - interval '1 hour' WHERE tenant_id = :id"
    hub.sql(paused + " AND number <= 12", id=hub.id)

    [burst] = findings(hub.admin, "deletion_burst")

    assert (burst["source_instance_id"], burst["count"], burst["session_id"]) == ("lab", 10, "s6")
    assert [each["count"] for each in findings(hub.admin, "deletion_burst", burst_size=6)] == [10, 6]
    wire.delete(hub.admin, wire.envelope(), source="once")
    assert sum(each["count"] for each in findings(hub.admin, "deletion_burst", burst_size=1)) == 33


def test_secrets_are_counted_once_however_many_versions_hold_them(hub):
    line = f'{{"text":"{SECRET}"}}\n'
    wire.upload(hub.admin, wire.envelope("s1", line))
    wire.upload(hub.admin, wire.envelope("s1", line * 2))
    wire.upload(hub.admin, wire.envelope("clean"))

    [leaked] = report(hub.admin)["items"]

    assert (leaked["kind"], leaked["session_id"], leaked["count"]) == ("redacted_secrets", "s1", 2)
    assert leaked["secrets"] == {"github": 2}

    for name, raw in ("a.txt", line), ("a.txt", line + "more"), ("b.txt", line):
        wire.upload(hub.admin, wire.envelope("s1", raw, source_format=f"side-file:tool-results/{name}"))
    assert [each["secrets"] for each in findings(hub.admin, "redacted_secrets")] == [{"github": 4}]


def test_a_session_s_findings_stay_with_its_owner_when_the_machine_is_handed_on(hub):
    hub.assign("lab", owner="ada@example.com")
    for source, text in ("lab", "a"), ("lab", f"a {SECRET}"), ("other", "b" * 99):
        wire.upload(hub.admin, wire.envelope("s1", f'{{"text":"{text}"}}\n'), source)
    hub.assign("lab", owner="bob@example.com")

    found = {"rewritten_transcript": 1, "diverged_session": 1, "redacted_secrets": 1}
    assert counts(hub.admin, owner="ada@example.com") == found
    assert counts(hub.admin, owner="bob@example.com") == {}


def test_a_finding_keeps_its_id_whatever_the_range_and_when_an_older_version_goes(hub):
    def ids(**query):
        return [
            each["id"] for each in report(hub.admin, kind="redacted_secrets,not_understood", **query)["items"]
        ]

    line = f'{{"type":"hologram","text":"{SECRET}"}}\n'
    wire.upload(hub.admin, wire.envelope("earlier", '{"type":"novelty"}\n'))
    wire.upload(hub.admin, older := wire.envelope("s1", line))
    since = ago()
    wire.upload(hub.admin, wire.envelope("s1", line * 2, ago()))
    listed = ids()

    assert (len(listed), ids(since=since)) == (2, listed)
    wire.delete(hub.admin, older).raise_for_status()
    assert ids() == listed


def test_an_erasure_keeps_its_id_in_the_report_of_one_source(hub):
    for source in ("lab", "ci"):
        wire.upload(hub.admin, wire.envelope("s1"), source)
        cursor = hub.admin.get("/v1/tombstones").json()["cursor"]
        hub.admin.post("/v1/tombstones/ack", json={"source_instance_id": source, "cursor": cursor})
    hub.admin.delete("/v1/sessions/s1", params={"harness": "claude"}).raise_for_status()

    [whole], [of_one] = (
        findings(hub.admin, "unfinished_erasure", **query) for query in ({}, {"source_instance_id": "ci"})
    )

    assert whole["id"] == of_one["id"]


def test_an_erasure_is_reported_until_the_source_confirms(hub):
    def acknowledge():
        cursor = hub.admin.get("/v1/tombstones").json()["cursor"]
        hub.admin.post("/v1/tombstones/ack", json={"source_instance_id": "lab", "cursor": cursor})

    wire.upload(hub.admin, wire.envelope("s1"))
    acknowledge()
    hub.admin.delete("/v1/sessions/s1", params={"harness": "claude"}).raise_for_status()
    hub.finish_jobs()

    [pending] = findings(hub.admin, "unfinished_erasure")

    assert (pending["session_id"], pending["other_sources"]) == ("s1", ["lab"])
    assert counts(hub.client("metadata", source="lab")) == {"unfinished_erasure": 1}
    assert counts(hub.client("metadata", source="other")) == {}
    acknowledge()
    assert counts(hub.admin) == {}


def test_a_parked_job_leads_to_its_run_or_session(hub):
    wire.Installation().publish(hub.admin, "run", run_of("s1"))
    wire.upload(hub.admin, wire.envelope("s1"))
    hub.finish_jobs()
    hub.sql(
        """INSERT INTO jobs (tenant_id, kind, subject, due_at, attempts, last_error)
        SELECT CAST(:id AS integer), kind, key, 'infinity', CAST(:attempts AS integer), 'KeyError' FROM (
            SELECT 'summarise_run', key FROM runs WHERE tenant_id = :id
            UNION SELECT 'index', session_key FROM copies WHERE tenant_id = :id
            UNION SELECT 'remove_object', gen_random_uuid()
        ) AS failed (kind, key)""",
        id=hub.id,
        attempts=MAX_ATTEMPTS,
    )

    parked = findings(hub.admin, "parked_job")

    assert {each["causes"][0]: (each["execution_id"], each["session_id"]) for each in parked} == {
        "summarise_run": ("run", None),
        "index": (None, "s1"),
        "remove_object": (None, None),
    }
    assert counts(hub.client("metadata", source="lab")) == {"parked_job": 2}
    assert counts(hub.client("metadata", source="other")) == {}


def test_witnesses_are_named_and_one_that_distrusts_the_log_is_critical(hub):
    for name, fault in [("lab", None), ("auditor", "forked")]:
        said = {"name": name, "epoch": 1, "size": 1, "fault": fault}
        hub.admin.post("/v1/audit/witnesses", json=said).raise_for_status()

    found = report(hub.admin)

    assert {witness["name"] for witness in found["witnesses"]} == {"lab", "auditor"}
    assert [(each["severity"], each["causes"]) for each in found["items"]] == [("critical", ["forked"])]
    assert [each["name"] for each in report(hub.client("metadata", source="lab"))["witnesses"]] == ["lab"]


@pytest.fixture
def troubled(hub):
    """Five kinds of finding, three of each, on each of two sources."""
    for source in ("lab", "ci"):
        installation = wire.Installation(source)
        for number in range(3):
            name = f"{source}-{number}"
            installation.publish(hub.admin, f"absent-{name}", run_of(f"never-{name}", source))
            installation.publish(hub.admin, f"incomplete-{name}", run_of(name, source), "missing")
            wire.send(hub.admin, "stage", installation.snapshot(f"stuck-{name}", 1).header)
            wire.upload(hub.admin, wire.envelope(name, f'"{SECRET}"\n'), source)
            wire.upload(hub.admin, wire.envelope(name, '"edited"\n'), source)
    return hub


@pytest.mark.parametrize("limit", [1, 4, 6, 30])
def test_pages_hold_every_finding_once_in_the_reports_order(troubled, limit):
    whole = report(troubled.admin)
    page = report(troubled.admin, limit=limit)
    listed = page["items"]
    assert page["total"] == whole["total"] == 30

    while cursor := page["next_cursor"]:
        page = troubled.admin.get(
            "/v1/audit/findings", params={"kind": KINDS, "limit": limit, "cursor": cursor}
        ).json()
        assert page["items"]
        listed += page["items"]

    def names(found):
        return [(each["kind"], each["execution_id"] or each["session_id"]) for each in found]

    assert names(listed) == names(whole["items"])
    assert len(set(names(listed))) == 30


def test_a_source_filter_a_bound_token_and_another_tenant_each_see_only_their_part(troubled):
    filtered = report(troubled.admin, source_instance_id="ci")
    bound = troubled.client("metadata", source="ci")

    assert filtered["total"] == 15
    assert filtered["tallies"] == report(bound)["tallies"]
    assert "lab" not in str(report(bound)["items"])
    assert bound.get("/v1/audit/report", params={"source_instance_id": "lab"}).status_code == 403
    assert counts(troubled.neighbour().admin) == {}


def test_a_range_selects_runs_by_their_activity_and_transcripts_by_their_arrival(troubled):
    assert counts(troubled.admin, since="2026-05-02T00:00:00Z", until="2026-05-03T00:00:00Z") == {
        "incomplete_run": 6
    }
    assert counts(troubled.admin, since=ago(hours=-1)) == {"stuck_replication": 6}


@pytest.mark.parametrize(
    "query", [{"kind": "silent"}, {"kind": ""}, {"cursor": "x"}, {"since": ago(days=1), "until": ago(days=2)}]
)
def test_a_mistaken_query_is_refused_and_not_answered_with_no_findings(hub, query):
    assert hub.admin.get("/v1/audit/report", params=query).status_code == 400


def test_the_runs_that_contain_a_session_are_found_on_every_source(hub):
    for source in ("lab", "ci"):
        wire.Installation(source).publish(hub.admin, f"on-{source}", run_of("a/b", source))
    wire.Installation("ops").publish(
        hub.admin, "codex", [wire.node(wire.ref("a/b", source="ops", harness="codex"))]
    )
    wire.Installation("far").publish(hub.admin, "unrelated", 1)

    def containing(http, **query):
        return {
            run["execution_id"] for run in http.get("/v1/sessions/a%2Fb/runs", params=query).json()["items"]
        }

    assert containing(hub.admin) == {"on-lab", "on-ci", "codex"}
    assert containing(hub.admin, harness="claude") == {"on-lab", "on-ci"}
    assert containing(hub.client("metadata", source="ci")) == {"on-ci"}
    assert containing(hub.neighbour().admin) == set()
