"""What the checks share."""

from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct
from sqlalchemy import Row, text

from seshmagic.hub.access.keys import Key
from seshmagic.hub.db.database import Tx

SHOWN_PER_KIND = 100
_ROWS_AT_ONCE = 500


class Finding(Struct):
    """`kind` is stable; `subject` names the damaged thing by its ids."""

    tenant: str
    kind: str
    subject: str
    detail: str


@dataclass
class Inspection:
    """One tenant at one moment. `counts` has the findings of each kind, listed or not."""

    tx: Tx
    tenant_id: int
    tenant: str
    key: Key
    findings: list[Finding] = field(default_factory=list)
    counts: Counter[str] = field(default_factory=Counter)
    checked: Counter[str] = field(default_factory=Counter)

    def found(self, kind: str, subject: str, detail: str) -> None:
        self.counts[kind] += 1
        if self.counts[kind] <= SHOWN_PER_KIND:
            self.findings.append(Finding(self.tenant, kind, subject, detail))

    async def rows(self, query: str) -> AsyncIterator[Row[Any]]:
        """The rows of a query that takes `:tenant`, a few at a time."""
        async with self.tx.stream(text(query), {"tenant": self.tenant_id}) as result:
            async for rows in result.partitions(_ROWS_AT_ONCE):
                for row in rows:
                    yield row


Check = Callable[[Inspection], Awaitable[None]]


@dataclass(frozen=True)
class Invariant:
    """Broken by each row of `query`, whose one column names the subject."""

    kind: str
    detail: str
    query: str

    async def __call__(self, inspection: Inspection) -> None:
        async for (subject,) in inspection.rows(self.query):
            inspection.found(self.kind, subject, self.detail)
