"""The client's front door. Each feature of the hub is one module, and one attribute here."""

from functools import cached_property
from typing import TYPE_CHECKING, Self

from seshmagic.client.administration import Administration
from seshmagic.client.connection import Connection
from seshmagic.client.erasures import Erasures
from seshmagic.client.inventory import Inventory
from seshmagic.client.login import Login, resolve_login
from seshmagic.client.runs import Runs
from seshmagic.client.search import Search
from seshmagic.client.sessions import Sessions
from seshmagic.client.transcripts import Transcripts
from seshmagic.protocol.envelope import Capabilities, Heartbeat
from seshmagic.protocol.replies import HubStatus, SourceHealth, TokenInfo

if TYPE_CHECKING:
    from seshmagic.client.actions import Actions
    from seshmagic.client.alerts import Alerts
    from seshmagic.client.audit import Audit
    from seshmagic.client.contents import Contents
    from seshmagic.client.exports import Exports
    from seshmagic.client.report import Report
    from seshmagic.client.usage import Spending


class HubClient:
    """A hub, as one token sees it. Without `login`, the environment or the saved login names it."""

    def __init__(
        self, login: Login | None = None, *, attempts: int = 6, timeout_seconds: float = 300
    ) -> None:
        self.connection = Connection(
            login or resolve_login(), attempts=attempts, timeout_seconds=timeout_seconds
        )
        self.admin = Administration(self.connection)
        self.erasures = Erasures(self.connection)
        self.inventory = Inventory(self.connection)
        self.runs = Runs(self.connection)
        self.search = Search(self.connection)
        self.sessions = Sessions(self.connection)
        self.transcripts = Transcripts(self.connection)

    # These load the transcript readers' types, which a sender has no use for.
    @cached_property
    def contents(self) -> "Contents":
        from seshmagic.client.contents import Contents

        return Contents(self.connection)

    @cached_property
    def usage(self) -> "Spending":
        from seshmagic.client.usage import Spending

        return Spending(self.connection)

    @cached_property
    def actions(self) -> "Actions":
        from seshmagic.client.actions import Actions

        return Actions(self.connection)

    @cached_property
    def alerts(self) -> "Alerts":
        from seshmagic.client.alerts import Alerts

        return Alerts(self.connection)

    @cached_property
    def audit(self) -> "Audit":
        from seshmagic.client.audit import Audit

        return Audit(self.connection)

    @cached_property
    def exports(self) -> "Exports":
        from seshmagic.client.exports import Exports

        return Exports(self.connection)

    @cached_property
    def report(self) -> "Report":
        from seshmagic.client.report import Report

        return Report(self.connection)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.connection.close()

    def whoami(self) -> TokenInfo:
        return self.connection.get("/v1/whoami", TokenInfo)

    def heartbeat(self, source_instance_id: str) -> None:
        """Say that this source is running, and has nothing to deliver."""
        self.connection.request("POST", "/v1/heartbeat", body=Heartbeat(source_instance_id))

    def status(self) -> HubStatus:
        return self.connection.get("/status", HubStatus)

    def capabilities(self) -> Capabilities:
        return self.connection.get("/v1/capabilities", Capabilities)

    def sources(self) -> list[SourceHealth]:
        return list(self.connection.items("/v1/sources", SourceHealth))
