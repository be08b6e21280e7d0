"""Replies about what runs and fleets spent, why agents failed, and how two runs differ."""

from datetime import datetime
from typing import Literal, cast, get_args

from msgspec import Struct

from seshmagic.harnesses.model import Usage
from seshmagic.protocol.actions import Action
from seshmagic.protocol.errors import Malformed
from seshmagic.protocol.inventory import Coverage, Run
from seshmagic.protocol.runs import BodyState, FailedAgent

Grouping = Literal[
    "model", "source", "owner", "team", "repo", "harness", "workflow", "run", "day", "week", "month"
]
GROUPINGS: tuple[Grouping, ...] = get_args(Grouping)
CALENDAR = frozenset({"day", "week", "month"})


def parse_groupings(text: str) -> list[Grouping]:
    """Read `model` or `day,model`."""
    names = ["repo" if name == "repository" else name for name in map(str.strip, text.split(","))]
    if len(names) > 2 or len(set(names).intersection(GROUPINGS)) < len(names):
        raise Malformed(f"`group_by` takes one or two of {', '.join(GROUPINGS)}")
    return cast(list[Grouping], names)


class Total(Struct, kw_only=True):
    """Each request counts once. `request_count` of the `total_request_count` recorded usage.

    `sessions_not_understood` hold records that the hub could not read, so they may have spent more.
    """

    usage: Usage | None
    request_count: int
    total_request_count: int
    session_count: int
    sessions_without_usage: int
    sessions_not_understood: int = 0
    diagnostics: list[str]

    @property
    def cost_usd(self) -> float | None:
        """The list-price estimate: 0 if no request was made, and None if none has a price."""
        if self.usage is None:
            return None if self.total_request_count or self.sessions_without_usage else 0.0
        return self.usage.estimated_cost_usd


class UsageGroup(Total, kw_only=True):
    """`keys` has a name for each grouping, or null for what has none. `key` is the first.

    A run's group also has its source. `previous_cost_usd` is the group's estimate for the period before.
    """

    key: str | None
    keys: list[str | None] = []
    source_instance_id: str | None = None
    previous_cost_usd: float | None = None


class PreviousPeriod(Struct):
    """The calendar period before a named one, or else the same length of time before `since`."""

    since: datetime
    until: datetime
    total: Total


class UsageReport(Struct):
    """`total` covers all pages. `unindexed` counts sessions whose newest upload or price is not in it yet."""

    group_by: str
    items: list[UsageGroup]
    next_cursor: str | None
    total: Total
    unindexed: int
    since: datetime | None = None
    until: datetime | None = None
    previous: PreviousPeriod | None = None

    @property
    def is_compared_by_group(self) -> bool:
        return self.previous is not None and CALENDAR.isdisjoint(self.group_by.split(","))


class PhaseUsage(Total, kw_only=True):
    phase_id: str | None
    attempt_id: str | None


class AgentUsage(Struct):
    """One transcript of a run, in the order of the run's tree. `tree_usage` adds its descendants'."""

    harness: str
    session_id: str
    state: BodyState
    depth: int
    phase_id: str | None
    attempt_id: str | None
    usage: Usage | None
    request_count: int
    tree_usage: Usage | None


class RunUsage(Total, kw_only=True):
    """Phases, models and sessions each add up to the total. `sessions_not_held` are not in it."""

    run: Run
    revision_id: str
    coverage: Coverage
    sessions_not_held: int
    phases: list[PhaseUsage]
    models: list[UsageGroup]
    sessions: list[AgentUsage]
    follows_latest: bool = False


class LastError(Struct):
    """A failed tool call, or an error of the harness (no `tool_name`). `text` is transcript text."""

    harness: str
    session_id: str
    content_hash: str
    text: str
    ts_ms: int | None
    tool_name: str | None


class ExplainedFailure(FailedAgent, kw_only=True):
    """`last_error` is null when the hub holds no transcript of the agent, or those it holds show none.

    `command_error` is a recorded command's line, exit code and stderr. It is the `last_error` if no other is.
    """

    last_error: LastError | None
    command_error: LastError | None = None


class RunFailures(Struct):
    run: Run
    revision_id: str
    items: list[ExplainedFailure]
    follows_latest: bool = False


class Outline(Struct):
    """A run or one phase of it, in the terms that compare across runs."""

    attempts: int
    sessions: int
    """Those that its usage counts, and those that the hub does not hold."""
    delegates: dict[str, int]
    """Spawned agents, by harness."""
    failed: int
    gaps: dict[str, int]
    usage: Usage | None


class PhaseComparison(Struct):
    """A side is null if that run has no such phase."""

    phase_id: str | None
    before: Outline | None
    after: Outline | None


class ComparedRun(Struct):
    run: Run
    revision_id: str
    coverage: Coverage
    sessions_not_held: int
    outline: Outline


class RunComparison(Struct):
    before: ComparedRun
    after: ComparedRun
    phases: list[PhaseComparison]


class PullRequestCost(Total, kw_only=True):
    """What was spent on it by the session that `opened` it, and by that session's subagents."""

    opened: Action


class PullRequestPage(Struct):
    items: list[PullRequestCost]
    next_cursor: str | None
    unindexed: int
