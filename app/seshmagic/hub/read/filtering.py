"""A `Filter` as conditions on the relations of a `View`."""

from typing import Any

from sqlalchemy import (
    ColumnClause,
    ColumnElement,
    FromClause,
    and_,
    exists,
    func,
    literal_column,
    or_,
    select,
    true,
    tuple_,
)

from seshmagic.filters import Filter, OfSources, SessionFilter, Window
from seshmagic.hub.core.database import is_any
from seshmagic.hub.core.keys import label
from seshmagic.hub.read.view import View, run_sessions

_FACETS = (
    *("project", "origin_host", "origin_environment", "origin_deployment", "agent"),
    *("source_format", "parent_session_id", "git_remote", "cwd", "source_path"),
)


def among(column: ColumnElement[Any], values: tuple[str, ...]) -> ColumnElement[bool]:
    """No values keep everything. Only `=` lets an index that starts with the column also give the order."""
    if len(values) == 1:
        return column == values[0]
    return is_any(column, values) if values else true()


def of_sources(view: View, wanted: OfSources, source: ColumnElement[Any]) -> ColumnElement[bool]:
    """An owner is the one beside `source` in its relation, or else the source's present one."""
    for name in wanted.source_instance_id:
        view.require(name)
    conditions = [among(source, wanted.source_instance_id)] if wanted.source_instance_id else []
    if owners := wanted.owner:
        kept = (
            source.table.c.get("owner")
            if isinstance(source, ColumnClause) and source.table is not None
            else None
        )
        conditions.append(
            _is_assigned(view, source, "owner", owners) if kept is None else among(kept, owners)
        )
    if wanted.team:
        conditions.append(_is_assigned(view, source, "team", wanted.team))
    return and_(*conditions) if conditions else true()


def _is_assigned(
    view: View, source: ColumnElement[Any], field: str, values: tuple[str, ...]
) -> ColumnElement[bool]:
    now = view.assignments.alias().c
    return source.in_(select(now.name).where(among(now[field], values)))


def active_in(wanted: Window, began: ColumnElement[Any], ended: ColumnElement[Any]) -> ColumnElement[bool]:
    return and_(
        ended >= wanted.since if wanted.since else true(), began < wanted.until if wanted.until else true()
    )


def chosen_sessions(view: View, wanted: Filter, table: FromClause) -> list[ColumnElement[bool]]:
    """All of the filter but its window. `table` has the columns of the view's `copies`."""
    conditions = [of_sources(view, wanted, table.c.source), among(table.c.harness, wanted.harness)]
    for facet in _FACETS:
        if values := getattr(wanted, facet, ()):
            conditions.append(is_labelled(view, table, facet, *values))
    conditions += [is_labelled(view, table, "tag", tag) for tag in wanted.tags]
    if wanted.workflow_id:
        in_run = is_in_run(view, table, "workflow_id", wanted.workflow_id)
        conditions.append(is_labelled(view, table, "workflow_id", *wanted.workflow_id) | in_run)
    if wanted.repo:
        conditions.append(or_(*(_is_repository(table.c.repo, name) for name in wanted.repo)))
    if wanted.model:
        read = view.readings.alias()
        answered = exists().where(
            read.c.copy_key == table.c.key, read.c.is_counted, read.c.models.overlap(list(wanted.model))
        )
        conditions.append(is_labelled(view, table, "model", *wanted.model) | answered)
    return [condition for condition in conditions if condition is not true()]


def session_conditions(view: View, wanted: SessionFilter, table: FromClause) -> list[ColumnElement[bool]]:
    """`table` is the view's `copies` or `readings`."""
    return [
        *chosen_sessions(view, wanted, table),
        active_in(wanted, table.c.started_at, table.c.last_activity_at),
        func.starts_with(table.c.session_id, wanted.id_prefix) if wanted.id_prefix else true(),
    ]


async def refresh_for(view: View, wanted: Filter) -> None:
    """Call before `chosen_sessions`, so that what it goes by includes every acknowledged change."""
    if wanted.workflow_id:
        await view.refresh_runs()
    if wanted.model:
        await view.index_backlog()


def is_in_run(view: View, copy: FromClause, field: str, values: tuple[str, ...]) -> ColumnElement[bool]:
    """Whether a run that has one of these values contains the copy."""
    runs = view.runs.alias()
    members = (
        select(run_sessions.c.session_key, run_sessions.c.harness)
        .join_from(runs, run_sessions, run_sessions.c.run_key == runs.c.key)
        .where(among(runs.c[field], values))
        .correlate(None)
    )
    identity = copy.c.session_key, copy.c.harness
    return or_(
        tuple_(*identity, copy.c.source).in_(members.add_columns(runs.c.source_instance_id)),
        copy.c.source.is_(None) & tuple_(*identity).in_(members),
    )


def is_labelled(view: View, table: FromClause, facet: str, *values: str) -> ColumnElement[bool]:
    return table.c.labels.overlap([label(view.tenant_id, facet, value) for value in values])  # type: ignore[no-any-return]


def _is_repository(column: ColumnElement[Any], name: str) -> ColumnElement[bool]:
    """Whether the column ends with these segments, in any case."""
    ending = func.right(func.concat("/", func.lower(column)), func.length(func.lower(f"/{name}")))
    return (_last_segment(column) == _last_segment(name)) & (ending == func.lower(f"/{name}"))


def _last_segment(repo: ColumnElement[Any] | str) -> ColumnElement[Any]:
    """As the index on `copies` has it. PostgreSQL cannot match a parameter to an index's expression."""
    segment = func.split_part(repo, literal_column("'/'"), literal_column("-1"))
    return func.left(func.lower(segment), literal_column("100"))
