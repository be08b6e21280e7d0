"""Reading workflow runs."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Unpack

from seshmagic.client.arguments import FilterArguments, SourceArguments, Values
from seshmagic.client.connection import Feature, segment
from seshmagic.client.prefixes import only_run, run_queries
from seshmagic.protocol.inventory import Record, Run, RunPage
from seshmagic.protocol.limits import MAX_PAGE_ITEMS
from seshmagic.protocol.runs import ListedRun, RevisionInfo, RunDiff, RunList, RunSummary, RunTree

if TYPE_CHECKING:
    from seshmagic.inventory.workflows import WorkflowReport


class RunFilters(FilterArguments, total=False):
    execution_id: str | None
    execution_prefix: str | None
    session_id: str | None
    coverage: str | None
    gap: str | None
    failed: bool | None
    outcome: str | None
    sort: str | None


class WorkflowFilters(SourceArguments, total=False):
    workflow_id: Values


def run_path(run: Run) -> str:
    return f"/v1/workflow-runs/{segment(run.source_instance_id)}/{segment(run.execution_id)}"


class Runs(Feature):
    def find(self, name: str, source_instance_id: Values = None) -> Run:
        """The run with this execution id, else the newest for `last`, else the only one with this prefix."""
        for query in run_queries(name, source_instance_id):
            if found := list(self.list(**query)):
                break
        return only_run(name, source_instance_id, found)

    def list(self, *, limit: int | None = None, **filters: Unpack[RunFilters]) -> Iterator[ListedRun]:
        """Runs at their heads, newest first."""
        return self._connection.items("/v1/workflow-runs", ListedRun, filters, limit)

    def newest(self, limit: int, **filters: Unpack[RunFilters]) -> RunList:
        """As `list`, and says how many runs are stale."""
        return self._connection.collect("/v1/workflow-runs", RunList, filters, limit)

    def workflows(self, **filters: Unpack[WorkflowFilters]) -> "WorkflowReport":
        """Each workflow's runs, durations, cost and failures, however many pages they fill."""
        from seshmagic.inventory.workflows import WorkflowReport

        return self._connection.collect("/v1/workflows", WorkflowReport, filters)

    def summary(self, run: Run, revision_id: str | None = None) -> RunSummary:
        return self._connection.get(run_path(run), RunSummary, {"revision_id": revision_id})

    def tree(self, run: Run, revision_id: str | None = None) -> RunTree:
        return self._connection.get(run_path(run) + "/tree", RunTree, {"revision_id": revision_id})

    def revisions(self, run: Run, limit: int | None = None) -> Iterator[RevisionInfo]:
        """Published revisions, newest first."""
        return self._connection.items(run_path(run) + "/revisions", RevisionInfo, limit=limit)

    def diff(
        self, run: Run, from_revision_id: str | None = None, to_revision_id: str | None = None
    ) -> RunDiff:
        """By default, the head against its parent."""
        query = {"from": from_revision_id, "to": to_revision_id}
        return self._connection.get(run_path(run) + "/diff", RunDiff, query)

    def page(
        self, run: Run, revision_id: str | None = None, after: int | None = None, limit: int = MAX_PAGE_ITEMS
    ) -> RunPage:
        query = {"revision_id": revision_id, "after": after, "limit": limit}
        return self._connection.get(run_path(run) + "/sessions", RunPage, query)

    def records(self, run: Run, revision_id: str | None = None) -> Iterator[Record]:
        """Every record of one revision, even if the head moves meanwhile."""
        page = self.page(run, revision_id)
        yield from page.records
        while page.revision and page.next_after is not None:
            page = self.page(run, page.revision.revision_id, page.next_after)
            yield from page.records
