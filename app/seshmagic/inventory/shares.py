"""Divides a session among the runs that name it. Totals, actions, a run's usage and its errors go by this.

A moment belongs to the run whose captured version ends soonest after it, of those that can have run then.
Every time is in milliseconds, by the source's clock. Since that can be set back, a line's offset in the log
decides instead where it can.
"""

from bisect import bisect_left, bisect_right, insort
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple
from uuid import UUID

EARLIEST_MS, LATEST_MS = -(2**62), 2**62
_START, _END, _STOP = attrgetter("start_ms"), attrgetter("end_ms"), attrgetter("stop")

RunKey = UUID | str
"""The hub's key of a run, or on a source its execution id."""


class Period(NamedTuple):
    """It includes both ends."""

    start_ms: int = EARLIEST_MS
    end_ms: int = LATEST_MS


ALWAYS = (Period(),)


class Captured(NamedTuple):
    """Where a version ends. Those with the same `stream`, unless it is None, are beginnings of one log."""

    until_ms: int
    size_bytes: int = 0
    stream: UUID | str | None = None


class RunSession(NamedTuple):
    """One run's use of a session."""

    run: RunKey
    periods: Sequence[Period]
    """When it can have worked on the session, in order."""
    captured: Sequence[Captured] | None
    """None if it follows the latest version."""
    has_latest: bool = False

    @property
    def is_limited(self) -> bool:
        """Whether it worked on the session, but only in known periods. A fork's origin has none."""
        return self.periods not in ((), ALWAYS)


class Share(NamedTuple):
    """A period of a session that is one run's."""

    run: RunKey
    start_ms: int
    end_ms: int
    was_active: bool = False
    """The session counts in the run, even with no request."""


class Growth(NamedTuple):
    """The bytes that a run added to a log. `stop` is excluded."""

    run: RunKey
    stream: UUID | str
    start: int
    stop: int


class Division(NamedTuple):
    """Of one copy. Both lists are in order."""

    shares: Sequence[Share] = ()
    growths: Sequence[Growth] = ()

    @property
    def parts(self) -> set[Share | Growth]:
        return {*self.shares, *self.growths}

    def of_stream(self, stream: UUID | str | None) -> "Division":
        """For a text whose offsets are those of this stream."""
        return self if self.growths and self.growths[0].stream == stream else Division(self.shares)

    def run_of(self, moment_ms: int | None, offset: int | None) -> RunKey | None:
        if offset is not None:
            place = bisect_right(self.growths, offset, key=_STOP)
            if place < len(self.growths) and self.growths[place].start <= offset:
                return self.growths[place].run
        return _run_at(self.shares, moment_ms)

    def is_inherited(self, run: RunKey, moment_ms: int | None, offset: int) -> bool:
        """Whether an error is not this run's. One that nothing places is every run's."""
        return (moment_ms is not None or bool(self.growths)) and self.run_of(moment_ms, offset) != run


def divide(runs: Sequence[RunSession], last_activity_ms: int = 0) -> Division:
    """`runs` are in order of first publication, which settles a tie."""
    return Division(_shares(runs, last_activity_ms), _growths(runs))


def _growths(runs: Sequence[RunSession]) -> list[Growth]:
    """Offsets can be compared only if all that several runs captured is of one stream."""
    streams = {each.stream for run in runs for each in run.captured or ()}
    # Such a run may have written a part of what another captured.
    is_at_work = any(run.captured is None and run.is_limited for run in runs)
    if sum(bool(run.captured) for run in runs) < 2 or len(streams) > 1 or is_at_work:
        return []
    if (stream := streams.pop()) is None:
        return []
    # A killed run may capture again what a later run has written, so one that resumed comes first.
    ranked = sorted(runs, key=lambda run: not run.is_limited)
    captured_by = {each.size_bytes: run for run in reversed(ranked) for each in run.captured or ()}
    return [
        Growth(captured_by[stop].run, stream, start, stop)
        for start, stop in pairwise([0, *sorted(captured_by)])
        # A run that resumed the session can have inherited a part of these bytes.
        if captured_by[stop].periods == ALWAYS
    ]


def _shares(runs: Sequence[RunSession], last_activity_ms: int) -> list[Share]:
    free, taken = [Period()], list[Share]()
    for _, (run, start_ms, end_ms, _) in sorted(_candidates(runs), key=lambda each: each[0]):
        low, high = bisect_left(free, start_ms, key=_END), bisect_right(free, end_ms, key=_START)
        if met := free[low:high]:
            taken += (Share(run, max(start_ms, each.start_ms), min(end_ms, each.end_ms)) for each in met)
            left = Period(met[0].start_ms, start_ms - 1), Period(end_ms + 1, met[-1].end_ms)
            free[low:high] = (each for each in left if each.start_ms <= each.end_ms)
    shares: list[Share] = []
    for share in sorted(taken, key=_START):
        if shares and (shares[-1].run, shares[-1].end_ms + 1) == (share.run, share.start_ms):
            share = share._replace(start_ms=shares.pop().start_ms)
        shares.append(share)
    active = {
        bisect_left(shares, moment_ms, key=_END)
        for each in runs
        for moment_ms, *_ in ([Captured(last_activity_ms)] if each.captured is None else each.captured)
        if _run_at(shares, moment_ms) == each.run
    }
    return [share._replace(was_active=place in active) for place, share in enumerate(shares)]


def _candidates(runs: Iterable[RunSession]) -> Iterator[tuple[tuple[int, bool, int], Share]]:
    """The shares that each run would have if it were alone. The lower rank wins where two overlap."""
    resumed_ms = [EARLIEST_MS]
    for run, periods, captured, has_latest in runs:
        follows_latest = captured is None
        if not (ends_ms := [LATEST_MS] if captured is None else sorted(each.until_ms for each in captured)):
            continue
        for period in periods:
            low, high = (bisect_left(ends_ms, moment_ms) for moment_ms in period)
            reached = [(until_ms, min(until_ms, period.end_ms)) for until_ms in ends_ms[low : high + 1]]
            if has_latest and period is periods[-1]:
                # An envelope may end before its last request.
                reached.append((ends_ms[-1], LATEST_MS))
            for until_ms, end_ms in reached:
                start_ms = period.start_ms
                if start_ms == EARLIEST_MS:
                    # The history that an earlier run found when it resumed does not pass to this one.
                    start_ms = resumed_ms[bisect_right(resumed_ms, until_ms) - 1]
                rank = end_ms, follows_latest, -period.start_ms
                yield rank, Share(run, start_ms, min(end_ms, period.end_ms))
        for period in periods:
            insort(resumed_ms, min(period.start_ms, ends_ms[-1] + 1))


def _run_at(shares: Sequence[Share], moment_ms: int | None) -> RunKey | None:
    """What has no time counts as the oldest part of the session."""
    place = bisect_left(shares, moment_ms or 0, key=_END)
    return shares[place].run if place < len(shares) and shares[place].start_ms <= (moment_ms or 0) else None
