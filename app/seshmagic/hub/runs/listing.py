from uuid import UUID

import msgspec
from sqlalchemy import ColumnElement, exists, select, tuple_

from seshmagic.hub.access.caller import Caller
from seshmagic.hub.context import Hub
from seshmagic.hub.db.database import is_any
from seshmagic.hub.http.queries import Paged, Time, read_cursor, write_cursor
from seshmagic.hub.runs.jobs import refresh_run_list
from seshmagic.hub.runs.tables import run_sessions, runs
from seshmagic.hub.transcripts.keys import session_key
from seshmagic.protocol.ids import Id, ShortId, Text
from seshmagic.protocol.inventory import Coverage
from seshmagic.protocol.replies import Page
from seshmagic.protocol.runs import RunListItem


class RunFilter(Paged, kw_only=True):
    """`since` and `until` keep the runs that were going on at some time between them.

    `session_id` and `harness` keep those that contain such a session.
    """

    source_instance_id: ShortId | None = None
    execution_id: ShortId | None = None
    execution_prefix: Text | None = None
    workflow_id: Id | None = None
    session_id: Id | None = None
    harness: Id | None = None
    coverage: Coverage | None = None
    gap: Id | None = None
    failed: bool | None = None
    since: Time | None = None
    until: Time | None = None


def run_conditions(caller: Caller, wanted: RunFilter) -> list[ColumnElement[bool]]:
    conditions = [runs.c.tenant_id == caller.tenant_id]
    if wanted.source_instance_id is not None:
        caller.require(wanted.source_instance_id)
    elif caller.sources is not None:
        conditions.append(is_any(runs.c.source_instance_id, caller.sources))
    for name in ("source_instance_id", "execution_id", "workflow_id", "coverage"):
        if (value := getattr(wanted, name)) is not None:
            conditions.append(runs.c[name] == value)
    if prefix := wanted.execution_prefix:
        conditions += runs.c.execution_id >= prefix, runs.c.execution_id <= prefix + "\U0010ffff" * 128
    contained = []
    if wanted.session_id is not None:
        contained.append(run_sessions.c.session_key == session_key(caller.tenant_id, wanted.session_id))
    if wanted.harness is not None:
        contained.append(run_sessions.c.harness == wanted.harness)
    if contained:
        conditions.append(exists().where(run_sessions.c.run_key == runs.c.key, *contained))
    if wanted.gap is not None:
        conditions.append(runs.c.gap_reasons.op("@>", is_comparison=True)([wanted.gap]))
    if wanted.failed is not None:
        conditions.append(runs.c.failed_count > 0 if wanted.failed else runs.c.failed_count == 0)
    if wanted.since is not None:
        conditions.append(runs.c.ended_at >= wanted.since)
    if wanted.until is not None:
        conditions.append(runs.c.started_at < wanted.until)
    return conditions


async def list_runs(hub: Hub, caller: Caller, wanted: RunFilter) -> Page[RunListItem]:
    """Most recently active first."""
    query = select(runs).where(*run_conditions(caller, wanted))
    if wanted.cursor is not None:
        query = query.where(
            tuple_(runs.c.ended_at, runs.c.key) < read_cursor(wanted.cursor, tuple[Time, UUID])
        )
    await refresh_run_list(hub, caller.tenant_id)
    async with hub.db.read() as tx:
        rows = (
            await tx.execute(
                query.order_by(runs.c.ended_at.desc(), runs.c.key.desc()).limit(wanted.limit + 1)
            )
        ).all()
    page = rows[: wanted.limit]
    return Page(
        msgspec.convert(page, list[RunListItem], from_attributes=True),
        write_cursor((page[-1].ended_at, str(page[-1].key))) if len(rows) > wanted.limit else None,
    )
