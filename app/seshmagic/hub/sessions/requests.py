"""A session's model requests, and their sum."""

from msgspec.structs import asdict
from sqlalchemy import bindparam, func, select

from seshmagic.harnesses.model import Usage
from seshmagic.harnesses.usage import NOT_REPRESENTABLE
from seshmagic.harnesses.views import lineage
from seshmagic.harnesses.views.paging import encode_page
from seshmagic.harnesses.views.replies import RequestRow, SessionUsage
from seshmagic.hub.access.caller import Caller
from seshmagic.hub.context import Hub
from seshmagic.hub.db.database import is_any
from seshmagic.hub.indexing.reads import open_reading
from seshmagic.hub.indexing.tables import readings, requests
from seshmagic.hub.sessions.family import read_family
from seshmagic.hub.sessions.queries import PageQuery, UsageQuery
from seshmagic.hub.sessions.subject import find_subject
from seshmagic.hub.usage.charges import PROXY, USAGE_COLUMNS, cells_of, holders, total_of

_LAST_PROXY = (
    select(*USAGE_COLUMNS)
    .where(requests.c.reading_id == bindparam("reading_id"), requests.c.accounting == PROXY)
    .order_by(requests.c.number.desc(), requests.c.block.desc())
    .limit(1)
)
_TIMES = select(
    func.min(func.least(requests.c.first_ts_ms, requests.c.last_ts_ms)),
    func.max(func.greatest(requests.c.first_ts_ms, requests.c.last_ts_ms)),
)


async def read_requests(hub: Hub, caller: Caller, session_id: str, query: PageQuery) -> bytes:
    """A `RequestPage` as JSON."""
    narrowing, after = query.position()
    subject = await find_subject(hub, caller, session_id, narrowing)
    async with open_reading(hub, subject.version) as reading:
        found, total = await reading.requests(after, query.limit), reading.version.request_count
    rows = [
        RequestRow(
            **asdict(request), id=number, source=subject.version.harness, session_id=subject.session_id
        )
        for number, request in enumerate(found, after + 1)
    ]
    return encode_page(subject.about(), "requests", rows, passed=after, total=total)


async def session_usage(hub: Hub, caller: Caller, session_id: str, query: UsageQuery) -> SessionUsage:
    subject = await find_subject(hub, caller, session_id, query)
    delegates: list[int | None] = []
    notes: set[str] = set()
    if query.tree:
        family = await read_family(hub, caller, subject, {"delegated"}, lineage.MAX_DEPTH, lineage.MAX_NODES)
        delegates = [family.reading_ids.get(node.session_id) for node in family.tree.nodes[1:]]
        notes = {note.code for note in family.diagnostics + family.tree.diagnostics}
    async with open_reading(hub, subject.version) as reading:
        own_id = reading.version.reading_id
        ids = [own_id, *filter(None, delegates)]
        held = await holders(reading.tx, is_any(readings.c.id, ids))
        cells = await cells_of(reading.tx, held, requests.c.model)
        first_ts_ms, last_ts_ms = (
            await reading.tx.execute(_TIMES.where(is_any(requests.c.reading_id, ids)))
        ).one()
        total = total_of(cells, held)
        if total.usage is None and (
            proxy := (await reading.tx.execute(_LAST_PROXY, {"reading_id": own_id})).first()
        ):
            total.usage = Usage(PROXY, *proxy)
    recorded = [cell for cell in cells if cell.usage]
    return SessionUsage(
        **subject.fields(),
        usage=total.usage,
        request_count=sum(cell.requests for cell in recorded),
        total_request_count=total.total_request_count,
        accounting=sorted({cell.usage.accounting for cell in cells if cell.usage}),
        models=sorted({cell.label for cell in cells if cell.label}),
        first_ts_ms=first_ts_ms,
        last_ts_ms=last_ts_ms,
        diagnostics=sorted(notes.union(total.diagnostics)),
        overflowed=NOT_REPRESENTABLE in total.diagnostics,
        session_count=1 + len(delegates),
        sessions_without_usage=1 + len(delegates) - sum(holder.has_usage for holder in held),
    )
