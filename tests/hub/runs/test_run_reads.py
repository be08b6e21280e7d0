import random
from datetime import UTC, datetime, timedelta
from urllib.parse import quote

import pytest

from tests.support import wire
from tests.support.wire import Installation, binding, edge, envelope, gap, membership, node, ref, upload

RUN = "/v1/workflow-runs/lab/run"
LEAD, DELEGATE = ref("lead", "invocation"), ref("delegate", "invocation")
LEAD_BODY, DELEGATE_BODY, STRAY = ref("s-lead"), ref("s-delegate"), ref("s-stray")
FACTS = [
    *map(node, (LEAD, DELEGATE, LEAD_BODY, DELEGATE_BODY, STRAY)),
    *(membership(member, "run") for member in (LEAD, DELEGATE, LEAD_BODY, DELEGATE_BODY)),
    edge(LEAD_BODY, DELEGATE),
    gap("invocation_failed", DELEGATE),
    binding(LEAD, LEAD_BODY),
    binding(DELEGATE, DELEGATE_BODY),
]


@pytest.fixture
def lab():
    return Installation()


def listed(hub, **query):
    return [run["execution_id"] for run in hub.admin.get("/v1/workflow-runs", params=query).json()["items"]]


def test_a_run_with_nothing_published_has_an_empty_page(hub):
    assert hub.admin.get(f"{RUN}/sessions").json() == {
        "run": {"source_instance_id": "lab", "execution_id": "run"},
        "revision": None,
        "coverage": "unknown",
        "records": [],
        "next_after": None,
    }
    assert hub.admin.get(RUN).status_code == 404


def test_pages_stay_on_their_revision_while_the_head_moves(hub, lab):
    first = lab.publish(hub.admin, "run", 3, "open")
    page = hub.admin.get(f"{RUN}/sessions", params={"limit": 1}).json()
    assert (page["next_after"], page["revision"], page["coverage"]) == (0, first.header, "open")
    lab.publish(hub.admin, "run", 5)

    for _ in range(3):
        rest = hub.admin.get(
            f"{RUN}/sessions", params={"revision_id": first.id, "after": 0, "limit": 2}
        ).json()
        assert (rest["records"], rest["next_after"]) == (first.records[1:], None)


@pytest.mark.parametrize(
    ("query", "status"),
    [
        ("after=0", 400),
        ("limit=0", 400),
        ("limit=501", 400),
        ("limit=500", 200),
        ("revision_id=run-r1&after=-1", 400),
        ("revision_id=nothing", 404),
        ("revision_id=null", 404),
        ("revision_id=", 400),
        ("revision=run-r1", 400),
    ],
)
def test_a_doubtful_query_never_falls_back_to_the_head(hub, lab, query, status):
    lab.publish(hub.admin, "run", 1)
    assert hub.admin.get(f"{RUN}/sessions?{query}").status_code == status


@pytest.mark.parametrize("name", ["a/b", "/a//b/", "%2F", "a+b c", "sessions", "雪" * 128, "a?b#c"])
def test_any_valid_name_addresses_its_run(hub, name):
    text = "".join(chr(random.Random(index).randrange(0x4E00, 0x9FFF)) for index in range(2048))
    snapshot = Installation(name).snapshot(name, [node(ref(text, source=name, harness=text))])
    snapshot.records[0]["record_id"] = snapshot.header["revision_id"] = text
    wire.send_batch(hub.admin, snapshot.operations())
    path = f"/v1/workflow-runs/{quote(name, safe='')}/{quote(name, safe='')}"

    assert (
        hub.admin.get(f"{path}/sessions", params={"revision_id": text}).json()["records"] == snapshot.records
    )
    assert hub.admin.get(path).json()["bodies"][0]["native_session_id"] == text
    assert listed(hub, execution_prefix=name) == [name]


def test_the_summary_sets_the_claim_beside_what_arrived(hub, lab):
    lab.publish(hub.admin, "run", FACTS)
    upload(hub.admin, envelope("s-lead", metadata={"tags": ["workflow_id:nightly"]}))
    wire.delete(hub.admin, envelope("s-delegate"))
    upload(hub.admin, envelope("s-stray"), source="another")

    summary = hub.admin.get(RUN).json()

    assert (summary["coverage"], summary["workflow_id"]) == ("reconciled", "nightly")
    assert {body["native_session_id"]: body["state"] for body in summary["bodies"]} == {
        "s-lead": "present",
        "s-delegate": "deleted",
        "s-stray": "not_received",
    }
    [failed] = summary["failed_agents"]
    assert (failed["ref"], failed["transcripts"]) == (DELEGATE, [DELEGATE_BODY])
    assert failed["placements"] == [{"phase_id": "build", "attempt_id": "1"}]


def test_a_batch_upload_counts_as_held_only_for_those_who_can_read_it(hub, lab):
    lab.publish(hub.admin, "run", [node(STRAY)])
    wire.upload_batch(hub.admin, envelope("s-stray"))

    assert hub.admin.get(RUN).json()["bodies"][0]["held_as"] == "batch"
    assert hub.client("read", source="lab").get(RUN).json()["bodies"][0]["state"] == "not_received"


def test_run_times_follow_session_activity_and_say_when_they_do_not(hub, lab):
    lab.publish(hub.admin, "run", FACTS)
    lately = (datetime.now(UTC) - timedelta(hours=12)).isoformat()

    def times():
        [run] = hub.admin.get("/v1/workflow-runs").json()["items"]
        return run["times_from"], listed(hub, failed="true", since=lately)

    assert times() == ("arrival", ["run"])
    upload(hub.admin, envelope("s-lead"))
    assert times() == ("activity", [])
    assert listed(hub, since="2026-05-02T08:30:00Z", until="2026-05-02T08:31:00Z") == ["run"]
    wire.delete(hub.admin, envelope("s-lead"))
    assert times() == ("activity", [])


def test_the_run_list_filters_and_pages(hub, lab):
    lab.publish(hub.admin, "run", FACTS, "missing")
    for index in range(4):
        Installation("other").publish(hub.admin, f"ok-{index}", 0)

    assert listed(hub, coverage="missing") == listed(hub, gap="invocation_failed") == ["run"]
    assert listed(hub, source_instance_id="lab") == ["run"]
    assert len(listed(hub, failed="false")) == 4
    first = hub.admin.get("/v1/workflow-runs", params={"limit": 3}).json()
    assert [run["execution_id"] for run in first["items"]] == ["ok-3", "ok-2", "ok-1"]
    assert listed(hub, cursor=first["next_cursor"]) == ["ok-0", "run"]


def test_the_tree_hangs_delegates_under_their_parents_and_survives_a_cycle(hub, lab):
    ring = [ref("a"), ref("b")]
    lab.publish(hub.admin, "run", [*FACTS, edge(*ring), edge(*reversed(ring))])

    tree = hub.admin.get(f"{RUN}/tree").json()

    assert [(each["ref"]["local_id"], each["depth"]) for each in tree["nodes"]] == [
        ("lead", 0),
        ("s-lead", 1),
        ("delegate", 2),
        ("s-delegate", 3),
        ("s-stray", 0),
        ("a", 0),
        ("b", 1),
    ]
    assert tree["unlinked"] == [STRAY, *ring]
    assert tree["gaps"] == [{"reason": "invocation_failed", "nodes": [DELEGATE], "unresolved_keys": []}]


def test_the_diff_compares_facts_and_not_record_ids(hub, lab):
    first = lab.publish(hub.admin, "run", [node(LEAD), gap("invocation_running", LEAD, DELEGATE)])
    second = lab.publish(
        hub.admin, "run", [gap("invocation_running", DELEGATE, LEAD), node(LEAD), node(STRAY)]
    )
    lab.publish(hub.admin, "run", [node(LEAD)])

    changed = hub.admin.get(f"{RUN}/diff", params={"from": first.id, "to": second.id}).json()
    by_head = hub.admin.get(f"{RUN}/diff").json()

    assert (changed["added"], changed["removed"]) == ([node(STRAY)], [])
    assert (by_head["added"], len(by_head["removed"])) == ([], 2)


def test_revisions_are_listed_newest_first(hub, lab):
    ids = [lab.publish(hub.admin, "run", 0).id for _ in range(3)]

    first = hub.admin.get(f"{RUN}/revisions", params={"limit": 2}).json()
    rest = hub.admin.get(f"{RUN}/revisions", params={"cursor": first["next_cursor"]}).json()

    assert [(each["revision_id"], each["is_head"]) for each in first["items"] + rest["items"]] == [
        (ids[2], True),
        (ids[1], False),
        (ids[0], False),
    ]


def test_a_run_too_large_for_one_statement_is_summarised_whole(hub, monkeypatch):
    monkeypatch.setattr("seshmagic.hub.catalog.holdings._SESSIONS_PER_STATEMENT", 2)
    monkeypatch.setattr("seshmagic.hub.catalog.revisions._FACTS_PER_TURN", 2)
    monkeypatch.setattr("seshmagic.hub.derive.runs._MEMBERS_PER_COPY", 3)
    wire.Installation().publish(hub.admin, "large", 7)
    for number in (0, 3, 6):
        wire.upload(hub.admin, wire.envelope(f"session-{number}"))
    wire.delete(hub.admin, wire.envelope("session-3"))

    counts = hub.admin.get("/v1/workflow-runs/lab/large").json()["body_counts"]
    listed = hub.admin.get("/v1/workflow-runs?session_id=session-6").json()["items"]

    assert counts == {"present": 2, "deleted": 1, "not_received": 4, "expired": 0}
    assert [run["session_count"] for run in listed] == [7]
    assert hub.sql("SELECT absent_count FROM runs WHERE tenant_id = :id", id=hub.id) == [(4,)]
