"""Alerts. They need an admin token."""

from collections.abc import Iterable

from seshmagic.client.connection import Feature, segment
from seshmagic.protocol.alerts import AddedAlert, Alert, DeliveryResult, NewAlert
from seshmagic.protocol.replies import Page


class Alerts(Feature):
    def add(
        self, url: str, kinds: Iterable[str], *, slack: bool = False, dashboard_url: str | None = None
    ) -> AddedAlert:
        """Links in its messages begin with `dashboard_url`, or else with this client's URL."""
        new = NewAlert(url, [*kinds], "slack" if slack else "webhook", dashboard_url or self._connection.url)
        return self._connection.post("/v1/alerts", new, AddedAlert)

    def list(self) -> list[Alert]:
        return self._connection.get("/v1/alerts", Page[Alert]).items

    def test(self, alert_id: str) -> DeliveryResult:
        return self._connection.post(f"/v1/alerts/{segment(alert_id)}/test", {}, DeliveryResult)

    def remove(self, alert_id: str) -> None:
        self._connection.request("DELETE", f"/v1/alerts/{segment(alert_id)}")
