import pytest

from tests.inventory.resolving import Resolved
from tests.support.evidence import Story, base_run, proof

BODY = "expected_body_unavailable"


def child(story, attempt="a1"):
    return story.context("C", attempt=attempt).bind("C", "c")


def finished_child(attempt="a1"):
    return child(base_run(), attempt).life("C", "launched", "completed").receipt("c")


def without_contract():
    story = base_run()
    story.contract = None
    return story


# The story; its states while live, ended and due; its gaps throughout; those that the deadline adds.
SCENARIOS = {
    "all captured": (base_run, "open reconciled reconciled", [], []),
    "still running": (
        lambda: base_run(life=["launched"]),
        "open open missing",
        ["invocation_running(R)"],
        ["invocation_unsettled_at_seal(R)", f"{BODY}(R)"],
    ),
    "no lifecycle": (
        lambda: base_run(life=[]),
        "open open missing",
        [],
        ["invocation_unsettled_at_seal(R)", f"{BODY}(R)"],
    ),
    "capture pending": (
        lambda: base_run(receipt="pending"),
        "open open missing",
        [f"{BODY}(R,r)"],
        ["capture_unsettled_at_seal(R,r)"],
    ),
    "body missing": (lambda: base_run(receipt="missing"), "open missing missing", [f"{BODY}(R,r)"], []),
    "launch failed": (
        lambda: base_run(life=["launch_failed"], receipt=None),
        "open missing missing",
        ["invocation_launch_failed(R)", f"{BODY}(R)"],
        [],
    ),
    "failed before announcing": (
        lambda: base_run(life=["failed"], bound=False, receipt=None),
        "open open missing",
        ["invocation_transport_failed_before_announce(R)", f"{BODY}(R)"],
        ["capture_unsettled_at_seal(R)"],
    ),
    "failed after launch": (
        lambda: base_run(life=["launched", "failed"], bound=False, receipt=None),
        "open open missing",
        ["invocation_failed(R)", f"{BODY}(R)"],
        ["capture_unsettled_at_seal(R)"],
    ),
    "failed but bound": (
        lambda: base_run(life=["failed"], receipt=None),
        "open open missing",
        ["invocation_failed(R)", f"{BODY}(R)"],
        ["capture_unsettled_at_seal(R)"],
    ),
    "child running": (
        lambda: child(base_run()).life("C", "launched"),
        "open open missing",
        ["invocation_running(C)", f"{BODY}(C)"],
        ["invocation_unsettled_at_seal(C)"],
    ),
    "child captured": (finished_child, "open reconciled reconciled", [], []),
    "child of an unknown attempt": (
        lambda: finished_child("old"),
        "open open missing",
        ["unverified_invocation_context(C)"],
        ["child_context_unresolved_at_seal(C)", f"{BODY}(C)"],
    ),
    "child never launched": (
        lambda: base_run().context("C").life("C", "pending", "launch_failed", reason="hook_watchdog"),
        "open missing missing",
        ["invocation_launch_failed_hook_watchdog(C)", f"{BODY}(C)"],
        [],
    ),
    "subagent not captured": (
        lambda: base_run().edge("r", "n"),
        "open open missing",
        [f"{BODY}(n)"],
        ["capture_unsettled_at_seal(n)"],
    ),
    "candidate parent": (
        lambda: base_run().edge("r", "n", "candidate").receipt("n"),
        "open open conflicting",
        ["unresolved_parentage(n,r)"],
        ["parentage_unresolved_at_seal(n,r)"],
    ),
    "two parents": (
        lambda: base_run().edge("r", "n").edge("m", "n").receipt("m").receipt("n"),
        "conflicting conflicting conflicting",
        ["conflicting_parentage(n)"],
        [],
    ),
    "producers disagree": (
        lambda: base_run().life("R", "launch_failed", producer="other"),
        "conflicting conflicting conflicting",
        ["conflicting_invocation_lifecycle(R)"],
        [],
    ),
    "platform session alone": (
        lambda: base_run().member("Q"),
        "open open missing",
        [f"{BODY}(Q)"],
        ["capture_unsettled_at_seal(Q)"],
    ),
    "unlinked transcript": (lambda: base_run().receipt("n"), "open reconciled reconciled", [], []),
    "unsupported harness": (
        lambda: base_run().gap("unsupported_harness_evidence"),
        "unsupported unsupported unsupported",
        ["unsupported_harness_evidence()"],
        [],
    ),
    "unsupported contract": (
        lambda: base_run().expect(supported=False),
        "unsupported unsupported unsupported",
        [],
        [],
    ),
    "failed but captured": (
        lambda: base_run(life=["launched", "failed"]),
        "open reconciled reconciled",
        ["invocation_failed(R)"],
        [],
    ),
    "a producer's own gap": (lambda: base_run().gap("disk_full"), "open open missing", ["disk_full()"], []),
    "receipts disagree": (
        lambda: base_run().receipt("r", "missing", by=proof("x", "other")),
        "conflicting conflicting conflicting",
        [f"{BODY}(R,r)"],
        [],
    ),
    "only a remote receipt": (
        lambda: base_run(receipt=None).receipt("r", destination="remote"),
        "open open missing",
        [f"{BODY}(R)"],
        ["capture_unsettled_at_seal(R)"],
    ),
    "a later receipt wins": (
        lambda: base_run(receipt="pending").receipt("r", sequence=1),
        "open reconciled reconciled",
        [],
        [],
    ),
    "sealed by the host": (
        lambda: base_run().expect(sealed=True),
        "reconciled reconciled reconciled",
        [],
        [],
    ),
    "sealed, but with a child the host did not expect": (
        lambda: finished_child().expect(sealed=True),
        "open reconciled reconciled",
        [],
        [],
    ),
    "sealed, but still running": (
        lambda: base_run(life=["launched"]).expect(sealed=True),
        "open open missing",
        ["invocation_running(R)"],
        ["invocation_unsettled_at_seal(R)", f"{BODY}(R)"],
    ),
    "a plain command": (
        lambda: base_run(bound=False, receipt=None).command("R"),
        "open reconciled reconciled",
        [],
        [],
    ),
    "a command that was an agent after all": (
        lambda: base_run(receipt=None).command("R"),
        "open open missing",
        [f"{BODY}(R)"],
        ["capture_unsettled_at_seal(R)"],
    ),
}


@pytest.mark.parametrize("name", SCENARIOS)
def test_coverage_and_gaps_while_live_once_ended_and_at_the_deadline(name):
    tell, states, gaps, added = SCENARIOS[name]

    live, ended, due = Resolved(tell()), Resolved(tell().end()), Resolved(tell().end().deadline())

    assert [live.state, ended.state, due.state] == states.split()
    assert live.gaps == ended.gaps == sorted(gaps)
    assert due.gaps == sorted(gaps + added)
    assert Resolved(tell().deadline()).resolution == live.resolution


def test_a_run_without_a_contract_cannot_be_proved_complete():
    live = Resolved(without_contract())
    assert (live.state, live.gaps) == ("unknown", [])
    for story in (without_contract().end(), without_contract().end().deadline()):
        resolved = Resolved(story)
        assert (resolved.state, resolved.gaps) == ("unsupported", ["no_host_registration(P,R,r)"])
        assert (resolved.coverage.contract_id, resolved.coverage.expected_count) == (None, None)
        assert resolved.coverage.missing_keys == ()


def test_aliases_are_not_counted_twice():
    assert Resolved(base_run()).coverage.expected_count == 2
    assert Resolved(child(base_run()).life("C", "launched")).coverage.expected_count == 3
    assert Resolved(base_run().bind("P", "r")).coverage.expected_count == 3


def test_a_child_inherits_its_controllers_phase_only_from_a_registered_attempt():
    known, unknown = Resolved(finished_child()), Resolved(finished_child("old"))
    assert known.memberships("C") == known.memberships("c") == {("ph", "a1", None, "corroborated")}
    assert unknown.memberships("C") == unknown.memberships("c") == set()


def test_an_empty_journal_is_unknown():
    resolved = Resolved(Story())
    assert (resolved.state, resolved.resolution.counts.total) == ("unknown", 0)
