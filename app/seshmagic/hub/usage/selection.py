"""Which sessions and requests a fleet's totals cover."""

from datetime import datetime
from typing import Any

from sqlalchemy import BigInteger, ColumnElement, and_, func, literal, or_, true

from seshmagic.hub.access.caller import Caller
from seshmagic.hub.http.queries import Paged, Time
from seshmagic.hub.indexing.tables import readings
from seshmagic.hub.runs.tables import run_sessions, runs
from seshmagic.hub.transcripts.listing import SessionFilter, session_conditions
from seshmagic.hub.transcripts.tables import copies
from seshmagic.inventory.spending import Grouping
from seshmagic.protocol.ids import Id, ShortId, Text

GroupKey = tuple[str | None, str | None]
"""A group's name, and for a run its source."""

RUN_SESSIONS = run_sessions.join(runs, runs.c.key == run_sessions.c.run_key)
NAMES_READING = and_(
    run_sessions.c.session_key == readings.c.session_key,
    run_sessions.c.harness == copies.c.harness,
    or_(copies.c.source.is_(None), copies.c.source == runs.c.source_instance_id),
)
"""A source's copy belongs only to that source's runs."""


class UsageFilter(Paged, kw_only=True):
    """`model`, `since` and `until` select requests; the others select sessions. `timezone` cuts the days."""

    group_by: Grouping = "model"
    source_instance_id: ShortId | None = None
    harness: Id | None = None
    repo: Text | None = None
    workflow_id: Text | None = None
    tags: Text | None = None
    model: Text | None = None
    since: Time | None = None
    until: Time | None = None
    timezone: ShortId = "UTC"

    def readings(self, caller: Caller) -> ColumnElement[bool]:
        """Names `readings` and `copies`."""
        sessions = SessionFilter(
            source_instance_id=self.source_instance_id,
            harness=self.harness,
            repo=self.repo,
            workflow_id=self.workflow_id,
            tags=self.tags,
        )
        of_tenant = readings.c.tenant_id == caller.tenant_id
        return and_(readings.c.is_latest, of_tenant, *session_conditions(caller, sessions))

    def was_active(self) -> ColumnElement[bool]:
        """Whether a reading's session was, in the period."""
        return and_(
            readings.c.last_activity_at >= self.since if self.since else true(),
            readings.c.started_at < self.until if self.until else true(),
        )

    def in_period(self, moment_ms: ColumnElement[Any], slack_ms: int = 0) -> ColumnElement[bool]:
        return and_(
            moment_ms >= literal(in_ms(self.since) - slack_ms, BigInteger) if self.since else true(),
            moment_ms < literal(in_ms(self.until) + slack_ms, BigInteger) if self.until else true(),
        )

    def day_of(self, moment_ms: ColumnElement[Any]) -> ColumnElement[str]:
        return func.to_char(func.timezone(self.timezone, func.to_timestamp(moment_ms // 1000)), "YYYY-MM-DD")


def in_ms(moment: datetime) -> int:
    return round(moment.timestamp() * 1000)
