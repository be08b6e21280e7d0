from datetime import UTC, datetime

import pytest

from seshmagic.protocol.inventory import Gap, Node
from seshmagic.source import Settings, Source, jobs
from tests.support.evidence import Story, base_run, delegating_run
from tests.support.source import publish


def state(source):
    status = source.inventory.status("exec-1")
    return status.reconstruction_status, status.summary.coverage_state, status.summary.complete


def late(prefix="late"):
    return Story(prefix=prefix)


def test_a_run_is_complete_only_while_its_revision_is_current(local_source):
    local_source.journal.open("exec-1")
    assert state(local_source) == ("not_started", "unknown", False)
    local_source.append_all(base_run().batches())
    assert local_source.end("exec") and not local_source.end("exec")
    assert state(local_source) == ("pending", "unknown", False)
    local_source.reconstruct()
    assert state(local_source) == ("current", "reconciled", True)
    local_source.append_all(late().context("C").life("C", "launched").batches())
    assert state(local_source) == ("pending", "reconciled", False)
    local_source.reconstruct()
    assert state(local_source) == ("current", "open", False)


def test_the_first_ending_fixes_the_deadline_and_a_late_body_still_counts(local_source):
    publish(local_source, base_run(receipt=None).end())
    local_source.clock.ahead_seconds = 1700
    assert publish(local_source, late().end(datetime(2999, 1, 1, tzinfo=UTC))).coverage.state == "open"

    local_source.clock.ahead_seconds = 1801
    local_source.reconstruct()
    local_source.reconstruct()

    assert state(local_source) == ("current", "missing", False)
    assert local_source.journal.find("exec-1").watermark == 3
    assert publish(local_source, late("body").receipt("r")).coverage.state == "reconciled"


def test_a_producer_may_name_the_deadline(local_source):
    story = base_run(receipt=None).end(datetime(2020, 1, 1, tzinfo=UTC))
    assert publish(local_source, story).coverage.state == "missing"


def test_evidence_that_changes_nothing_makes_no_revision(local_source):
    story = base_run().end()
    first = publish(local_source, story)
    local_source.record("again", story.evidence())
    local_source.clock.ahead_seconds = 3600
    job = local_source.refresh("exec-1", "key")
    assert local_source.refresh("exec-1", "key") == job

    local_source.reconstruct()

    assert local_source.inventory.status("exec-1").snapshot == first
    assert state(local_source) == ("current", "reconciled", True)
    done = local_source.jobs.find(job.job_id[:8])
    assert (done.stage, done.snapshot_id, done.revision) == ("completed", first.snapshot_id, first.revision)


def test_a_job_resolves_only_up_to_its_watermark(local_source):
    local_source.append_all(Story().node("a").batches())
    job = local_source.refresh("exec-1")

    head = publish(local_source, late().node("b"))

    assert len(local_source.inventory.items("exec-1", Node, job.job_id)) == 1
    assert (head.counts.node, head.evidence_watermark) == (2, 2)


def test_a_revision_stores_only_its_new_facts_and_older_ones_do_not_change(local_source):
    first = publish(local_source, delegating_run(2100))
    before = local_source.inventory.items("exec-1", Node)

    second = publish(local_source, late().receipt("n"))

    assert local_source.database.execute("SELECT count(*) FROM facts").fetchone() == (first.counts.total + 2,)
    listed = "SELECT sum(length(fact_ids)) FROM revision_chunks WHERE sequence = 2"
    assert local_source.database.execute(listed).fetchone()[0] < 1000
    assert local_source.inventory.items("exec-1", Node, first.snapshot_id) == before
    assert len(local_source.inventory.items("exec-1", Node, second.snapshot_id)) == len(before) + 1


def test_invalid_evidence_fails_one_job_and_keeps_the_head(local_source):
    first = publish(local_source, base_run().end())

    assert publish(local_source, late().expect(contract_id="other")) == first

    status = local_source.inventory.status("exec-1")
    assert state(local_source) == ("failed", "reconciled", False)
    assert local_source.jobs.find(status.job_id).failure_code == "invalid_evidence"
    local_source.reconstruct()
    assert local_source.inventory.status("exec-1").job_id == status.job_id


@pytest.mark.parametrize("quota", ["max_evidence_records", "max_evidence_batches"])
def test_a_run_over_quota_resolves_once_the_quota_is_raised(local_source, quota):
    strict = Source(settings=Settings(**{quota: 1}))
    strict.append_all(Story().node("a").batches())
    assert publish(strict, late().node("b")) is None
    assert strict.jobs.latest(strict.journal.find("exec-1")).failure_code == "evidence_quota_exceeded"

    local_source.reconstruct()

    assert state(local_source)[0] == "current"


def test_a_job_cut_off_while_publishing_leaves_nothing_and_is_taken_over(local_source, monkeypatch):
    def die(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(jobs.Jobs, "_complete", die)
        publish(local_source, base_run())
    cut_off = local_source.inventory.status("exec-1")
    assert (cut_off.reconstruction_status, cut_off.snapshot) == ("running", None)

    local_source.reconstruct()

    assert local_source.inventory.status("exec-1").snapshot.snapshot_id == cut_off.job_id


def test_publishing_over_a_head_that_has_moved_is_refused(local_source):
    stale = local_source.journal.open("exec-1")
    head = publish(local_source, base_run())
    assert not local_source.revisions.publish(stale, head, {}, 0)


def test_pruning_is_opt_in_and_spares_the_head_and_what_is_undelivered(local_source):
    for step, story in enumerate([base_run(life=[]), late("a").life("R", "launched"), late("b").node("n")]):
        assert publish(local_source, story).evidence_watermark == step + 1
    gaps = local_source.inventory.items("exec-1", Gap)
    pruning = Source(settings=Settings(keep_revisions=1))

    assert [local_source.prune(), pruning.prune(lambda _: 1), pruning.prune(), pruning.prune()] == [
        0,
        1,
        1,
        0,
    ]

    head = local_source.inventory.status("exec-1").snapshot
    assert local_source.database.execute("SELECT count(*) FROM facts").fetchone() == (head.counts.total,)
    assert local_source.inventory.items("exec-1", Gap) == gaps


def test_a_run_whose_ending_was_retracted_can_be_ended_again(local_source):
    story = base_run().end()
    story.retract(story.lists["run_settlement"][0].evidence)
    assert publish(local_source, story).coverage.state == "open"

    local_source.end("exec-1")
    local_source.reconstruct()

    assert state(local_source) == ("current", "reconciled", True)
