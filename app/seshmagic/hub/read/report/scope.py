"""What a report is asked for, and the shape that every check gives its findings in."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any, Protocol, TypeAlias

from sqlalchemy import ColumnElement, Select, Text, cast, literal, null, true
from sqlalchemy.dialects.postgresql import ARRAY, array

from seshmagic.filters import ReportQuery
from seshmagic.hub.read.filtering import of_sources
from seshmagic.hub.read.view import View
from seshmagic.protocol.report import FindingKind

Column: TypeAlias = ColumnElement[Any]
Rows: TypeAlias = Select[*tuple[Any, ...]]


Details: TypeAlias = dict[str, Any]
"""Fields of a `Finding`: its `count` and `detail`, and any that only its kind has."""


class FindingRow(Protocol):
    """A row that a check has found. It begins with the columns of `heading`."""

    @property
    def at(self) -> datetime: ...
    @property
    def causes(self) -> list[str]: ...

    def __getattr__(self, column: str) -> Any: ...


@dataclass(frozen=True)
class ReportScope:
    view: View
    query: ReportQuery
    now: datetime

    def of_source(self, source: Column) -> ColumnElement[bool]:
        """Whether the source is asked about."""
        return of_sources(self.view, self.query, source)

    def during(self, began: Column, ended: Column) -> ColumnElement[bool]:
        return self.until_now(began) & self.from_start(ended)

    def from_start(self, ended: Column) -> ColumnElement[bool]:
        """Apply it to whole findings. If it chose their parts, a finding's id would depend on `since`."""
        return true() if self.query.since is None else ended >= self.query.since

    def until_now(self, began: Column) -> ColumnElement[bool]:
        """For a condition that lasts until now."""
        return true() if self.query.until is None else began < self.query.until

    def ago(self, seconds: int) -> datetime:
        return self.now - timedelta(seconds=seconds)


@dataclass(frozen=True)
class Check:
    """`find` selects one row for each finding, and `describe` puts a row into words.

    A column named `execution_id`, `harness`, `session_id` or `agent_version` becomes that field as it is.
    """

    kind: FindingKind
    find: Callable[[ReportScope], Rows]
    describe: Callable[[FindingRow, ReportScope], Details]
    is_cause: Callable[[str], bool] = bool
    """Picks from the row's `causes` those that bear on this kind."""
    state: tuple[str, ...] = ("at",)
    """The finding has changed when its causes or one of these columns have."""
    active_at: str | None = None
    """For a kind that a backfill can cause, the column that says when the agent was at work."""
    recurs: bool = False
    """Whether a change means that it has happened again, which alerts then send."""
    is_momentary: bool = False
    """Whether sound replication also causes it for a moment."""


def heading(at: Column, key: Column, source: Column | None, causes: Column | str) -> list[Column]:
    """`at` and `key` order the findings of a kind, and no two of them share both."""
    return [
        at.label("at"),
        cast(key, Text).collate("C").label("place"),
        (cast(null(), Text) if source is None else source).label("source_name"),
        (listed(literal(causes)) if isinstance(causes, str) else causes).label("causes"),
    ]


def listed(*causes: Column) -> Column:
    return cast(array(causes), ARRAY(Text))
