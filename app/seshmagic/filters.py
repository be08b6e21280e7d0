"""The questions that can be asked of a hub. A route, its MCP tool and its page take the same struct.

A filter with several values keeps what has any of them, but all the `tags` must match. Descriptions are
what the OpenAPI document and the tools show.
"""

from datetime import UTC, datetime
from difflib import get_close_matches
from typing import Annotated, Any, Literal

from msgspec import Meta
from msgspec.structs import asdict, astuple

from seshmagic.harnesses.formats import HARNESSES
from seshmagic.inventory.spending import GROUPINGS
from seshmagic.periods import EXAMPLES, named_period, parse_moment, zone_of
from seshmagic.protocol.actions import ActionKind, CallOutcome, Permission, RuleName, Severity, ToolGrouping
from seshmagic.protocol.errors import Malformed
from seshmagic.protocol.ids import Count, Email, Id, ShortId, Text, normal_email, normal_team
from seshmagic.protocol.inventory import Coverage
from seshmagic.protocol.queries import Paged, Time, split_at_commas
from seshmagic.protocol.report import DEFAULT_KINDS, MAX_PAGE_FINDINGS, MEANINGS, SILENT_SECONDS, FindingKind
from seshmagic.protocol.runs import Outcome, Sort

Texts = tuple[Text, ...]
Seconds = Annotated[int, Meta(ge=0, le=100 * 365 * 86400)]


def described(text: str) -> Meta:
    return Meta(description=text)


class Window(Paged, kw_only=True):
    """A stretch of time. Once parsed, `since` and `until` hold it, even if `period` named it."""

    since: Annotated[Time, described("A time, a date, or so long ago: 12h, 7d.")] | None = None
    until: Annotated[Time, described("As `since`. A date means its start.")] | None = None
    period: Annotated[ShortId, described(f"Instead of those: {EXAMPLES}.")] | None = None
    timezone: Annotated[ShortId, described("Where days begin, such as Europe/Paris.")] = "UTC"

    @classmethod
    def prepare(cls, given: dict[str, Any]) -> dict[str, Any]:
        bounds = [name for name in ("since", "until") if name in given]
        if bounds and "period" in given:
            raise Malformed("give `period`, or `since` and `until`, but not both")
        zone, now = zone_of(str(given.get("timezone", "UTC"))), datetime.now(UTC)
        return given | {name: parse_moment(str(given[name]), zone, now, name) for name in bounds}

    def __post_init__(self) -> None:
        if self.period and not (self.since or self.until):
            self.since, self.until = named_period(self.period, zone_of(self.timezone), datetime.now(UTC))
        super().__post_init__()

    def __hash__(self) -> int:
        """So that the hub can remember the statements that it built for it."""
        return hash(astuple(self))

    def parameters(self) -> dict[str, Any]:
        """What asks a route the same question."""
        return asdict(self) | ({"since": None, "until": None} if self.period else {})


class OfSources(Window, kw_only=True):
    source_instance_id: Annotated[tuple[ShortId, ...], described("The installations.")] = ()
    owner: Annotated[tuple[Email, ...], described("Whose, by email.")] = ()
    team: Annotated[tuple[ShortId, ...], described("The teams that the sources are in now.")] = ()

    def __post_init__(self) -> None:
        self.owner, self.team = tuple(map(normal_email, self.owner)), tuple(map(normal_team, self.team))
        super().__post_init__()


class Filter(OfSources, kw_only=True):
    """Chooses sessions, and so the runs that contain them and the requests and calls that they made."""

    harness: Annotated[tuple[Id, ...], described(f"Such as {', '.join(HARNESSES)}.")] = ()
    repo: Annotated[Texts, described("owner/name, or the name alone, in any case.")] = ()
    model: Texts = ()
    workflow_id: Texts = ()
    tags: Annotated[Texts, described("All must match.")] = ()
    project: Texts = ()
    origin_host: Texts = ()

    def __post_init__(self) -> None:
        self.tags = split_at_commas(self.tags)
        super().__post_init__()


class SessionFilter(Filter, kw_only=True):
    """Keeps the sessions that were active in the window. These fields are their latest envelope's."""

    id_prefix: Id | None = None
    origin_environment: Texts = ()
    origin_deployment: Texts = ()
    agent: Texts = ()
    source_format: Texts = ()
    parent_session_id: Texts = ()
    git_remote: Texts = ()
    cwd: Texts = ()
    source_path: Texts = ()


class SearchQuery(SessionFilter, kw_only=True):
    """`q`, `tool` and `file` look into transcripts, and need the `read` scope."""

    q: Text = ""
    tool: Annotated[Id, described("A tool that the session called.")] | None = None
    file: Annotated[Id, described("A path that it edited, or its last segments.")] | None = None
    execution_id: ShortId | None = None
    commit: Annotated[Text, described("A SHA that it made, short or long.")] | None = None
    pull_request: Annotated[Text, described("The URL of one that it opened.")] | None = None
    with_cost: Annotated[bool, described("Add each one's list-price estimate.")] = False
    sort: Annotated[Sort, described("`cost` goes with filters, but not with words.")] = "recent"


class RunFilter(Filter, kw_only=True):
    """Keeps the runs that were going on in the window. The workflow and the tags are the run's own."""

    execution_id: ShortId | None = None
    execution_prefix: Annotated[Text, described("An execution id, or its beginning.")] | None = None
    session_id: Annotated[Id, described("Only runs that contain this session.")] | None = None
    coverage: Coverage | None = None
    gap: Annotated[Id, described("A gap reason.")] | None = None
    failed: Annotated[bool, described("Whether an agent failed or was stopped.")] | None = None
    outcome: Outcome | None = None
    ended: Annotated[
        bool, described("Only runs that were last active in the window, as charts count them.")
    ] = False
    sort: Sort = "recent"


class WorkflowFilter(OfSources, kw_only=True):
    """By default, today and the 29 days before it."""

    workflow_id: Texts = ()


class FactFilter(Filter, kw_only=True):
    """The window chooses calls by their own time."""

    session_id: Id | None = None
    execution_id: ShortId | None = None


class ActionQuery(FactFilter, kw_only=True):
    """`rule` and `severity` select risks."""

    kind: Annotated[ActionKind, described("Default: all but tool_call.")] | None = None
    made: Annotated[bool, described("Commits and pull requests together.")] = False
    rule: RuleName | None = None
    severity: Severity | None = None
    outcome: CallOutcome | None = None
    permission: Permission | None = None
    tool: Id | None = None
    commit: Text | None = None
    pull_request: Text | None = None


class ToolQuery(FactFilter, kw_only=True):
    """Grouping by `command` shows the programs that were run, which needs the `read` scope."""

    group_by: ToolGrouping = "tool"


class UsageFilter(Filter, kw_only=True):
    """`model` and the window choose requests. `timezone` also cuts the calendar."""

    group_by: Annotated[Text, described(f"One, or two with a comma, of {', '.join(GROUPINGS)}.")] = "model"
    sort: Literal["key", "cost"] = "key"


class ReportQuery(OfSources, kw_only=True):
    """What is still wrong now is reported whatever `since` says."""

    limit: Annotated[int, Meta(ge=1, le=MAX_PAGE_FINDINGS)] = 100
    kind: Annotated[Texts, described(f"Of {', '.join(MEANINGS)}.")] = ()
    cause: Annotated[Id, described("One of a tally's `causes`.")] | None = None
    with_acknowledged: Annotated[bool, described("Also those that someone has acknowledged.")] = False
    silent_seconds: Seconds = SILENT_SECONDS
    abandoned_seconds: Seconds = 86400
    burst_size: Annotated[int, Meta(ge=1, lt=2**31)] = 10

    def __post_init__(self) -> None:
        self.kind = tuple(name.strip() for names in self.kind for name in names.split(","))
        for name in set(self.kind).difference(MEANINGS):
            close = get_close_matches(name, MEANINGS, n=1) or MEANINGS
            raise Malformed(f"`kind` names no kind of finding: try {', '.join(close)}")
        super().__post_init__()
        if self.since and self.until and self.since >= self.until:
            raise Malformed("`since` must be before `until`")

    def kinds(self) -> list[FindingKind]:
        """In the report's order."""
        return [kind for kind in MEANINGS if kind in (self.kind or DEFAULT_KINDS)]


class ExportQuery(Filter, kw_only=True):
    """`after` keeps the filters of the export that it continues."""

    limit: Annotated[int, Meta(ge=1, le=10_000, description="About how many rows a page compares.")] = 2000
    after: Annotated[Text, described("The `after` of an earlier export's last page.")] | None = None


class EntryFilter(Window, kw_only=True):
    """`start` is the first index to look at. `actor` is an entry's `actor` or its `actor_name`."""

    start: Count | None = None
    newest_first: bool = False
    session_id: Id | None = None
    actor: Id | None = None
    action: Id | None = None
