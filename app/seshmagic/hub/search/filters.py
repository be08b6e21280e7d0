"""What a search may ask for, and the conditions that need no word index."""

from msgspec.structs import replace
from sqlalchemy import ColumnElement, FromClause, exists, or_, select, tuple_

from seshmagic.hub.access.caller import Caller
from seshmagic.hub.indexing.tables import readings
from seshmagic.hub.runs.tables import run_sessions, runs
from seshmagic.hub.transcripts.keys import label
from seshmagic.hub.transcripts.listing import SessionFilter, session_conditions
from seshmagic.protocol.ids import Id, ShortId, Text


class SearchQuery(SessionFilter, kw_only=True):
    """`q`, `tool` and `file` look into transcripts, and need the `read` scope.

    `file` is an edited path, or its last segments. `model` is the envelope's, or any that answered.
    """

    q: Text = ""
    tool: Id | None = None
    file: Id | None = None
    execution_id: ShortId | None = None


def conditions_of(
    caller: Caller, wanted: SearchQuery, copy: FromClause, reading: FromClause | None = None
) -> list[ColumnElement[bool]]:
    """On a row of `copies`, or with `reading` on one session within that copy."""
    conditions = session_conditions(caller, replace(wanted, model=None, since=None, until=None), copy)
    session = copy if reading is None else reading
    if wanted.since is not None:
        conditions.append(session.c.last_activity_at >= wanted.since)
    if wanted.until is not None:
        conditions.append(session.c.started_at < wanted.until)
    if wanted.model is not None:
        used = (readings if reading is None else reading).c.models.contains([wanted.model])
        if reading is None:
            used = exists().where(readings.c.version_id == copy.c.latest_version, used)
        conditions.append(or_(_is_labelled(caller, copy, "model", wanted.model), used))
    if wanted.execution_id is not None:
        members = (
            select(run_sessions.c.session_key, run_sessions.c.harness)
            .join_from(runs, run_sessions, run_sessions.c.run_key == runs.c.key)
            .where(runs.c.tenant_id == caller.tenant_id, runs.c.execution_id == wanted.execution_id)
        )
        identity = session.c.session_key, copy.c.harness
        conditions.append(
            or_(
                tuple_(*identity, copy.c.source).in_(members.add_columns(runs.c.source_instance_id)),
                copy.c.source.is_(None) & tuple_(*identity).in_(members),
                _is_labelled(caller, copy, "tag", f"execution_id:{wanted.execution_id}"),
            )
        )
    return conditions


def _is_labelled(caller: Caller, copy: FromClause, facet: str, value: str) -> ColumnElement[bool]:
    return copy.c.labels.contains([label(caller.tenant_id, facet, value)])
