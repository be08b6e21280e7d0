import pytest
from msgspec.structs import replace

from seshmagic.inventory.evidence import Contract, Evidence
from seshmagic.inventory.resolver import InvalidEvidence, resolve
from seshmagic.inventory.resolver.section import Section
from seshmagic.inventory.wording import LAUNCH_FAILURE_CAUSES
from seshmagic.protocol.hashes import node_key
from tests.inventory.resolving import Resolved
from tests.support.evidence import Story, base_run, delegating_run, proof, ref

CONFLICT = "conflicting_invocation_lifecycle"


@pytest.mark.parametrize(
    ("story", "reason"),
    [
        (Story().life("R", "pending"), "invocation_pending"),
        (Story().life("R", "launched", "pending"), "invocation_pending"),
        (Story().life("R", "launched", "cancelled", exit_code=-15), "invocation_cancelled"),
        (Story().life("R", "failed").bind("R", "r", "candidate"), "invocation_failed"),
        (Story().life("R", "launch_failed", reason="never heard of it"), "invocation_launch_failed"),
        (
            Story()
            .life("R", "launch_failed", reason="hook_watchdog")
            .life("R", "launch_failed", reason="native_tool_failed", producer="other"),
            "invocation_launch_failed",
        ),
        (Story().life("R", "failed", "completed"), CONFLICT),
        (Story().life("R", "completed", "launched"), CONFLICT),
        (Story().life("R", "completed", "launched", "completed"), CONFLICT),
        (
            Story().life("R", "failed", exit_code=1).life("R", "failed", exit_code=2, producer="other"),
            CONFLICT,
        ),
        (Story().life("R", "launched").life("R", "completed", producer="other"), CONFLICT),
        (Story().life("R", "pending").life("R", "launched"), CONFLICT),
        *(
            (Story().life("R", "launch_failed", reason=cause), f"invocation_launch_failed_{cause}")
            for cause in sorted(LAUNCH_FAILURE_CAUSES)
        ),
    ],
)
def test_each_lifecycle_raises_its_own_gap(story, reason):
    resolved = Resolved(story)
    assert resolved.gaps == [f"{reason}(R)"]
    assert "e1" in resolved.items("gap")[0].evidence_ids


def test_equal_claims_merge_to_the_strongest_with_all_proofs():
    story = Story().member("R", confidence="candidate").member("R").member("R", confidence="corroborated")
    [member] = Resolved(story).items("membership")
    assert (member.confidence, member.evidence) == ("registered", (proof("e1"), proof("e2"), proof("e3")))


def test_a_conflicting_claim_is_a_gap_even_under_a_stronger_one():
    resolved = Resolved(Story().edge("a", "b", "conflicting").edge("a", "b", "registered"))
    assert resolved.edges == {("a", "b"): "registered"}
    assert [(gap.reason, gap.node_keys, gap.evidence_ids) for gap in resolved.items("gap")] == [
        ("conflicting_source_evidence", (), ("e1",))
    ]


def test_the_sole_strongest_binding_stays_but_the_gap_remains():
    resolved = Resolved(Story().member("R").bind("R", "a").bind("R", "b", "corroborated"))
    assert resolved.bindings == {("R", "a"): "registered", ("R", "b"): "conflicting"}
    assert resolved.gaps == ["conflicting_native_binding(R)"]
    assert resolved.memberships("a") and not resolved.memberships("b")


def test_tied_bindings_all_conflict():
    assert set(Resolved(Story().bind("R", "a").bind("R", "b")).bindings.values()) == {"conflicting"}


def test_a_resumed_transcript_belongs_to_each_owners_phase_by_segment():
    story = Story().member("R", "plan").member("S", "build")
    resolved = Resolved(story.bind("R", "t", segment="1").bind("S", "t", "corroborated", segment="2"))
    assert resolved.memberships("t") == {
        ("plan", "a1", "1", "registered"),
        ("build", "a1", "2", "corroborated"),
    }
    assert resolved.gaps == []


def test_edges_and_candidates_never_pass_membership():
    resolved = Resolved(Story().member("R").edge("R", "n", "registered").bind("R", "c", "candidate"))
    assert resolved.memberships("n") == resolved.memberships("c") == set()


def test_a_child_with_two_controllers_or_two_phases_is_not_placed():
    assert "conflicting_invocation_context(C)" in Resolved(base_run().context("C").context("C", "S")).gaps
    two_phases = Resolved(base_run().member("R", "other").context("C"))
    assert "unverified_invocation_context(C)" in two_phases.gaps
    assert two_phases.memberships("C") == set()


def test_the_sole_strongest_parent_stays_but_the_gap_remains():
    resolved = Resolved(Story().edge("a", "c", "registered").edge("b", "c"))
    assert resolved.edges == {("a", "c"): "registered", ("b", "c"): "conflicting"}
    assert resolved.gaps == ["conflicting_parentage(c)"]


def test_resumes_forks_and_other_segments_do_not_compete_for_a_child():
    story = Story().edge("a", "c").edge("b", "c", relation="resume").edge("d", "c", relation="fork")
    assert Resolved(story.edge("e", "c", child_segment="2")).gaps == []


def test_only_edges_inside_a_cycle_conflict():
    story = Story().edge("a", "b").edge("b", "a", relation="fork").edge("b", "c")
    resolved = Resolved(story.edge("c", "d").edge("d", "d", relation="resume"))
    conflicting = {pair for pair, confidence in resolved.edges.items() if confidence == "conflicting"}
    assert conflicting == {("a", "b"), ("b", "a"), ("d", "d")}
    assert resolved.gaps == ["lineage_cycle(a,b,d)"]


def test_a_transcript_may_resume_its_own_earlier_segment():
    story = Story().edge("a", "a", relation="resume", parent_segment="1", child_segment="2")
    assert Resolved(story).gaps == []


@pytest.mark.parametrize(
    ("story", "confidence"),
    [
        (Story().native("c", None, ("p", "c", "child_header")), "corroborated"),
        (Story().native("x", None, ("p", "c", "child_header")), "conflicting"),
        (Story().native("x", "p", ("p", "c", "parent_call_result")), "conflicting"),
        (Story().native("p", "p", ("p", "c", "parent_call_result")), "candidate"),
        (Story().native("p", None, ("p", "c", "parent_call_result")).native("c", "p"), "candidate"),
        (Story().native("p", "p", ("p", "c", "parent_call_result")).native("c", "p"), "corroborated"),
        (
            Story().native("p", "p", ("p", "c", "parent_call_result")).native("c", "p").native("c", "z"),
            "conflicting",
        ),
    ],
)
def test_a_transcript_is_believed_only_about_its_own_relatives(story, confidence):
    resolved = Resolved(story)
    assert resolved.edges == {("p", "c"): confidence}
    assert ("conflicting_source_evidence()" in resolved.gaps) == (confidence == "conflicting")


def test_a_retraction_removes_every_claim_of_its_target_and_stays_listed():
    wrong = proof("wrong")
    resolved = Resolved(base_run().retract(wrong).edge("r", "n", by=wrong).member("n", by=wrong).end())
    assert (resolved.state, sorted(resolved.names.values())) == ("reconciled", ["P", "R", "r"])
    assert [retraction.target for retraction in resolved.items("retraction")] == [wrong]


def test_retracting_a_retraction_restores_nothing():
    story = Story().node("a").retract(proof("e1")).retract(proof("e2"))
    assert Resolved(story).resolution.counts.node == 0
    assert Resolved(story).resolution.counts.retraction == 2


def test_a_later_present_receipt_clears_the_gaps_of_an_earlier_capture():
    first = proof("first")

    def story(later):
        return Story().receipt("r", by=first).gap("unresolved_spawn:1", by=first).receipt("r", later, 1)

    assert Resolved(story("present")).gaps == []
    assert Resolved(story("missing")).gaps == ["unresolved_spawn:1()"]


def test_only_a_streams_latest_status_counts():
    assert Resolved(Story().status(1, True).status(2, False)).gaps == []
    assert Resolved(Story().status(2, True).status(3, False, "other")).gaps == ["child_journal_unreadable()"]


def test_contracts_merge():
    run = Story().run
    first = Evidence(run, coverage_contract=Contract("c", (ref("R"),), sealed=True))
    second = Evidence(run, coverage_contract=Contract("c", (ref("S"),)))
    assert resolve(run, [first]).coverage.state == "missing"
    merged = resolve(run, [first, second]).coverage
    assert (merged.state, merged.missing_keys) == ("open", tuple(sorted(map(node_key, (ref("R"), ref("S"))))))


def test_two_contracts_or_two_proofs_of_one_identity_are_invalid():
    story = base_run()
    with pytest.raises(InvalidEvidence, match="two contracts"):
        resolve(story.run, [story.evidence(), Story().expect(contract_id="other").evidence()])
    with pytest.raises(InvalidEvidence, match="two different proofs named 'e1'"):
        Resolved(story.node("n", by=replace(proof("e1"), locator="elsewhere")))


def test_nodes_sort_by_key_and_namespaces_by_kind():
    resolved = Resolved(delegating_run(5))
    assert list(resolved.names) == sorted(resolved.names)
    assert [(n.kind, n.count) for n in resolved.resolution.counts.namespaces] == [
        ("platform", 1),
        ("invocation", 6),
        ("transcript", 6),
    ]


def test_a_lineage_or_a_cycle_ten_thousand_deep_resolves():
    story = delegating_run(10_000)
    assert resolve(story.run, [story.evidence()]).coverage.state == "reconciled"

    [gap] = Resolved(story.edge("c9999", "r", relation="resume")).items("gap")

    assert (gap.reason, len(gap.node_keys)) == ("lineage_cycle", 10_001)


def test_a_section_too_large_to_sort_at_once_comes_out_whole_and_in_order():
    items = [b'{"n":"%d\\n"}' % (number * 7919 % 20_011) for number in range(20_000)]

    section = Section.sorted(items)

    assert (len(section), list(section)) == (len(items), sorted(items))
