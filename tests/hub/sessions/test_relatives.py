import pytest

from seshmagic.harnesses.formats import CODEX, CURSOR_AGENT
from seshmagic.hub.read import view as backlog
from seshmagic.protocol.errors import Malformed, NotFound
from tests.harnesses.examples import claude
from tests.harnesses.transcripts import CASES, jsonl
from tests.support import wire
from tests.support.indexed import prompts, store
from tests.support.reading import all_rows, connect, delegation, exported, own, spend, subagent

PARENT, FORK = (f"019e8790-0000-7000-8000-00000000000{n}" for n in (4, 5))


def outline(tree):
    return [(node.depth, node.session_id, node.has_events) for node in tree.nodes]


@pytest.fixture
def family(hub):
    """The root starts a, which starts b; then one that is not held, and one that it does not name."""
    calls = (*delegation("c1", "a"), *delegation("c2", "absent"), *delegation("c3"))
    store(hub, "agent-b", subagent("root", "b", spend("b", 7, "haiku")))
    store(hub, "agent-a", subagent("root", "a", *delegation("c4", "b")))
    return store(hub, "root", own("root", claude("user", "go"), *calls))


def test_a_tree_keeps_observed_and_unlinked_children_apart(client, family):
    tree = client.contents.tree("root")

    assert outline(tree) == [
        (0, "root", True),
        (1, "agent-a", True),
        (2, "agent-b", True),
        (1, "agent-absent", False),
    ]
    assert [(link.child_session_id, link.identity_status, link.evidence_ref) for link in tree.unlinked] == [
        (None, "unlinked", "c3")
    ]
    assert (tree.truncated, tree.max_depth_reached, tree.diagnostics) == (False, 2, [])
    assert {event.session_id for event in all_rows(client, "events", "agent-b")} == {"agent-b"}


def test_a_grandchild_that_knows_only_its_root_belongs_to_the_session_that_started_it(client, family):
    root, child, grandchild = map(client.contents.relationships, ("root", "agent-a", "agent-b"))

    assert [(link.child_session_id, link.child_has_events) for link in root.as_parent] == [
        ("agent-a", True),
        ("agent-absent", False),
        (None, False),
    ]
    assert [link.parent_session_id for link in child.as_child] == ["root"]
    assert [(link.parent_session_id, link.child_model) for link in grandchild.as_child] == [
        ("agent-a", "haiku")
    ]
    assert sorted(client.contents.hydrate("agent-a").related_session_ids) == ["agent-b", "root"]


@pytest.mark.parametrize("held", [("fork",), ("fork", "root")])
def test_a_fork_that_copied_a_call_is_not_the_subagent_s_parent(hub, client, held):
    store(hub, "agent-a", subagent("root", "a", claude("user", "task")))
    for name in held:
        store(hub, name, own(name, *delegation("c1", "a")))

    assert [link.parent_session_id for link in client.contents.relationships("agent-a").as_child] == ["root"]
    assert outline(client.contents.tree("fork")) == [(0, "fork", True), (1, "agent-a", True)]


def test_a_limit_marks_the_node_whose_children_it_hides(client, family):
    shallow, small = client.contents.tree("root", max_depth=1), client.contents.tree("root", max_nodes=2)

    assert [(n.session_id, n.child_count) for n in shallow.nodes if n.truncated] == [("agent-a", 1)]
    assert (shallow.truncated, [note.code for note in shallow.diagnostics]) == (True, ["max-depth"])
    assert [(n.session_id, n.truncated) for n in small.nodes] == [("root", True), ("agent-a", True)]
    with pytest.raises(Malformed):
        client.contents.tree("root", relationship_kinds=["cousin"])


def test_a_cycle_is_followed_once(hub, client):
    store(hub, "a", own("a", claude("user", "x")), parent_session_id="b")
    store(hub, "b", own("b", claude("user", "y")), parent_session_id="a")

    tree = client.contents.tree("a")

    assert outline(tree) == [(0, "a", True), (1, "b", True)]
    assert [note.code for note in tree.diagnostics] == ["cycle"]


def test_a_pinned_version_has_only_the_children_that_it_started(hub, client, family):
    store(hub, "root", family["raw"].encode() + own("root", *delegation("c5", "late")), at=1)

    assert "agent-late" in [node.session_id for node in client.contents.tree("root").nodes]
    pinned = client.contents.tree("root", content_hash=wire.hash_of(family))
    assert [node.session_id for node in pinned.nodes] == ["root", "agent-a", "agent-b", "agent-absent"]


def test_resumes_are_continuity_and_join_a_tree_only_when_asked(hub, client):
    history = own("first", claude("user", "begin"))
    store(hub, "first", history)
    store(hub, "second", history + own("second", claude("user", "go on")))

    found = client.contents.relationships("first")

    assert (found.as_parent, [(r.relationship, r.child_session_id) for r in found.continuity]) == (
        [],
        [("resume", "second")],
    )
    assert len(client.contents.tree("first").nodes) == 1
    assert len(client.contents.tree("first", relationship_kinds=["delegated", "resume"]).nodes) == 2


def test_other_sources_harnesses_and_tenants_lend_no_children(hub, client):
    child = subagent("root", "x", claude("user", "task"))
    store(hub, "root", own("root", claude("user", "go")))
    store(hub, "agent-x", child, source="elsewhere")
    store(hub.neighbour(), "agent-x", child)
    store(hub, "kid", b"", harness="cursor", source_format=CURSOR_AGENT.name, parent_session_id="root")
    assert outline(client.contents.tree("root")) == [(0, "root", True)]

    wire.upload_batch(hub.admin, wire.envelope("agent-x", child.decode()))

    assert outline(client.contents.tree("root")) == [(0, "root", True), (1, "agent-x", True)]
    with connect(hub, hub.token("read", source="lab")) as bound:
        assert outline(bound.contents.tree("root")) == [(0, "root", True)]


def test_behind_a_long_backlog_named_children_are_read_and_the_rest_is_reported(
    hub, client, family, monkeypatch
):
    monkeypatch.setattr(backlog, "AWAITED_SESSIONS", 0)
    hub.finish_jobs()
    hub.sql("DELETE FROM readings WHERE tenant_id = :id", id=hub.id)
    hub.sql(
        "INSERT INTO jobs (tenant_id, kind, subject, due_at)"
        " SELECT tenant_id, 'index', session_key, 'tomorrow' FROM copies WHERE tenant_id = :id",
        id=hub.id,
    )

    tree = client.contents.tree("root")

    assert outline(tree)[:3] == [(0, "root", True), (1, "agent-a", True), (2, "agent-b", True)]
    assert [note.code for note in tree.diagnostics] == ["unindexed"]
    assert client.usage.totals().unindexed == 3
    hub.finish_jobs()


@pytest.mark.parametrize("order", [(PARENT, FORK), (FORK, PARENT)])
def test_a_codex_fork_sent_under_its_parents_id_is_a_session_of_its_own(hub, client, order):
    for name in order:
        raw = next((CASES / "codex-fork-replay").glob(f"*{name}.jsonl")).read_bytes()
        wire.upload_batch(hub.admin, exported(PARENT, raw, "codex", CODEX.name))
        if (name, order[0]) == (FORK, FORK):
            with pytest.raises(NotFound):
                client.contents.events(PARENT)
    refs = [wire.ref(name, harness="codex") for name in order]
    run = wire.Installation().publish(hub.admin, "run", [*map(wire.node, refs)])

    assert outline(client.contents.tree(PARENT)) == [(0, PARENT, True), (1, FORK, True)]
    assert [client.contents.usage(name).usage.output_tokens for name in (PARENT, FORK)] == [285, 90]
    assert {event.session_id for event in all_rows(client, "events", FORK, limit=1)} == {FORK}
    assert client.contents.usage(PARENT, tree=True).usage.output_tokens == 375
    assert client.usage.totals().total.usage.output_tokens == 375
    assert client.usage.of_run(client.runs.find("run"), run.id).usage.output_tokens == 375


def test_capabilities_tell_thin_coverage_from_nothing_having_happened(hub, client):
    cursor_raw = jsonl({"role": "user", "message": {"content": "hi"}})
    store(hub, "full", prompts("hi") + b"{broken\n")
    store(hub, "thin", cursor_raw, harness="cursor", source_format=CURSOR_AGENT.name)
    store(hub, "odd", b"some text\n", harness="aider", source_format="aider-md")

    full, thin, odd = map(client.contents.capabilities, ("full", "thin", "odd"))

    assert (full.capability, full.evidence.broken_lines, full.diagnostics[0].code) == (
        "partial",
        1,
        "unparseable-lines",
    )
    assert (thin.capability, client.contents.usage("thin").usage) == ("partial", None)
    assert (odd.capability, odd.source, client.contents.hydrate("odd").status) == (
        "shallow_only",
        "aider",
        "capability_limited",
    )
    assert (
        client.contents.harness_capabilities("cursor").missing_evidence_kinds == thin.missing_evidence_kinds
    )


def test_hydration_says_whether_it_had_work_to_do(hub, client):
    first = store(hub, "s1", prompts("a"))
    store(hub, "s1", first["raw"].encode() + prompts("b"), at=1)
    hub.finish_jobs()
    hub.sql("DELETE FROM readings WHERE tenant_id = :id", id=hub.id)

    done = [client.contents.hydrate("s1", content_hash=pin) for pin in (None, None, wire.hash_of(first))]

    assert [(each.status, each.evidence.prompts) for each in done] == [
        ("hydrated", 2),
        ("unchanged", 2),
        ("updated", 1),
    ]
