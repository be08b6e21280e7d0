import random

import pytest

from seshmagic.inventory.evidence import Evidence
from seshmagic.inventory.resolver import resolve
from seshmagic.inventory.resolver.coverage import CONFLICT_REASONS
from tests.inventory.resolving import Resolved
from tests.support.evidence import Story, base_run, proof

STORIES_PER_SEED = 100
CONFIDENCES = ["registered"] * 3 + ["corroborated"] * 4 + ["candidate", "conflicting"]
STATUSES = ["pending", "launched", "launch_failed", "completed", "completed", "failed", "cancelled"]
AVAILABILITIES = ["present"] * 4 + ["pending", "missing", "expired", "unknown"]
NEVER_WHEN_RECONCILED = CONFLICT_REASONS | {
    "expected_body_unavailable",
    "invocation_pending",
    "invocation_running",
    "unresolved_parentage",
    "unverified_invocation_context",
}


def random_story(rng):
    story, pick = base_run(), rng.choice

    def cited():
        return proof(pick("xyz"), pick(["host", "other"]))

    moves = [
        lambda: story.member(
            pick("RCPQrc"), pick(["ph", "p2"]), pick(["a1", None]), pick(CONFIDENCES), by=cited()
        ),
        lambda: story.edge(pick("Rrcd"), pick("Crcd"), pick(CONFIDENCES), pick(["spawn", "fork"]), cited()),
        lambda: story.bind(pick("RCP"), pick("rcd"), pick(CONFIDENCES), pick([None, "1"]), cited()),
        lambda: story.receipt(
            pick("rcd"), pick(AVAILABILITIES), pick([0, 1]), pick(["local", "remote"]), cited()
        ),
        lambda: story.life(
            pick("RC"), pick(STATUSES), start=pick([1, 2, 3]), producer=pick(["host", "other"])
        ),
        lambda: story.context("C", pick("RS"), pick(["a1", "old"])),
        lambda: story.native(
            pick("rc"),
            pick(["r", "c", None]),
            (pick("rc"), pick("cd"), pick(["child_header", "parent_call_result"])),
        ),
        lambda: story.gap("lost", cited()),
        lambda: story.status(pick([1, 2]), pick([True, False])),
        lambda: story.retract(cited()),
        lambda: story.command(pick("RC")),
        story.deadline,
    ]
    for _ in range(pick([1, 2, 4, 8, 30])):
        pick(moves)()
    return story.end() if rng.random() < 0.7 else story


@pytest.mark.parametrize("seed", range(5))
def test_order_repetition_and_batching_of_claims_change_nothing(seed):
    rng = random.Random(seed)
    for _ in range(STORIES_PER_SEED):
        story = random_story(rng)
        journal = [Evidence(story.run, coverage_contract=story.contract)]
        journal += [
            Evidence(story.run, **{name: (claim,)}) for name, told in story.lists.items() for claim in told
        ]
        journal += rng.choices(journal, k=len(journal))
        rng.shuffle(journal)

        assert resolve(story.run, journal) == resolve(story.run, [story.evidence()])


def test_reconciled_never_comes_with_anything_missing_conflicting_or_running():
    rng, states = random.Random(7), set()
    for _ in range(10 * STORIES_PER_SEED):
        resolved = Resolved(random_story(rng))
        states.add(resolved.state)
        if resolved.state == "reconciled":
            assert resolved.coverage.missing_keys == ()
            assert NEVER_WHEN_RECONCILED.isdisjoint(gap.reason for gap in resolved.items("gap"))
    assert states == {"open", "reconciled", "missing", "conflicting"}


def test_an_edge_conflicts_exactly_when_its_child_leads_back_to_its_parent():
    rng = random.Random(1)
    for _ in range(3 * STORIES_PER_SEED):
        pairs = {(rng.choice("abcdefgh"), rng.choice("abcdefgh")) for _ in range(rng.randrange(14))}
        story, reaches = Story(), set(pairs)
        for parent, child in sorted(pairs):
            story.edge(parent, child, relation="fork")
        for via in "abcdefgh":
            reaches |= {(a, d) for a, b in reaches for c, d in reaches if b == c == via}

        conflicting = {
            pair for pair, confidence in Resolved(story).edges.items() if confidence == "conflicting"
        }

        assert conflicting == {(parent, child) for parent, child in pairs if (child, parent) in reaches}
