"""What fleets and runs spent, why their agents failed, and how two runs differ."""

from datetime import datetime
from typing import TypedDict, Unpack

from seshmagic.client.connection import Connection
from seshmagic.client.runs import run_path
from seshmagic.inventory.spending import Grouping, RunComparison, RunFailures, RunUsage, UsageReport
from seshmagic.protocol.inventory import Run
from seshmagic.protocol.limits import MAX_PAGE_ITEMS


class UsageFilters(TypedDict, total=False):
    """`since`, `until` and `model` select requests; the others select sessions."""

    source_instance_id: str | None
    harness: str | None
    repo: str | None
    workflow_id: str | None
    tags: list[str] | None
    model: str | None
    since: datetime | None
    until: datetime | None
    timezone: str | None


class Spending:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def totals(self, group_by: Grouping = "model", **filters: Unpack[UsageFilters]) -> UsageReport:
        """All the groups, however many pages they fill."""
        query = {**filters, "group_by": group_by, "limit": MAX_PAGE_ITEMS}
        report = self._connection.get("/v1/usage", UsageReport, query)
        while report.next_cursor:
            page = self._connection.get("/v1/usage", UsageReport, {**query, "cursor": report.next_cursor})
            report.items += page.items
            report.next_cursor = page.next_cursor
        return report

    def of_run(self, run: Run, revision_id: str | None = None) -> RunUsage:
        return self._connection.get(run_path(run) + "/usage", RunUsage, {"revision_id": revision_id})

    def failures(self, run: Run, revision_id: str | None = None) -> RunFailures:
        """The failed agents with their last errors, which are transcript text: this needs `read`."""
        return self._connection.get(run_path(run) + "/failures", RunFailures, {"revision_id": revision_id})

    def compare(
        self,
        before: Run,
        after: Run,
        before_revision_id: str | None = None,
        after_revision_id: str | None = None,
    ) -> RunComparison:
        query = {
            "revision_id": before_revision_id,
            "to_source_instance_id": after.source_instance_id,
            "to_execution_id": after.execution_id,
            "to_revision_id": after_revision_id,
        }
        return self._connection.get(run_path(before) + "/comparison", RunComparison, query)
