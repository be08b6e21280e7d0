"""What fleets and runs spent, why their agents failed, and how two runs differ."""

from typing import Unpack

from seshmagic.client.arguments import FilterArguments
from seshmagic.client.connection import Feature
from seshmagic.client.runs import run_path
from seshmagic.inventory.spending import RunComparison, RunFailures, RunUsage, UsageReport
from seshmagic.protocol.inventory import Run
from seshmagic.protocol.prices import BudgetScope, BudgetState, ModelPrices, NewBudget, NewPrices
from seshmagic.protocol.replies import Page


class Spending(Feature):
    def totals(self, group_by: str = "model", **filters: Unpack[FilterArguments]) -> UsageReport:
        """All the groups, however many pages they fill. `group_by` may name two, as in `day,model`."""
        return self._connection.collect("/v1/usage", UsageReport, {**filters, "group_by": group_by})

    def prices(self, model: str | None = None) -> list[ModelPrices]:
        """Of one model, or of each that is in use or has the tenant's own."""
        return self._connection.get("/v1/prices", Page[ModelPrices], {"model": model}).items

    def set_prices(self, new: NewPrices) -> ModelPrices:
        return self._connection.post("/v1/prices", new, ModelPrices)

    def remove_prices(self, model: str) -> None:
        self._connection.request("DELETE", "/v1/prices", query={"model": model})

    def budgets(self) -> list[BudgetState]:
        return self._connection.get("/v1/budgets", Page[BudgetState]).items

    def set_budget(self, new: NewBudget) -> None:
        self._connection.request("PUT", "/v1/budgets", body=new)

    def remove_budget(self, scope: BudgetScope = "tenant", name: str | None = None) -> None:
        self._connection.request("DELETE", "/v1/budgets", query={"scope": scope, "name": name})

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
