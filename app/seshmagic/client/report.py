"""The fleet report."""

from collections.abc import Iterator
from typing import Unpack

from seshmagic.client.arguments import SourceArguments
from seshmagic.client.connection import Feature, segment
from seshmagic.protocol.report import MAX_PAGE_FINDINGS, Finding, FleetReport, Note


class ReportFilters(SourceArguments, total=False):
    kind: list[str] | None
    cause: str | None
    with_acknowledged: bool | None
    silent_seconds: int | None
    abandoned_seconds: int | None
    burst_size: int | None


class Report(Feature):
    def summary(self, *, limit: int | None = None, **filters: Unpack[ReportFilters]) -> FleetReport:
        """Every finding counted, and the first page of them."""
        return self._connection.get("/v1/audit/report", FleetReport, {**filters, "limit": limit})

    def findings(self, *, limit: int | None = None, **filters: Unpack[ReportFilters]) -> Iterator[Finding]:
        """Gravest kind and newest first."""
        return self._connection.items("/v1/audit/findings", Finding, filters, limit, MAX_PAGE_FINDINGS)

    def acknowledge(self, finding_id: str, note: str) -> Finding:
        """Leave it out of the default report until it changes. This needs an admin token."""
        return self._connection.post(
            f"/v1/audit/findings/{segment(finding_id)}/acknowledgement", Note(note), Finding
        )

    def reopen(self, finding_id: str) -> None:
        self._connection.request("DELETE", f"/v1/audit/findings/{segment(finding_id)}/acknowledgement")
