from contextlib import ExitStack

from tests.faults.trial import Trial


def test_nothing_acknowledged_is_lost_and_nothing_deleted_returns_whatever_fails():
    with ExitStack() as stack:
        trial = Trial(1, stack)

        trial.inflict(passes=1)

        trial.verify(hurry=True)
    assert trial.figures["bodies acknowledged"] > trial.figures["bodies served"] > 0
    assert trial.figures["appends to a base, answered 200"]
    assert trial.figures["pieces, answered 200"]
    assert trial.figures["restorations"]
    assert trial.figures["alert notices"]
