import csv
import io

import pytest

from tests.support import wire
from tests.support.indexed import prompts, store

RAW = prompts("hello")
FORMULAS = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", " =1", "x;=1"]


@pytest.fixture
def lead(user, hub):
    user.export(SESHMAGIC_URL=hub.url, SESHMAGIC_TOKEN=hub.token("metadata"))
    return user


def publish_incomplete(hub, names):
    lab = wire.Installation()
    operations = [step for name in names for step in lab.snapshot(name, 0, "missing").operations()]
    wire.send_batch(hub.admin, operations)


def test_the_table_counts_all_findings_and_says_how_many_it_leaves_out(lead, hub):
    publish_incomplete(hub, [f"run-{number}" for number in range(120)])
    wire.Installation("ci").publish(hub.admin, "\x1b[2Jactive", 0, "open")

    shown = lead.run("audit", "report")

    assert shown.status == 0
    assert "121 findings" in shown.out
    assert shown.out.count("coverage is missing") == 10
    assert "110 more" in shown.out
    assert "run \\x1b[2Jactive" in shown.out
    assert "nobody would notice a rewritten log" in shown.out


def test_json_and_csv_list_every_finding_beyond_the_first_page(lead, hub):
    names = {f"run-{number}" for number in range(120)}
    publish_incomplete(hub, names)

    rows = csv.DictReader(io.StringIO(lead.run("audit", "report", "--csv").out))

    assert sorted(row["execution_id"] for row in rows) == sorted(names)
    assert {each["execution_id"] for each in lead.run("audit", "report", "--json").json["items"]} == names
    assert "Listed 2 of 120" in lead.run("audit", "report", "--csv", "--limit", 2).err


def test_no_csv_cell_can_become_a_formula(lead, hub):
    publish_incomplete(hub, FORMULAS)

    rows = csv.DictReader(io.StringIO(lead.run("audit", "report", "--csv").out))

    assert sorted(row["execution_id"] for row in rows) == sorted(
        ["'=1+1", "'+1", "'-1", "'@SUM(A1)", "' =1", "' =1", "x;'=1"]
    )


@pytest.mark.parametrize(
    ("gate", "status"),
    [
        ("critical", 0),
        ("silent_source", 0),
        ("warning", 1),
        ("info", 1),
        ("any", 1),
        ("critical,incomplete-run", 1),
        ("incomplete", 2),
    ],
)
def test_fail_on_gates_by_kind_or_severity_even_when_nothing_is_listed(lead, hub, gate, status):
    publish_incomplete(hub, ["run"])

    assert lead.run("audit", "report", "--fail-on", gate, "--limit", 0).status == status


def test_a_gate_on_a_kind_that_is_filtered_out_is_refused(lead):
    assert lead.run("audit", "report", "--kind", "open_run", "--fail-on", "parked_job").status == 2


def test_a_mistyped_source_team_or_owner_passes_no_gate(lead, hub):
    hub.assign("lab", owner="ada@example.com", team="red")
    gate = "audit", "report", "--fail-on", "critical"

    for flag, name in (("--source", "lab"), ("--team", "red"), ("--owner", "ada@example.com")):
        assert lead.run(*gate, flag, name).status == 0
        mistyped = lead.run(*gate, flag, f"x{name}")
        assert (mistyped.status, f"x{name}" in mistyped.err) == (1, True)


def test_sessions_runs_lists_the_runs_that_contain_a_session(lead, hub):
    wire.Installation("lab").publish(hub.admin, "both", 2)
    wire.Installation("ci").publish(hub.admin, "first-only", 1)

    listed = lead.run("sessions", "runs", "claude", "session-1", "--json").json

    assert [run["execution_id"] for run in listed["items"]] == ["both"]


def test_witnesses_show_only_if_they_distrust_the_log_or_have_gone_silent(lead, hub):
    def witness(name, fault=None):
        said = {"name": name, "epoch": 1, "size": 1, "fault": fault}
        hub.admin.post("/v1/audit/witnesses", json=said).raise_for_status()

    witness("steady")
    assert "itness" not in lead.run("audit", "report").out
    witness("wary", "forked")
    witness("asleep")
    hub.sql("UPDATE audit_witnesses SET checked_at = now() - interval '4 days' WHERE name = 'asleep'")

    shown = lead.run("audit", "report").out.partition("need attention")[2]

    assert [(row.split()[0], row.split()[-1]) for row in shown.splitlines()[2:]] == [
        ("wary", "forked"),
        ("asleep", "silent"),
    ]


def test_copies_that_agree_are_a_finding_only_when_asked_for(lead, hub):
    for source in ("lab", "ci"):
        store(hub, "s1", RAW, source=source)

    assert lead.run("audit", "report", "--fail-on", "any").status == 0
    assert lead.run("audit", "report", "--kind", "shared_session", "--json").json["total"] == 1
    assert lead.run("audit", "report", "--fail-on", "shared_session").status == 1
