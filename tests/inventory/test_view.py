"""How a run ended and how many agents it had, from the facts that any producer sends."""

import pytest

from seshmagic.inventory.view import RunView
from seshmagic.protocol.hashes import node_key
from seshmagic.protocol.inventory import Binding, Edge, Gap, Membership, Node, Ref, Run


@pytest.mark.parametrize(
    ("coverage", "reasons", "outcome", "failed"),
    [
        ("reconciled", [], "succeeded", 0),
        ("missing", ["expected_body_unavailable"], "succeeded", 0),
        ("open", [], "running", 0),
        ("unknown", ["invocation_failed"], "running", 1),
        ("unsupported", ["invocation_running"], "running", 0),
        ("reconciled", ["invocation_failed"], "failed", 1),
        ("missing", ["invocation_launch_failed_hook_watchdog"], "failed", 1),
        ("reconciled", ["invocation_cancelled"], "stopped", 1),
        ("reconciled", ["invocation_cancelled", "invocation_failed"], "failed", 2),
        ("missing", ["invocation_running", "invocation_unsettled_at_seal"], "stopped", 1),
    ],
)
def test_a_stock_runs_outcome_follows_from_its_gaps(coverage, reasons, outcome, failed):
    view = RunView(Gap(reason, (reason,), ()) for reason in reasons)

    assert (view.outcome(coverage), len(view.failed_agents())) == (outcome, failed)


@pytest.mark.parametrize(
    ("launches", "outcome"),
    [
        ([("build", "9", "invocation_failed"), ("build", "10", None)], "succeeded"),
        ([("build", "1", None), ("build", "2", "invocation_failed")], "failed"),
        ([("build", "1", "invocation_failed"), ("build", "2", "invocation_cancelled")], "stopped"),
        ([("build", "1", "capture_wrapper_killed"), ("build", "2", "invocation_running")], "running"),
        ([("build", "1", "invocation_failed"), ("build", "1", None)], "failed"),
        ([("build", "1", "invocation_failed"), ("test", "2", None)], "failed"),
        ([("build", "in no", "invocation_failed"), ("build", "known order", None)], "failed"),
    ],
)
def test_only_the_last_attempt_of_a_phase_decides(launches, outcome):
    view = RunView()
    for number, (phase, attempt, reason) in enumerate(launches):
        node = Ref("invocation", "s", str(number))
        place = {"phase_id": phase, "attempt_id": attempt, "confidence": "registered"}
        view.add([Membership(node=node, run=Run("s", "r"), evidence=(), **place)])
        view.add([Gap(reason, (node_key(node),), ())] if reason else [])

    assert view.outcome("reconciled") == outcome and view.failed_agents()


def test_a_launch_and_its_transcript_are_one_agent_and_a_forks_origin_is_none():
    platform = Ref("platform", "s", "p")
    launch, resumed, lost = (Ref("invocation", "s", name) for name in ("launch", "resumed", "lost"))
    session, origin, subagent = (Ref("transcript", "s", name, "claude") for name in "abc")
    view = RunView(
        [
            Node(platform, ()),
            Node(lost, ()),
            *(
                Binding(owner=each, transcript=session, confidence="registered", evidence=())
                for each in (launch, resumed)
            ),
            Edge(origin, session, "fork", "corroborated", ()),
            Edge(session, subagent, "spawn", "corroborated", ()),
        ]
    )

    assert (view.agent_count(), view.workflow_id()) == (3, None)
