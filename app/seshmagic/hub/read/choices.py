"""The values that a filter can usefully take."""

from typing import Any

from sqlalchemy import ColumnElement, Select, func, select, union

from seshmagic.filters import ToolQuery
from seshmagic.hub.read.actions.tools import tool_totals
from seshmagic.hub.read.view import View
from seshmagic.inventory.labels import TAG

_NEWEST_ROWS = 5000
_MAX_CHOICES = 500


async def choices_of(view: View, name: str) -> list[str]:
    """Those of the newest rows, so that the cost does not grow with the fleet."""
    if name == "tool":
        active = view.copies.c.last_activity_at
        async with view.hub.db.read() as tx:
            since = await tx.scalar(select(active).order_by(active.desc()).offset(_NEWEST_ROWS).limit(1))
        report = await tool_totals(view, ToolQuery(since=since, limit=_MAX_CHOICES), quotes_errors=False)
        return sorted(each.key for each in report.items if each.key)
    await view.refresh_runs()
    values = union(*_selections(view)[name]).subquery().c[0]
    listed = select(values).distinct().where(values != "").order_by(values).limit(_MAX_CHOICES)
    async with view.hub.db.read() as tx:
        return list(await tx.scalars(listed))


def _selections(view: View) -> dict[str, list[Select[Any]]]:
    def newest(value: ColumnElement[Any], order: ColumnElement[Any]) -> Select[Any]:
        return select(value.label("value")).order_by(order.desc()).limit(_NEWEST_ROWS)

    copies, runs, sources, entries = view.copies.c, view.runs.c, view.sources.c, view.audit_entries.c
    return {
        "repo": [newest(copies.repo, copies.last_activity_at)],
        "workflow": [
            newest(copies.workflow_id, copies.last_activity_at),
            newest(runs.workflow_id, runs.ended_at),
        ],
        "tag": [newest(func.jsonb_array_elements_text(runs.labels[TAG]), runs.ended_at)],
        "source": [select(sources.name)],
        "owner": [select(sources.owner)],
        "team": [select(sources.team)],
        "action": [newest(entries.action, entries.id)],
    }
