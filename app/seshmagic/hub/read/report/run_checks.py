"""Findings about runs, each at its head."""

from datetime import timedelta
from functools import partial

from sqlalchemy import ColumnElement, Text, func, select
from sqlalchemy.dialects.postgresql import ARRAY

from seshmagic.hub.read.report.scope import (
    Check,
    Column,
    Details,
    FindingRow,
    ReportScope,
    Rows,
    heading,
    listed,
)
from seshmagic.inventory.view import is_failure
from seshmagic.protocol.units import count, span


def _last_active(scope: ReportScope) -> Column:
    runs = scope.view.runs
    return func.greatest(runs.c.published_at, runs.c.ended_at, type_=runs.c.ended_at.type)


def _runs(
    scope: ReportScope, causes: Column, *conditions: ColumnElement[bool], ended: Column | None = None
) -> Rows:
    runs = scope.view.runs
    source = runs.c.source_instance_id
    return select(
        *heading(runs.c.ended_at, runs.c.key, source, causes),
        *runs.c["execution_id", "coverage", "gap_reasons", "failed_count", "absent_count"],
        _last_active(scope).label("last_active_at"),
    ).where(
        scope.of_source(source),
        scope.during(runs.c.started_at, runs.c.ended_at if ended is None else ended),
        *conditions,
    )


def _find_missing_bodies(scope: ReportScope) -> Rows:
    runs = scope.view.runs
    # Only once a run has ended are its bodies due.
    due = scope.until_now(runs.c.ended_at)
    lacks = runs.c.coverage == "reconciled", runs.c.absent_count > 0
    # By its arrival too: a daily report would never show a run that came late, or from a slow clock.
    return _runs(scope, listed(), *lacks, due, ended=_last_active(scope))


def _missing_bodies(row: FindingRow, _: ReportScope) -> Details:
    detail = f"claimed reconciled, but {count(row.absent_count, 'transcript')} never reached the hub"
    return {"count": row.absent_count, "detail": detail}


def _find_abandoned(scope: ReportScope) -> Rows:
    runs = scope.view.runs
    seconds = scope.query.abandoned_seconds
    idle = scope.ago(seconds) > _last_active(scope)
    # It belongs to the range in which it became abandoned, too: else a daily report would never show it.
    ended = _last_active(scope) + timedelta(seconds=seconds)
    found = _runs(scope, runs.c.gap_reasons, runs.c.coverage == "open", idle, ended=ended)
    return found.add_columns(ended.label("abandoned_at"))


def _find_open(scope: ReportScope) -> Rows:
    runs = scope.view.runs
    active = scope.ago(scope.query.abandoned_seconds) <= _last_active(scope)
    return _runs(scope, runs.c.gap_reasons, runs.c.coverage == "open", active, ended=_last_active(scope))


def _open(row: FindingRow, scope: ReportScope) -> Details:
    return {
        "count": 1,
        "detail": f"open, and last active {span(scope.now - row.last_active_at)} ago{_gaps(row)}",
    }


def _find_incomplete(scope: ReportScope) -> Rows:
    runs = scope.view.runs
    causes = func.array_prepend(runs.c.coverage, runs.c.gap_reasons, type_=ARRAY(Text))
    return _runs(scope, causes, runs.c.coverage.not_in(["reconciled", "open"]))


def _incomplete(row: FindingRow, _: ReportScope) -> Details:
    return {"count": 1, "detail": f"coverage is {row.coverage}{_gaps(row)}"}


def _find_failed(scope: ReportScope) -> Rows:
    runs = scope.view.runs
    return _runs(scope, runs.c.gap_reasons, runs.c.failed_count > 0)


def _failed(row: FindingRow, _: ReportScope) -> Details:
    reasons = ", ".join(filter(is_failure, row.gap_reasons))
    return {"count": row.failed_count, "detail": f"{count(row.failed_count, 'agent')} failed: {reasons}"}


def _gaps(row: FindingRow) -> str:
    return f"; gaps: {', '.join(row.gap_reasons)}" if row.gap_reasons else ""


_check = partial(Check, state=("failed_count", "absent_count"), active_at="at")
CHECKS = (
    _check("missing_bodies", _find_missing_bodies, _missing_bodies, is_momentary=True),
    _check("abandoned_run", _find_abandoned, _open, state=("last_active_at",), active_at="abandoned_at"),
    _check("incomplete_run", _find_incomplete, _incomplete),
    _check("failed_delegate", _find_failed, _failed, is_cause=is_failure),
    _check("open_run", _find_open, _open),
)
