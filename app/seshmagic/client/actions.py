"""What agents did: commands, risks, commits, pull requests and tools."""

from collections.abc import Sequence
from typing import Unpack

from seshmagic.client.arguments import FilterArguments
from seshmagic.client.connection import Feature, segment
from seshmagic.inventory.spending import PullRequestPage
from seshmagic.protocol.actions import (
    ActionKind,
    ActionPage,
    CallOutcome,
    Permission,
    RiskRule,
    RuleChange,
    Severity,
    ToolGrouping,
    ToolReport,
)
from seshmagic.protocol.replies import Page


class FactFilters(FilterArguments, total=False):
    """`since` and `until` select calls by their own time; the others select sessions."""

    session_id: str | None
    execution_id: str | None


class ActionFilters(FactFilters, total=False):
    kind: ActionKind | None
    made: bool
    rule: str | None
    severity: Severity | None
    outcome: CallOutcome | None
    permission: Permission | None
    tool: str | None
    commit: str | None
    pull_request: str | None


class Actions(Feature):
    def list(
        self, *, limit: int = 50, cursor: str | None = None, **filters: Unpack[ActionFilters]
    ) -> ActionPage:
        """Up to `limit` actions, newest first, in as many requests as that takes."""

        return self._connection.collect("/v1/actions", ActionPage, {**filters, "cursor": cursor}, limit)

    def pull_requests(
        self, *, limit: int = 20, cursor: str | None = None, **filters: Unpack[FactFilters]
    ) -> PullRequestPage:
        """Up to `limit` pull requests that agents opened, newest first, each with its cost."""
        return self._connection.collect(
            "/v1/pull-requests", PullRequestPage, {**filters, "cursor": cursor}, limit
        )

    def tools(self, group_by: ToolGrouping = "tool", **filters: Unpack[FactFilters]) -> ToolReport:
        """All the groups, however many pages they fill."""
        return self._connection.collect("/v1/tools", ToolReport, {**filters, "group_by": group_by})

    def rules(self) -> Sequence[RiskRule]:
        return self._connection.get("/v1/actions/rules", Page[RiskRule]).items

    def set_rule(self, name: str, change: RuleChange) -> RiskRule:
        return self._connection.post(f"/v1/actions/rules/{segment(name)}", change, RiskRule)

    def remove_rule(self, name: str) -> None:
        self._connection.request("DELETE", f"/v1/actions/rules/{segment(name)}")
